package e2e

import (
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/internal/run/fair"
	souk "github.com/soukhq/souk/sdk/go"
)

var liveRuns = flag.Int("live", 50, "how many runs BenchmarkRevocation kills at once")

// Each run always has one call in flight, which the upstream never answers, and makes another every second.
var caller = harness.Files{
	"souk.yaml": `{name: caller, version: 1.0.0, runtime: python, entrypoint: "agent.py:handler",
  scopes: [notes:read], limits: {timeout: 30m, memory: 128MiB, disk: 128MiB, tool_calls: 10000}}`,
	"agent.py": `import contextlib, threading, time

def keep_calling(ctx, tool, pause):
    while True:
        with contextlib.suppress(Exception):
            ctx.call_tool(tool)
        time.sleep(pause)

def handler(input, ctx):
    threading.Thread(target=keep_calling, args=(ctx, "hang", 0.05), daemon=True).start()
    keep_calling(ctx, "ping", 1)
`,
}

// BenchmarkRevocation times, from the sending of a revocation and as seen from outside Souk, the end of
// tool access and of the last VM. Access has ended once no call arrives and the last one in flight is cut.
func BenchmarkRevocation(b *testing.B) {
	var hanging, lastContact atomic.Int64
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if r.URL.Path == "/hang" {
			hanging.Add(1)
			defer hanging.Add(-1)
			<-r.Context().Done()
		}
		lastContact.Store(time.Now().UnixNano())
		_, _ = io.WriteString(w, "{}")
	}))
	b.Cleanup(upstream.Close)
	s := harness.Up(b, fmt.Sprintf(`
tools:
  ping: {scope: "notes:read", url: %[1]s/ping}
  hang: {scope: "notes:read", url: %[1]s/hang}
invoker: {slots: %[2]d, memory: %[3]dMiB, ready_forks: 0}
`, upstream.URL, fair.Room(*liveRuns), fair.Room(*liveRuns)*128+512))
	harness.Deploy(b, s.Client, caller)
	ctx := harness.LongContext(b)
	if _, err := s.SetSecret(ctx, "notes:read", "key-for-the-notes"); err != nil {
		b.Fatal(err)
	}
	awaitHanging := func(want int) {
		harness.Eventually(b, 5*time.Minute, func() error {
			if got := hanging.Load(); got != int64(want) {
				return fmt.Errorf("%d calls are in flight, not %d", got, want)
			}
			return nil
		})
	}

	figures := map[string][]float64{}
	for b.Loop() {
		for i := range *liveRuns {
			if _, err := s.Client.Start(ctx, "caller", nil, nil); err != nil {
				b.Fatal(err)
			}
			awaitHanging(i + 1)
		}
		gone := watchExits(b, mappers(b, s, 128<<20))
		awaitHanging(*liveRuns)

		began := time.Now()
		result, err := s.Revoke(ctx, souk.RevokeRequest{Listing: "caller"})
		returned := time.Now()
		if err != nil || len(result.Runs) != *liveRuns || len(result.Unconfirmed) > 0 {
			b.Fatalf("got %+v, %v", result, err)
		}
		awaitHanging(0)
		for name, at := range map[string]time.Time{"access-ended": time.Unix(0, lastContact.Load()), "last-vm-gone": <-gone, "returned": returned} {
			figures[name] = append(figures[name], float64(at.Sub(began))/float64(time.Millisecond))
		}
		if _, err := s.Lift(ctx, result.ID, ""); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(0, "ns/op")
	for name, ms := range figures {
		slices.Sort(ms)
		b.ReportMetric(ms[len(ms)/2], name+"-median-ms")
		b.ReportMetric(ms[len(ms)-1], name+"-worst-ms")
	}
}

// watchExits yields the time at which the last of the VMs exited.
func watchExits(b *testing.B, machines []process) <-chan time.Time {
	if len(machines) != *liveRuns {
		b.Fatalf("found %d VMs for %d runs", len(machines), *liveRuns)
	}
	var handles []int
	for _, p := range machines {
		handle, err := unix.PidfdOpen(p.pid, 0)
		if err != nil {
			b.Fatal(err)
		}
		handles = append(handles, handle)
	}
	gone := make(chan time.Time, 1)
	go func() {
		for _, handle := range handles {
			for ready := 0; ready <= 0; { // A signal may interrupt it.
				ready, _ = unix.Poll([]unix.PollFd{{Fd: int32(handle), Events: unix.POLLIN}}, -1)
			}
			_ = unix.Close(handle)
		}
		gone <- time.Now()
	}()
	return gone
}
