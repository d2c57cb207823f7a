package gateway_test

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

type withKey string

func (token withKey) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+string(token))
	return toGateways.RoundTrip(r)
}

func (n *node) mcp() *mcp.ClientSession {
	transport := &mcp.StreamableClientTransport{Endpoint: n.url + "/mcp", HTTPClient: &http.Client{Transport: withKey(n.token)}, MaxRetries: -1}
	session := must(mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, nil).Connect(n.t.Context(), transport, nil))
	n.t.Cleanup(func() { _ = session.Close() })
	return session
}

func TestInstalledListingsAreMCPTools(t *testing.T) {
	m := newMarket(t, func(r *hostedRun) wire.Finish {
		if strings.Contains(string(r.offer.Input), "fail") {
			return wire.Finish{Ending: run.Ending{Status: run.Failed, Error: "ValueError: no"}}
		}
		return echo(r)
	})
	ctx := t.Context()
	m.release("triage", "1.0.0", "description: Flags invoices.\ninput_schema: in.json", "in.json", `{"required": ["task"]}`)
	m.release("sum", "1.0.0", "input_schema: in.json", "in.json", `{"type": "array"}`)
	m.release("odd", "1.0.0", "input_schema: in.json", "in.json", `{"type": "object", "properties": {"a": {"type": "array", "x-mcp-header": "A B"}, "b": true}}`)
	m.release("other", "1.0.0", "")
	for _, listing := range []string{"triage", "sum", "odd"} {
		m.install(listing, "1.0.0")
	}
	m.release("triage", "2.0.0", "description: Wider.\nscopes: [mail:send]")

	session := m.tenant.with(must(m.tenant.CreateKey(ctx, "", &souk.KeyRequest{Roles: []souk.Role{souk.RoleInvoke}})).Token).mcp()
	list := must(session.ListTools(ctx, nil))
	equal(t, "who may cache the list", list.CacheScope, "private")
	equal(t, "the tools", string(must(json.Marshal(list.Tools))), `[{"description":"Runs the agent acme/odd.",`+
		`"inputSchema":{"properties":{"a":{"type":"array"},"b":{}},"type":"object"},"name":"acme_odd","title":"acme/odd"},`+
		`{"description":"Runs the agent acme/sum.",`+
		`"inputSchema":{"properties":{"input":{"$id":"urn:souk:input","type":"array"}},"required":["input"],"type":"object"},"name":"acme_sum","title":"acme/sum"},`+
		`{"description":"Flags invoices.","inputSchema":{"required":["task"],"type":"object"},"name":"acme_triage","title":"acme/triage"}]`)

	call := func(tool, arguments string, wantError bool, want string) *mcp.CallToolResult {
		t.Helper()
		result := must(session.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: json.RawMessage(arguments)}))
		if text := result.Content[0].(*mcp.TextContent).Text; result.IsError != wantError || !strings.Contains(text, want) {
			t.Errorf("%s(%s): got %q, error %v; want %q", tool, arguments, text, result.IsError, want)
		}
		return result
	}
	result := call("acme_triage", `{"task":"ping"}`, false, `{"task":"ping"}`)
	equal(t, "the structured result", result.StructuredContent.(map[string]any)["task"], any("ping"))
	run := must(m.tenant.Run(ctx, result.Meta["souk/run"].(string)))
	equal(t, "the version that ran", run.ListingVersion, "1.0.0")
	call("acme_sum", `{"input":[1,2]}`, false, "[1,2]")
	call("acme_sum", `{}`, true, `{"input": …}`)
	call("acme_odd", `{}`, false, "{}")
	call("acme_triage", `{}`, true, "does not pass the schema")
	call("acme_triage", `{"task":"fail"}`, true, "ended as failed: ValueError: no")
	call("acme_other", `{}`, true, "not installed")
	for _, unknown := range []string{"acme_none", "acme/triage", "\x00"} {
		if _, err := session.CallTool(ctx, &mcp.CallToolParams{Name: unknown}); err == nil {
			t.Errorf("the tool %q was called", unknown)
		}
	}

	check(m.tenant.Uninstall(ctx, "acme/sum"))
	call("acme_sum", `{"input":[]}`, true, "not installed")
	equal(t, "another tenant's tools", len(must(m.operator.account("rival", souk.RoleTenant).mcp().ListTools(ctx, nil)).Tools), 0)
	m.operator.publish("mine", "1.0.0", "")
	equal(t, "an account's own listing", must(m.operator.mcp().ListTools(ctx, nil)).Tools[0].Name, "dev_mine")

	// Clients of earlier revisions begin with initialize, and send no version with a call.
	m.tenant.call("POST /mcp", `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"acme_triage","arguments":{"task":"old"}}}`,
		"Content-Type", "application/json", "Accept", "application/json, text/event-stream").want(t, http.StatusOK, `"structuredContent":{"task":"old"}`)
}

