package sandbox

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/soukhq/souk/guest/proto"
	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/internal/machine/suspended"
	"github.com/soukhq/souk/internal/machine/suspended/suspendedtest"
)

var testKey = bytes.Repeat([]byte("k"), 32)

// churn checks all its pages of memory and disk at each step, changes or zeroes some, and says so in
// output and in an event of several frames. The disk is read past the guest's cache.
const churn = `
import mmap
PAGES, STEPS = 64, 12
began = time.monotonic()
memory, direct = mmap.mmap(-1, PAGES * 4096), mmap.mmap(-1, PAGES * 4096)
disk = os.open("/churn", os.O_RDWR | os.O_CREAT | os.O_DIRECT)
os.ftruncate(disk, PAGES * 4096)
expected = [0] * PAGES
for step in range(1, STEPS + 1):
    os.preadv(disk, [direct], 0)
    assert memory[:] == direct[:] == b"".join(bytes([n]) * 4096 for n in expected), f"step {step}"
    for page in random.sample(range(PAGES), 8):
        expected[page] = random.choice([0, step])
        memory[page * 4096:(page + 1) * 4096] = bytes([expected[page]]) * 4096
        os.pwrite(disk, memoryview(memory)[page * 4096:(page + 1) * 4096], page * 4096)
    print(str(step) * 20000, flush=True)
    ctx.emit([step, "x" * 300000])
result = {"monotonic": time.monotonic() - began, "filler": "y" * 3000000}
`

// testSuspendedRun pauses a run at each event, and moves it to a new hypervisor two times in three.
func (r *rig) testSuspendedRun(t *testing.T) {
	var (
		store   suspendedtest.Store
		stdout  bytes.Buffer
		steps   []int
		running time.Duration
		outcome Outcome
		pauses  int
	)
	fork := r.fork(t)
	for follow := fork.Run; ; pauses++ {
		work, pause := task(churn), make(chan struct{})
		askToPause := sync.OnceFunc(func() { close(pause) })
		work.Pause, work.Output = pause, guestlink.Output{Stdout: &stdout, Stderr: os.Stderr}
		work.Emit = func(event json.RawMessage) {
			var parts []any
			if err := json.Unmarshal(event, &parts); err != nil || parts[1] != strings.Repeat("x", 300_000) {
				t.Errorf("an event came as %.100s: %v", event, err)
			}
			steps = append(steps, int(parts[0].(float64)))
			askToPause()
		}
		woke := time.Now()
		if len(steps) == 12 && pauses < 18 {
			work.Resumed = askToPause // in the middle of the result
		}
		outcome = follow(t.Context(), work)
		if running += time.Since(woke); !outcome.Paused {
			break
		}

		extra := fmt.Append(nil, "pause ", pauses)
		stored, err := fork.Suspend(t.Context(), &store, testKey, extra)
		must(t, err)
		if pauses%3 != 2 {
			must(t, fork.Close())
			resumed, got, err := r.host.Resume(t.Context(), r.image, Source{&store, testKey, stored.Machine}, Options{TTL: BootAllowance})
			must(t, err)
			t.Cleanup(func() { must(t, resumed.Close()) })
			if fork = resumed; !bytes.Equal(got, extra) {
				t.Errorf("the extra bytes came back as %q", got)
			}
		}
		follow = fork.Continue
	}

	var got struct {
		Monotonic float64
		Filler    string
	}
	ran{Outcome: outcome}.decode(t, &got)
	var printed strings.Builder
	for step := 1; step <= 12; step++ {
		printed.WriteString(strings.Repeat(fmt.Sprint(step), 20000) + "\n")
		if len(steps) != 12 || steps[step-1] != step {
			t.Fatalf("the events were %v", steps)
		}
	}
	if stdout.String() != printed.String() || got.Filler != strings.Repeat("y", 3_000_000) {
		t.Errorf("%d of %d bytes of output came, and %d of the result", stdout.Len(), printed.Len(), len(got.Filler))
	}
	if pauses < 6 {
		t.Errorf("it was paused only %d times", pauses)
	}
	if got.Monotonic > running.Seconds() {
		t.Errorf("its monotonic clock counted %.2f s, and it ran for %s", got.Monotonic, running)
	}
}

