package gateway_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv/postgres"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

func TestRunsAreFoundByTheirMetadata(t *testing.T) {
	for _, database := range []string{"SQLite", "PostgreSQL"} {
		t.Run(database, func(t *testing.T) {
			w, ctx := newWorld(t), t.Context()
			if database == "PostgreSQL" {
				w.database = postgres.Start(t).NewDatabase(t)
			}
			m := w.market(echo)
			m.release("desk", "1.0.0", "")
			m.install("desk", "1.0.0")
			type labels = map[string]string
			invoke := func(metadata labels) string {
				return must(m.tenant.Invoke(ctx, "acme/desk", nil, &souk.InvokeOptions{Metadata: metadata})).ID
			}
			found := func(n *node, filter souk.RunFilter) (ids string) {
				for _, run := range collect(n.Runs(ctx, &filter)) {
					ids += fmt.Sprint(run.ID, run.Metadata)
				}
				return ids
			}
			equal(t, "before there is any", found(m.tenant, souk.RunFilter{Metadata: labels{"user": "ada"}}), "")
			both, one := invoke(labels{"user": "ada", "order": "1=é &"}), invoke(labels{"user": "ada"})
			invoke(nil)
			first := both + "map[order:1=é & user:ada]"
			equal(t, "by one pair", found(m.tenant, souk.RunFilter{Metadata: labels{"user": "ada"}}), one+"map[user:ada]"+first)
			equal(t, "by two", found(m.tenant, souk.RunFilter{Metadata: labels{"user": "ada", "order": "1=é &"}}), first)
			equal(t, "by another value", found(m.tenant, souk.RunFilter{Metadata: labels{"user": "Ada"}}), "")
			equal(t, "by an operator", found(m.operator, souk.RunFilter{Tenant: "initech", Metadata: labels{"order": "1=é &"}}), first)

			must(m.tenant.Share(ctx, both))
			equal(t, "what its publisher sees", found(m.publisher, souk.RunFilter{Shared: true})+fmt.Sprint(must(m.publisher.Run(ctx, both)).Metadata), both+"map[]map[]")
			m.publisher.call("GET /v1/runs?metadata=user=ada", "").want(t, http.StatusForbidden, "only a tenant")
			rival := m.operator.account("rival", souk.RoleTenant, souk.RolePublisher)
			equal(t, "what another tenant finds", found(rival, souk.RunFilter{Metadata: labels{"user": "ada"}}), "")
			rival.call("GET /v1/runs?tenant=initech&metadata=user=ada", "").want(t, http.StatusForbidden, "another tenant")
			m.tenant.call("GET /v1/runs?metadata=user", "").want(t, http.StatusBadRequest, "KEY=VALUE")
		})
	}
}

func TestAnInvokesOptionsReachItsHostOrAreRefused(t *testing.T) {
	w := newWorld(t)
	g, _ := w.ready(func(r *hostedRun) wire.Finish {
		r.offer.Input = fmt.Appendf(nil, `"%s %t %s"`, time.Duration(r.offer.Manifest.Limits.Timeout), r.offer.Hurried, r.offer.OutputSchema)
		return echo(r)
	})
	g.publish("typed", "1.0.0", "output_schema: out.json\nlimits: {timeout: 1m}", "out.json", "{}")
	const route = "POST /v1/listings/dev/typed/invoke"
	for body, want := range map[string]string{`{"timeout": 1.5}`: "1.5s true {}", `{"timeout": 1e300}`: "1m0s false {}", `{"metadata": null}`: "1m0s false {}"} {
		g.call(route, body).want(t, http.StatusOK, want)
	}
	for body, want := range map[string]string{
		`{"timeout": 0}`: "at least 0.1", `{"timeout": "30s"}`: "timeout", `{"metadata": {"a b": ""}}`: "must be 1 to 64", `{"metadata": {"a": 1}}`: "metadata",
		`{"metadata": {"a": "\n"}}`: "one line", `{"metadata": {"a": "` + strings.Repeat("x", 513) + `"}}`: "512 bytes",
	} {
		g.call(route, body).want(t, http.StatusBadRequest, want)
	}
	g.call(route, `{"metadata": {"a": "b"}, "async": true}`, "Idempotency-Key", "k").want(t, http.StatusAccepted, `"metadata":{"a":"b"}`)
	g.call(route, `{"metadata": {"a": "b"}}`, "Idempotency-Key", "k").want(t, http.StatusOK, `"metadata":{"a":"b"}`)
	g.call(route, `{"metadata": {"a": "c"}}`, "Idempotency-Key", "k").want(t, http.StatusUnprocessableEntity, "different request")
	g.call(route, `{"metadata": {"a": "b"}, "timeout": 1}`, "Idempotency-Key", "k").want(t, http.StatusUnprocessableEntity, "different request")
	g.call(route, `{"metadata": {"a": "b"}}`, "Idempotency-Key", "k", "Accept", "text/event-stream").want(t, http.StatusOK, "event: end\n")
	equal(t, "for one that accepts both", g.call(route, "", "Accept", "application/json, text/event-stream").header.Get("Content-Type"), "application/json")
	equal(t, "the listing's schema", string(must(g.Listing(t.Context(), "typed")).OutputSchema), "{}")
}
