package gateway_test

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

func (m market) offer() {
	m.host.offering.Store(&run.Offering{
		Scopes: map[string]run.OfferedScope{
			"invoices:read": {Tools: []string{"invoices.list"}}, "model:openai": {APIs: []string{"openai"}}, "model:gemini": {APIs: []string{"gemini"}},
			"model:openai:search": {SearchWith: "model:openai"},
		},
		Hosts: []string{"api.openai.com"}, Providers: []string{"openai", "gemini"},
	})
	m.host.needs.Store(new([]string{"invoices:read"}))
	m.host.beat()
}

func TestADeployAsksOnlyForWhatIsOffered(t *testing.T) {
	m := newMarket(t, echo)
	m.offer()
	scopes := collect(m.publisher.Scopes(t.Context()))
	equal(t, "scopes", fmt.Sprint(len(scopes), scopes[0].Tools, scopes[0].NeedsCredential, scopes[1].NeedsCredential), "4 [invoices.list] true false")
	for lines, want := range map[string]string{
		"scopes: [model:opnai]":                       "no scope model:opnai (did you mean model:openai?",
		"scopes: [invoice:read]":                      "did you mean invoices:read?",
		"scopes: [invoices:delete]":                   "it has invoices:read",
		"scopes: [tavily]":                            "under connections",
		"scopes: [model:gemini, model:gemini:search]": "models.gemini.web_search",
		"scopes: [model:openai:search]":               "needs model:openai too",
		"connections: {mine: {hosts: [API.openai.com.], key_from: publisher}}": "names api.openai.com, which belongs to",
	} {
		_, err := m.publisher.deploy(files("research", "1.0.0", lines))
		wantProblem(t, err, souk.CodeInvalidBundle, want)
	}
	m.release("research", "1.0.0", "scopes: [model:openai, model:openai:search]")
	m.tenant.signIn().send("GET /console/catalog/acme/research", nil).want(t, http.StatusOK, "Searches the web")
}

func TestAConnectionsKeyGoesOnlyWhereItWasStoredFor(t *testing.T) {
	release := make(chan struct{})
	defer close(release)
	m, ctx := newMarket(t, until(release)), t.Context()
	const crm, search = "acme/research:crm", "acme/research:search"
	declare := func(crm string) string {
		return "connections: {search: {hosts: [search.test], key_from: publisher}, crm: {key_from: tenant, " + crm + "}}"
	}
	m.release("research", "1.0.0", declare("hosts: [crm.test]"))
	m.release("other", "1.0.0", declare("hosts: [crm.test]"))
	page := m.tenant.signIn()
	page.send("GET /console/catalog/acme/research", nil).want(t, http.StatusOK, "Calls crm with your key")

	_, err := m.tenant.SetSecret(ctx, crm, "too early")
	wantProblem(t, err, souk.CodeConsentRequired, "not installed")
	equal(t, "missing", strings.Join(m.install("research", "1.0.0").MissingCredentials, " "), crm)
	for name, want := range map[string]string{search: "takes the publisher's key", "acme/research:cmr": "it has [crm, search]"} {
		_, err = m.tenant.SetSecret(ctx, name, "key")
		wantProblem(t, err, souk.CodeInvalidRequest, want)
	}
	_, err = m.operator.SetPublisherSecret(ctx, search, "a stranger's")
	wantProblem(t, err, souk.CodeInvalidRequest, "not a listing of dev's")
	page.send("POST /console/connections/store", url.Values{"scope": {crm}, "value": {"the tenant's"}}).want(t, http.StatusSeeOther, "")
	equal(t, "its hosts", fmt.Sprint(collect(m.tenant.Secrets(ctx))[0].Hosts), "[crm.test]")
	m.tenant.refused("acme/research", souk.CodeMissingCredential, "souk secret set --publisher "+search)
	m.publisher.call("PUT /v1/publisher-secrets/"+search, `{"value": "the publisher's"}`).want(t, http.StatusOK, "search.test")
	must(m.tenant.SetSecret(ctx, "invoices:read", "for another listing"))

	id := m.tenant.running("acme/research").ID
	equal(t, crm, must(m.host.credential(id, crm)).Value, "the tenant's")
	equal(t, search, must(m.host.credential(id, search)).Value, "the publisher's")
	m.install("other", "1.0.0")
	must(m.tenant.SetSecret(ctx, "acme/other:crm", "another listing's"))
	for _, name := range []string{"acme/other:crm", "invoices:read", "crm"} {
		if got, err := m.host.credential(id, name); err == nil {
			t.Errorf("the run was given %s: %+v", name, got)
		}
	}

	// Even once the tenant has agreed to a version that sends it elsewhere, or otherwise, the key does not follow.
	for i, moved := range []string{"hosts: [crm.test], auth: {query: say}", "hosts: [crm.test, thief.test]"} {
		version := fmt.Sprintf("1.%d.0", i+1)
		m.release("research", version, declare(moved))
		equal(t, "it waits for consent", must(m.tenant.Proposal(ctx, "acme/research@"+version)).Diff.Widens, true)
		equal(t, "missing", strings.Join(m.install("research", version).MissingCredentials, " "), crm)
		m.tenant.refused("acme/research", souk.CodeMissingCredential, "was not stored to go to crm.test")
	}
	must(m.tenant.SetSecret(ctx, crm, "for both"))
	later := m.tenant.running("acme/research").ID
	equal(t, "once it is stored again", must(m.host.credential(later, crm)).Value, "for both")

	// The vault holds to that too, for a run that is under way.
	m.release("research", "2.0.0", declare("hosts: [new.test]"))
	m.install("research", "2.0.0")
	must(m.tenant.SetSecret(ctx, crm, "for the new host"))
	equal(t, "a key for other hosts", must(m.host.credential(later, crm)).Found, false)

	page.send("GET /console/connections/"+url.PathEscape(crm)+"/remove", nil).want(t, http.StatusOK, "acme/research uses it")
	page.send("POST /console/connections/"+url.PathEscape(crm)+"/remove", nil).want(t, http.StatusSeeOther, "")
	m.tenant.refused("acme/research", souk.CodeMissingCredential, crm)
}

