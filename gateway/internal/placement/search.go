package placement

import (
	"cmp"
	"unique"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/machine/vm"
	"github.com/soukhq/souk/internal/wire"
)

const (
	// Gateways race for the last places on the same hot hosts. After losing so often, a run goes where there is room to spare.
	raceLosses = 2
	// maxRefusals is how many hosts may be busy before a run is queued, and how many full before it is turned away.
	// The most hopeful are asked first, and a full fleet must not cost an offer to each of its hosts.
	maxRefusals = 16
)

// A search is one attempt to place a run.
type search struct {
	Result
	offer     wire.Offer
	mode      Mode
	memoryMiB int
	snapshots []records.Snapshot
	failedOn  []string
	// answers are those of the hosts that were asked. Only a busy one is asked again, to queue the run.
	answers        map[string]wire.Refusal
	busies, filled int
	matches        []match
}

// A match is the snapshot that a kind of host can restore, or why the last does not suit it.
type match struct {
	kind     unique.Handle[vm.Identity]
	snapshot records.Snapshot
	seed     uint64
	err      error
}

func (s *search) note(host string, answer wire.Refusal) {
	if s.answers == nil {
		s.answers = map[string]wire.Refusal{}
	}
	if s.answers[host] = answer; answer == wire.RefusedBusy {
		s.busies++
	} else if answer == wire.RefusedFull {
		s.filled++
	}
}

func (s *search) full() {
	if s.Outcome != Full {
		s.fail(Full, "every host that can run %s is full, or the tenant has its share of it and of its queue", s.offer.Listing)
	}
}

func (s *search) match(h *host) *match {
	for i := range s.matches {
		if s.matches[i].kind == h.kind {
			return &s.matches[i]
		}
	}
	m := match{kind: h.kind, err: records.ErrNotFound}
	for i := 0; i < len(s.snapshots) && m.err != nil; i++ {
		m.snapshot, m.err = s.snapshots[i], h.Identity.CanRestore(s.snapshots[i].Needs)
	}
	if m.seed = hash(m.snapshot.Digest); m.err != nil {
		s.fail(Incompatible, "no host matches a snapshot of this version: on %s, %v", h.Name, m.err)
		s.Wanted = append(s.Wanted, h.Identity)
	}
	s.matches = append(s.matches, m)
	return &s.matches[len(s.matches)-1]
}

// A standing is how soon a host would start a run.
type standing struct {
	answers, fits bool
	failures      int
	queueLoad     float64
	// tight is set, for a run that has lost races, if the host is nearly full.
	tight bool
}

// ideal is a standing that none betters.
var ideal = standing{answers: true, fits: true}

func (a standing) compare(b standing) int {
	return cmp.Or(first(a.answers, b.answers), cmp.Compare(a.failures, b.failures), first(a.fits, b.fits), cmp.Compare(a.queueLoad, b.queueLoad), first(b.tight, a.tight))
}

// first puts true before false.
func first(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

type candidate struct {
	standing
	// host may be read only under the fleet's lock.
	host     *host
	name     string
	snapshot records.Snapshot
	hot      bool
	affinity uint64
	// now is set if the run is not to be queued there. The picture shows that a host has room, and only the host knows for whom.
	now bool
}

// stand reports false if a host will not do, and notes why.
func (s *search) stand(h *host) (_ standing, ok bool) {
	answer, asked := s.answers[h.Name]
	if asked && answer != wire.RefusedBusy || h.Draining {
		return standing{}, false
	}
	c := &h.Capacity
	if s.memoryMiB > c.MemoryMiB {
		if s.Outcome != TooLarge {
			s.fail(TooLarge, "the listing's limits.memory is %d MiB, which is more than any host has for runs", s.memoryMiB)
		}
		return standing{}, false
	}
	if s.match(h).err != nil {
		return standing{}, false
	}
	fits := !asked && s.busies < maxRefusals && h.mayStart(s.offer.Tenant, s.memoryMiB)
	if s.filled >= maxRefusals || s.mode == Sooner && (!fits || h.holds(s.offer.ID)) || s.mode == InTurn && h.refused[s.offer.Tenant] == wire.RefusedFull {
		s.full()
		return standing{}, false
	}
	failures := 0
	for _, name := range s.failedOn {
		if name == h.Name {
			failures++
		}
	}
	return standing{
		answers: !h.unreachable, fits: fits, failures: failures, queueLoad: float64(c.QueueUsed) / float64(max(c.Queue, 1)),
		tight: s.busies >= raceLosses && (8*c.SlotsUsed > 7*c.Slots || 8*c.MemoryUsedMiB > 7*c.MemoryMiB),
	}, true
}

func (h *host) holds(id string) bool {
	_, holds := h.runs[id]
	return holds
}

// prefer keeps the better of a host and the best so far: the one that can start the run sooner, and of
// equals a hot one. So a listing stays on one host until that is full, and then spreads.
func (s *search) prefer(best *candidate, h *host, st standing, hot bool) {
	m := s.match(h)
	affinity := h.affinity(m.seed)
	if best.host == nil || cmp.Or(st.compare(best.standing), first(hot, best.hot), cmp.Compare(affinity, best.affinity)) < 0 {
		*best = candidate{standing: st, host: h, name: h.Name, snapshot: m.snapshot, hot: hot, affinity: affinity}
	}
}

// amongHot is a short cut to the host that amongAll would choose, if that is a hot one with room.
func (s *search) amongHot(x *index) (best candidate) {
	for _, snapshot := range s.snapshots {
		for _, h := range x.hot[snapshot.Digest] {
			if !h.Capacity.Fits(s.memoryMiB) {
				continue
			}
			if st, ok := s.stand(h); ok && st == ideal && s.match(h).snapshot.Digest == snapshot.Digest {
				s.prefer(&best, h, st, true)
				break
			}
		}
	}
	best.now = len(x.hosts) > 1 || s.mode == Sooner
	return best
}

// amongAll takes each host for cold, and then the hot ones again, which spares a look at every host's images.
func (s *search) amongAll(x *index) (best candidate) {
	candidates := 0
	for _, h := range x.hosts {
		if st, ok := s.stand(h); ok {
			s.prefer(&best, h, st, false)
			candidates++
		}
	}
	for _, snapshot := range s.snapshots {
		for _, h := range x.hot[snapshot.Digest] {
			if st, ok := s.stand(h); ok && s.match(h).snapshot.Digest == snapshot.Digest {
				s.prefer(&best, h, st, true)
			}
		}
	}
	best.now = best.fits && (candidates > 1 || s.mode == Sooner)
	return best
}
