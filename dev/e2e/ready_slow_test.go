//go:build slow

package e2e

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/e2e/harness"
	souk "github.com/soukhq/souk/sdk/go"
)

// Each agent starts something at import that notes the time whenever it runs.
var restless = map[string]struct{ manifest, file, code string }{
	"signals": {"runtime: python\nentrypoint: agent.py:handler", "agent.py", `
import gc, random, signal, time, uuid
stamps, turns = [], []
def stamp(*_): stamps.append(time.time())
signal.signal(signal.SIGALRM, stamp)
signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
gc.callbacks.append(stamp)
def handler(input, ctx):
    if input.get("draw"):
        open("/left-behind", "w").close()
        try:
            ctx.call_tool("undeclared")
        except ctx.ToolError:
            return [random.random(), str(uuid.uuid4())]
    if input.get("ask"):
        return ctx.ask("Go on?")
    if ctx.session:
        turns.append(1)
        return len(turns)
    seen = len(stamps)
    while len(stamps) == seen:
        time.sleep(0.02)
    return {"stamps": stamps, "draw": random.random()}
`},
	"timers": {"runtime: node\nentrypoint: agent.js:handler", "agent.js", `
const stamps = [];
setInterval(() => stamps.push(Date.now() / 1000), 20).unref();
exports.handler = async () => {
  await new Promise((resolve) => setTimeout(resolve, 100));
  return { stamps, draw: Math.random() };
};
`},
	"server": {"runtime: python\nentrypoint: agent.py\nserve: {port: 8080, path: /}", "agent.py", `
import http.server, json, random, threading, time
stamps, ticks, draws = [], [], []
def stamp():
    while True:
        ticks.append(time.monotonic())
        draws.append([time.time(), random.random()])
        stamps.append(time.time())
        time.sleep(0.02)
threading.Thread(target=stamp, daemon=True).start()
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        seen = len(stamps)
        while len(stamps) == seen:
            time.sleep(0.02)
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        gap = max(b - a for a, b in zip(ticks, ticks[1:]))
        self.wfile.write(json.dumps({"stamps": stamps, "draw": random.random(), "gap": gap, "draws": draws}).encode())
http.server.HTTPServer(("127.0.0.1", 8080), Handler).serve_forever()
`},
}

func hadReadyFork(run *souk.Run) bool {
	return slices.ContainsFunc(run.Phases, func(phase souk.Phase) bool { return phase.Name == "ready_fork" })
}

// awaitReadyFork calls a listing until a run has had a ready fork, and returns once that is replaced.
func awaitReadyFork(t *testing.T, s *harness.Souk, listing string) {
	t.Helper()
	harness.Eventually(t, 2*time.Minute, func() error {
		run := harness.Invoke(t, s.Client, listing, map[string]any{})
		quiet := 0
		harness.Eventually(t, time.Minute, func() error {
			metrics := status(t, s, "/metrics")
			if quiet++; !strings.Contains(metrics, "slots_used 0\n") || !strings.Contains(metrics, "rehearsing_forks 0\n") {
				quiet = 0
			}
			if quiet < 3 {
				return errors.New("the host is busy")
			}
			return nil
		})
		if !hadReadyFork(run) {
			return fmt.Errorf("a run had the phases %v", run.Phases)
		}
		return nil
	})
}

