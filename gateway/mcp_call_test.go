package gateway_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

// openCall is a tool call as a client of the protocol's earlier revisions makes it.
type openCall struct {
	t      *testing.T
	lines  chan string
	hangUp func()
}

func (n *node) openCall(session string, id int, params string) openCall {
	return n.openCallOf("acme_agent", session, id, params)
}

func (n *node) openCallOf(tool, session string, id int, params string) openCall {
	ctx, hangUp := context.WithCancel(n.t.Context())
	message := fmt.Sprintf(`{"jsonrpc": "2.0", "id": %d, "method": "tools/call", "params": {"name": %q, %s}}`, id, tool, params)
	request := must(http.NewRequestWithContext(ctx, http.MethodPost, n.url+"/mcp", strings.NewReader(message)))
	request.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}, "Mcp-Session-Id": {session}}
	c := openCall{n.t, make(chan string, 1000), hangUp}
	go func() {
		defer close(c.lines)
		response, err := withKey(n.token).RoundTrip(request)
		if err != nil {
			return
		}
		defer response.Body.Close()
		for lines := bufio.NewScanner(response.Body); lines.Scan(); {
			c.lines <- lines.Text()
		}
	}()
	return c
}

// next returns the next message that has the text.
func (c openCall) next(text string) string {
	c.t.Helper()
	var seen []string
	for began := time.Now(); time.Since(began) < patience; {
		line := nextFrom(c.t, c.lines)
		if strings.Contains(line, text) {
			return strings.TrimPrefix(line, "data: ")
		}
		if seen = append(seen, line); len(seen) > cap(c.lines) {
			break // The stream has ended.
		}
	}
	c.t.Fatalf("no message has %q: %q", text, seen)
	return ""
}

func (n *node) runCount() int { return len(collect(n.Runs(n.t.Context(), nil))) }

// sql opens the world's database, of either kind.
func (w *world) sql() *sql.DB {
	driver, source := "sqlite", w.database+"?_pragma=busy_timeout(30000)"
	if strings.HasPrefix(w.database, "postgres") {
		driver, source = "pgx", w.database
	}
	db := must(sql.Open(driver, source))
	w.t.Cleanup(func() { db.Close() })
	return db
}

func TestIdenticalMCPCallsMadeAtOnceAreTwoRuns(t *testing.T) {
	w := newWorld(t)
	m, host := w.lyingDown("")
	const call = `"arguments": {"pin": 1234}`
	calls := []openCall{m.tenant.openCall("s", 1, call), m.tenant.openCall("s", 2, call)}
	a, b := host.next(), host.next()

	// Both are dropped, and each retry gets one of the runs.
	db := w.sql()
	count := func(where string) (n int) {
		check(db.QueryRow(`SELECT COUNT(*) FROM mcp_calls WHERE ` + where).Scan(&n))
		return n
	}
	calls[0].hangUp()
	calls[1].hangUp()
	testenv.Eventually(t, "the calls are known to be dropped", func() bool { return count(`request = ''`) == 2 })
	guess := sha256.Sum256([]byte(`["acme/agent","",null,{"pin":1234}]` + "\n"))
	equal(t, "digests that a guess confirms", count(fmt.Sprintf(`digest = '%x'`, guess)), 0)
	a.finish(run.Succeeded)
	b.finish(run.Succeeded)
	got := m.tenant.openCall("s", 3, call).next("Nothing was run twice")
	if strings.Contains(got, b.ID) {
		b = a
	}
	equal(t, "calls that are kept", count(`1 = 1`), 1)
	must(m.tenant.Erase(t.Context(), b.ID))
	equal(t, "those that outlast their run's erasure", count(`1 = 1`), 0)
}

func TestAnMCPCallIsForItsUserAndGivesItsFiles(t *testing.T) {
	m, host := newWorld(t).lyingDown("")
	const call = `{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "acme_agent"}}`
	answered := make(chan answer, 1)
	go func() { answered <- m.tenant.sendMCP(call, "Souk-User", "ann") }()
	s := host.next()
	equal(t, "the user", must(m.tenant.Run(t.Context(), s.ID)).User, "ann")
	files := []run.File{
		{Name: "chart", Data: []byte("\x89PNG\r\n\x1a\n")}, {Name: "note.txt", Data: []byte("thanks")},
		{Name: "a b.png", Data: []byte{0, 1}}, {Name: "long.txt", Data: bytes.Repeat([]byte("x"), 40<<10)},
	}
	for _, file := range files {
		s.send(wire.Event{Artifact: &file})
	}
	s.send(wire.Event{Finish: &wire.Finish{Ending: run.Ending{Status: run.Succeeded, Result: []byte("1")}, Artifacts: len(files)}})
	got := nextFrom(t, answered)
	for _, want := range []string{`"type":"image","mimeType":"image/png"`, `"text":"thanks"`, "/artifacts/a%20b.png (2 bytes)", "/artifacts/long.txt (40960 bytes)"} {
		got.want(t, http.StatusOK, want)
	}

	m.tenant.sendMCP(call, "Souk-User", "").want(t, http.StatusBadRequest, "user's name")
	c := m.tenant.connector("none", mcpCallback)
	m.tenant.with(must(c.exchange(c.code())).AccessToken).sendMCP(call, "Souk-User", "ann").want(t, http.StatusForbidden, "needs an API key")
}

