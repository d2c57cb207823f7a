package watch

import (
	"bytes"
	"slices"
	"sync"

	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// Tail holds the latest events that hosts have published of one run. All who follow that run on this gateway
// share it, and none has a queue of its own: one that falls behind finds a gap, and turns to the records.
type Tail struct {
	subscribe func() (*bus.Subscription, error)
	// readers belongs to Hub.mu.
	readers int

	mu      sync.Mutex
	events  []liveEvent
	weight  int
	changed chan struct{}
}

type liveEvent struct {
	wire.LiveEvent
	from run.Attempt
}

// Tail listens to a run's host, until leave is called.
func (h *Hub) Tail(id string) (t *Tail, leave func()) {
	h.mu.Lock()
	if t = h.tails[id]; t == nil {
		t = &Tail{changed: make(chan struct{})}
		t.subscribe = sync.OnceValues(func() (*bus.Subscription, error) { return bus.Subscribe(h.conn, wire.LiveEvents(id), wire.Any, t.add) })
		h.tails[id] = t
	}
	t.readers++
	h.mu.Unlock()
	subscription, err := t.subscribe()
	return t, func() {
		h.mu.Lock()
		t.readers--
		last := t.readers == 0
		if last {
			delete(h.tails, id)
		}
		h.mu.Unlock()
		if last && err == nil { // Without a subscription, events come only as they are stored.
			subscription.Close()
		}
	}
}

func (t *Tail) add(host string, event wire.LiveEvent) {
	if event.Kind != run.Output || bytes.ContainsAny(event.Data, "\r\n") {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.events = append(t.events, liveEvent{event, run.Attempt{Host: host, Epoch: event.Epoch}})
	for t.weight += event.Weight(); t.weight > wire.LiveWindow; t.events = t.events[1:] {
		t.weight -= t.events[0].Weight()
		t.events[0] = liveEvent{}
	}
	close(t.changed)
	t.changed = make(chan struct{})
}

// Changed is closed when the next event comes. Ask for it before calling After.
func (t *Tail) Changed() <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.changed
}

// After returns an attempt's events that follow a position with none missing. The caller must have all that earlier
// attempts left. other means that the newest is of another attempt, so the run may have moved on.
func (t *Tail) After(attempt run.Attempt, after int64) (events []run.StreamEvent, other bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	start := len(t.events)
	for i, e := range slices.Backward(t.events) {
		if e.from == attempt && e.Seq <= after {
			break
		}
		start = i
	}
	for _, e := range t.events[start:] {
		if other = e.from != attempt; !other && e.Follows <= after && after < e.Seq {
			events, after = append(events, e.StreamEvent), e.Seq
		}
	}
	return events, other
}
