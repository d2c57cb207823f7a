// Package cluster_test runs a whole fleet: the one that `make cluster` starts.
package cluster_test

import (
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/soukhq/souk/cmd/souk/provision"
	"github.com/soukhq/souk/cmd/souk/server"
	"github.com/soukhq/souk/dev/cluster"
	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/dev/testenv/daemon"
	"github.com/soukhq/souk/internal/image"
	"github.com/soukhq/souk/internal/image/blob"
	souk "github.com/soukhq/souk/sdk/go"
)

func TestMain(m *testing.M) {
	cluster.ServeNATSIfAsked()
	harness.Main(m)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

const credential = "key-for-the-ledger"

// A ledger is the operator's API. Its entries are the side effects of runs.
type ledger struct {
	*httptest.Server

	// takesPayments adds a tool whose calls are held. The last release cannot be given one.
	takesPayments bool

	mu      sync.Mutex
	entries map[string]int
	// calls sums each run's entries, which differ only after a hyphen. payments has the bodies of those that end in "-pay".
	calls    map[string]int
	payments map[string]string
	// hooks run when the entry of that name is made, while its agent waits.
	hooks map[string]func()
}

func newLedger(t testing.TB) *ledger {
	l := &ledger{entries: map[string]int{}, calls: map[string]int{}, payments: map[string]string{}, hooks: map[string]func(){}}
	l.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var call struct{ Entry string }
		body, _ := io.ReadAll(r.Body) // What is cut short is not JSON.
		if json.Unmarshal(body, &call) != nil || r.Header.Get("Authorization") != "Bearer "+credential {
			http.Error(w, "{}", http.StatusUnauthorized)
			return
		}
		l.mu.Lock()
		l.entries[call.Entry]++
		run, kind, _ := strings.Cut(call.Entry, "-")
		if l.calls[run]++; kind == "pay" {
			l.payments[call.Entry] = string(body)
		}
		hook := l.hooks[call.Entry]
		l.mu.Unlock()
		if hook != nil {
			hook()
		}
		_, _ = io.WriteString(w, "{}")
	}))
	t.Cleanup(l.Close)
	return l
}

func (l *ledger) config() string {
	tools := fmt.Sprintf("ledger.add: {scope: 'ledger:write', url: %q}", l.URL)
	if l.takesPayments {
		tools += fmt.Sprintf(", ledger.pay: {scope: 'ledger:write', url: %q, effect: write, targets: [entry]}", l.URL)
	}
	return "tools: {" + tools + "}\n"
}

func (l *ledger) callsOf(entry string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.calls[entry]
}

func (l *ledger) payment(entry string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.payments[entry]
}

// hold keeps the answer to an entry until release is called.
func (l *ledger) hold(t testing.TB, entry string) (arrived <-chan struct{}, release func()) {
	arrivals, released := make(chan struct{}, 2), make(chan struct{})
	l.on(entry, func() { arrivals <- struct{}{}; <-released })
	release = sync.OnceFunc(func() { close(released) })
	t.Cleanup(release)
	return arrivals, release
}

func (l *ledger) count(entry string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.entries[entry]
}

func (l *ledger) on(entry string, hook func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.hooks[entry] = hook
}

// task is a clerk's input.
type task struct {
	Entry string  `json:"entry"`
	Sleep float64 `json:"sleep"`
	// Code is Python to run after the entry is made.
	Code string `json:"code,omitempty"`
	// Child is for a foreman to pass on.
	Child *task `json:"child,omitempty"`
}

func newTask() task { return task{Entry: rand.Text()} }

// clerk is a listing that makes one entry in the ledger, and then sleeps.
func clerk(name string) harness.Files {
	return harness.Files{
		"souk.yaml": "name: " + name + `
version: 1.0.0
runtime: python
entrypoint: agent.py:handler
scopes: [ledger:write]
selftest: {input: {entry: test, sleep: 0}, tools: {ledger.add: {}}}
limits: {memory: 256MiB, disk: 256MiB}
`,
		"agent.py": `import time

def handler(input, ctx):
    ctx.call_tool("ledger.add", {"entry": input["entry"]})
    if "code" in input:
        exec(input["code"])
    time.sleep(input["sleep"])
    return input["entry"]
`,
	}
}

