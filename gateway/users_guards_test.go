package gateway_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/gateway/backup"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/reach/netguard"
	souk "github.com/soukhq/souk/sdk/go"
)

// connectAccount takes a node's account, or its user, through the consent of the provider "books".
func (n *node) connectAccount(p *provider) {
	consent := must(url.Parse(must(n.Authorize(n.t.Context(), "books")).URL)).Query()
	p.locked(func() { p.challenge = consent.Get("code_challenge") })
	callback := "GET /v1/oauth/callback?code=the-code&state=" + consent.Get("state")
	confirmed := regexp.MustCompile(`name="confirmed" value="(\w+)"`).FindStringSubmatch(n.call(callback, "").body)[1]
	n.call(callback+"&confirmed="+confirmed, "").want(n.t, http.StatusOK, "now connected")
}

func TestADeletedUsersTokensAreRevokedThoughTheProviderFails(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, w *world) {
		ctx, p, revoked := t.Context(), &provider{lifetime: 3600}, make(chan string, 8)
		var up atomic.Bool
		endpoint := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
			if _, secret, _ := r.BasicAuth(); !up.Load() || secret != "client-secret" {
				rw.WriteHeader(http.StatusServiceUnavailable)
				return
			}
			if revoked <- r.PostFormValue("token"); r.PostFormValue("token_type_hint") == "access_token" {
				http.Error(rw, `{"error": "invalid_token"}`, http.StatusBadRequest) // It went with its refresh token.
			}
		}))
		defer endpoint.Close()
		w.provide(p)
		books := w.settings.OAuth["books"]
		books.RevokeURL = endpoint.URL
		w.settings.OAuth["books"] = books
		g := w.gateway()
		for _, n := range []*node{g, g.forUser("bob"), g.forUser(ada)} {
			n.connectAccount(p)
		}
		must(g.DeleteUser(ctx, ada))
		w.awaitLog("refused to revoke a token")
		g.stop()

		up.Store(true)
		store := must(records.Open(ctx, w.database))
		defer store.Close()
		var hers records.SealedName
		must(store.Secrets.Rewrite(ctx, func(v records.Sealed) []byte {
			if v.Kind == "oauth-grant" && !v.HeldUntil.IsZero() {
				hers = v.SealedName
				check(store.Secrets.Hold(ctx, &v, v.UpdatedAt, "")) // The wait before the next try is over.
			}
			return nil
		}))
		w.gateway()
		p.locked(func() {
			equal(t, "what was revoked", nextFrom(t, revoked)+" "+nextFrom(t, revoked), p.refresh+" access-3")
		})
		testenv.Eventually(t, "her tokens are forgotten", func() bool {
			_, err := store.Secrets.Get(ctx, hers)
			return errors.Is(err, records.ErrNotFound)
		})
		equal(t, "others' tokens that were revoked", len(revoked), 0)
	})
}

func TestDeletingAUserErasesItsEvidenceAndKeepsTheDenials(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	w.settings.Lease = shortLease
	g, h := w.ready(stray)
	her := g.forUser(ada)
	own, opened, his := her.invoke("echo", "hers").ID, her.invoke("echo", "hers").ID, g.forUser("bob").invoke("echo", "his").ID
	for _, id := range []string{own, opened, his} {
		equal(t, "its machine is filed", h.file(id, 100), true)
	}
	h.inspect(g, opened)
	equal(t, "runs left", must(g.DeleteUser(ctx, ada)).RunsLeft, 0)
	for _, id := range []string{own, opened} {
		equal(t, "her evidence", must(g.Evidence(ctx, id)).State, souk.EvidenceErased)
		_, err := g.Input(ctx, id)
		wantError(t, err, "erased")
		equal(t, "the verdict", must(g.Run(ctx, id)).Verdict, souk.VerdictSuspicious)
		equal(t, "its receipt names the host that it tried", strings.Contains(fmt.Sprintf("%+v", g.proven(id)), "drop.test"), true)
	}
	testenv.Eventually(t, "only his machine is left", func() bool { return w.evidenceBytes() == 100 })
}

