package runs

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// renewalSpacing is the least time between a gateway's visits to the database for leases, however many hosts ask.
const renewalSpacing = 50 * time.Millisecond

// renewals gathers the heartbeats that a gateway is to answer. The zero value is ready.
type renewals struct {
	naming sync.Once
	name   string

	mu sync.Mutex
	// next is open to more heartbeats, and begins at nextAt. A lease so rests only on what was read after it was asked for.
	next   *renewal
	nextAt time.Time
}

// gateway is the name by which hosts ask this one for leases, until it stops.
func (q *renewals) gateway() string {
	q.naming.Do(func() { q.name = rand.Text() })
	return q.name
}

// A renewal is one visit to the database, for several hosts.
type renewal struct {
	beats []records.Beat
	done  chan struct{}

	seen  [][]records.Sighting
	lease wire.Lease
	err   error
}

// Heartbeat adds to this gateway's picture of the fleet. Unless the host asks another gateway,
// it renews the host's lease, but only once the database knows that its runs are alive.
func (h *Hosts) Heartbeat(ctx context.Context, host string, beat wire.Heartbeat) (wire.Lease, error) {
	h.Brokers.Observe(host, beat)
	h.Fleet.Observe(host, beat)
	h.Backlog.nudge()
	if beat.Gateway != "" && beat.Gateway != h.renewals.gateway() {
		return wire.Lease{}, bus.ErrNotAsked
	}
	lease, err := h.renew(ctx, host, beat)
	if err != nil && beat.Gateway == "" {
		// Every gateway answers and the first reply counts: let one that can reach the database be first.
		time.Sleep(wire.HeartbeatInterval / 2)
	}
	return lease, err
}

func (h *Hosts) renew(ctx context.Context, host string, beat wire.Heartbeat) (wire.Lease, error) {
	ctx, cancel := context.WithTimeout(ctx, h.Lease)
	defer cancel()
	r, i := h.join(records.Beat{Host: host, Heartbeat: beat})
	if <-r.done; r.err != nil {
		return wire.Lease{}, r.err
	}
	lease, seen := r.lease, r.seen[i]
	if !records.Noted(seen) {
		var err error
		if seen, err = h.Runs.See(ctx, host, beat, h.noteEvery()); err != nil {
			return wire.Lease{}, err
		}
	}
	for _, r := range seen {
		if status, reason := orderFor(r); status != "" {
			lease.Stop = append(lease.Stop, wire.Cancel{Run: r.Run, Epoch: beat.Epochs[r.Run], Status: status, Reason: reason})
		}
	}
	return lease, nil
}

// noteEvery leaves a lease and a sixth between any heartbeat that is answered and the loss of its runs.
func (h *Hosts) noteEvery() time.Duration { return h.Lease / 6 }

// join adds a heartbeat to the next renewal, and returns its place there. The first to join carries it out.
// One does not wait for the one before, which may hang on a connection that is dead.
func (h *Hosts) join(beat records.Beat) (*renewal, int) {
	q := &h.renewals
	q.mu.Lock()
	if q.next == nil {
		q.next = &renewal{done: make(chan struct{})}
	}
	r, place, wait := q.next, len(q.next.beats), time.Until(q.nextAt)
	r.beats = append(r.beats, beat)
	q.mu.Unlock()
	if place > 0 {
		return r, place
	}

	defer close(r.done)
	time.Sleep(wait)
	q.mu.Lock()
	q.next, q.nextAt = nil, time.Now().Add(renewalSpacing)
	q.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), h.Lease)
	defer cancel()
	r.lease = wire.Lease{Duration: h.Lease, Gateway: q.gateway()}
	if r.lease.Keys, r.err = h.Signer.PublicKeys(ctx); r.err == nil {
		r.seen, r.err = h.Runs.SeeAll(ctx, r.beats, h.noteEvery())
	}
	if r.err == nil {
		r.lease.ModelFields, r.err = h.Fields.Allowed(ctx)
	}
	return r, place
}

// orderFor says how a host must end a run, or returns no status if it may go on.
func orderFor(r records.Sighting) (_ run.Status, reason string) {
	running := r.Status == run.Running
	switch {
	case r.Revoked:
		return run.Revoked, revokedReason
	case r.Status == run.Lost:
		return run.Lost, "the run was given up while its host was out of reach"
	case running && r.Stop != nil:
		return r.Stop.Status, r.Stop.Reason
	case running && r.Cancelling:
		return run.Cancelled, records.DisabledRun
	case r.Superseded:
		return run.Cancelled, cancelReason
	}
	return "", ""
}