func TestADroppedMCPCallIsNotASecondRun(t *testing.T) {
	w := newWorld(t)
	m, host := w.lyingDown("price: 0.5")
	other := w.gateway().with(m.tenant.token)
	const call, reordered = `"arguments": {"a": 1, "b": 2}, "_meta": {"progressToken": 7}`, `"arguments": {"b": 2, "a": 1}`

	first := m.tenant.openCall("s", 1, call)
	s := host.next()
	s.send(emitted(`"halfway"`)[0])
	first.next(`"message":"halfway"`)
	first.next("goes on") // while the run is silent
	first.hangUp()
	second := other.openCall("s", 2, call)
	second.next("goes on")
	// A client that times out may say so, and leave its connection open.
	m.tenant.sendMCP(`{"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 2}}`, "Mcp-Session-Id", "s").want(t, http.StatusAccepted, "")
	s.finish(run.Succeeded)
	second.next(s.ID + `"`)
	m.release("agent", "1.0.1", "price: 0.5")
	m.tenant.openCall("s", 3, reordered).next("Nothing was run twice")
	equal(t, "runs", m.tenant.runCount(), 1)

	// Once it has been answered, the same call is a new one. So is one with another name, or from another key.
	again := m.tenant.openCall("s", 4, call)
	s = host.next()
	m.tenant.openCall("s", 5, reordered+`, "_meta": {"souk/call": "another"}`)
	host.next().finish(run.Succeeded)
	key := must(m.tenant.CreateKey(t.Context(), "", nil))
	revoked := m.tenant.with(key.Token).openCall("s", 6, call)
	kept := host.next()
	check(m.tenant.RevokeKey(t.Context(), "", key.ID))
	revoked.next("was revoked")
	kept.finish(run.Succeeded)

	// A result that nobody came back for is not given out for ever.
	m.tenant.sendMCP(`{"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 4}}`, "Mcp-Session-Id", "s")
	s.finish(run.Succeeded)
	again.next(s.ID + `"`)
	db := w.sql()
	must(db.Exec(`UPDATE mcp_calls SET asked_at = 1`))
	must(db.Exec(`UPDATE runs SET ended_at = ended_at - 3601000000 WHERE id = $1`, s.ID))
	m.tenant.openCall("s", 7, call)
	host.next().finish(run.Succeeded)
}

