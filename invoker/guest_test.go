package invoker

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soukhq/souk/builder"
	"github.com/soukhq/souk/dev/testenv/testbase"
	"github.com/soukhq/souk/guest/proto"
	"github.com/soukhq/souk/internal/bundle"
	"github.com/soukhq/souk/internal/bus/bustest"
	"github.com/soukhq/souk/internal/image/blob"
	"github.com/soukhq/souk/internal/reach/broker"
	"github.com/soukhq/souk/internal/reach/broker/ca"
	"github.com/soukhq/souk/internal/reach/netguard"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	"github.com/soukhq/souk/manifests"
)

const prober = `
import socket, time

def works(attempt):
    try:
        return bool(attempt())
    except Exception:
        return False

def fetch():
    with socket.create_connection(("api.example.test", 8080)) as connection:
        connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
        return connection.recv(1)

def handler(input, ctx):
    if input.get("once"):
        return ctx.run_id
    idle = socket.create_connection(("api.example.test", 8080))
    idle.sendall(b"GET /idle HTTP/1.0\r\n\r\n")
    while True:
        print(f"tool={works(lambda: ctx.call_tool('ping'))} host={works(fetch)}", flush=True)
        time.sleep(0.1)
`

// build makes a real image in the fixture's cache, and returns the offer's part of it.
func (f *fixture) build(tools broker.Config) (snapshot string, manifest *manifests.Manifest) {
	dir := f.TempDir()
	must(0, errors.Join(
		os.WriteFile(filepath.Join(dir, "agent.py"), []byte(prober), 0o600),
		os.WriteFile(filepath.Join(dir, "souk.yaml"), []byte(`{name: prober, version: 1.0.0, runtime: python, entrypoint: "agent.py:handler",
  scopes: [stored], egress: {allow: ["api.example.test:8080"]}, limits: {memory: 256MiB, tool_calls: 1000}}`), 0o600),
	))
	var packed bytes.Buffer
	info := must(bundle.Pack(&packed, dir))
	must(0, blob.PutBytes(f.Context(), f.store, blob.BundleKey(info.Digest), packed.Bytes()))

	results := make(chan wire.BuildResult, 1)
	queue := bustest.Builds(f.T, f.gateway)
	answer(f, wire.BuildResults, func(result wire.BuildResult) (ack wire.BuildAck) { results <- result; return ack })
	defer must(builder.Start(f.Context(), builder.Config{
		Bus: f.gateway, Store: f.store, Images: f.config.Images, Sandboxes: f.config.Sandboxes, Base: testbase.Get(f),
		Dir: f.TempDir(), Broker: tools, Authority: must(ca.Generate()),
	})).Close()
	job := wire.BuildJob{Build: "b1", Publisher: "dev", Listing: "dev/prober", Version: "1.0.0", Bundle: info.Digest}
	queue <- job
	result := <-results
	if result.Error != "" {
		f.Fatal(result.Error)
	}
	return result.SnapshotDigest, info.Manifest
}

// awaitLine waits until the guest's latest line is want.
func (f *fixture) awaitLine(want string) {
	f.Helper()
	f.await("the guest says "+want, func() bool {
		var output []byte
		for _, event := range f.received() {
			if event.Log != nil {
				output = append(output, event.Log.Data...)
			}
		}
		return strings.HasSuffix(string(output), want+"\n")
	})
}

func TestAGuestIsCutOffWithoutALeaseAndItsCallsAreSealed(t *testing.T) {
	var requests, idle atomic.Int64
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/idle" {
			idle.Add(1)
			<-r.Context().Done()
			idle.Add(-1)
			return
		}
		requests.Add(1)
		_, _ = io.WriteString(w, `{"pong": true}`)
	}))
	defer upstream.Close()
	defer upstream.CloseClientConnections()
	tools := broker.Config{Tools: map[string]broker.Tool{"ping": {Scope: "stored", URL: upstream.URL}}}
	f, release := setUp(t)
	release()
	f.config.Broker = must(broker.New(tools, broker.Options{}))
	defer f.config.Broker.Close()
	f.config.Guard = must(netguard.New(map[string]string{"api.example.test:8080": upstream.Listener.Addr().String()}))
	snapshot, manifest := f.build(tools)
	f.start()
	f.offer("a", func(o *wire.Offer) {
		o.Tenant, o.SnapshotDigest, o.Manifest, o.Input = "acme", snapshot, manifest, json.RawMessage("{}")
	})
	f.awaitLine("tool=True host=True")
	f.await("a connection is held open", func() bool { return idle.Load() == 1 })

	f.change(func() { f.lease.Duration = 0 })
	f.server.lease.hurry()
	f.await("it is reset, though it sends nothing past the gate", func() bool { return idle.Load() == 0 })
	f.awaitLine("tool=False host=False")
	before, events := requests.Load(), len(f.received())
	f.await("the guest has tried again", func() bool { return len(f.received()) > events+4 })
	if more := requests.Load() - before; more > 0 {
		t.Errorf("%d requests passed without a lease", more)
	}

	f.change(func() { f.lease.Duration = time.Hour })
	f.server.lease.hurry()
	f.awaitLine("tool=True host=True")
	f.server.cancel(wire.Cancel{Run: "a", Status: run.Cancelled})
	f.awaitFinish(run.Cancelled, "cancelled")
	f.awaitEmpty()

	var recording []string
	for _, event := range f.received() {
		switch {
		case event.Start != nil:
			recording = append(recording, string(must(recordingKey.Open(event.Start.Seed))))
		case event.Outcome != nil && len(recording) == 1:
			recording = append(recording, string(must(recordingKey.Open(event.Outcome.Response))))
		case event.Finish != nil && event.Finish.Suspicious:
			t.Error("the host's own outage made the run suspicious")
		}
	}
	if len(recording) != 2 || len(recording[0]) != proto.SeedSize || !strings.Contains(recording[1], "pong") {
		t.Errorf("want the seed and the first reply, got %q", recording)
	}

	// These share the build.
	stray := func(run string, timeout time.Duration) {
		f.offer(run, func(o *wire.Offer) {
			narrow := *manifest
			narrow.Scopes, narrow.Limits.Timeout = nil, manifests.Duration(timeout)
			o.SnapshotDigest, o.Manifest = snapshot, &narrow
		})
	}
	testEvidence(f, stray)
	testReadyForks(f, snapshot, manifest)
}