func TestReadyForks(t *testing.T) {
	s := harness.Up(t, "invoker: {suspend_after: 1ms}\ntelemetry: {listen: \"127.0.0.1:0\"}\n")
	deployed := map[string]time.Time{}
	deploy := func(t *testing.T, name string) {
		agent := restless[name]
		harness.Deploy(t, s.Client, harness.Files{
			"souk.yaml": fmt.Sprintf("name: %s\nversion: 1.0.0\nwarm: entrypoint\nlimits: {memory: 256MiB}\n%s\n", name, agent.manifest), agent.file: agent.code,
		})
		deployed[name] = time.Now()
	}
	for name := range restless {
		t.Run("No code runs early/"+name, func(t *testing.T) {
			deploy(t, name)
			var draws []float64
			for range 2 {
				awaitReadyFork(t, s, name)
				run := harness.Invoke(t, s.Client, name, map[string]any{})
				got := harness.Result[struct {
					Stamps []float64
					Draw   float64
				}](t, run)
				early, late := 0, 0
				for _, stamp := range got.Stamps {
					if at := time.UnixMilli(int64(stamp * 1000)); !at.Before(run.CreatedAt.Truncate(time.Millisecond)) {
						late++
					} else if at.After(deployed[name]) {
						early++
					}
				}
				if t.Log(run.Phases); !hadReadyFork(run) || early > 0 || late == 0 || slices.Contains(draws, got.Draw) || run.Stdout != "" {
					t.Errorf("%d steps before the run and %d in it; it drew %v after %v, and printed %q", early, late, got.Draw, draws, run.Stdout)
				}
				if record := audit(t, s, run.ID); record.Usage.EgressDenials > 0 || record.Usage.EgressBytes > 0 {
					t.Errorf("the rehearsal's traffic is on the run's record: %+v", record)
				}
				draws = append(draws, got.Draw)
			}
		})
	}

	t.Run("A long wait does not show", func(t *testing.T) {
		// Python holds an agent's threads back for ten seconds, by a clock that Firecracker does not pause.
		const heldBack, wait = 10 * time.Second, 25 * time.Second
		deploy(t, "server")
		seen := map[float64]bool{}
		for range 2 {
			awaitReadyFork(t, s, "server")
			time.Sleep(wait) // how long the fork waits is the subject
			run := harness.Invoke(t, s.Client, "server", map[string]any{})
			got := harness.Result[struct {
				Gap   float64
				Draws [][2]float64
			}](t, run)
			if t.Log(run.Phases, got.Gap); got.Gap > (2 * heldBack).Seconds() {
				t.Errorf("the guest's monotonic clock skipped %.1f s", got.Gap)
			}
			for _, draw := range got.Draws {
				if at, value := draw[0], draw[1]; seen[value] && at > float64(run.CreatedAt.Unix()) {
					t.Errorf("a thread drew %v in two runs", value)
				}
				seen[draw[1]] = true
			}
		}
	})

	start := func(t *testing.T, input string, options *souk.InvokeOptions) string {
		deploy(t, "signals")
		awaitReadyFork(t, s, "signals")
		run, err := s.Client.Start(t.Context(), "signals", map[string]bool{input: true}, options)
		if err != nil {
			t.Fatal(err)
		}
		return run.ID
	}
	end := func(t *testing.T, id string) *souk.Run {
		run := wait(t, s, id)
		if run.Status != souk.StatusSucceeded || !hadReadyFork(run) {
			t.Fatalf("%s: %s, with the phases %v", run.Status, run.Error, run.Phases)
		}
		return run
	}
	t.Run("Evidence and replay", func(t *testing.T) {
		suspect := end(t, start(t, "draw", nil)).ID
		harness.Eventually(t, 2*time.Minute, func() error {
			code, err := s.Exec(t.Context(), suspect, []string{"test", "-e", "/left-behind"}, nil)
			if code != 0 {
				t.Errorf("the kept machine lacks the run's file: exit code %d", code)
			}
			return err
		})
		if replay, err := s.Replay(t.Context(), suspect); err != nil || replay.Diverged {
			t.Errorf("got %+v, %v", replay, err)
		}
	})
	t.Run("Suspension", func(t *testing.T) {
		id := start(t, "ask", nil)
		harness.Eventually(t, time.Minute, func() error {
			run, err := s.Run(t.Context(), id)
			if err != nil || run.Waiting == nil || !run.Waiting.Suspended {
				return fmt.Errorf("it is not suspended: %+v, %w", run, err)
			}
			_, err = s.Answer(t.Context(), id, run.Waiting.ID, 7)
			return err
		})
		if got := harness.Result[int](t, end(t, id)); got != 7 {
			t.Errorf("got %d", got)
		}
	})
	t.Run("Session", func(t *testing.T) {
		chat := &souk.InvokeOptions{Session: "chat"}
		end(t, start(t, "turn", chat))
		second, err := s.Invoke(t.Context(), "signals", map[string]any{}, chat)
		if err != nil || harness.Result[int](t, second) != 2 {
			t.Errorf("got %+v, %v", second, err)
		}
	})
	t.Run("Kill", func(t *testing.T) {
		deploy(t, "signals")
		awaitReadyFork(t, s, "signals")
		children := descendants(processes(t), s.PID())
		cells, _ := filepath.Glob(filepath.Join(s.Data, "sandboxes", "*", "tags.json"))
		if len(cells) == 0 {
			t.Fatal("no fork waits")
		}
		s.Kill(t)
		harness.Eventually(t, 10*time.Second, func() error {
			if i := slices.IndexFunc(children, process.alive); i >= 0 {
				return fmt.Errorf("%q outlives the server", children[i].read("cmdline"))
			}
			return nil
		})
		s.Start(t)
		if err := absent(cells...); err != nil {
			t.Error(err)
		}
	})
}