func TestALongListingHasAShortToolName(t *testing.T) {
	m, ctx := newMarket(t, echo), t.Context()
	fits, long := strings.Repeat("a", 48), strings.Repeat("a", 62)
	for _, name := range []string{fits, fits + "a", long + "1", long + "2"} {
		m.release(name, "1.0.0", "")
		m.install(name, "1.0.0")
	}
	session := m.tenant.mcp()
	tools := must(session.ListTools(ctx, nil)).Tools
	equal(t, "tools", len(tools), 4)
	equal(t, "a name that fits", tools[0].Name, "acme_"+fits)
	equal(t, "a short name, which clients keep", tools[1].Name, "acme_"+fits[:30]+"_HDTUYVO7OMO6YZKFU")
	for _, tool := range tools {
		equal(t, "the length of "+tool.Name, len("mcp__souk__"+tool.Name), 64)
		for _, name := range []string{tool.Name, strings.Replace(tool.Title, "/", "_", 1)} {
			result := must(session.CallTool(ctx, &mcp.CallToolParams{Name: name}))
			equal(t, "what "+name+" ran", must(m.tenant.Run(ctx, result.Meta["souk/run"].(string))).Listing, tool.Title)
		}
	}
	if _, err := m.operator.account("rival", souk.RoleTenant).mcp().CallTool(ctx, &mcp.CallToolParams{Name: tools[1].Name}); err == nil {
		t.Error("a tenant that has not installed the listing called its short name")
	}
}

func TestAnMCPBatchIsRefused(t *testing.T) {
	g, h := newWorld(t).ready(echo)
	g.call("POST /mcp", ` [{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"dev_echo","arguments":{}}}]`,
		"Content-Type", "application/json", "Accept", "application/json, text/event-stream").want(t, http.StatusBadRequest, "one JSON-RPC message")
	equal(t, "runs begun", h.began.Load(), 0)
}

func TestMCPRefusesAnotherSitesOrigin(t *testing.T) {
	w := newWorld(t)
	w.settings.PublicURL = "https://souk.example.com"
	n := w.gateway()
	ping := func(from *node, origin string) answer {
		return from.call("POST /mcp", `{"jsonrpc": "2.0", "id": 1, "method": "ping"}`,
			"Content-Type", "application/json", "Accept", "application/json, text/event-stream", "Origin", origin)
	}
	tenant := n.account("acme", souk.RoleTenant)
	for _, origin := range []string{"", n.url, "https://souk.example.com"} {
		ping(tenant, origin).want(t, http.StatusOK, `"result"`)
	}
	for _, origin := range []string{"https://other.example.com", "https://souk.example.com:8443", "null"} {
		ping(tenant, origin).want(t, http.StatusForbidden, "another site")
		ping(n.with("souk_wrong"), origin).want(t, http.StatusForbidden, "another site")
	}
	rebound := must(http.NewRequestWithContext(t.Context(), http.MethodPost, n.url+"/mcp", nil))
	rebound.Host, rebound.Header = "rebound.example", http.Header{"Origin": {"http://rebound.example"}}
	response, err := withKey(tenant.token).RoundTrip(rebound)
	check(err)
	defer response.Body.Close()
	equal(t, "a page whose name was pointed at the gateway", response.StatusCode, http.StatusForbidden)
	tenant.call("GET /v1/runs", "", "Origin", "https://other.example.com").want(t, http.StatusOK, "")
}
