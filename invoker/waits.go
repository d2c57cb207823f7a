package invoker

import (
	"context"
	"encoding/json"
	"maps"
	"sync"
	"time"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// encore is how long a run goes on after an outcome while an approval is still open. The held call's client has a
// timeout of its own, which runs whenever the guest does.
const encore = 500 * time.Millisecond

// waits are those of a run's that its attempt listens for.
type waits struct {
	// changed is signalled when one opens or ends.
	changed chan struct{}

	mu    sync.Mutex
	byKey map[string]*openWait
	// announced holds the keys of all the run's waits that have their place in its stream.
	announced map[string]bool
	// resumed means that the run has waited, even if no gateway had heard so when it was paused.
	resumed bool
	// woke is when the guest last had something new to do, and wake ends the suspension that is under way, if any.
	woke time.Time
	wake context.CancelFunc
}

type openWait struct {
	kind  run.WaitKind
	since time.Time
	// outcome is set before over is closed.
	outcome *run.WaitOutcome
	over    chan struct{}
}

func newWaits() *waits {
	return &waits{changed: make(chan struct{}, 1), byKey: map[string]*openWait{}, announced: map[string]bool{}, wake: func() {}}
}

// wait is broker.Run's. The attempt listens on after ctx has ended, since a suspension closes the broker's session.
func (a *attempt) wait(ctx context.Context, key string, wait run.Wait) (run.WaitOutcome, error) {
	// No gateway would ever hear of it, to refuse it.
	if encoded, err := json.Marshal(wait); err != nil || len(encoded) > wire.MaxMessageBytes-64<<10 {
		return run.WaitOutcome{Refusal: run.WaitTooLarge, Detail: "The call is too large to be shown to a person."}, nil
	}
	w := a.waits
	w.mu.Lock()
	open := w.byKey[key]
	if open == nil {
		open = &openWait{kind: wait.For, over: make(chan struct{})}
		if !w.announced[key] { // An earlier attempt's has had its time.
			open.since = time.Now()
		}
		w.byKey[key] = open
		w.signal()
		go a.listen(key, wait, open.over)
	}
	w.mu.Unlock()
	select {
	case <-open.over:
	case <-ctx.Done():
		return run.WaitOutcome{}, ctx.Err()
	}
	if a.server.lease.check() != nil { // The gateways have just come back.
		a.server.renewLease(ctx)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.byKey, key)
	return *open.outcome, nil
}

// listen opens a wait, and asks after it in case the news of its end is lost.
func (a *attempt) listen(key string, wait run.Wait, over <-chan struct{}) {
	for request := (wire.WaitRequest{Run: a.offer.ID, Epoch: a.offer.Epoch, Key: key, Wait: &wait}); ; request.Wait = nil {
		state, err := ask(a.ctx, a.server, wire.Waits, request, never)
		if err != nil {
			return
		}
		state.Key = key
		a.hear(state)
		select {
		case <-time.After(wire.WaitPollInterval):
		case <-over:
			return
		case <-a.ctx.Done():
			return
		}
	}
}

func (s *Server) onWaitEnd(_ context.Context, _ string, end wire.WaitEnd) (struct{}, error) {
	s.mu.Lock()
	a := s.runs[end.Run]
	s.mu.Unlock()
	if a != nil && a.offer.Epoch == end.Epoch {
		a.hear(end.WaitState)
	}
	return struct{}{}, nil
}

func (a *attempt) hear(state wire.WaitState) {
	w := a.waits
	w.mu.Lock()
	defer w.mu.Unlock()
	open := w.byKey[state.Key]
	if open == nil || open.outcome != nil {
		return
	}
	if state.ID != "" && !w.announced[state.Key] {
		w.announced[state.Key] = true
		a.journal.Waiting(state.ID)
	}
	if state.Outcome != nil {
		open.outcome, w.woke = state.Outcome, time.Now()
		close(open.over)
		w.wake()
		w.signal()
	}
}

// resume takes in what is known of an earlier attempt's waits.
func (w *waits) resume(announced map[string]bool, ended []wire.WaitState) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.resumed = true
	maps.Copy(w.announced, announced)
	for _, state := range ended {
		w.byKey[state.Key] = &openWait{outcome: state.Outcome, over: make(chan struct{})}
		close(w.byKey[state.Key].over)
	}
}

func (w *waits) signal() {
	select {
	case w.changed <- struct{}{}:
	default:
	}
}

// awoke notes that the guest has just been let go on.
func (w *waits) awoke() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.woke = time.Now(); len(w.byKey) > 0 {
		w.signal()
	}
}

// due says when the run is to be suspended, if it is waiting at all.
func (w *waits) due(after time.Duration) (due time.Time, waiting bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, open := range w.byKey {
		if open.outcome != nil {
			continue
		}
		least := after
		if open.kind == run.ForApproval {
			least = min(after, encore)
		}
		at := open.since.Add(after)
		if earliest := w.woke.Add(least); at.Before(earliest) {
			at = earliest
		}
		if !waiting || at.Before(due) {
			due, waiting = at, true
		}
	}
	return due, waiting
}

// untilOutcome returns a context that ends when any wait does. Each call takes the place of the last.
func (w *waits) untilOutcome(ctx context.Context) context.Context {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.wake()
	ctx, w.wake = context.WithCancel(ctx)
	return ctx
}

// ever reports whether the run has waited, in any attempt.
func (w *waits) ever() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.resumed || len(w.announced) > 0
}

// opened returns the keys of the waits that the run has had.
func (w *waits) opened() map[string]bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return maps.Clone(w.announced)
}
