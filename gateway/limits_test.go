package gateway_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/soukhq/souk/dev/testenv/postgres"
	"github.com/soukhq/souk/gateway"
	"github.com/soukhq/souk/manifests"
	souk "github.com/soukhq/souk/sdk/go"
)

// untilLimited repeats a request until it is refused for its rate, and says how many were not.
func untilLimited(t *testing.T, text string, send func() answer) int {
	t.Helper()
	for served := range 1000 {
		if got := send(); got.status == http.StatusTooManyRequests {
			equal(t, "it has a Retry-After", got.want(t, http.StatusTooManyRequests, text).header.Get("Retry-After") != "", true)
			return served
		}
	}
	t.Fatalf("nothing was refused with %q", text)
	return 0
}

func TestAnAccountsRequestsAreLimitedAndNoOneElses(t *testing.T) {
	w := newWorld(t)
	w.settings.Limits = gateway.Limits{RequestsPerSecond: 2}
	g := w.gateway()
	flooding, other := g.account("flooding", souk.RoleTenant), g.account("other", souk.RoleTenant)
	stolen := must(g.CreateKey(t.Context(), "flooding", nil))
	thief := g.with(stolen.Token)
	if served := untilLimited(t, "2 requests a second", func() answer { return thief.call("GET /v1/runs", "") }); served < 10 {
		t.Errorf("only %d of a burst were served", served)
	}
	other.call("GET /v1/runs", "").want(t, http.StatusOK, "")
	// More keys buy no more requests, but for listing and revoking them.
	served := 0
	for range 20 {
		fresh := g.with(must(g.CreateKey(t.Context(), "flooding", nil)).Token)
		served += untilLimited(t, "2 requests a second", func() answer { return fresh.call("GET /v1/accounts/-/quota", "") })
	}
	if served >= 200 {
		t.Errorf("20 keys were served %d requests", served)
	}
	check(flooding.RevokeKey(t.Context(), "", stolen.ID))
	for range 30 {
		g.call("GET /v1/runs", "").want(t, http.StatusOK, "")
	}
}

func TestAPublishersLooksAtRunsAreLimited(t *testing.T) {
	w := newWorld(t)
	w.settings.Limits = gateway.Limits{LooksPerSecond: 1}
	m := w.market(echo)
	m.release("triage", "1.0.0", "")
	m.install("triage", "1.0.0")
	run := "runs/" + m.tenant.invoke("acme/triage", nil).ID
	for _, route := range []string{"runs", run, run + "/audit", "audit/records", "audit/export", "audit/checkpoint", "usage"} {
		untilLimited(t, "1 looks a second", func() answer { return m.publisher.call("GET /v1/"+route, "") })
	}
	m.publisher.call("GET /v1/listings", "").want(t, http.StatusOK, "")
	for range 50 {
		m.tenant.call("GET /v1/runs", "").want(t, http.StatusOK, "")
	}
}

// All of these requests come from one address, as they do behind a proxy.
func TestFailedSignInsLockNoWorkingKeyOut(t *testing.T) {
	w := newWorld(t)
	w.settings.Limits = gateway.Limits{SignInsPerMinute: 5}
	g := w.gateway()
	member, stranger := g.account("member", souk.RoleTenant), g.with("souk_guess")
	signIn := func(token string) func() answer {
		return func() answer { return visitor{g: g}.send("POST /console/sign-in", url.Values{"key": {token}}) }
	}
	stranger.call("GET /v1/runs", "").want(t, http.StatusUnauthorized, "unknown")
	untilLimited(t, "5 failed sign-ins a minute", func() answer { return stranger.call("GET /v1/runs", "", "X-Forwarded-For", "192.0.2.1") })
	untilLimited(t, "5 failed sign-ins a minute", signIn("souk_guess"))
	member.call("GET /v1/runs", "").want(t, http.StatusOK, "")
	equal(t, "signed in", member.signIn().signedIn(), true)
	untilLimited(t, "5 sign-ins a minute with one key", signIn(member.token))
}

func TestWhatAnAccountKeepsIsLimitedAndCanBeFreed(t *testing.T) {
	for _, database := range []string{"SQLite", "PostgreSQL"} {
		t.Run(database, func(t *testing.T) {
			w, ctx := newWorld(t), t.Context()
			w.settings.Limits = gateway.Limits{Keys: 3, Secrets: 3, Versions: 2, PublisherStorage: manifests.MiB, TenantStorage: manifests.MiB}
			if database == "PostgreSQL" {
				w.database = postgres.Start(t).NewDatabase(t)
			}
			m := w.imageMarket(echo, nil)
			atOnce := func(route func(int) string, body, advice string) (accepted int32) {
				var sending sync.WaitGroup
				for i := range 8 {
					sending.Go(func() {
						if got := m.tenant.call(route(i), body); got.status < http.StatusBadRequest {
							atomic.AddInt32(&accepted, 1)
						} else {
							got.want(t, http.StatusConflict, advice)
						}
					})
				}
				sending.Wait()
				return accepted
			}

			equal(t, "more keys", atOnce(func(int) string { return "POST /v1/accounts/-/keys" }, "{}", "souk key revoke"), 2)
			rotated := must(m.tenant.RotateKey(ctx, "", collect(m.tenant.Keys(ctx, ""))[0].ID, 0))
			check(m.tenant.RevokeKey(ctx, "", rotated.ID))
			must(m.tenant.CreateKey(ctx, "", nil))

			equal(t, "secrets", atOnce(func(i int) string { return fmt.Sprint("PUT /v1/secrets/scope", i) }, `{"value": "x"}`, "souk secret delete"), 3)
			must(m.tenant.SetSecret(ctx, collect(m.tenant.Secrets(ctx))[0].Scope, "replaced"))

			purge := func(version string) {
				must(m.publisher.Revoke(ctx, souk.RevokeRequest{Listing: version}))
				must(m.publisher.Purge(ctx, version))
			}
			// With its image, of two pages, the first leaves no room even for the smallest bundle.
			m.release("triage", "1.0.0", "", "data", strings.Repeat("x", 1<<20-9<<10))
			_, err := m.publisher.deploy(files("triage", "1.0.1", ""))
			wantProblem(t, err, souk.CodeLimitReached, "1.0 MiB of bundles and images: free an old version with `souk revoke")
			purge("triage@1.0.0")
			m.release("triage", "1.0.1", "")
			m.release("other", "1.0.0", "")
			_, err = m.publisher.deploy(files("third", "1.0.0", ""))
			wantProblem(t, err, souk.CodeLimitReached, "2 versions")
			equal(t, "deploying one again", m.publisher.publish("other", "1.0.0", "").Unchanged, true)
			purge("other@1.0.0")
			m.publisher.publish("third", "1.0.0", "")

			m.install("triage", "1.0.1")
			large := m.tenant.invoke("acme/triage", strings.Repeat("x", 600<<10)) // stored as its input, and again as its result
			m.tenant.refused("acme/triage", souk.CodeLimitReached, "1.0 MiB of inputs, files, results, logs and sessions: free some with `souk erase RUN`")
			must(m.tenant.Erase(ctx, large.ID))
			m.wantRuns("acme/triage", "1.0.1")
		})
	}
}
