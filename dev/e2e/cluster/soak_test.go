package cluster_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/cluster"
	"github.com/soukhq/souk/dev/e2e/harness"
	souk "github.com/soukhq/souk/sdk/go"
)

var soakRuns = flag.Int("soak", 0, "how many runs to soak the cluster with")

// testSoak makes calls of every kind, and watches what each role holds.
func (b *testbed) testSoak(t *testing.T) {
	harness.Deploy(t, b.clients[0], clerk("rogue"))
	harness.Deploy(t, b.clients[0], foreman())
	idle, began := b.measureIdle(t), time.Now()
	strays := b.strayObjects(t)
	s := &soak{testbed: b, t: t, ended: map[string]soaked{}, turns: map[string]map[int]diaryPage{}, kinds: map[string]int{}}
	const rounds, mostFailures = 10, 10
	var calls atomic.Uint64
	sizes := map[string][]float64{}
	for round := 1; round <= rounds && s.failures.Load() < mostFailures; round++ {
		var workers sync.WaitGroup
		for worker := range slots {
			workers.Go(func() {
				for s.runs() < *soakRuns*round/rounds && s.failures.Load() < mostFailures {
					s.callOnce(b.clients[worker%2], rand.New(rand.NewPCG(*drillSeed, calls.Add(1))))
				}
			})
		}
		workers.Wait()
		b.awaitSettled(t)
		b.checkNothingLeft(t, idle)
		for _, role := range b.roles() {
			// The collector's next goal tells the live heap, where the heap itself saws up and down.
			heap := metric(role, "go_memstats_next_gc_bytes") / (1 + metric(role, "go_gc_gogc_percent")/100) / (1 << 20)
			disk, h := diskMiB(role), holdingsOf(role)
			for what, size := range map[string]float64{"the heap of " + role.Name: heap, "the folder of " + role.Name: disk} {
				sizes[what] = append(sizes[what], size)
			}
			t.Logf("after %d runs, %s: live heap %.0f MiB, resident %.0f MiB, folder %.0f MiB, %v descriptors, %v goroutines",
				s.runs(), role.Name, heap, metric(role, "process_resident_memory_bytes")/(1<<20), disk, h["descriptors"], h["goroutines"])
		}
	}
	if s.failures.Load() >= mostFailures {
		return
	}
	for what, byRound := range sizes {
		if early, late := slices.Max(byRound[:rounds/2]), slices.Min(byRound[rounds-3:]); late > 1.2*early {
			t.Errorf("%s grows: %.0f MiB", what, byRound)
		}
	}
	s.endSessions()
	b.awaitSettled(t)
	if now := b.strayObjects(t); now > strays {
		t.Errorf("%d objects were left with no row", now-strays)
	}
	s.checkRecords(began)
	t.Logf("the calls were %v", s.kinds)
}

// diskMiB leaves out the images that the role serves through FUSE.
func diskMiB(role *cluster.Role) (size float64) {
	report, _ := exec.Command("du", "--summarize", "--one-file-system", "--block-size=1M", role.Data).Output() // A file may go meanwhile.
	must(fmt.Sscan(string(report), &size))
	return size
}

var hogs = []struct{ name, code string }{
	{"nothing", "time.sleep(600)"},
	{"CPU", "while True: pass"},
	{"memory", "while True: bytearray(b'x') * (120 << 20)"},
	{"log", "while True: print('x' * 60000)"},
	{"connection", `
import socket
while True:
    try: socket.create_connection(("10.200.0.1", 8081)).close()
    except OSError: pass`},
}

// testHogs measures an honest listing beside each kind of hog. It requires only that every run succeeds.
func (b *testbed) testHogs(t *testing.T) {
	var alone time.Duration
	for _, hog := range hogs {
		input := newTask()
		input.Code = hog.code
		run, release := b.hold(t, input)
		release()
		var took []time.Duration
		for range 30 {
			began := time.Now()
			if honest := b.invoke(t, b.clients[0], "veteran", newTask()); honest.Host != run.Host {
				t.Logf("a run went to %s, and the hog is on %s", honest.Host, run.Host)
			}
			took = append(took, time.Since(began))
			time.Sleep(50 * time.Millisecond) // the load's pace
		}
		if ended := must(b.clients[0].Cancel(t.Context(), run.ID)); b.wait(t, run.ID).Status != souk.StatusCancelled {
			t.Errorf("the %s hog did not last: %+v", hog.name, ended)
		}
		slices.Sort(took)
		if alone == 0 {
			alone = took[len(took)/2]
		}
		t.Logf("beside a hog of %s: p50 %v (%.2f times), slowest %v", hog.name, took[len(took)/2].Round(time.Millisecond),
			float64(took[len(took)/2])/float64(alone), took[len(took)-1].Round(time.Millisecond))
	}
}

// testOverload offers ten times what the hosts and their queues hold, all at once.
func (b *testbed) testOverload(t *testing.T) {
	capacity := len(b.Invokers) * (slots + queue)
	var (
		callers      sync.WaitGroup
		served, shed atomic.Int64
	)
	for i := range 10 * capacity {
		callers.Go(func() {
			input := task{Entry: newTask().Entry, Sleep: 1}
			run, err := b.clients[i%2].Invoke(harness.Context(t), "veteran", input, nil)
			problem, refused := errors.AsType[*souk.Problem](err)
			switch entries := b.ledger.count(input.Entry); {
			case err == nil && run.Status == souk.StatusSucceeded && entries == 1:
				served.Add(1)
			case refused && problem.Status == 429 && problem.RetryAfter > 0 && entries == 0:
				shed.Add(1)
			default:
				t.Errorf("with %d entries, a call ended as %+v, %v", entries, run, err)
			}
		})
	}
	callers.Wait()
	if served.Load() < int64(capacity) || shed.Load() == 0 {
		t.Errorf("the hosts hold %d runs, and served %d and shed %d", capacity, served.Load(), shed.Load())
	}
	t.Logf("served %d, shed %d", served.Load(), shed.Load())
}
