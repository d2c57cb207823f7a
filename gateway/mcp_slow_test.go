//go:build slow

package gateway_test

import (
	"bufio"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

// conformanceScenarios are all of the released suite's that apply. The others need resources, prompts,
// completion, logging, sampling, forms with several fields, or streams that resume.
var conformanceScenarios = []string{
	"server-initialize", "ping", "tools-list", "tools-call-simple-text", "tools-call-error", "tools-call-with-progress",
	"tools-call-image", "tools-call-audio", "tools-call-embedded-resource", "tools-call-mixed-content",
	"tools-call-elicitation", "json-schema-2020-12", "server-sse-multiple-streams", "dns-rebinding-protection",
}

// nextScenarios are those of the next suite's that apply too. Its others on input requests need tools with forms of their own.
var nextScenarios = []string{
	"server-session-lifecycle", "caching", "http-header-validation",
	"input-required-result-result-type", "input-required-result-tampered-state", "input-required-result-unsupported-methods",
}

var (
	picture = run.File{Name: "a.png", Data: []byte("\x89PNG\r\n\x1a\n")}
	memo    = run.File{Name: "a.txt", Data: []byte("A note.")}
	leaves  = map[string][]run.File{
		"test_image/content": {picture}, "test_embedded/resource": {memo}, "test_multiple_content/types": {picture, memo},
		"test_audio/content": {{Name: "a.wav", Data: []byte("RIFF\x00\x00\x00\x00WAVE")}},
	}
	askers = []string{"test/elicitation", "test_input_required_result/elicitation", "test_input_required_result_tampered/state", "test_streaming/elicitation"}
)

// playConformance is the listings that the suite and signin.mjs call.
func playConformance(r *hostedRun) wire.Finish {
	done := wire.Finish{Ending: run.Ending{Status: run.Succeeded, Result: []byte(`"done"`)}}
	for _, file := range leaves[r.offer.Listing] {
		r.send(wire.Event{Artifact: &file})
		done.Artifacts++
	}
	switch listing := r.offer.Listing; {
	case listing == "test_error/handling":
		done.Ending = run.Ending{Status: run.Failed, Error: "ValueError: as asked"}
	case listing == "test_tool_with/progress":
		r.send(emitted("0", "50", "100")...)
	case listing == "test/slow":
		time.Sleep(14 * time.Second) // It must outlast the client's timeouts.
	case slices.Contains(askers, listing):
		r.send(emitted(`"thinking"`)...)
		request := wire.WaitRequest{Run: r.offer.ID, Key: "1", Wait: &run.Wait{For: run.ForAnswer, Question: []byte(`"Which one?"`)}}
		for ; r.host.ctx.Err() == nil; time.Sleep(200 * time.Millisecond) { // as a host polls
			if state, err := bus.Request(r.host.ctx, r.host.conn, wire.Waits, r.host.name, request); err == nil && state.Outcome != nil {
				done.Result = state.Outcome.Value
				break
			}
		}
	}
	return done
}

// installMCPClients returns a folder with the official packages. $SOUK_MCP_CLIENTS names one that has them already.
func installMCPClients(t *testing.T) string {
	dir := os.Getenv("SOUK_MCP_CLIENTS")
	if dir == "" {
		dir = t.TempDir()
		npm := exec.CommandContext(t.Context(), testenv.Program(t, "npm"), "install", "--prefix", dir, "--ignore-scripts", "--no-audit", "--no-fund",
			"@modelcontextprotocol/conformance@0.1.16", "conformance-next@npm:@modelcontextprotocol/conformance@0.2.0-alpha.12",
			"@modelcontextprotocol/sdk@1.32.3", "@modelcontextprotocol/client@2.6.0")
		if output, err := npm.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
	}
	for _, script := range []string{"signin.mjs", "oldnode.mjs"} {
		check(os.WriteFile(filepath.Join(dir, script), must(os.ReadFile("testdata/mcp/"+script)), 0o644))
	}
	return dir
}

func TestTheOfficialMCPClientsAndConformanceSuite(t *testing.T) {
	w := newWorld(t)
	dir, nodejs := installMCPClients(t), testenv.Program(t, "node")
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	w.settings.PublicURL = "http://" + listener.Addr().String()
	g, other := w.gateway(), w.gateway()
	w.builder(qemu, nil)
	w.host("host-a", qemu, 32, 8, playConformance)

	// Each request goes to the other gateway than the last.
	var requests atomic.Int64
	balancer := &httputil.ReverseProxy{FlushInterval: -1, Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(must(url.Parse([]string{g.url, other.url}[requests.Add(1)%2])))
		r.Out.Host = r.In.Host
	}}
	front := &httptest.Server{Listener: listener, Config: &http.Server{Handler: balancer}}
	front.Start()
	defer front.Close()

	tenant, publishers := g.account("initech", souk.RoleTenant), map[string]*node{}
	for _, listing := range slices.Concat(askers, slices.Collect(maps.Keys(leaves)),
		[]string{"test_simple/text", "test_error/handling", "test_tool_with/progress", "test/slow", "test_logging/tool", "json_schema_2020_12/tool"}) {
		publisher, name, _ := strings.Cut(listing, "/")
		if publishers[publisher] == nil {
			publishers[publisher] = g.account(publisher, souk.RolePublisher)
		}
		input := `{"$schema": "https://json-schema.org/draft/2020-12/schema", "type": "object", "$defs": {"address": {"type": "object"}},
			"properties": {"address": {"$ref": "#/$defs/address"}, "message": {}, "generation": {}}, "additionalProperties": false}`
		publishers[publisher].publish(name, "1.0.0", "input_schema: in.json\noutput_schema: out.json",
			"in.json", input, "out.json", `{"$ref": "#/$defs/text", "$defs": {"text": {"type": "string"}}}`)
		must(g.Approve(t.Context(), listing+"@1.0.0", ""))
		must(tenant.Install(t.Context(), listing, souk.InstallRequest{Version: "1.0.0"}))
	}

	for _, generation := range []string{"1", "2"} {
		t.Run("TypeScript "+generation, func(t *testing.T) {
			before := tenant.runCount()
			client := exec.CommandContext(t.Context(), nodejs, filepath.Join(dir, "signin.mjs"), front.URL+"/mcp", generation)
			client.Stderr = t.Output()
			person, printed := must(client.StdinPipe()), bufio.NewReader(must(client.StdoutPipe()))
			check(client.Start())
			defer func() { _ = client.Wait() }()
			page, err := printed.ReadString('\n')
			if err != nil {
				t.Fatal("the client did not ask for consent")
			}
			fmt.Fprintln(person, tenant.signIn().decideAt(strings.TrimPrefix(strings.TrimSpace(page), front.URL), "allow").Encode())
			check(person.Close())
			equal(t, "what the client saw", strings.TrimSpace(string(must(io.ReadAll(printed)))),
				`{"refreshed":true,"progress":"thinking","answer":{"result":"test/elicitation asks: Which one?"},"timedOut":true,"retried":"\"done\""}`)
			equal(t, "runs", tenant.runCount()-before, 2)
		})
	}

	// The suite cannot sign in, so this adds a token to its requests.
	c := tenant.connector("none", mcpCallback)
	token := must(c.exchange(c.code())).AccessToken
	signedIn := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("Authorization", "Bearer "+token)
		balancer.ServeHTTP(w, r)
	}))
	defer signedIn.Close()
	suite := func(name string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), nodejs, append([]string{"--import", "./oldnode.mjs", "node_modules/" + name + "/dist/index.js"}, args...)...)
		cmd.Dir = dir
		return cmd
	}
	wantPassed := func(output []byte, scenarios ...string) {
		t.Helper()
		_, summary, _ := strings.Cut(string(output), "SUMMARY")
		t.Log(summary)
		for _, scenario := range scenarios {
			if !regexp.MustCompile(` ` + scenario + `: [1-9]\d* passed, 0 failed`).MatchString(summary) {
				t.Errorf("%s did not pass: %.2000s", scenario, output)
			}
		}
	}
	for name, more := range map[string][]string{"@modelcontextprotocol/conformance": nil, "conformance-next": nextScenarios} {
		// It fails for the scenarios that do not apply.
		output, _ := suite(name, "server", "--url", signedIn.URL+"/mcp", "--suite", "all", "--output-dir", t.TempDir()).CombinedOutput()
		wantPassed(output, slices.Concat(conformanceScenarios, more)...)
		// Two of its checks need a tool that refuses a client which cannot elicit. Souk gives such a client a link.
		if more != nil && !regexp.MustCompile(` server-stateless: \d+ passed, 2 failed`).Match(output) {
			t.Error("more of server-stateless has failed")
		}
	}

	// Its scenarios for an authorization server print the page at which a person must consent.
	callback := testenv.FreeAddress(t)
	_, port, _ := strings.Cut(callback, ":")
	c = tenant.connector("none", "http://"+callback+"/callback")
	authorization := suite("conformance-next", "authorization", "--url", front.URL, "--client-id", c.ClientID, "--resource", front.URL+"/mcp", "--port", port)
	printed := bufio.NewReader(must(authorization.StdoutPipe()))
	check(authorization.Start())
	defer func() { _ = authorization.Wait() }()
	var page string
	for listening := false; page == "" || !listening; {
		line := strings.TrimSpace(must(printed.ReadString('\n')))
		if listening = listening || strings.HasPrefix(line, "Callback server started"); strings.HasPrefix(line, front.URL) {
			page = strings.TrimPrefix(line, front.URL)
		}
	}
	reply, err := http.Get(c.RedirectURL + "?" + c.person.decideAt(page, "allow").Encode())
	check(err)
	check(reply.Body.Close())
	wantPassed(must(io.ReadAll(printed)), "authorization-server-metadata-endpoint", "authorization-code-grant")
}
