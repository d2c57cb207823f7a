// Package placement chooses a host for each run. Its picture of the fleet comes
// from heartbeats and is only a guess: the host's answer to an offer decides.
package placement

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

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
	Images   []string
	Draining bool
	SeenAt   time.Time
}

// host is what is known of one invoker.
type host struct {
	Host
	// unreachable puts a host that left an offer unanswered last, until its next heartbeat.
	unreachable bool
	// runs are those that the host is thought to hold.
	runs map[string]held
	// refused has the tenants for which the host was busy or full, until it may have room again.
	refused map[string]wire.Refusal
}

// mayStart guesses whether the host would start a tenant's run at once.
func (h *host) mayStart(tenant string, memoryMiB int) bool {
	return h.refused[tenant] == "" && h.Capacity.Fits(memoryMiB)
}

type held struct {
	memoryMiB int // 0 if only a heartbeat told of the run
	offeredAt time.Time
}

// Fleet is one gateway's picture of the invokers. It is safe for concurrent use.
type Fleet struct {
	conn    *bus.Conn
	started time.Time

	mu    sync.Mutex
	hosts map[string]*host
	kinds kinds
	// heard is closed and replaced at each heartbeat.
	heard chan struct{}
}

// New returns an empty picture.
func New(conn *bus.Conn) *Fleet {
	return &Fleet{conn: conn, started: time.Now(), hosts: map[string]*host{}, heard: make(chan struct{})}
}

// RollCall asks every invoker for a heartbeat now.
func (f *Fleet) RollCall(ctx context.Context) error {
	return bus.Publish(ctx, f.conn, wire.RollCalls, wire.RollCallKey, wire.RollCall{})
}

// Observe takes in a heartbeat.
func (f *Fleet) Observe(name string, beat wire.Heartbeat) {
	h := &host{
		runs: map[string]held{}, refused: map[string]wire.Refusal{},
		Host: Host{
			Name: name, Identity: beat.Identity, Capacity: beat.Capacity, Draining: beat.Draining, SeenAt: time.Now(),
			Images: slices.Sorted(slices.Values(beat.Images)),
		},
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, run := range beat.Runs {
		h.runs[run] = held{}
	}
	if old := f.hosts[name]; old != nil {
		for tenant, refusal := range old.refused {
			if refusal == wire.RefusedBusy && old.Capacity == h.Capacity {
				h.refused[tenant] = refusal
			}
		}
		for id, run := range old.runs {
			// The heartbeat may have crossed an offer.
			if _, listed := h.runs[id]; listed || time.Since(run.offeredAt) < wire.HeartbeatInterval/2 {
				h.runs[id] = run
			}
		}
	}
	f.hosts[name] = h
	f.kinds.hear(h.Identity, h.SeenAt)
	close(f.heard)
	f.heard = make(chan struct{})
}

// Ended frees the room of a run at once. Waiting for a heartbeat would send the
// next run away from a hot host that only looks full.
func (f *Fleet) Ended(id string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, h := range f.hosts {
		run, ok := h.runs[id]
		if !ok {
			continue
		}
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
func (f *Fleet) Holders(id string) []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	var names []string
	for _, h := range f.live() {
		if _, ok := h.runs[id]; ok {
			names = append(names, h.Name)
		}
	}
	return names
}

// Stranded reports whether a run seems to wait in one host's queue while another host could start it.
func (f *Fleet) Stranded(id, tenant string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	var holders int
	var waits, room bool
	for _, h := range f.live() {
		if _, holds := h.runs[id]; holds {
			holders, waits = holders+1, h.Capacity.QueueUsed > 0
		} else if !h.Draining && !h.unreachable && h.mayStart(tenant, 0) {
			room = true
		}
	}
	return holders == 1 && waits && room
}

// Hosts lists the live hosts by name.
func (f *Fleet) Hosts() (hosts []Host) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, h := range f.live() {
		h := h.Host
		h.Images = slices.Clone(h.Images)
		hosts = append(hosts, h)
	}
	return hosts
}

// live forgets the silent hosts and returns the others, by name. The caller holds mu.
func (f *Fleet) live() []*host {
	maps.DeleteFunc(f.hosts, func(_ string, h *host) bool { return time.Since(h.SeenAt) > silence })
	hosts := make([]*host, 0, len(f.hosts))
	for _, name := range slices.Sorted(maps.Keys(f.hosts)) {
		hosts = append(hosts, f.hosts[name])
	}
	return hosts
}

// awaitFirstHost spares the first requests to a new gateway a refusal while the roll call is answered.
func (f *Fleet) awaitFirstHost(ctx context.Context) {
	f.mu.Lock()
	empty, heard := len(f.hosts) == 0, f.heard
	f.mu.Unlock()
	if !empty {
		return
	}
	select {
	case <-heard:
	case <-ctx.Done():
	case <-time.After(time.Until(f.started.Add(wire.HeartbeatInterval))):
	}
}
