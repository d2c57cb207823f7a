package sandbox

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/internal/machine/sandbox/cell"
	"github.com/soukhq/souk/internal/machine/suspended/suspendedtest"
	"github.com/soukhq/souk/internal/plumbing/sleep"
	"github.com/soukhq/souk/internal/run"
)

// prepare tries again if a busy machine starves the rehearsal, as an invoker would.
func (r *rig) prepare(t testing.TB) *Ready {
	t.Helper()
	for tries := 1; ; tries++ {
		ready, err := r.host.Prepare(t.Context(), r.image, false)
		if err != nil && tries < 5 && strings.Contains(err.Error(), "did not end within") {
			continue
		}
		must(t, err)
		t.Cleanup(func() { must(t, ready.Close()) })
		ready.patience = BootAllowance // No other fork stands by to take its place.
		return ready
	}
}

func wake(t testing.TB, ready *Ready) *Sandbox {
	t.Helper()
	fork, err := ready.Wake(t.Context(), Options{TTL: BootAllowance, Identity: run.Identity{ID: "run-1", Tenant: "acme"}})
	must(t, err)
	return fork
}

func tagsOf(t *testing.T, fork *Sandbox) string {
	tags, err := os.ReadFile(filepath.Join(fork.slot.cell.Dir, "tags.json"))
	must(t, err)
	return string(tags)
}

// With the same seed, the agent must not be able to tell a ready fork from another. A replay depends on that.
func (r *rig) testReadyForkIsLikeAnyOther(t *testing.T) {
	type seen struct {
		Same             []any
		Kernel, TLS      string
		Clock, Monotonic float64
	}
	work := task(`print("mine")
result = {"clock": time.time(), "monotonic": time.monotonic(), "kernel": os.getrandom(16).hex(), "tls": ssl.RAND_bytes(16).hex(),
	"same": [random.random(), own_generator.random(), str(uuid.uuid4()), dict(os.environ), os.listdir("/run"), os.listdir("/run/out"), os.listdir("/proc/self/fd")]}`)
	look := func(fork *Sandbox) (got seen) {
		var output bytes.Buffer
		work.Output, work.Emit = guestlink.Output{Stdout: &output, Stderr: &output}, func(event json.RawMessage) { output.Write(event) }
		ran{Outcome: fork.Run(t.Context(), work)}.decode(t, &got)
		if output.String() != "mine\n" {
			t.Errorf("the run's output is %q", &output)
		}
		return got
	}

	began := time.Now()
	ready := r.prepare(t)
	awake := time.Since(began)
	if tags := tagsOf(t, ready.fork); !strings.Contains(tags, `"tenant":""`) || !strings.Contains(tags, `"run":""`) {
		t.Errorf("a waiting fork's tags are %s", tags)
	}
	plain := look(r.fork(t))
	time.Sleep(time.Second) // how long the fork waits is the subject

	began = time.Now()
	fork := wake(t, ready)
	used, err := fork.Usage()
	must(t, err)
	all, err := fork.slot.cell.Usage()
	must(t, err)
	if used.CPU > all.CPU/2 || used.PeakMemoryBytes >= all.PeakMemoryBytes || used.PeakMemoryBytes == 0 {
		t.Errorf("a run that has not begun is charged %+v of %+v", used, all)
	}
	got := look(fork)
	awake += time.Since(began)

	if tags := tagsOf(t, fork); !strings.Contains(tags, `"tenant":"acme"`) {
		t.Errorf("a woken fork's tags are %s", tags)
	}
	ours, _ := json.Marshal(got.Same)
	if theirs, _ := json.Marshal(plain.Same); !bytes.Equal(ours, theirs) || got.Kernel == plain.Kernel || got.TLS == plain.TLS {
		t.Errorf("a ready fork saw\n%+v\nand another\n%+v", got, plain)
	}
	if clock := time.UnixMilli(int64(got.Clock * 1000)); clock.Before(began.Add(-100*time.Millisecond)) || clock.After(time.Now()) {
		t.Errorf("the guest's clock read %s in a run that began at %s", clock, began)
	}
	if counted := got.Monotonic - plain.Monotonic; counted > awake.Seconds() && !fork.countsPauses() {
		t.Errorf("the guest ran for %.2f s more than another, so it was not paused outside its %s", counted, awake)
	}
}

