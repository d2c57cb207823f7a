package runs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/soukhq/souk/gateway/internal/placement"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// Resumer offers the hosts the suspended runs that can go on. Only a host that can restore the
// snapshot that a run began on can take it, and a new snapshot is no help.
type Resumer struct {
	*Dispatcher
	News *News
	// QueueTimeout is how long this gateway must itself have found no host for a run, before it gives up on it.
	QueueTimeout time.Duration

	// resuming belongs to sweep, which notes when it first found no host for each run.
	resuming pass[time.Time]
}

// suspended follows a run's leaving its host. If its wait ended meanwhile, it is offered at once.
// One that was handed back is left to the sweeper, so that it does not go round as fast as it can.
func (s *Resumer) suspended(ctx context.Context, r *records.Run) {
	s.Fleet.Ended(r.ID)
	if r.Status == run.Resuming && r.Outcome.Suspension.HandedBack == 0 {
		s.resume(ctx, r)
	}
}

// resume offers a run that this gateway has just woken. Whatever goes wrong is for the sweeper to mend.
func (s *Resumer) resume(ctx context.Context, r *records.Run) {
	switch result, err := s.offer(ctx, r); {
	case err != nil:
		s.Log.Warn("a run can go on, but is not placed yet", "run", r.ID, "error", err)
	case result.Outcome == placement.Full:
		s.Backlog.add(r)
	}
}

func (s *Resumer) offer(ctx context.Context, r *records.Run) (placement.Result, error) {
	ctx, span := tracer.Start(ctx, "place")
	defer span.End()
	version, err := s.Versions.Get(ctx, r.Listing, r.Version)
	if err != nil {
		return placement.Result{}, err
	}
	snapshots, err := s.Versions.Snapshots(ctx, version)
	if err != nil {
		return placement.Result{}, err
	}
	var own []records.Snapshot
	for _, snapshot := range snapshots {
		if snapshot.Digest == r.Snapshot {
			own = append(own, snapshot)
		}
	}
	offer, err := s.Content.Offer(ctx, r, version)
	if err != nil {
		return placement.Result{}, err
	}
	if r.Terms.Turn != nil {
		// If its session is gone, its claim says so.
		if offer.Turn, err = s.Sessions.Offer(ctx, r); err != nil && !errors.Is(err, records.ErrNotFound) && !errors.Is(err, records.ErrBehind) {
			return placement.Result{}, err
		}
	}
	result := s.Fleet.Place(ctx, offer, own, placement.Anywhere, r.HandedBackBy()...)
	s.Metrics.Placements.WithLabelValues(string(result.Outcome)).Inc()
	return result, nil
}

// sweep offers the runs that can go on and that no host holds. It comes before any new run is offered.
func (s *Resumer) sweep(ctx context.Context) error {
	runs, err := s.resuming.next(func(after string, limit int) ([]records.Unplaced, error) {
		// A younger one is still in the hands of the gateway that woke it.
		return s.Runs.Resuming(ctx, time.Now().Add(-wire.HeartbeatInterval/8), after, limit)
	})
	slices.SortFunc(runs, func(a, b records.Unplaced) int { return a.MovedAt.Compare(b.MovedAt) })
	type alike struct{ tenant, snapshot string }
	stuck, homeless := map[alike]placement.Result{}, s.resuming.notes
	for _, r := range runs {
		since := cmp.Or(homeless[r.ID], time.Now())
		if delete(homeless, r.ID); s.settled(r) {
			continue
		}
		result, known := stuck[alike{r.Tenant, r.Snapshot}]
		if !known {
			whole, failure := s.Runs.StillUnplaced(ctx, r)
			if errors.Is(failure, records.ErrChanged) || failure == nil && resting(whole) {
				continue
			} else if failure == nil {
				result, failure = s.offer(ctx, whole)
			}
			if failure != nil || result.Placed() {
				err = errors.Join(err, failure)
				continue
			}
			stuck[alike{r.Tenant, r.Snapshot}] = result
		}
		if result.Outcome == placement.Full {
			s.Backlog.since(r.CreatedAt)
			continue
		}
		if homeless[r.ID] = since; time.Since(r.MovedAt) > wire.ResumePatience && time.Since(since) > s.QueueTimeout {
			err = errors.Join(err, s.giveUp(ctx, r, result.Reason))
		}
	}
	return err
}

// resting spaces out the attempts at a run that hosts hand back, or a short outage of the store would use them all up.
func resting(r *records.Run) bool {
	return time.Since(r.MovedAt) < time.Duration(r.Outcome.Suspension.HandedBack-1)*time.Second
}

func (s *Resumer) giveUp(ctx context.Context, r records.Unplaced, cause string) error {
	failed, err := s.Runs.FailQueued(ctx, r.ID, fmt.Sprintf("no host of its kind resumed the run for %.0f hours: %s", wire.ResumePatience.Hours(), cause))
	if errors.Is(err, records.ErrChanged) {
		return nil
	} else if err == nil {
		s.News.ended(ctx, failed)
	}
	return err
}
