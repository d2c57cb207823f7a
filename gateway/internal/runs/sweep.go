package runs

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/soukhq/souk/gateway/internal/placement"
	"github.com/soukhq/souk/gateway/internal/records"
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

	// These belong to LoseRuns.
	attentiveSince, lookedAt time.Time

	// These belong to OfferAgain. unheld is how long this gateway has seen each queued run with no host, other than for want of room.
	unheld    map[string]time.Duration
	offeredAt time.Time
}

// LoseRuns ends the runs whose host has been silent until its lease has surely run out, so that a lost run has stopped acting.
func (s *Sweeper) LoseRuns(ctx context.Context) error {
	s.Metrics.Hosts.Set(float64(len(s.Fleet.Hosts())))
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
		lost, err = s.Runs.Lose(ctx, silence)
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

// OfferAgain places the queued runs that no live host holds, and those that another host would start sooner.
func (s *Sweeper) OfferAgain(ctx context.Context) error {
	elapsed := time.Since(cmp.Or(s.offeredAt, time.Now()))
	s.offeredAt = time.Now()
	if err := s.Ready(ctx); err != nil {
		return err
	}
	resumeErr := s.Resumer.sweep(ctx)
	return errors.Join(resumeErr, s.offerQueued(ctx, elapsed))
}

// EndRevoked ends the suspended runs that are left if the gateway that revoked them died first. None can be resumed meanwhile.
func (s *Sweeper) EndRevoked(ctx context.Context) error { return s.Stopper.endRevoked(ctx) }

func (s *Sweeper) offerQueued(ctx context.Context, elapsed time.Duration) error {
	queued, err := s.Runs.Queued(ctx, s.Backlog.horizon())
	if err != nil {
		return err
	}
	if slices.ContainsFunc(queued, func(run records.Run) bool { return run.Revocation != "" }) {
		return s.Stopper.endRevoked(ctx) // the gateway that revoked them died first
	}
	if queued, err = s.inTurn(ctx, queued); err != nil {
		return err
	}
	before := s.unheld
	s.unheld = make(map[string]time.Duration, len(queued))
	stuck := map[alike]offered{}
	for _, run := range queued {
		s.unheld[run.ID] = before[run.ID]
		var failure error
		if len(s.Fleet.Holders(run.ID)) == 0 {
			failure = s.offerOrFail(ctx, &run, elapsed, stuck)
		} else if s.Fleet.Stranded(run.ID, run.Tenant) {
			// The first host to claim it has it, and the other is told so with its next lease.
			_, failure = s.offer(ctx, &run, placement.Sooner, stuck)
		}
		// These two mean that the run was claimed, ended or withdrawn meanwhile.
		if failure != nil && !errors.Is(failure, records.ErrChanged) && !errors.Is(failure, records.ErrNotFound) {
			err = failure
		}
	}
	return err
}

// inTurn puts first the runs of the tenants that have the fewest running.
func (s *Sweeper) inTurn(ctx context.Context, queued []records.Run) ([]records.Run, error) {
	if !slices.ContainsFunc(queued, func(run records.Run) bool { return run.Tenant != queued[0].Tenant }) {
		return queued, nil
	}
	running, err := s.Runs.RunningByTenant(ctx)
	return fair.Order(queued, func(run records.Run) string { return run.Tenant }, running), err
}

// alike are runs of which, once one finds no host, neither will the others.
type alike struct {
	tenant, listing, version string
	turn                     *records.Turn
	mode                     placement.Mode
}

func (s *Sweeper) offer(ctx context.Context, run *records.Run, mode placement.Mode, stuck map[alike]offered) (offered, error) {
	kind := alike{run.Tenant, run.Listing, run.Version, run.Terms.Turn, mode}
	if a, known := stuck[kind]; known {
		return a, nil
	}
	version, err := s.Versions.Get(ctx, run.Listing, run.Version)
	if err != nil {
		return offered{}, err
	}
	a, err := s.place(ctx, run, version, mode)
	if err == nil && !a.Placed() {
		stuck[kind] = a
	}
	return a, err
}

func (s *Sweeper) offerOrFail(ctx context.Context, run *records.Run, elapsed time.Duration, stuck map[alike]offered) error {
	a, err := s.offer(ctx, run, placement.InTurn, stuck)
	if err == nil && a.Outcome == placement.Full {
		s.Backlog.add(run) // Waiting for its turn is no fault, however long it takes.
		return nil
	}
	if err == nil && a.waits {
		return nil
	}
	s.unheld[run.ID] += elapsed
	switch waited := s.unheld[run.ID]; {
	case err != nil:
		return err
	case a.Placed() && waited > 2*s.QueueTimeout:
		return s.fail(ctx, run, "hosts took it again and again, and could not start it; their logs say why")
	// Within one heartbeat, a gateway that has just started may not know every host.
	case a.Placed(), waited <= wire.HeartbeatInterval, !a.hopeless && waited < s.QueueTimeout:
		return nil
	case a.awaitsSnapshot:
		return s.fail(ctx, run, a.Reason+"; no builder of that kind has taken a new snapshot yet")
	}
	return s.fail(ctx, run, a.Reason)
}

func (s *Sweeper) fail(ctx context.Context, run *records.Run, cause string) error {
	failed, err := s.Runs.FailQueued(ctx, run.ID, "the run never started: "+cause)
	if err == nil {
		s.News.ended(ctx, failed)
	}
	return err
}