func TestAQuestionIsAnInputRequestAndAnApprovalIsNotTheClients(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	m, host := w.lyingDown("")
	asked, results := make(chan *mcp.ElicitParams, 9), make(chan *mcp.CallToolResult, 1)
	probing, probed := context.WithCancel(ctx)
	client := mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, &mcp.ClientOptions{
		Capabilities: &mcp.ClientCapabilities{Elicitation: &mcp.ElicitationCapabilities{Form: new(mcp.FormElicitationCapabilities), URL: new(mcp.URLElicitationCapabilities)}},
		ElicitationHandler: func(_ context.Context, r *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			if asked <- r.Params; r.Params.Mode == "url" {
				<-probing.Done() // The retries below would take the place of this client's request.
				return &mcp.ElicitResult{Action: "accept"}, nil
			}
			return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"answer": "yes"}}, nil
		},
	})
	session := must(client.Connect(ctx, &mcp.StreamableClientTransport{Endpoint: m.tenant.url + "/mcp", HTTPClient: &http.Client{Transport: withKey(m.tenant.token)}}, nil))
	defer session.Close()
	defer probed()
	go func() {
		result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "acme_agent"})
		if err != nil {
			t.Error(err)
		}
		results <- result
	}()
	s := host.next()
	s.ask("1", "Which one?")
	equal(t, "the question", nextFrom(t, asked).Message, "acme/agent asks: Which one?")
	equal(t, "the answer", string(nextFrom(t, host.ends).Outcome.Value), `"yes"`)
	held := s.wait("2", payment("mallory"))
	equal(t, "where the person is sent", nextFrom(t, asked).URL, m.tenant.url+"/console/approvals/"+held.ID)

	// Even with a tenant's key, no response of either revision decides a held call.
	var state string
	check(w.sql().QueryRow(`SELECT idempotency_key FROM runs`).Scan(&state))
	const yes = `{"action": "accept", "content": {"answer": "yes"}}`
	m.tenant.sendMCP(fmt.Sprintf(`{"jsonrpc": "2.0", "id": "%s/%s", "result": %s}`, state, held.ID, yes)).want(t, http.StatusNotFound, "no question")
	forged := m.tenant.openCall("", 1, fmt.Sprintf(`"requestState": %q, "inputResponses": {%q: %s}, "_meta": {"progressToken": 1}`, state, held.ID, yes))
	forged.next("goes on")
	m.tenant.openCall("", 2, `"arguments": {}`).next("/console/approvals/" + held.ID)
	rival := m.tenant.with(must(m.tenant.CreateKey(ctx, "", nil)).Token)
	rival.openCall("", 3, fmt.Sprintf(`"requestState": %q`, state)).next("no call of yours")
	equal(t, "the held call", collect(m.tenant.Approvals(ctx, nil))[0].Status, souk.WaitPending)

	probed()
	must(m.tenant.ApproveCall(ctx, held.ID, nil))
	s.finish(run.Succeeded)
	equal(t, "the result", nextFrom(t, results).Content[0].(*mcp.TextContent).Text, `"done"`)
	equal(t, "runs", m.tenant.runCount(), 1)
}

func TestAnEarlierMCPClientAnswersAtAnotherGateway(t *testing.T) {
	w := newWorld(t)
	m, host := w.lyingDown("")
	other := w.gateway().with(m.tenant.token)
	session := m.tenant.sendMCP(`{"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {"protocolVersion": "2025-06-18",
		"capabilities": {"elicitation": {}}, "clientInfo": {"name": "old", "version": "1"}}}`).header.Get("Mcp-Session-Id")
	call := m.tenant.openCall(session, 1, `"arguments": {}`)
	s := host.next()
	respond := func(question, result string) {
		var request struct{ ID string }
		check(json.Unmarshal([]byte(call.next("acme/agent asks: "+question)), &request))
		other.sendMCP(fmt.Sprintf(`{"jsonrpc": "2.0", "id": %q, "result": %s}`, request.ID, result), "Mcp-Session-Id", session).want(t, http.StatusAccepted, "")
	}
	s.ask("1", "Which one?")
	respond("Which one?", `{"action": "accept", "content": {"answer": "the red"}}`)
	equal(t, "the answer", string(nextFrom(t, host.ends).Outcome.Value), `"the red"`)
	s.ask("2", "Sure?")
	respond("Sure?", `{"action": "decline"}`)
	call.next("/console/runs/" + s.ID)

	// A client that cannot ask is told where its user can answer, and comes back for the result.
	other.openCall("", 2, `"arguments": {}`).next("acme/agent asks: Sure?")
	must(m.tenant.Answer(t.Context(), s.ID, "", "yes"))
	s.finish(run.Succeeded)
	other.openCall("", 3, `"arguments": {}`).next("Nothing was run twice")
	equal(t, "runs", m.tenant.runCount(), 1)
}

func TestAToolHasItsListingsOutputSchema(t *testing.T) {
	m, ctx := newMarket(t, echo), t.Context()
	m.release("count", "1.0.0", "input_schema: s.json\noutput_schema: s.json", "s.json", `{"type": "integer"}`)
	m.release("report", "1.0.0", "output_schema: s.json", "s.json", `{"type": "object", "required": ["n"]}`)
	m.install("count", "1.0.0")
	m.install("report", "1.0.0")
	session := m.tenant.mcp()
	tools := must(session.ListTools(ctx, nil)).Tools
	for i, want := range []struct{ schema, arguments, result string }{
		{`{"properties":{"result":{"type":"integer"}},"required":["result"],"type":"object"}`, `{"input":3}`, `{"result":3}`},
		{`{"required":["n"],"type":"object"}`, `{"n":3}`, `{"n":3}`},
	} {
		equal(t, "the schema", string(must(json.Marshal(tools[i].OutputSchema))), want.schema)
		result := must(session.CallTool(ctx, &mcp.CallToolParams{Name: tools[i].Name, Arguments: json.RawMessage(want.arguments)}))
		equal(t, "the structured result", string(must(json.Marshal(result.StructuredContent))), want.result)
	}
}
