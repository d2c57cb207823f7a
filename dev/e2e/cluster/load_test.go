package cluster_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/dev/testenv"
	souk "github.com/soukhq/souk/sdk/go"
)

// load keeps runs going, as clients behind a load balancer would.
type load struct {
	workers   sync.WaitGroup
	stopping  atomic.Bool
	succeeded atomic.Int64

	mu sync.Mutex
	// runs holds the first final record that was seen of each, by its entry.
	runs map[string]*souk.Run
}

func (b *testbed) startLoad(t *testing.T, workers int) *load {
	l := &load{runs: map[string]*souk.Run{}}
	for worker := range workers {
		l.workers.Go(func() {
			for turn := worker; !l.stopping.Load(); turn++ {
				input := task{Entry: newTask().Entry, Sleep: testenv.Patience(400 * time.Millisecond).Seconds()}
				run, err := b.insist(harness.Context(t), turn, func(ctx context.Context, c *souk.Client) (*souk.Run, error) {
					return c.Invoke(ctx, "veteran", input, &souk.InvokeOptions{IdempotencyKey: input.Entry})
				})
				if err != nil {
					t.Errorf("the run for %s never ended: %v", input.Entry, err)
					return
				}
				l.add(input.Entry, run)
			}
		})
	}
	t.Cleanup(l.stop)
	return l
}

func (l *load) add(entry string, run *souk.Run) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.runs[entry] = run
	if run.Status == souk.StatusSucceeded {
		l.succeeded.Add(1)
	}
}

func (l *load) stop() {
	l.stopping.Store(true)
	l.workers.Wait()
}

// awaitProgress waits until a few more runs have succeeded.
func (l *load) awaitProgress(t *testing.T) {
	t.Helper()
	want := l.succeeded.Load() + 2
	harness.Eventually(t, 2*time.Minute, func() error {
		if l.succeeded.Load() < want {
			return errors.New("runs have stopped succeeding")
		}
		return nil
	})
}

// insist asks the other gateway whenever one fails.
func (b *testbed) insist(ctx context.Context, turn int, ask func(context.Context, *souk.Client) (*souk.Run, error)) (*souk.Run, error) {
	for ; ; turn++ {
		if run, err := ask(ctx, b.clients[turn%2]); err == nil || ctx.Err() != nil {
			return run, err
		}
		time.Sleep(100 * time.Millisecond) // a client's backoff
	}
}

func (b *testbed) start(t *testing.T, input task) *souk.Run {
	return must(b.insist(harness.Context(t), 0, func(ctx context.Context, c *souk.Client) (*souk.Run, error) {
		return c.Start(ctx, "veteran", input, &souk.InvokeOptions{IdempotencyKey: input.Entry})
	}))
}

func (b *testbed) wait(t *testing.T, id string) *souk.Run {
	return must(b.insist(harness.Context(t), 0, func(ctx context.Context, c *souk.Client) (*souk.Run, error) { return c.Wait(ctx, id) }))
}

// hold starts a run, and returns once its agent has made its entry and waits for the answer.
func (b *testbed) hold(t *testing.T, input task) (run *souk.Run, release func()) {
	t.Helper()
	arrived, release := b.ledger.hold(t, input.Entry)
	run = b.start(t, input)
	select {
	case <-arrived:
	case <-harness.Context(t).Done():
		t.Fatalf("the run made no entry: %+v", must(b.clients[0].Run(t.Context(), run.ID)))
	}
	return must(b.clients[0].Run(t.Context(), run.ID)), release
}
