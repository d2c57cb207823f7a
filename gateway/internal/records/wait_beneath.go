package records

import (
	"context"
	"slices"

	"github.com/soukhq/souk/internal/run"
)

// Whoever follows a run answers for all beneath it. So a run's waits, as its tenant is shown them, take in the questions and
// held calls of those runs. They are found when they are asked for, since a wait changes no run but its own.

// OpenOf lists a run's open waits, and those for a person beneath it, oldest first.
func (s Waits) OpenOf(ctx context.Context, r *Run) ([]Wait, error) {
	return openWaits(ctx, s.reader, r)
}

// ForPeople is OpenOf without the waits for children. A run that is being stopped has none.
func (s Waits) ForPeople(ctx context.Context, r *Run) ([]Wait, error) {
	return waitsForPeople(ctx, s.reader, r)
}

func waitsForPeople(ctx context.Context, q querier, r *Run) ([]Wait, error) {
	if r.Outcome.Waiting == nil || r.Cancelling {
		return nil, nil
	}
	open, err := openWaits(ctx, q, r)
	return slices.DeleteFunc(open, isForRun), err
}

func (s Waits) foremost(ctx context.Context, r *Run) (*Asked, error) {
	switch waits, err := s.ForPeople(ctx, r); {
	case err != nil:
		return nil, err
	case len(waits) > 0:
		return s.Read(ctx, &waits[0])
	}
	return s.Get(ctx, r.Outcome.Waiting.ID)
}

func isForRun(w Wait) bool { return w.For == run.ForRun }

// Beneath reports whether the wait was listed for a run above its own.
func (w *Wait) Beneath() bool { return w.Listing != "" }

func openWaits(ctx context.Context, q querier, r *Run) ([]Wait, error) {
	waits, err := waitsOf(ctx, q, r)
	open := stillOpen(waits)
	if err != nil || r.Cancelling || !slices.ContainsFunc(open, isForRun) {
		return open, err
	}
	others, err := all(ctx, q, func(w *Wait) []any { return append(waitFields(w), &w.Listing) },
		`SELECT `+waitColumns+`, (SELECT listing FROM runs WHERE runs.id = waits.run) FROM waits
		WHERE run IN (SELECT t.run FROM tree_runs t JOIN runs r ON r.id = t.run WHERE t.root = $1 AND t.awaited = 1 AND r.cancelling = 0)
		AND ended_at = 0 ORDER BY run, n`, r.TreeID())
	for i := 0; i < len(open); i++ {
		for _, w := range others {
			if w.Run != open[i].Child {
				continue
			}
			if open[i].ExpiresAt.Before(w.ExpiresAt) { // The run above then ends, and takes this one with it.
				w.ExpiresAt = open[i].ExpiresAt
			}
			open = append(open, w)
		}
	}
	open = slices.DeleteFunc(open, func(w Wait) bool { return w.Beneath() && isForRun(w) })
	slices.SortStableFunc(open, func(a, b Wait) int { return a.OpenedAt.Compare(b.OpenedAt) })
	return open, err
}

// Questions lists all that a run, or any beneath it, has asked.
func (s Waits) Questions(ctx context.Context, r *Run) ([]Wait, error) {
	beneath, err := Trees(s).Beneath(ctx, r)
	if err != nil {
		return nil, err
	}
	var c conditions
	c.in("run", append(Each(beneath, func(r Run) string { return r.ID }), r.ID))
	c.add("kind =", string(run.ForAnswer))
	return all(ctx, s.reader, waitFields, `SELECT `+waitColumns+` FROM waits`+c.where(), c.args...)
}

// lockAbove locks the runs above one, from its root down, so that none is given a push just as this one begins to wait.
func lockAbove(ctx context.Context, tx transaction, r *Run) ([]Run, error) {
	if r.Parent() == "" {
		return nil, nil
	}
	var c conditions
	c.in("id", Each(r.Terms.Above, func(a Ancestor) string { return a.Run }))
	above, err := all(ctx, tx, runFields, `SELECT `+runColumns+` FROM runs`+c.where()+` ORDER BY id`+tx.forUpdate(), c.args...)
	return slices.DeleteFunc(above, func(r Run) bool { return r.stopping() }), err
}
