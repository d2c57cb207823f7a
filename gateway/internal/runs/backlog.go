package runs

import (
	"sync"
	"time"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/wire"
)

// Backlog is what a gateway knows of the runs that wait in the database for room on a host. It only
// hurries the sweeper, so that no slot stands idle until the next round.
type Backlog struct {
	due chan struct{}

	mu sync.Mutex
	// newest is when the youngest of them was accepted, and seenAt when one was last turned away.
	newest, seenAt time.Time
}

// NewBacklog returns an empty backlog.
func NewBacklog() *Backlog { return &Backlog{due: make(chan struct{}, 1)} }

// Due signals that runs wait and a host may have room.
func (b *Backlog) Due() <-chan struct{} { return b.due }

func (b *Backlog) add(run *records.Run) { b.since(run.CreatedAt) }

// since notes that a run which was accepted at a time has been turned away.
func (b *Backlog) since(accepted time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.seenAt = time.Now()
	if accepted.After(b.newest) {
		b.newest = accepted
	}
}

// nudge follows news of a host.
func (b *Backlog) nudge() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if time.Since(b.seenAt) < wire.HeartbeatInterval {
		select {
		case b.due <- struct{}{}:
		default:
		}
	}
}

// horizon is when the runs were accepted that the sweeper is to look at. A younger one is still in the hands of its gateway.
func (b *Backlog) horizon() time.Time {
	b.mu.Lock()
	defer b.mu.Unlock()
	if settled := time.Now().Add(-wire.HeartbeatInterval / 2); settled.After(b.newest) {
		return settled
	}
	return b.newest.Add(time.Microsecond)
}
