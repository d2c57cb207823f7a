//go:build slow

package gateway_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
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

// conformanceScenarios are all that apply to a server whose tools return JSON. The others need resources,
// prompts, completion, logging, sampling, images, audio, forms with several fields, or streams that resume.
var conformanceScenarios = []string{
	"server-initialize", "ping", "tools-list", "tools-call-simple-text", "tools-call-error", "tools-call-with-progress",
	"tools-call-elicitation", "json-schema-2020-12", "server-sse-multiple-streams", "dns-rebinding-protection",
}

// playConformance is the listings that the suite and signin.mjs call.
func playConformance(r *hostedRun) wire.Finish {
	done := wire.Finish{Ending: run.Ending{Status: run.Succeeded, Result: []byte(`"done"`)}}
	switch r.offer.Listing {
	case "test_error/handling":
		done.Ending = run.Ending{Status: run.Failed, Error: "ValueError: as asked"}
	case "test_tool_with/progress":
		r.send(emitted("0", "50", "100")...)
	case "test/slow":
		time.Sleep(14 * time.Second) // It must outlast the client's timeouts.
	case "test/elicitation":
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
			"@modelcontextprotocol/conformance@0.1.16", "@modelcontextprotocol/sdk@1.32.3", "@modelcontextprotocol/client@2.6.0")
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
	w.host("host-a", qemu, 8, 8, playConformance)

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
	for _, listing := range []string{"test_simple/text", "test_error/handling", "test_tool_with/progress", "test/elicitation", "test/slow", "json_schema_2020_12/tool"} {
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
	suite := exec.CommandContext(t.Context(), nodejs, "--import", "./oldnode.mjs", "node_modules/@modelcontextprotocol/conformance/dist/index.js",
		"server", "--url", signedIn.URL+"/mcp", "--suite", "all", "--output-dir", t.TempDir())
	suite.Dir = dir
	output, _ := suite.CombinedOutput() // It fails for the scenarios that do not apply.
	_, summary, _ := strings.Cut(string(output), "SUMMARY")
	t.Log(summary)
	for _, scenario := range conformanceScenarios {
		if !regexp.MustCompile(` ` + scenario + `: [1-9]\d* passed, 0 failed`).MatchString(summary) {
			t.Errorf("%s did not pass: %.2000s", scenario, output)
		}
	}
}
