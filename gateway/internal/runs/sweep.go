package runs

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/soukhq/souk/gateway/internal/placement"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/plumbing/sleep"
	"github.com/soukhq/souk/internal/run/fair"
	"github.com/soukhq/souk/internal/wire"
)

// Sweeper mends what a crash left. Every gateway has one, since each step is safe to repeat.
// Its two methods may run side by side, each called often and from one goroutine.
type Sweeper struct {
	*Dispatcher
	Resumer *Resumer
	Stopper *Stopper
	News    *News
	// Ready fails while the bus or the database is out of reach.
	Ready func(context.Context) error
	Lease time.Duration
	// QueueTimeout is how long a run may wait with no host that could take it.
	QueueTimeout time.Duration

	// These belong to LoseRuns. Every running run is known to have been seen since allSeenSince.
	attentiveSince, lookedAt, allSeenSince time.Time

	// These belong to OfferAgain. offeredAt is when the pass over the queue began, and elapsed how long the one before took.
	queue     pass[hostless]
	offeredAt time.Time
	elapsed   time.Duration
	restUntil time.Time
}

// hostless is how long this gateway has seen a run with no host, other than for want of room, and how often one took it meanwhile.
type hostless struct {
	waited time.Duration
	taken  int
}

const (
	// However often hosts have news, OfferAgain rests between rounds, for a multiple of the time that it took to look.
	restPerLook               = 4
	shortestRest, longestRest = 10 * time.Millisecond, 500 * time.Millisecond
)

// LoseRuns ends the runs whose host has been silent until its lease has surely run out, so that a lost run has stopped acting.
func (s *Sweeper) LoseRuns(ctx context.Context) error {
	s.Metrics.Hosts.Set(float64(s.Fleet.Size()))
	// Silence is not a host's fault while this gateway could not have heard it: because the gateway was
	// down, or its machine asleep, or the bus or the database away. Only the wall clock shows a sleep.
	now := time.Now().Round(0)
	if now.Sub(s.lookedAt) > s.Lease*2/3 {
		s.attentiveSince = time.Now()
	}
	s.lookedAt = now

	silence := s.Lease * 4 / 3
	var lost []records.Run
	err := s.Ready(ctx)
	if err == nil && time.Since(s.attentiveSince) >= silence {
		lost, err = s.lose(ctx, silence)
	}
	if err != nil {
		s.attentiveSince = time.Now()
	}
	for _, run := range lost {
		s.Log.Warn("a run is lost", "run", run.ID, "host", run.Host)
		s.News.ended(ctx, &run)
	}
	return err
}

// lose reads the running runs only when one of them could be due: while hosts are well, about once in a lease.
func (s *Sweeper) lose(ctx context.Context, silence time.Duration) ([]records.Run, error) {
	now := time.Now().Round(0)
	if since := now.Sub(s.allSeenSince); since >= 0 && since < silence {
		return nil, nil
	}
	unseen, err := s.Runs.LongestUnseen(ctx)
	if err != nil {
		return nil, err
	}
	if s.allSeenSince = now.Add(-unseen); unseen < silence {
		return nil, nil
	}
	return s.Runs.Lose(ctx, silence)
}

// OfferAgain places the queued runs that no live host holds, and those that another host would start sooner.
// Of a long queue, each call takes the next window.
func (s *Sweeper) OfferAgain(ctx context.Context) error {
	if err := sleep.For(ctx, time.Until(s.restUntil)); err != nil {
		return err
	}
	if s.queue.after == "" {
		s.elapsed, s.offeredAt = time.Since(cmp.Or(s.offeredAt, time.Now())), time.Now()
	}
	if err := s.Ready(ctx); err != nil {
		s.queue.after = "" // An outage counts against no run.
		return err
	}
	resumeErr := s.Resumer.sweep(ctx)
	return errors.Join(resumeErr, s.offerQueued(ctx))
}

// EndRevoked ends the suspended runs that are left if the gateway that revoked them died first. None can be resumed meanwhile.
func (s *Sweeper) EndRevoked(ctx context.Context) error { return s.Stopper.endRevoked(ctx) }

