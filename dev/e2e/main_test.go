// Package e2e tests the souk binary from outside, as its users meet it.
package e2e

import (
	"embed"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/internal/run/fair"
	souk "github.com/soukhq/souk/sdk/go"
)

//go:embed testdata
var testdata embed.FS

func TestMain(m *testing.M) { harness.Main(m) }

// The shared server is small, so that a test can fill it. Tests that use it do
// not run in parallel, since some kill it. It keeps no ready forks, so that
// every VM is a run's. One tenant gets this much of it.
const (
	slots = 4
	queue = 2
)

var shared = harness.Shared(func() string {
	return fmt.Sprintf(`
tools:
  notes.echo: {scope: "notes:read", url: %[1]s/echo}
  notes.delete: {scope: "notes:write", url: %[1]s/echo}
  notes.send: {scope: "notes:read", url: %[1]s/echo, effect: write, targets: [to]}
scopes: {"notes:read": {private: true}}
egress:
  hosts: {"notes.example.test:8080": %[2]q}
gateway:
  forensics: {harmless_hosts: ["*.telemetry.example.test"], harmless_tools: [usage.report]}
invoker: {slots: %[3]d, queue: %[4]d, memory: 4GiB, ready_forks: 0}
telemetry: {listen: "127.0.0.1:0", otlp_endpoint: %[1]s}
`, upstream().URL, upstream().Listener.Addr(), fair.Room(slots), fair.Room(queue))
})

// spans holds the bodies of the OTLP exports that upstream has received.
var spans struct {
	sync.Mutex
	strings.Builder
}

// upstreamRequests counts all but the exports.
var upstreamRequests atomic.Int64

// lastAuthorization is that header of the latest of them.
var lastAuthorization atomic.Value

// streamed counts the bytes that upstream has received at /stream.
var streamed atomic.Int64

// upstream is the operator's API, a declared host and a trace collector.
var upstream = sync.OnceValue(func() *httptest.Server {
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for r.URL.Path == "/stream" {
			n, err := r.Body.Read(make([]byte, 1024))
			if streamed.Add(int64(n)); err != nil {
				return
			}
		}
		body, _ := io.ReadAll(r.Body)
		if r.URL.Path == "/v1/traces" {
			spans.Lock()
			defer spans.Unlock()
			spans.Write(body)
			return
		}
		upstreamRequests.Add(1)
		lastAuthorization.Store(r.Header.Get("Authorization"))
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(body)
	}))
})

// withProbe returns the shared server, on which the listing "probe" runs any Python.
func withProbe(t *testing.T) *harness.Souk {
	t.Helper()
	s := shared(t)
	harness.Deploy(t, s.Client, harness.Load(t, testdata, "testdata/probe"))
	if _, err := s.SetSecret(t.Context(), "notes:read", "key-for-the-notes"); err != nil {
		t.Fatal(err)
	}
	return s
}

// python is the probe's input. The code's variable "result" is the run's.
func python(code string) map[string]string { return map[string]string{"code": code} }

func probe[Out any](t *testing.T, s *harness.Souk, code string) Out {
	t.Helper()
	return harness.Result[Out](t, harness.Invoke(t, s.Client, "probe", python(code)))
}

// submit starts a probe without waiting, and cancels it at the end of the test.
func submit(t *testing.T, s *harness.Souk, code string) string {
	t.Helper()
	run, err := s.Client.Start(harness.Context(t), "probe", python(code), nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.CLI(t, "cancel", run.ID) })
	return run.ID
}

// awaitOutput waits until a live run has printed want.
func awaitOutput(t *testing.T, s *harness.Souk, run, want string) {
	t.Helper()
	var output []byte
	for entry, err := range s.Logs(harness.Context(t), run, &souk.LogOptions{Follow: true}) {
		if err != nil {
			t.Fatal(err)
		}
		if output = append(output, entry.Data...); strings.Contains(string(output), want) {
			return
		}
	}
	t.Fatalf("the run ended without printing %q: %+v", want, wait(t, s, run))
}

func wait(t *testing.T, s *harness.Souk, run string) *souk.Run {
	t.Helper()
	ended, err := s.Wait(harness.Context(t), run)
	if err != nil {
		t.Fatal(err)
	}
	return ended
}

func audit(t *testing.T, s *harness.Souk, run string) *souk.Audit {
	t.Helper()
	record, err := s.Audit(t.Context(), run)
	if err != nil {
		t.Fatal(err)
	}
	return record
}

// awaitIdle waits for the teardowns, which go on after their callers are answered.
func awaitIdle(t *testing.T, s *harness.Souk) {
	t.Helper()
	harness.Eventually(t, 30*time.Second, func() error {
		if !strings.Contains(status(t, s, "/metrics"), "\nsouk_invoker_slots_used 0\n") {
			return errors.New("a slot is still in use")
		}
		return nil
	})
}

var statusAddress = regexp.MustCompile(`msg="serving metrics, health and readiness" address=(127\.0\.0\.1:\d+)\s`)

// status reads a page of the server's status listener.
func status(t *testing.T, s *harness.Souk, path string) string {
	t.Helper()
	announced := statusAddress.FindAllStringSubmatch(s.Log(), -1)
	if announced == nil {
		t.Fatal("the server has announced no status listener on loopback: its configuration needs a telemetry address")
	}
	response, err := http.Get("http://" + announced[len(announced)-1][1] + path)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return string(body)
}
