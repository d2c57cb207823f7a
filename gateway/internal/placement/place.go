package placement

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/machine/vm"
	"github.com/soukhq/souk/internal/wire"
	"github.com/soukhq/souk/manifests"
)

// offerTimeout is how long a host has to answer, once the offer has had time to reach it.
const offerTimeout = 3 * time.Second

// Outcome is how an attempt to place a run ended.
type Outcome string

// A run was placed on a Hot host, which held its image, or on a Cold one.
// Of the failures, only Full and NoHost pass by themselves.
const (
	Hot          Outcome = "hot"
	Cold         Outcome = "cold"
	Full         Outcome = "full"
	NoHost       Outcome = "no_host"
	Incompatible Outcome = "incompatible"
	TooLarge     Outcome = "too_large"
)

// Result is the end of one attempt.
type Result struct {
	Outcome Outcome
	// Reason says, for the tenant, why the run was not placed.
	Reason string
	// Wanted are the kinds of host that could have taken the run, had there been a snapshot for them.
	Wanted []vm.Identity
}

// Placed reports whether a host took the run.
func (r Result) Placed() bool { return r.Outcome == Hot || r.Outcome == Cold }

// failures ranks the failures: of several, the caller is told the most hopeful.
var failures = []Outcome{NoHost, TooLarge, Incompatible, Full}

func (r *Result) fail(outcome Outcome, format string, args ...any) {
	if slices.Index(failures, outcome) > slices.Index(failures, r.Outcome) {
		r.Outcome, r.Reason = outcome, fmt.Sprintf(format, args...)
	}
}

// Mode is which hosts a run is offered to.
type Mode int

const (
	// Anywhere asks even the hosts that have just been full, for a run that is refused if none takes it.
	Anywhere Mode = iota
	// InTurn is for a run that can wait. It spares the hosts that have just been full for its tenant.
	InTurn
	// Sooner is for a run in one host's queue. It looks for another that starts it at once.
	Sooner
)

// Place offers a run to one host after another, best first, until one takes it.
// A host that did not answer may have taken it too; only one can claim it.
// failedOn names a host each time that it took the run and could not start it. Those that failed least come first.
func (f *Fleet) Place(ctx context.Context, offer wire.Offer, snapshots []records.Snapshot, mode Mode, failedOn ...string) Result {
	f.awaitFirstHost(ctx)
	result := search{
		offer: offer, mode: mode, snapshots: snapshots, failedOn: failedOn,
		memoryMiB: int((offer.Manifest.Limits.Memory + manifests.MiB - 1) / manifests.MiB),
	}
	for ctx.Err() == nil {
		best, found := f.reserve(&result)
		if !found {
			break
		}
		offer.SnapshotDigest, offer.Needs, offer.Now = best.snapshot.Digest, best.snapshot.Needs, best.now
		reply, err := bus.RequestWithin(ctx, offerTimeout, f.conn, wire.Offers, best.name, offer)
		f.settle(best, offer, reply, err)
		result.note(best.name, reply.Refusal)
		switch {
		case err != nil, reply.Refusal == wire.RefusedDraining, reply.Refusal == wire.RefusedBusy:
		case reply.Refusal == "" && best.hot:
			return Result{Outcome: Hot}
		case reply.Refusal == "":
			return Result{Outcome: Cold}
		case reply.Refusal == wire.RefusedFull:
			result.full()
		case reply.Refusal == wire.RefusedDiskFull: // No run's end need mend it, so it is not waited for as a turn is.
			result.fail(NoHost, "no host is taking runs: the disk of %s is full", best.name)
		case reply.Refusal == wire.RefusedTooLarge:
			result.fail(TooLarge, "no host can hold a run of %s: %s", offer.Listing, reply.Detail)
		default:
			result.fail(Incompatible, "no host matches a snapshot of this version: %s", reply.Detail)
		}
	}
	result.fail(NoHost, "no host is taking runs")
	return result.Result
}

// reserve picks the best untried host and counts the run against it, so that a burst spreads before any reply is in.
func (f *Fleet) reserve(s *search) (candidate, bool) {
	f.lock()
	defer f.mu.Unlock()
	best := s.amongHot(&f.index)
	if best.host == nil {
		best = s.amongAll(&f.index)
	}
	h := best.host
	if h == nil {
		return candidate{}, false
	}
	f.hold(h, s.offer.ID, held{s.memoryMiB, time.Now()})
	if best.fits {
		h.Capacity.SlotsUsed++
		h.Capacity.MemoryUsedMiB += s.memoryMiB
	} else {
		h.Capacity.QueueUsed++
	}
	return best, true
}

// settle corrects the picture with a host's answer to an offer.
func (f *Fleet) settle(c candidate, offer wire.Offer, reply wire.OfferReply, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	h, run := f.byName[c.name], offer.ID
	if h == nil {
		return
	}
	if err != nil {
		h.unreachable = true
		f.release(h, run)
		return
	}
	// A run that is gone has ended already, and the reply is older than that news.
	if _, holds := h.runs[run]; holds {
		h.Capacity = reply.Capacity
	}
	if reply.Refusal != "" {
		f.release(h, run)
		if reply.Refusal == wire.RefusedBusy || reply.Refusal == wire.RefusedFull {
			h.refused[offer.Tenant] = reply.Refusal
		}
		h.Draining = h.Draining || reply.Refusal == wire.RefusedDraining
	} else if i, hot := slices.BinarySearch(h.Images, c.snapshot.Digest); !hot {
		f.setImages(h, slices.Concat(h.Images[:i], []string{c.snapshot.Digest}, h.Images[i:]))
	}
}