func (s *Sweeper) offerQueued(ctx context.Context) error {
	start := time.Now()
	queued, err := s.queue.next(func(after string, limit int) ([]records.Unplaced, error) {
		return s.Runs.Queued(ctx, s.Backlog.horizon(), after, limit)
	})
	if err != nil {
		return err
	}
	if slices.ContainsFunc(queued, func(run records.Unplaced) bool { return run.Revoked }) {
		err = s.Stopper.endRevoked(ctx) // the gateway that revoked them died first
	}
	if err == nil {
		queued, err = s.inTurn(ctx, queued)
	}
	s.restUntil = time.Now().Add(min(max(restPerLook*time.Since(start), shortestRest), longestRest))
	if err != nil {
		return err
	}
	stuck := map[alike]offered{}
	for _, run := range queued {
		var failure error
		if len(s.Fleet.Holders(run.ID)) == 0 {
			failure = s.offerOrFail(ctx, run, stuck)
		} else if s.Fleet.Stranded(run.ID, run.Tenant) {
			// The first host to claim it has it, and the other is told so with its next lease.
			_, failure = s.offer(ctx, run, placement.Sooner, stuck)
		}
		// These two mean that the run was claimed, ended or withdrawn meanwhile.
		if failure != nil && !errors.Is(failure, records.ErrChanged) && !errors.Is(failure, records.ErrNotFound) {
			err = failure
		}
	}
	return err
}

// inTurn keeps the runs that are in want of a host, and puts first those of the tenants that hold least.
func (s *Sweeper) inTurn(ctx context.Context, queued []records.Unplaced) ([]records.Unplaced, error) {
	placed := map[string]int{}
	queued = slices.DeleteFunc(queued, func(run records.Unplaced) bool {
		settled := s.settled(run)
		if settled {
			placed[run.Tenant]++
		}
		return settled || run.Revoked
	})
	if !slices.ContainsFunc(queued, func(run records.Unplaced) bool { return run.Tenant != queued[0].Tenant }) {
		return queued, nil
	}
	held, err := s.Runs.RunningByTenant(ctx)
	for tenant, n := range placed {
		held[tenant] += n
	}
	return fair.Order(queued, func(run records.Unplaced) string { return run.Tenant }, held), err
}

// settled reports whether a run is with a host, and no other would start it sooner.
func (d *Dispatcher) settled(run records.Unplaced) bool {
	return len(d.Fleet.Holders(run.ID)) > 0 && !d.Fleet.Stranded(run.ID, run.Tenant)
}

// alike are runs of which, once one finds no host, neither will the others.
type alike struct {
	tenant, listing, version, session string
	mode                              placement.Mode
}

func (s *Sweeper) offer(ctx context.Context, run records.Unplaced, mode placement.Mode, stuck map[alike]offered) (offered, error) {
	kind := alike{run.Tenant, run.Listing, run.Version, run.Session, mode}
	if a, known := stuck[kind]; known {
		return a, nil
	}
	whole, err := s.Runs.StillUnplaced(ctx, run)
	if err != nil {
		return offered{}, err
	}
	version, err := s.Versions.Get(ctx, run.Listing, run.Version)
	if err != nil {
		return offered{}, err
	}
	a, err := s.place(ctx, whole, version, mode)
	if err == nil && !a.Placed() {
		stuck[kind] = a
	}
	return a, err
}

func (s *Sweeper) offerOrFail(ctx context.Context, run records.Unplaced, stuck map[alike]offered) error {
	a, err := s.offer(ctx, run, placement.InTurn, stuck)
	if err == nil && a.Outcome == placement.Full {
		s.Backlog.since(run.CreatedAt) // Waiting for its turn is no fault, however long it takes.
		return nil
	}
	if err == nil && a.waits {
		return nil
	}
	note := s.queue.notes[run.ID]
	if note.waited += s.elapsed; a.Placed() {
		note.taken++
	}
	s.queue.notes[run.ID] = note
	switch waited := note.waited; {
	case err != nil:
		return err
	case a.Placed() && note.taken > 1 && waited > 2*s.QueueTimeout:
		return s.fail(ctx, run, "hosts took it again and again, and could not start it; their logs say why")
	// Within one heartbeat, a gateway that has just started may not know every host.
	case a.Placed(), waited <= wire.HeartbeatInterval, !a.hopeless && waited < s.QueueTimeout:
		return nil
	case a.awaitsSnapshot:
		return s.fail(ctx, run, a.Reason+"; no builder of that kind has taken a new snapshot yet")
	}
	return s.fail(ctx, run, a.Reason)
}

func (s *Sweeper) fail(ctx context.Context, run records.Unplaced, cause string) error {
	failed, err := s.Runs.FailQueued(ctx, run.ID, "the run never started: "+cause)
	if err == nil {
		s.News.ended(ctx, failed)
	}
	return err
}
