// Package placement chooses a host for each run. Its picture of the fleet comes
// from heartbeats and is only a guess: the host's answer to an offer decides.
package placement

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
	"unique"

	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/machine/vm"
	"github.com/soukhq/souk/internal/wire"
)

// silence is how long a host may go unheard and still be offered runs.
const silence = 4 * wire.HeartbeatInterval

// Host is what a host last said of itself, and when.
type Host struct {
	Name     string
	Identity vm.Identity
	Capacity wire.Capacity
	// Images are sorted. The slice is shared, and is never changed.
	Images   []string
	Draining bool
	SeenAt   time.Time
}

// host is what is known of one invoker.
type host struct {
	Host
	kind unique.Handle[vm.Identity]
	// seed is the hash of its name.
	seed uint64
	// unreachable puts a host that left an offer unanswered last, until its next heartbeat.
	unreachable bool
	// runs are those that the host is thought to hold.
	runs map[string]held
	// refused has the tenants for which the host was busy or full, until it may have room again.
	refused map[string]wire.Refusal
}

// mayStart guesses whether the host would start a tenant's run at once.
func (h *host) mayStart(tenant string, memoryMiB int) bool {
	return h.Capacity.Fits(memoryMiB) && h.refused[tenant] == ""
}

type held struct {
	memoryMiB int // 0 if only a heartbeat told of the run
	offeredAt time.Time
}

// Fleet is one gateway's picture of the invokers. It is safe for concurrent use.
// A heartbeat, a run's end and a run for a hot host with room each take a time that does not grow with the fleet.
type Fleet struct {
	conn *bus.Conn

	mu sync.Mutex
	index
	kinds kinds
	// calledAt is the time of the roll call.
	calledAt time.Time
	// heard is closed at the first heartbeat.
	heard chan struct{}
}

// New returns an empty picture.
func New(conn *bus.Conn) *Fleet {
	return &Fleet{conn: conn, index: newIndex(), heard: make(chan struct{})}
}

// lock takes mu, and forgets the silent hosts.
func (f *Fleet) lock() {
	f.mu.Lock()
	f.forgetSilent()
}

// RollCall asks every invoker for a heartbeat now.
func (f *Fleet) RollCall(ctx context.Context) error {
	f.mu.Lock()
	f.calledAt = time.Now()
	f.mu.Unlock()
	return bus.Publish(ctx, f.conn, wire.RollCalls, wire.RollCallKey, wire.RollCall{})
}

// Observe takes in a heartbeat.
func (f *Fleet) Observe(name string, beat wire.Heartbeat) {
	images, listed := slices.Compact(slices.Sorted(slices.Values(beat.Images))), slices.Sorted(slices.Values(beat.Runs))
	f.lock()
	defer f.mu.Unlock()
	h, now := f.named(name), time.Now()
	maps.DeleteFunc(h.refused, func(_ string, refusal wire.Refusal) bool {
		return refusal != wire.RefusedBusy || h.Capacity != beat.Capacity
	})
	for id, run := range h.runs {
		// The heartbeat may have crossed an offer.
		if _, found := slices.BinarySearch(listed, id); !found && now.Sub(run.offeredAt) >= wire.HeartbeatInterval/2 {
			f.release(h, id)
		}
	}
	for _, id := range listed {
		f.hold(h, id, h.runs[id])
	}
	f.setImages(h, images)
	h.Identity, h.kind = beat.Identity, unique.Make(beat.Identity)
	h.Capacity, h.Draining, h.SeenAt, h.unreachable = beat.Capacity, beat.Draining, now, false
	if f.kinds.last.IsZero() {
		close(f.heard)
	}
	f.kinds.hear(h.Identity, now)
}

// Ended frees the room of a run at once. Waiting for a heartbeat would send the
// next run away from a hot host that only looks full.
func (f *Fleet) Ended(id string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	defer delete(f.holders, id)
	for _, h := range f.holders[id] {
		run := h.runs[id]
		delete(h.runs, id)
		clear(h.refused)
		switch c := &h.Capacity; {
		case c.QueueUsed > 0:
			c.QueueUsed--
		case c.SlotsUsed > 0:
			if run.memoryMiB == 0 {
				run.memoryMiB = c.MemoryUsedMiB / c.SlotsUsed
			}
			c.SlotsUsed--
			c.MemoryUsedMiB = max(c.MemoryUsedMiB-run.memoryMiB, 0)
		}
	}
}

// Holders names the live hosts that are thought to hold a run.
func (f *Fleet) Holders(id string) (names []string) {
	f.lock()
	defer f.mu.Unlock()
	for _, h := range f.holders[id] {
		names = append(names, h.Name)
	}
	return names
}

// Stranded reports whether a run seems to wait in one host's queue while another host could start it.
func (f *Fleet) Stranded(id, tenant string) bool {
	f.lock()
	defer f.mu.Unlock()
	holders := f.holders[id]
	return len(holders) == 1 && holders[0].Capacity.QueueUsed > 0 && slices.ContainsFunc(f.hosts, func(h *host) bool {
		return h != holders[0] && !h.Draining && !h.unreachable && h.mayStart(tenant, 0)
	})
}

// Hosts lists the live hosts by name.
func (f *Fleet) Hosts() (hosts []Host) {
	f.lock()
	defer f.mu.Unlock()
	for _, h := range f.hosts {
		hosts = append(hosts, h.Host)
	}
	return hosts
}

// Size counts the live hosts.
func (f *Fleet) Size() int {
	f.lock()
	defer f.mu.Unlock()
	return len(f.hosts)
}

// awaitFirstHost spares the first requests to a new gateway a refusal while the roll call is answered.
// That can take seconds, since a host may still be waiting for a lease from the gateway that this one replaces.
func (f *Fleet) awaitFirstHost(ctx context.Context) {
	f.mu.Lock()
	left := time.Until(f.calledAt.Add(silence))
	f.mu.Unlock()
	if left > 0 {
		select {
		case <-f.heard:
		case <-ctx.Done():
		case <-time.After(left):
		}
	}
}
