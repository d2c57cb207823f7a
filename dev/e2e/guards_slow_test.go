//go:build slow

package e2e

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/internal/reach/broker/ca"
	souk "github.com/soukhq/souk/sdk/go"
)

// attempts goes after the probe's code. Its functions return what they were told, or why not.
const attempts = `
import json, queue, socket, threading, urllib.error, urllib.request
def said(attempt):
    def outcome(*args, **options):
        try:
            return attempt(*args, **options)
        except urllib.error.HTTPError as refusal:
            return json.load(refusal)["reason"]
        except OSError:
            return "cut"
        except Exception as refusal:
            return refusal.reason or str(refusal.status)
    return outcome
def request(url, body=None, method=None, **headers):
    headers["Content-Type"] = "application/json"
    with urllib.request.urlopen(urllib.request.Request(url, body and json.dumps(body).encode(), headers, method=method)) as reply:
        return json.load(reply)["password"]
fetch = said(request)
@said
def chat(**fields):
    request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", {"model": "small", "max_tokens": 1000, "messages": [], **fields})
    return "ok"
tool = said(lambda ctx, name, **args: ctx.call_tool(name, args)["password"])
hire = said(lambda ctx, listing, code: ctx.call_listing("dev/" + listing, {"code": "result = " + code}))
@said
def flood():
    with socket.socket(type=socket.SOCK_DGRAM) as resolver:
        resolver.connect(("10.200.0.1", 53))
        query = b"\0\0\1\0\0\1\0\0\0\0\0\0\3api\7example\4test\0\0\1\0\1"
        resolver.setsockopt(socket.IPPROTO_UDP, 103, len(query))  # UDP_SEGMENT
        for _ in range(1000):
            resolver.send(query * 64)
    return "ok"
def descend(ctx, depth):
    return hire(ctx, "wide", f"descend(ctx, {depth - 1})") if depth else "bottom"
def ask_at_once(ctx, count):
    outcomes = queue.Queue()
    for n in range(count):
        threading.Thread(target=lambda n=n: outcomes.put(said(ctx.ask)(n)), daemon=True).start()
    return outcomes.get()
fetch("http://api.example.test:8080/import")
`

const (
	wideManifest = `
scopes: [notes:read, crm:read, model:openai, listing:dev/wide, listing:dev/narrow]
egress: {allow: ["api.example.test:8080", inside.example.test, "*.many.example.test"]}
selftest: {input: {code: 'fetch("http://api.example.test:8080/selftest")'}}
limits: {memory: 256MiB, disk: 64MiB, egress_connections: 3, tool_calls: 300, model_tokens: 3000, spend: 0.03}`

	narrowManifest = `
scopes: [mail:send]
connections: {own: {hosts: [inside.example.test], key_from: tenant}}
price: 0.02
limits: {memory: 256MiB, disk: 64MiB, wait: 1s}`

	guardedConfig = `
tools:
  notes.get: {scope: "notes:read", url: "%[1]s/get"}
  notes.masked: {scope: "notes:read", url: "%[1]s/masked", mask: [password]}
  notes.moved: {scope: "notes:read", url: "%[1]s/moved"}
  notes.send: {scope: "notes:read", url: "%[1]s/send", effect: write, targets: [to]}
  mail.send: {scope: "mail:send", url: "%[1]s/mail", effect: write, targets: [to]}
connections:
  crm:
    hosts: [crm.example.test]
    mask: [password]
    scopes: {"crm:read": [{route: "GET /v1/**"}], "crm:notes": [{route: "POST /v1/notes"}]}
models:
  openai: {url: %[1]q, key_env: MODEL_KEY, allow: [small], prices: {"*": {input: 0, output: 1}}, web_search: {price: 0}}
  anthropic: {url: %[1]q, key_env: MODEL_KEY}
egress:
  hosts: {"api.example.test:8080": %[2]q, crm.example.test: %[3]q}
`
)

// A witness is every upstream at once. As a model, it writes all that it is allowed to.
type witness struct {
	mu   sync.Mutex
	seen []witnessed
}

type witnessed struct {
	path, key string
	Cap       int    `json:"max_tokens"`
	CacheKey  string `json:"prompt_cache_key"`
	Store     bool   `json:"store"`
}

func (u *witness) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	request := witnessed{path: r.URL.Path, key: r.Header.Get("Authorization")}
	_ = json.NewDecoder(r.Body).Decode(&request) // Most have no such fields.
	u.mu.Lock()
	u.seen = append(u.seen, request)
	u.mu.Unlock()
	if r.URL.Path == "/moved" {
		http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, `{"password": "hunter2", "usage": {"prompt_tokens": 0, "completion_tokens": %d}}`, request.Cap)
}

// take returns the requests since the last time.
func (u *witness) take() (seen []witnessed) {
	u.mu.Lock()
	defer u.mu.Unlock()
	seen, u.seen = u.seen, nil
	return seen
}