// testbed is a cluster, with a client of the dev account for each gateway.
type testbed struct {
	*cluster.Cluster
	dir     string
	clients []*souk.Client
	ledger  *ledger
	cables  map[string]*cable
	db      *sql.DB
}

func startCluster(t testing.TB, l *ledger, config string, beforeRoles func(*cluster.Cluster) error) *testbed {
	t.Helper()
	testenv.Root(t)
	testenv.Program(t, "minio")
	if _, err := exec.LookPath("mcli"); err != nil {
		testenv.Program(t, "mc")
	}
	options := cluster.Options{Dir: t.TempDir(), Souk: harness.Binary(t), BeforeRoles: beforeRoles}
	options.ConfigFile = filepath.Join(t.TempDir(), "operator.yaml")
	must(0, os.WriteFile(options.ConfigFile, []byte(l.config()+config), 0o600))
	c, err := cluster.Start(harness.Context(t), options)
	if err != nil {
		t.Fatal(err)
	}
	b := &testbed{Cluster: c, dir: options.Dir, ledger: l}
	t.Cleanup(func() {
		if t.Failed() {
			for _, p := range c.Processes() {
				t.Logf("the log of %s ends:\n%s", p.Name, p.LogTail())
			}
			b.showLogLines(t, "kernel crashed")
		}
		if err := c.Close(); err != nil {
			t.Error(err)
		}
	})
	for _, gateway := range c.Gateways {
		b.clients = append(b.clients, must(souk.NewClient(&souk.Config{URL: gateway.URL, Token: c.Token, MaxAttempts: 1})))
	}
	return b
}

// showLogLines prints what every process has logged with that text in it.
func (b *testbed) showLogLines(t testing.TB, text string) {
	for _, p := range b.Processes() {
		for line := range strings.Lines(string(must(os.ReadFile(p.Log)))) {
			if strings.Contains(line, text) {
				t.Logf("%s: %s", p.Name, line)
			}
		}
	}
}

// invoke requires a clerk's run to succeed, and to make its entry once.
func (b *testbed) invoke(t testing.TB, client *souk.Client, listing string, input task) *souk.Run {
	t.Helper()
	run := harness.Invoke(t, client, listing, input)
	if got := harness.Result[string](t, run); got != input.Entry || b.ledger.count(input.Entry) != 1 {
		t.Fatalf("the run returned %q and made %d entries", got, b.ledger.count(input.Entry))
	}
	return run
}

// invokers returns the invoker of that name, and the other.
func (b *testbed) invokers(name string) (named, other *cluster.Role) {
	if b.Invokers[0].Name == name {
		return b.Invokers[0], b.Invokers[1]
	}
	return b.Invokers[1], b.Invokers[0]
}

func restart(t testing.TB, p *daemon.Process) {
	t.Helper()
	if err := p.Start(harness.Context(t)); err != nil {
		t.Fatal(err)
	}
}

func fetchedBytes(invoker *cluster.Role) int64 {
	return int64(metric(invoker, "souk_image_cache_fetched_bytes_total"))
}

func metric(role *cluster.Role, name string) float64 {
	response, err := http.Get(role.StatusURL + "/metrics")
	must(0, err)
	defer response.Body.Close()
	_, rest, _ := strings.Cut(string(must(io.ReadAll(response.Body))), "\n"+name+" ")
	value, _, _ := strings.Cut(rest, "\n")
	return must(strconv.ParseFloat(value, 64))
}

// store opens the bucket with a member's credentials.
func (b *testbed) store(t testing.TB, member string) *blob.S3 {
	store := must(server.OpenStore(t.Context(), must(b.Config(member)).Store))
	t.Cleanup(store.Close)
	return store
}

// imageBytes is the size of an image's chunks as they are stored and sent.
func (b *testbed) imageBytes(t testing.TB, digest string) (total int64) {
	store := b.store(t, provision.GatewayDir)
	sums := map[string]bool{}
	for _, file := range must(image.ReadIndex(t.Context(), store, digest)).Files {
		for _, chunk := range file.Chunks {
			sums[chunk.Sum.String()] = true
		}
	}
	for object, err := range store.List(t.Context(), "chunks") {
		if must(0, err); sums[object.Key[strings.LastIndex(object.Key, "/")+1:]] {
			total += object.Size
		}
	}
	return total
}
