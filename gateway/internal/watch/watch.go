// Package watch wakes the requests that wait on a run or a build, whichever gateway stored the news.
package watch

import (
	"context"
	"sync"
	"time"

	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/wire"
)

// Recheck makes up for a broadcast that was lost.
const Recheck = 2 * time.Second

// Interest is which news wakes a waiter.
type Interest bool

// The interests of a waiter.
const (
	AnyProgress Interest = true
	TheEnd      Interest = false
)

// Hub is one gateway's waiters.
type Hub struct {
	conn  *bus.Conn
	sub   *bus.Subscription
	onEnd func(id string)

	mu      sync.Mutex
	waiters map[string]map[chan struct{}]Interest
	tails   map[string]*Tail
}

// Open listens to the other gateways. onEnd hears, perhaps twice, of each run or build that ends.
func Open(conn *bus.Conn, onEnd func(id string)) (*Hub, error) {
	h := &Hub{conn: conn, onEnd: onEnd, waiters: map[string]map[chan struct{}]Interest{}, tails: map[string]*Tail{}}
	var err error
	h.sub, err = bus.Subscribe(conn, wire.Progresses, wire.Any, h.wake)
	return h, err
}

// Close stops listening.
func (h *Hub) Close() { h.sub.Close() }

// Announce tells every gateway that more is stored about id.
func (h *Hub) Announce(ctx context.Context, id string, done bool) {
	progress := wire.Progress{Done: done}
	h.wake(id, progress)
	_ = bus.Publish(ctx, h.conn, wire.Progresses, id, progress) // the others recheck anyway
}

func (h *Hub) wake(id string, progress wire.Progress) {
	if progress.Done {
		h.onEnd(id)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for waiter, interest := range h.waiters[id] {
		if progress.Done || interest == AnyProgress {
			select {
			case waiter <- struct{}{}:
			default:
			}
		}
	}
}

// Listen returns a channel that has a value after any news about id, until stop is called.
func (h *Hub) Listen(id string, interest Interest) (_ <-chan struct{}, stop func()) {
	news := make(chan struct{}, 1)
	h.mu.Lock()
	if h.waiters[id] == nil {
		h.waiters[id] = map[chan struct{}]Interest{}
	}
	h.waiters[id][news] = interest
	h.mu.Unlock()
	return news, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if delete(h.waiters[id], news); len(h.waiters[id]) == 0 {
			delete(h.waiters, id)
		}
	}
}

// Until calls check now and after each piece of news about id, until it reports true or
// fails, or patience ends. Running out of patience is not an error.
func (h *Hub) Until(patience context.Context, id string, interest Interest, check func() (bool, error)) error {
	news, stop := h.Listen(id, interest)
	defer stop()
	for {
		if satisfied, err := check(); satisfied || err != nil || patience.Err() != nil {
			return err
		}
		Pause(patience, news)
	}
}

// Pause returns when there is news, when it is time to look anyway, or when patience ends.
func Pause(patience context.Context, news <-chan struct{}) {
	select {
	case <-news:
	case <-time.After(Recheck):
	case <-patience.Done():
	}
}
