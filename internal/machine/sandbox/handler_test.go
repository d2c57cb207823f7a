package sandbox

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/internal/plumbing/tail"
	"github.com/soukhq/souk/internal/reach/egress"
	"github.com/soukhq/souk/internal/run"
)

func TestHandler(t *testing.T) {
	r := newRig(t, "probe.py:handler")
	t.Run("Endings", func(t *testing.T) { r.checkEndings(t, handlerEndings) })
	t.Run("ForksAreUnique", r.testUnique)
	t.Run("Context", r.testContext)
	t.Run("Traceback", r.testTraceback)
	t.Run("ExactOutput", r.testExactOutput)
	t.Run("EndlessOutput", r.testEndlessOutput)
	t.Run("Timeout", r.testTimeout)
	t.Run("Cancel", r.testCancel)
	t.Run("Reaper", r.testReaper)
	t.Run("SuspendedRun", r.testSuspendedRun)
	t.Run("ResumesDiffer", r.testResumesDiffer)
	t.Run("Captured", r.testCaptured)
	t.Run("OtherHost", r.testOtherHost)
	t.Run("Streamed", r.testStreamed)

	ready := *r
	ready.ready = true
	t.Run("ReadyForkIsLikeAnyOther", r.testReadyForkIsLikeAnyOther)
	t.Run("ReadyForkBeginsASession", r.testReadyForkBeginsASession)
	t.Run("OnlyARehearsalYields", r.testOnlyARehearsalYields)
	t.Run("ReadyForksAreUnique", ready.testUnique)
	t.Run("ReadyForkIsCaptured", ready.testCaptured)
}

var handlerEndings = []ending{
	{name: "value", code: `result = {"text": "é\u2028"}`, status: run.Succeeded, result: "{\"text\":\"é\u2028\"}"},
	{name: "none", code: ``, status: run.Succeeded, result: `null`},
	{name: "awaitable", code: `result = asyncio.sleep(0, 7)`, status: run.Succeeded, result: `7`},
	{name: "large input", code: "result = len('" + strings.Repeat("x", 1<<20) + "')", status: run.Succeeded, result: `1048576`},
	{name: "database row", code: `import decimal; result = [decimal.Decimal("1.10"), uuid.UUID(int=0), {1}]`, status: run.Succeeded, result: `["1.10","00000000-0000-0000-0000-000000000000",[1]]`},
	{name: "the imports' event loop", code: `result = loop_at_import.create_task(asyncio.sleep(0, 8))`, status: run.Succeeded, result: `8`},
	{name: "not JSON", code: `result = object()`, status: run.Failed, cause: "type object has no JSON form"},
	{name: "NaN", code: `result = float("nan")`, status: run.Failed, cause: "not JSON"},
	{name: "huge result", code: `result = "x" * (5 << 20)`, status: run.Failed, cause: "a result may have 4194304"},
	{name: "exit code", code: `os._exit(3)`, status: run.Failed, cause: "code 3", abnormal: true},
	{name: "signal", code: `os.kill(os.getpid(), 11)`, status: run.Failed, cause: "SIGSEGV", abnormal: true},
	{name: "background child", code: `os.system("sleep 9999 &"); result = 1`, status: run.Succeeded, result: `1`},
	{name: "forked child returns", code: `result = "parent" if os.fork() and os.wait() else "child"`, status: run.Succeeded, result: `"parent"`},
	{name: "signals init", code: `os.kill(1, 15); time.sleep(0.1); result = 1`, status: run.Succeeded, result: `1`},
	{name: "only init's monitor oversleeps", code: `result = [open(f"/proc/{id}/timerslack_ns").read() for id in (os.getpid(), *sorted(map(int, os.listdir("/proc/1/task")))[:2])]`,
		status: run.Succeeded, result: `["50000\n","50000\n","1000000000\n"]`},
	{name: "memory", code: `result = b"x" * (240 << 20)`, status: run.OutOfMemory, cause: "160 MiB", abnormal: true},
	{name: "disk", code: "f = open('/tmp/fill', 'wb')\nfor _ in range(100): f.write(bytes(1 << 20))", status: run.Failed, cause: "No space left on device"},
	{name: "kernel crash", code: `os.system("echo c >/proc/sysrq-trigger")`, status: run.Failed, cause: "kernel crashed", abnormal: true},
}