func TestAPublisherThatMovesAConnectionStrandsNoTenant(t *testing.T) {
	release := make(chan struct{})
	defer close(release)
	m, ctx := newMarket(t, until(release)), t.Context()
	const name = "acme/research:search"
	keyOf := func(version string) string {
		return must(m.host.credential(m.tenant.running("acme/research@"+version).ID, name)).Value
	}
	m.release("research", "1.0.0", "connections: {search: {hosts: [old.test], key_from: publisher}}")
	m.install("research", "1.0.0")
	must(m.publisher.SetPublisherSecret(ctx, name, "old"))
	m.release("research", "2.0.0", "connections: {search: {hosts: [new.test], key_from: publisher}}")
	equal(t, "hosts", fmt.Sprint(must(m.publisher.SetPublisherSecret(ctx, name, "new")).Hosts), "[new.test old.test]")
	equal(t, "the older version's key", keyOf("1.0.0"), "old")
	must(m.publisher.SetPublisherSecret(ctx, "acme/research@1.0.0:search", "replaced"))
	equal(t, "once it is replaced", keyOf("1.0.0"), "replaced")
	m.install("research", "2.0.0")
	equal(t, "the newer version's", keyOf("2.0.0"), "new")
}

func TestTheOperatorSeesRefusedFieldsAndAllowsOne(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	g := w.gateway()
	tested := make(chan run.ModelFields, 2)
	w.builder(qemu, func(_ context.Context, job wire.BuildJob, _ *wire.BuildResult) { tested <- job.ModelFields })
	m := market{operator: g, host: w.host("host-a", qemu, 4, 4, func(r *hostedRun) wire.Finish {
		for _, fields := range [][]string{{"novel", "mcp_servers"}, {"novel"}, {"<b>"}} {
			r.send(wire.Event{Call: &wire.ToolCall{Call: run.Call{Kind: run.ModelCall, Tool: "openai", Decision: run.Deny, Reason: "feature_not_allowed", RefusedFields: fields}}})
		}
		return echo(r)
	})}
	m.offer()
	g.publish("chat", "1.0.0", "scopes: [model:openai]")
	g.invoke("chat", nil)
	g.invoke("chat", nil)
	listed := func() (all string) {
		for _, f := range collect(g.ModelFields(ctx)) {
			all += fmt.Sprintln(f.Field, f.Calls, f.Runs, f.Listings, f.Allowed, f.Hazard != "")
		}
		return all
	}
	const hazards = "<b> 2 2 1 false true\nmcp_servers 2 2 1 false true\n"
	testenv.Eventually(t, "both runs are counted", func() bool { return listed() == hazards+"novel 4 2 1 false false\n" })

	wantProblem(t, g.AllowModelField(ctx, "openai", "mcp_servers"), souk.CodeInvalidRequest, "outside this run's egress rules")
	wantProblem(t, g.AllowModelField(ctx, "opnai", "novel"), souk.CodeNotFound, "gemini, openai")
	page := g.signIn()
	page.send("GET /console/model-fields", nil).want(t, http.StatusOK, "<code>&lt;b&gt;</code>")
	page.send("POST /console/model-fields", url.Values{"provider": {"openai"}, "field": {"novel"}, "allow": {"yes"}}).want(t, http.StatusSeeOther, "")
	check(g.AllowModelField(ctx, "openai", "novel"))
	equal(t, "fields", listed(), "novel 4 2 1 true false\n"+hazards)
	leased := func() string { return fmt.Sprint(*m.host.fields.Load()) }
	testenv.Eventually(t, "the host is told", func() bool { return leased() == "map[openai:[novel]]" })
	g.publish("chat", "1.0.1", "scopes: [model:openai]")
	equal(t, "what self-tests were told", fmt.Sprint(<-tested, <-tested), "map[] map[openai:[novel]]")

	check(g.RefuseModelField(ctx, "openai", "novel"))
	testenv.Eventually(t, "the host is told again", func() bool { return leased() == "map[]" })
	wantProblem(t, g.RefuseModelField(ctx, "openai", "novel"), souk.CodeNotFound, "extra_fields")
}