func TestAUserWhoIsNamedWronglyIsNotTakenForTheTenant(t *testing.T) {
	g, _ := newWorld(t).ready(echo)
	const invoke, unset, schedule = "POST /v1/listings/dev/echo/invoke", `{"user": null}`, `{"listing": "echo", "cron": "@yearly", "user": null}`
	g.call(invoke, unset).want(t, http.StatusOK, "succeeded") // So far, that is how its client leaves a field out.
	hers := g.forUser(ada).invoke("echo", nil).ID
	g.call(invoke, unset).want(t, http.StatusBadRequest, "user is null")
	g.call("POST /v1/schedules", schedule).want(t, http.StatusBadRequest, "user is null")
	g.call(invoke, `{"user": 42}`).want(t, http.StatusBadRequest, "must be a string")
	g.call(invoke+"?user=bob", `{}`).want(t, http.StatusBadRequest, "takes no parameter user")
	g.call("GET /v1/runs/"+hers+"?user=bob", "").want(t, http.StatusBadRequest, "takes no parameter user")
	g.call(invoke, `{}`, "Souk-User", "bob").want(t, http.StatusBadRequest, "takes no header Souk-User")
	equal(t, "runs", g.countRuns(), 2)
	g.call(invoke, `{}`).want(t, http.StatusOK, "succeeded")
}

func TestALinkAsksForWhatWasRefusedAtAGatewayThatKnowsNoHost(t *testing.T) {
	w := newWorld(t)
	g, h := w.ready(echo)
	h.need("invoices:read")
	link := strings.TrimPrefix(g.forUser(ada).lacks("echo", "invoices:read").ConnectURL, g.url)
	h.kill()
	visitor{g: w.gateway()}.send("GET "+link, nil).want(t, http.StatusOK, "<h2>invoices:read</h2>")
}

func TestAFiringWaitsForNoNameServer(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	var lookups atomic.Int32
	w.guard = &netguard.Guard{Lookup: func(context.Context, string) ([]netip.Addr, error) {
		lookups.Add(1)
		return nil, context.DeadlineExceeded
	}}
	w.lyingDown("")
	g, s := w.gateway(), &records.Schedule{Tenant: "initech", Listing: "acme/agent", Cron: "@hourly", Timezone: "UTC"}
	check(g.server.SchedulerAt(someday).Create(ctx, records.Actor{Account: "initech"}, s, records.Scheduled{WebhookURL: "https://slow.test/hook"}))
	g.fireAt(1)
	equal(t, "runs, and lookups", fmt.Sprint(g.countRuns(), lookups.Load()), "1 1")
}

func TestARestoreHoldsTheCallsThatATenantHasSinceWantedHeld(t *testing.T) {
	in, ctx := install(newWorld(t)), t.Context()
	g := in.tenant
	for _, listing := range []string{"dev/echo", "dev/other"} {
		must(g.ChangeInstall(ctx, listing, souk.InstallChange{Approval: souk.ApproveNever}))
	}
	for _, n := range []*node{g, g.forUser(ada)} {
		must(n.ChangeVouched(ctx, souk.VouchChange{Add: []string{"eve", "landlord"}}))
	}
	from := in.take()
	must(g.ChangeInstall(ctx, "dev/echo", souk.InstallChange{Approval: souk.ApproveAlways}))
	check(g.Uninstall(ctx, "dev/other"))
	must(g.SetPolicy(ctx, souk.Policy{Rules: []souk.Rule{{When: "true", Then: souk.RulingAsk}}}))
	for _, n := range []*node{g, g.forUser(ada)} {
		must(n.ChangeVouched(ctx, souk.VouchChange{Remove: []string{"eve"}}))
	}
	in.operator.stop()
	report := must(in.folder().Restore(ctx, backup.Options{From: from}))
	equal(t, "what was undone", fmt.Sprint(report.Undone), "[]")
	in.restart()
	g = in.tenant
	equal(t, "approval", must(g.Installed(ctx, "dev/echo")).Approval, souk.ApproveAlways)
	equal(t, "that of a new install", must(g.Install(ctx, "dev/other", souk.InstallRequest{Version: "1.0.0"})).Approval, souk.ApproveUnvouched)
	equal(t, "rules", len(must(g.Policy(ctx)).Rules), 1)
	equal(t, "vouched", fmt.Sprint(must(g.Vouched(ctx)).Values, must(g.ForUser(ada).Vouched(ctx)).Values), "[landlord] [landlord]")
}