func (r *rig) testUnique(t *testing.T) {
	const draw = `result = {
		"clock": time.time(), "random": random.random(), "gauss": random.gauss(), "own": own_generator.random(),
		**{f"kernel {n}": os.getrandom(16).hex() for n in range(16)}, "secrets": secrets.token_hex(), "uuid": str(uuid.uuid4()),
		"tls": ssl.RAND_bytes(16).hex(), "tempfile": tempfile.mktemp()}`
	seen := map[any]string{}
	for range 3 {
		var values map[string]any
		before := time.Now()
		r.run(t, draw).decode(t, &values)
		if clock := time.UnixMilli(int64(values["clock"].(float64) * 1000)); clock.Before(before.Add(-time.Second)) || clock.After(time.Now().Add(time.Second)) {
			t.Errorf("the guest's clock read %s in a run that began at %s", clock, before)
		}
		for source, value := range values {
			if _, repeated := seen[value]; repeated {
				t.Errorf("two runs drew %v from %s", value, source)
			}
			seen[value] = source
		}
	}
}

func (r *rig) testContext(t *testing.T) {
	fork := r.fork(t)
	fork.Network().Serve(egress.Policy{Broker: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Path != "/tool/echo" || request.Header.Get("Authorization") != "Bearer real-token" {
			http.Error(w, `{"reason": "scope_not_declared"}`, http.StatusForbidden)
			return
		}
		body, _ := io.ReadAll(request.Body)
		_, _ = w.Write(body)
	})})
	var got []any
	ran{Outcome: fork.Run(t.Context(), task(`
try:
    ctx.call_tool("other")
except ctx.ToolError as error:
    result = [ctx.run_id, ctx.tenant, 0 < ctx.remaining(), token_at_import, os.environ["PS_RUN_TOKEN"],
              len(ctx.call_tool("echo", {"a": "x" * 200000})["a"]), error.status, error.reason]`))}.decode(t, &got)
	want := []any{"run-1", "acme", true, tokenPlaceholder, "real-token", 200000.0, 403.0, "scope_not_declared"}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func (r *rig) testTraceback(t *testing.T) {
	for _, code := range []string{"inner()", "result = raises_async()"} {
		got := r.run(t, code)
		if got.Status != run.Failed || got.Error != "ValueError: bad invoice" || got.Abnormal || *got.ExitCode != 1 {
			t.Errorf("%s: got %+v", code, got.Outcome)
		}
		if !strings.Contains(got.stderr, `probe.py", line`) || strings.Contains(got.stderr, "souk") || strings.Contains(got.stderr, "asyncio") {
			t.Errorf("%s: the traceback should have the publisher's frames alone:\n%s", code, got.stderr)
		}
	}
}

func (r *rig) testExactOutput(t *testing.T) {
	got := r.run(t, `print("x" * (1 << 20)); print("short"); os.write(1, b"\xff\x00\xfe"); print("unfinished", end="")`)
	if want := strings.Repeat("x", 1<<20) + "\nshort\n\xff\x00\xfeunfinished"; got.stdout != want {
		t.Errorf("got %d bytes ending %q, want %d", len(got.stdout), got.stdout[max(0, len(got.stdout)-30):], len(want))
	}
}

func (r *rig) testEndlessOutput(t *testing.T) {
	stdout := tail.New(100)
	work := task("block = bytes(1 << 20)\nfor _ in range(1024): os.write(1, block)")
	work.Stdout, work.Deadline = stdout, time.Now().Add(10*time.Minute)
	fork := r.fork(t)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	outcome := fork.Run(t.Context(), work)
	runtime.ReadMemStats(&after)
	if outcome.Status != run.Succeeded || stdout.Total() != 1<<30 {
		t.Errorf("got %+v after %d bytes", outcome, stdout.Total())
	}
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 32<<20 {
		t.Errorf("the host allocated %d MiB to pass on the output", allocated>>20)
	}
}

func (r *rig) testTimeout(t *testing.T) {
	for name, code := range map[string]string{
		"ignores SIGTERM": "import signal\nsignal.signal(15, signal.SIG_IGN)\nwhile True: pass",
		"forks for ever":  "while True:\n try: os.fork()\n except OSError: pass",
		"freezes":         "os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(99))\nopen('/proc/sys/kernel/sched_rt_runtime_us', 'w').write('-1')\nwhile True: pass",
	} {
		fork, work := r.fork(t), task(code)
		work.Deadline = time.Now().Add(testenv.Patience(2 * time.Second))
		outcome := fork.Run(t.Context(), work)
		if outcome.Status != run.TimedOut || *outcome.ExitCode != 124 || time.Now().Before(work.Deadline) {
			t.Errorf("an agent that %s: got %+v", name, outcome)
		}
		must(t, fork.Close())
	}
}

