package broker

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/soukhq/souk/internal/reach/netguard"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/manifests"
)

// declaring gives the run's listing connections, whose hosts pass the guard and then lead to the rig's upstream.
func declaring(connections map[string]manifests.Connection) func(*Run, *Broker) {
	return func(r *Run, b *Broker) {
		r.Listing, r.Connections = "acme/research", connections
		r.Credential = func(_ context.Context, name string) (string, error) {
			if strings.HasPrefix(name, "acme/research:") {
				return canary, nil
			}
			return "the key for " + name, nil
		}
		transports := b.client.Transport.(byTrust)
		transports.strangers.DialContext = transports.operators.DialContext
	}
}

var ownAPIs = map[string]manifests.Connection{
	"search":  {Hosts: []string{"search.test"}},
	"weather": {Hosts: []string{"weather.test"}, Auth: manifests.Auth{Query: "appid"}},
	"taken":   {Hosts: []string{"api.github.com", "openai.test"}},
}

func TestAListingsOwnConnectionIsBrokered(t *testing.T) {
	r := newRig(t, Config{}, func(w http.ResponseWriter, req *http.Request) {
		fmt.Fprint(w, req.Header.Get("Authorization"), req.RequestURI)
	}, declaring(ownAPIs), func(run *Run, _ *Broker) { run.ToolCalls = 2 })
	equal(t, "a host that it does not name", r.session.Intercepts("other.test"), false)
	r.wantDenied(r.post("https://search.test/", "", "Host", "other.test"), 421, ReasonHostMismatch)
	r.wantDenied(r.do("TRACE", "https://search.test/", ""), 403, ReasonRouteNotAllowed)

	first := r.post("https://search.test/read/https://example.test/", `{}`)
	equal(t, "the header", r.lastRequest().Header.Get("Authorization"), "Bearer "+canary)
	second := r.do("GET", "https://weather.test/now?APPID=placeholder&q=Oslo", "")
	equal(t, "the query", fmt.Sprint(r.lastRequest().URL.Query()), "map[appid:["+canary+"] q:[Oslo]]")
	equal(t, "the agent's header beside it", r.lastRequest().Header.Get("Authorization"), "")
	equal(t, "a third call", r.post("https://search.test/", "").reason(), ReasonBudgetExhausted)
	r.wantNoCanary(first, second)
	equal(t, "on record", r.calls[0].Tool+" "+r.calls[0].Scope, "search acme/research:search")
	equal(t, "another listing's run", r.broker.Session(Run{}).Intercepts("search.test"), false)
}

func TestAListingsOwnConnectionCannotTakeTheOperatorsHosts(t *testing.T) {
	config := Config{Connections: map[string]Connection{"github": {}}, Models: providers.Models}
	r := newRig(t, config, reply(`{}`), declaring(ownAPIs), withScopes())
	r.wantDenied(r.do("GET", "https://api.github.com/user/keys", ""), 403, ReasonRouteNotAllowed)
	r.wantDenied(r.post("https://openai.test/v1/responses", "{}"), 403, ReasonRouteNotAllowed)

	r = newRig(t, config, reply(`{}`), declaring(ownAPIs), withScopes("github:read"))
	r.wantDenied(r.do("GET", "https://api.github.com/user/keys", ""), 403, ReasonRouteNotAllowed)
	r.wantOK(r.do("GET", "https://api.github.com/user", ""))
	equal(t, "the credential", r.lastRequest().Header.Get("Authorization"), "Bearer the key for github:read")
}

func TestAListingsOwnHostMustBePublic(t *testing.T) {
	guard := &netguard.Guard{Lookup: func(context.Context, string) ([]netip.Addr, error) { return []netip.Addr{netip.IPv6Loopback()}, nil }}
	config := Config{Tools: map[string]Tool{"inside": {Scope: "invoices:read", URL: "https://search.test/"}}}
	r := newRig(t, config, reply(`{}`), declaring(ownAPIs), func(_ *Run, b *Broker) {
		operators := b.client.Transport.(byTrust).operators
		b.client = newClient(newByTrust(operators, guard.DialContext))
	})
	r.wantOK(r.post("/tool/inside", "{}")) // It leaves a socket to that host, which must not be lent.
	got := r.post("https://search.test/", "{}")
	equal(t, "refusal", fmt.Sprint(got.status, " ", got.reason()), "403 "+ReasonInternalAddress)
	equal(t, "requests", len(r.requests()), 1)
	r.session.Close()
	equal(t, "on record", r.outcomes[1].InternalHost, "search.test")
}

func TestWaysOutCloseOnceARunHasReadPrivateData(t *testing.T) {
	config := configOf(t, `
connections: {github: {}}
models: {openai: {url: "https://openai.test/v1", web_search: {}}}`)
	r := newRig(t, config, reply(`{}`), declaring(ownAPIs), withScopes("github:read", "model:openai", "model:openai:search"), func(r *Run, _ *Broker) {
		r.Policy.HostsAfterPrivate = run.Forbid
	})
	leave := func() string {
		return r.post("https://search.test/", "").reason() + "," + r.post(responsesPath, "{"+searchRequests[responsesPath]+"}").reason()
	}
	equal(t, "before", leave(), ",")
	r.wantOK(r.do("GET", "https://api.github.com/user", ""))
	equal(t, "after", leave(), ReasonPolicyDenied+","+ReasonPolicyDenied)
	r.wantOK(r.post(responsesPath, `{"model":"gpt"}`))
}

func TestARetryToAHeldHostHasOneEffect(t *testing.T) {
	d := newDesk()
	r := newRig(t, Config{Connections: map[string]Connection{"github": {}}}, reply(`{}`), declaring(ownAPIs), withScopes("github:read"), d.attend, func(r *Run, _ *Broker) {
		r.Policy.HostsAfterPrivate = run.Hold
	})
	r.wantOK(r.do("GET", "https://api.github.com/user", ""))
	ctx, hangUp := context.WithCancel(t.Context())
	first := later(func() answer {
		request := httptest.NewRequestWithContext(ctx, http.MethodPost, "https://search.test/", nil)
		r.session.serve(httptest.NewRecorder(), request, run.Call{Kind: run.ConnectionCall, Tool: "search"}, func(w http.ResponseWriter, req *http.Request, x *exchange) *refusal {
			return r.session.serveConnection(w, req, x, "search.test")
		})
		return answer{}
	})
	key := <-d.asked
	hangUp()
	retry := later(func() answer { return r.post("https://search.test/", "") })
	d.grant(key)
	<-first
	r.wantOK(<-retry)
	equal(t, "requests, with the read", len(r.requests()), 2)
}

func TestAListingsOwnConnectionInASelfTest(t *testing.T) {
	authority := newCA(t)
	session, err := NewCannedSession(Config{}, authority, Canned{
		Own: ownAPIs, ToolCalls: 2, Connections: map[string]json.RawMessage{"search": []byte(`{"POST /search":{"results":[]}}`)},
	})
	if err != nil {
		t.Fatal(err)
	}
	guest := serveGuest(t, session, authority)
	equal(t, "reply", guest.post("https://search.test/search", "{}").body, `{"results":[]}`)
	equal(t, "with none", guest.post("https://weather.test/", "{}").reason(), ReasonNotConfigured)
}