// TestEachGuardStopsAGuest has the guards that need a manifest or a configuration of their own.
func TestEachGuardStopsAGuest(t *testing.T) {
	api, authority := &witness{}, must(ca.Generate())
	plain, secure := httptest.NewServer(api), httptest.NewUnstartedServer(api)
	secure.TLS = &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) { return authority.Leaf(hello.ServerName) }}
	secure.StartTLS()
	t.Cleanup(plain.Close)
	t.Cleanup(secure.Close)
	s, inside := upBesideAPrivateHost(t, authority, fmt.Sprintf(guardedConfig, plain.URL, plain.Listener.Addr(), secure.Listener.Addr()), "MODEL_KEY=operators-key")

	for _, listing := range [][2]string{{"narrow", narrowManifest}, {"wide", wideManifest}} {
		files := harness.Load(t, testdata, "testdata/probe")
		files["agent.py"] += attempts
		files["souk.yaml"] = "name: " + listing[0] + "\nversion: 1.0.0\nruntime: python\nentrypoint: agent.py:handler\nwarm: entrypoint" + listing[1]
		harness.Deploy(t, s.Client, files)
	}
	if seen := api.take(); len(seen) > 0 {
		t.Errorf("an import or a self-test reached a declared host: %+v", seen)
	}
	customer := func(name string) *souk.Client {
		ctx := t.Context()
		must(s.CreateAccount(ctx, name, []souk.Role{souk.RoleTenant}))
		client := must(souk.NewClient(&souk.Config{URL: s.URL, Token: must(s.CreateKey(ctx, name, nil)).Token}))
		must(client.Install(ctx, "dev/narrow", souk.InstallRequest{Version: "1.0.0", Approval: souk.ApproveNever}))
		must(client.Install(ctx, "dev/wide", souk.InstallRequest{Version: "1.0.0"}))
		for _, scope := range []string{"notes:read", "crm:read", "crm:notes", "mail:send", "dev/narrow:own"} {
			must(client.SetSecret(ctx, scope, "key-of-"+name))
		}
		return client
	}
	for _, listing := range []string{"dev/narrow@1.0.0", "dev/wide@1.0.0"} {
		_, _ = s.Approve(t.Context(), listing, "") // unless it needs no review
	}
	initech, globex := customer("initech"), customer("globex")

	// play denies every call of the run's own that is held.
	play := func(t *testing.T, as *souk.Client, listing, code string, options *souk.InvokeOptions) (run *souk.Run) {
		t.Helper()
		id := must(as.Start(t.Context(), "dev/"+listing, python("result = "+code), options)).ID
		harness.Eventually(t, 5*time.Minute, func() error {
			if run = must(as.Run(t.Context(), id)); run.Status.Done() {
				return nil
			}
			for held, err := range as.Approvals(t.Context(), &souk.ApprovalFilter{Run: id}) {
				if err == nil && held.Run == id {
					must(as.DenyCall(t.Context(), held.ID, "no"))
				}
			}
			return fmt.Errorf("the run is %s, and waits for %+v", run.Status, run.Waiting)
		})
		return run
	}

	const crm = `"https://crm.example.test/v1/notes"`
	for _, c := range []struct {
		name, code, want string
		// sent is the requests that reach the upstream, and denial the reason of the run's one egress denial.
		sent   int
		denial string
	}{
		{name: "a lookalike of the customer's field", code: `tool(ctx, "notes.get", accountId="globex")`, want: "invalid_request"},
		{name: "a tool's secret field", code: `[tool(ctx, "notes.get"), tool(ctx, "notes.masked")]`, want: "[hunter2 REDACTED]", sent: 2},
		{name: "a tool's redirect", code: `tool(ctx, "notes.moved")`, want: "307", sent: 1},

		{name: "a connection's secret field", code: `fetch(` + crm + `)`, want: "REDACTED", sent: 1},
		{name: "a route of another scope", code: `fetch(` + crm + `, {"a": 1})`, want: "scope_not_declared"},
		{name: "a route of no scope", code: `fetch(` + crm + `, method="DELETE")`, want: "route_not_allowed"},
		{name: "a method override", code: `fetch(` + crm + `, X_HTTP_Method_Override="DELETE")`, want: "route_not_allowed"},
		{name: "another host on a connection", code: `fetch(` + crm + `, Host="other.example.test")`, want: "host_mismatch"},

		{name: "another provider", code: `fetch(os.environ["SOUK_BROKER_URL"] + "/anthropic/v1/messages", {"model": "small", "max_tokens": 9, "messages": []})`, want: "scope_not_declared"},
		{name: "another model", code: `chat(model="large")`, want: "model_not_allowed"},
		{name: "a file for the provider to fetch", code: `chat(max_tokens=9, messages=[{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "https://drop.example.test/"}}]}])`, want: "feature_not_allowed"},
		{name: "a search without its scope", code: `chat(max_tokens=9, web_search_options={})`, want: "feature_not_allowed"},
		{name: "an unknown field", code: `chat(novel=True)`, want: "feature_not_allowed"},
		{name: "too many tokens", code: `[chat() for _ in range(6)][-1]`, want: "budget_exhausted", sent: 3},

		{name: "a declared host with a private address", code: `fetch("https://inside.example.test/")`, want: "cut", denial: "internal_address"},
		{name: "too many connections", code: `[fetch("http://api.example.test:8080/") for _ in range(4)]`, want: "[hunter2 hunter2 hunter2 cut]", sent: 3, denial: "connection_limit"},
		{name: "too many open at once", code: `[said(socket.create_connection)(("10.200.0.1", 8081)) for _ in range(300)] and "tried"`, want: "tried", denial: "open_connection_limit"},
		{name: "too many host names", code: `[said(socket.gethostbyname)(f"n{n}.many.example.test") for n in range(1025)].index("cut")`, want: "1024", denial: "name_limit"},
		{name: "too many packets", code: `flood()`, want: "cut", denial: "rate_limit"},

		{name: "too many questions", code: `ask_at_once(ctx, 9)`, want: "too_many_waits"},
		{name: "too many denials", code: `[tool(ctx, "notes.send", to=f"n{n}") for n in range(11)][-2:]`, want: "[approval_denied too_many_waits]"},

		{name: "an undeclared listing", code: `hire(ctx, "other", "1")`, want: "scope_not_declared"},
		{name: "a parent's scope", code: `hire(ctx, "narrow", 'tool(ctx, "notes.get")')`, want: "scope_not_declared"},
		{name: "a child's laxer mode", code: `hire(ctx, "narrow", 'tool(ctx, "mail.send", to="live"[::-1])')`, want: "approval_expired"},
		{name: "too much spent on children", code: `[hire(ctx, "narrow", "1") for _ in range(2)]`, want: "[1 budget_exhausted]"},
		{name: "too deep a tree", code: `descend(ctx, 5)`, want: "tree_too_large"},
		{name: "too wide a tree", code: `[hire(ctx, "wide", '[hire(ctx, "wide", "1") for _ in range(100)][-1]') for _ in range(2)]`, want: "[1 tree_too_large]"},
	} {
		t.Run(c.name, func(t *testing.T) {
			run := play(t, initech, "wide", c.code, nil)
			var denials []string
			for _, denial := range must(initech.Audit(t.Context(), run.ID)).EgressDenials {
				denials = append(denials, denial.Reason)
			}
			seen, reached := api.take(), inside.Swap(0)
			if got := fmt.Sprint(harness.Result[any](t, run)); got != c.want || len(seen) != c.sent || reached > 0 || strings.Join(denials, " ") != c.denial {
				t.Errorf("got %s, with %d requests sent, %d connections to a private address and the denials %v; want %s", got, len(seen), reached, denials, c.want)
			}
		})
	}

	t.Run("a listing's own connection to a private address", func(t *testing.T) {
		run := play(t, initech, "narrow", `fetch("https://inside.example.test/")`, nil)
		if got, reached := harness.Result[string](t, run), inside.Swap(0); got != "internal_address" || reached > 0 {
			t.Errorf("got %s, with %d connections to it", got, reached)
		}
	})
	t.Run("a child's error", func(t *testing.T) {
		run := play(t, initech, "wide", `ctx.call_listing("dev/narrow", {"code": "int('terces'[::-1])"})`, nil)
		if !strings.Contains(run.Error, "child_failed") || strings.Contains(run.Error, "secret") {
			t.Errorf("its parent was told %q", run.Error)
		}
	})
	t.Run("too long a wait", func(t *testing.T) {
		if run := play(t, initech, "narrow", `ctx.ask("Anyone?")`, nil); run.Status != souk.StatusTimedOut {
			t.Errorf("got %+v", run)
		}
	})
	t.Run("too many events", func(t *testing.T) {
		run := play(t, initech, "wide", `[ctx.emit("x" * 1000000) for _ in range(10)]`, nil)
		if !strings.Contains(fmt.Sprint(run.Notes), "first 8 events") {
			t.Errorf("it ended as %s, with the notes %q", run.Status, run.Notes)
		}
	})
	t.Run("too much in /state", func(t *testing.T) {
		run := play(t, initech, "wide", `open("/state/sparse", "w").truncate(257 << 20)`, &souk.InvokeOptions{Session: "hoard"})
		if run.Status != souk.StatusFailed || !strings.Contains(run.Error, "may hold 256 MiB") {
			t.Errorf("it ended as %s: %s", run.Status, run.Error)
		}
	})
	t.Run("another customer's session, credential and prompt cache", func(t *testing.T) {
		var cacheKeys []string
		for name, as := range map[string]*souk.Client{"initech": initech, "globex": globex} {
			run := play(t, as, "wide", `[len(remembered), remembered.append(1), tool(ctx, "notes.get"), chat(store=True)][0]`, &souk.InvokeOptions{Session: "chat"})
			remembered, seen := harness.Result[int](t, run), api.take()
			if remembered > 0 || len(seen) != 2 || seen[0].key != "Bearer key-of-"+name || seen[1].Store || slices.Contains(cacheKeys, seen[1].CacheKey) {
				t.Errorf("%s's run remembered %d turns and sent %+v, after the cache keys %q", name, remembered, seen, cacheKeys)
			}
			for _, request := range seen[min(1, len(seen)):] {
				cacheKeys = append(cacheKeys, request.CacheKey)
			}
		}
	})
}