func (r *rig) testCancel(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	work := task(`print("started"); time.sleep(9999)`)
	work.Stdout = onWrite(func() { cancel(errors.New("the caller left")) })
	if outcome := r.fork(t).Run(ctx, work); outcome.Status != run.Cancelled || outcome.Error != "the caller left" {
		t.Errorf("got %+v", outcome)
	}
}

type onWrite func()

func (f onWrite) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}

// Nothing in this process ends the VM: only the reaper can.
func (r *rig) testReaper(t *testing.T) {
	began, options := time.Now(), Options{TTL: testenv.Patience(3 * time.Second), Identity: run.Identity{ID: "run-2", Tenant: "acme"}}
	fork, err := r.host.Fork(t.Context(), r.image, options)
	if err != nil && time.Since(began) > options.TTL { // It was reaped before it had started.
		options.TTL *= 5
		fork, err = r.host.Fork(t.Context(), r.image, options)
	}
	must(t, err)
	dir := fork.slot.cell.Dir
	tags, err := os.ReadFile(filepath.Join(dir, "tags.json"))
	if err != nil || !strings.Contains(string(tags), `"run":"run-2"`) || !strings.Contains(string(tags), `"tenant":"acme"`) {
		t.Errorf("tags.json: %s, %v", tags, err)
	}
	select {
	case <-fork.slot.machine.Process().Exited():
	case <-time.After(testenv.Patience(time.Minute)):
		t.Error("the VM outlived its TTL")
	}
	must(t, fork.Close())
	if _, err := os.Stat(dir); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the cell's folder is left: %v", err)
	}
}

func (r *rig) testOtherHost(t *testing.T) {
	image := r.image
	image.Needs.Build = "0.1"
	if _, err := r.host.Fork(t.Context(), image, Options{TTL: time.Minute}); err == nil || !strings.Contains(err.Error(), `build "0.1"`) {
		t.Errorf("got %v, want a refusal that names the build", err)
	}
}

// Whatever imports left running must not take a step before the fork is unique.
func TestBystandersWaitForRenewal(t *testing.T) {
	r := newRig(t, "threaded.py:handler")
	t.Run("Rehearsal", r.testBystandersSitOutARehearsal)
	type activity struct {
		Draws []float64
		Ticks []int64
	}
	shared := func(delay time.Duration) (draws, staleTicks int) {
		var runs [2]activity
		for i := range runs {
			fork := r.fork(t)
			time.Sleep(delay) // how long the fork waits for its task is the subject
			ran{Outcome: fork.Run(t.Context(), task(""))}.decode(t, &runs[i])
		}
		for draws < min(len(runs[0].Draws), len(runs[1].Draws)) && runs[0].Draws[draws] == runs[1].Draws[draws] {
			draws++
		}
		if draws == len(runs[0].Draws) {
			t.Error("the thread never resumed")
		}
		for _, tick := range runs[0].Ticks {
			// The clock is slow from the end of the imports until the fork is renewed.
			if time.Since(time.Unix(tick, 0)) > time.Hour {
				staleTicks++
			}
		}
		return draws, staleTicks
	}
	draws, ticks := shared(0)
	if laterDraws, laterTicks := shared(time.Second); laterDraws != draws || laterTicks != ticks {
		t.Errorf("waiting for the task raised the shared draws from %d to %d, and the stale clock reads from %d to %d", draws, laterDraws, ticks, laterTicks)
	}
}

// BenchmarkFork is a fork's whole life but its teardown, with a blank slot ready.
func BenchmarkFork(b *testing.B) {
	r := newRig(b, "probe.py:handler")
	var restore, resume, agent time.Duration
	for b.Loop() {
		b.StopTimer()
		time.Sleep(200 * time.Millisecond) // each sample is of an idle host
		b.StartTimer()
		start := time.Now()
		fork := r.fork(b)
		forked := time.Now()
		outcome := fork.Run(b.Context(), task("result = 1"))
		restore, resume, agent = restore+forked.Sub(start), resume+outcome.ResumedAt.Sub(forked), agent+time.Since(outcome.ResumedAt)
		b.StopTimer()
		ran{Outcome: outcome}.decode(b, new(int))
		must(b, fork.Close())
		b.StartTimer()
	}
	for unit, total := range map[string]time.Duration{"restore-ms": restore, "resume-ms": resume, "agent-ms": agent} {
		b.ReportMetric(total.Seconds()*1000/float64(b.N), unit)
	}
}