// testResumesDiffer resumes one machine twice, as the forks of a session do.
func (r *rig) testResumesDiffer(t *testing.T) {
	var store suspendedtest.Store
	fork, pause := r.fork(t), make(chan struct{})
	// The guest's clock is put a day back, and only the host's renewal puts it right.
	work := task(`
time.clock_settime(time.CLOCK_REALTIME, time.time() - 86400)
stopped = time.time()
with open("/left", "w") as file: file.write("behind")
ctx.emit(0)
while time.time() < stopped + 3600: time.sleep(0.005)
result = [open("/dev/urandom", "rb", 0).read(16).hex(), time.time()]`)
	work.Pause, work.Emit = pause, func(json.RawMessage) { close(pause) }
	if outcome := fork.Run(t.Context(), work); !outcome.Paused {
		t.Fatalf("it was not paused: %+v", outcome)
	}
	stored, err := fork.Suspend(t.Context(), &store, testKey, nil)
	must(t, err)

	var drawn [2][]any
	for i := range drawn {
		resumed, _, err := r.host.Resume(t.Context(), r.image, Source{&store, testKey, stored.Machine}, Options{TTL: BootAllowance})
		must(t, err)
		began, outcome := time.Now(), resumed.Continue(t.Context(), task(""))
		must(t, resumed.Close())
		ran{Outcome: outcome}.decode(t, &drawn[i])
		if wall := time.UnixMilli(int64(drawn[i][1].(float64)*1000) + 1); wall.Before(began) || wall.After(time.Now().Add(time.Second)) {
			t.Errorf("it was resumed at %s, and its clock says %s", began, wall)
		}
	}
	if drawn[0][0] == drawn[1][0] {
		t.Errorf("both drew %s", drawn[0][0])
	}

	// As it lies, in the middle of its run, the machine is also evidence.
	var stream, output bytes.Buffer
	must(t, suspended.WriteStream(t.Context(), &stream, stored.Machine, stored.Objects, func(name string) ([]byte, error) { return store.Get(t.Context(), name) }))
	reopened, err := r.host.Reopen(t.Context(), r.image, &stream, testKey, Options{TTL: BootAllowance})
	must(t, err)
	defer reopened.Close()
	if _, err := reopened.Attach(t.Context(), proto.Command{Args: []string{"/bin/cat", "/left"}}, nil, guestlink.Output{Stdout: &output}); err != nil || output.String() != "behind" {
		t.Errorf("it holds %q: %v", &output, err)
	}
}

// testCaptured keeps a machine that was resumed, whose evidence must not depend on its source.
func (r *rig) testCaptured(t *testing.T) {
	var store suspendedtest.Store
	fork := r.fork(t)
	ran{Outcome: fork.Run(t.Context(), task(`open("/dev/shm/first", "wb").write(b"first " * 1000000); os.system("echo disk >/second; sync")`))}.decode(t, new(any))
	stored, err := fork.Suspend(t.Context(), &store, testKey, nil)
	must(t, err)
	resumed, _, err := r.host.Resume(t.Context(), r.image, Source{&store, testKey, stored.Machine}, Options{TTL: BootAllowance})
	must(t, err)
	defer resumed.Close()
	var capture, output bytes.Buffer
	must(t, errors.Join(resumed.Unpause(t.Context()), resumed.Freeze(time.Now().Add(BootAllowance)), resumed.Capture(t.Context(), &capture, testKey)))

	if _, err := r.host.Reopen(t.Context(), r.image, bytes.NewReader(capture.Bytes()), make([]byte, 32), Options{TTL: BootAllowance}); !errors.Is(err, suspended.ErrRefused) {
		t.Errorf("under another key: %v", err)
	}
	reopened, err := r.host.Reopen(t.Context(), r.image, &capture, testKey, Options{TTL: BootAllowance})
	must(t, err)
	defer reopened.Close()
	show := proto.Command{Args: []string{"/bin/sh", "-c", "echo 1 >/proc/sys/vm/drop_caches; head -c6 /dev/shm/first; cat /second"}}
	if _, err := reopened.Attach(t.Context(), show, nil, guestlink.Output{Stdout: &output}); err != nil || output.String() != "first disk\n" {
		t.Errorf("it holds %q: %v", &output, err)
	}
}

func TestAGuestCannotPutOffOrFakeAPause(t *testing.T) {
	asked := make(chan struct{})
	close(asked)
	for cause, test := range map[string]struct {
		impostor
		pause chan struct{}
	}{
		"did not answer within": {impostor{says: resumed()}, asked},
		"out of turn":           {impostor{says: resumed(frame(proto.Held, ""))}, make(chan struct{})},
		"did not confirm":       {impostor{says: frame(proto.Held, "")}, asked},
	} {
		synctest.Test(t, func(t *testing.T) {
			session := guestlink.Greet(test.connect())
			defer session.Close()
			report, err := session.Run(t.Context(), guestlink.Task{Seed: guestlink.NewSeed(), Pause: test.pause})
			if report.Held || err == nil || !strings.Contains(err.Error(), cause) {
				t.Errorf("got %v, want %q", err, cause)
			}
		})
	}
}