// yielding counts the rig's cgroups that get only the CPU time that others leave.
func (r *rig) yielding() (n int) {
	for file, least := range map[string]string{"cpu.idle": "1\n", "cpu.weight": "1\n", "cpu.shares": "2\n"} {
		for _, root := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/cpu"} {
			paths, _ := filepath.Glob(filepath.Join(root, cell.CgroupOf(r.dir), "*", file))
			for _, path := range paths {
				if value, _ := os.ReadFile(path); string(value) == least {
					n++
				}
			}
		}
	}
	return n
}

func (r *rig) testOnlyARehearsalYields(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	seen := make(chan bool, 1)
	go func() {
		for r.yielding() == 0 && sleep.For(ctx, 5*time.Millisecond) == nil {
		}
		seen <- ctx.Err() == nil
	}()
	ready := r.prepare(t)
	if cancel(); !<-seen || r.yielding() > 0 {
		t.Errorf("the fork did not yield as it rehearsed, or %d still do", r.yielding())
	}

	must(t, ready.fork.slot.cell.Signal(os.Kill))
	if _, err := ready.Wake(t.Context(), Options{TTL: time.Minute}); err == nil || ready.Alive() {
		t.Errorf("a fork that was killed woke with %v", err)
	}
}

func (r *rig) testReadyForkBeginsASession(t *testing.T) {
	var store suspendedtest.Store
	turn := func(fork *Sandbox) (count int) {
		work := task(`time.turns = result = getattr(time, "turns", 0) + 1`)
		work.Session = "chat"
		ran{Outcome: fork.Run(t.Context(), work)}.decode(t, &count)
		_, err := fork.Rest(t.Context(), io.Discard)
		must(t, err)
		return count
	}
	var stored []run.Machine
	for _, fork := range []*Sandbox{r.fork(t), wake(t, r.prepare(t))} {
		must(t, fork.Stay(t.Context(), nil))
		turn(fork)
		machine, err := fork.Suspend(t.Context(), &store, testKey, nil)
		must(t, err)
		stored = append(stored, machine.Machine)
	}
	t.Logf("a first turn stores %d bytes, and %d from a ready fork", stored[0].Bytes, stored[1].Bytes)
	if stored[1].Bytes > stored[0].Bytes+256<<10 {
		t.Error("the rehearsal has swollen the session")
	}
	resumed, _, err := r.host.Resume(t.Context(), r.image, Source{&store, testKey, stored[1]}, Options{TTL: BootAllowance})
	must(t, err)
	defer resumed.Close()
	if count := turn(resumed); count != 2 {
		t.Errorf("the second turn counts %d", count)
	}
}

// testBystandersSitOutARehearsal is for threaded.py.
func (r *rig) testBystandersSitOutARehearsal(t *testing.T) {
	from := time.Now()
	ready := r.prepare(t)
	until := time.Now()
	var got struct{ Stamps map[string][]float64 }
	ran{Outcome: wake(t, ready).Run(t.Context(), task(""))}.decode(t, &got)
	for _, who := range []string{"thread", "process"} {
		early, late := 0, 0
		for _, stamp := range got.Stamps[who] {
			if at := time.UnixMicro(int64(stamp * 1e6)); at.After(until) {
				late++
			} else if at.After(from) {
				early++
			}
		}
		if early > 0 || late == 0 {
			t.Errorf("the agent's %s took %d steps before its run, and %d in it", who, early, late)
		}
	}
}
