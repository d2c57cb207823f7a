package records

import (
	"context"
	"errors"
	"time"

	"github.com/soukhq/souk/internal/run"
)

// Unplaced is as much of a run that awaits a claim as it takes to choose which to offer.
type Unplaced struct {
	ID, Tenant, Listing, Version, Snapshot string
	// Session is set for a turn.
	Session            string
	Status             run.Status
	Revoked            bool
	CreatedAt, MovedAt time.Time
}

// Queued lists, in order of id, some of the runs that have been queued since before a time, but for the turns that wait behind another.
func (s Runs) Queued(ctx context.Context, before time.Time, after string, limit int) ([]Unplaced, error) {
	return s.unplaced(ctx, isQueued+` AND id < $3 AND `+isNextTurn, after, limit, firstID("run", before))
}

// Resuming lists, in order of id, some of the runs that have been ready to go on since before a time.
func (s Runs) Resuming(ctx context.Context, before time.Time, after string, limit int) ([]Unplaced, error) {
	return s.unplaced(ctx, statusIn(run.Resuming)+` AND moved_at < $3`, after, limit, at(before))
}

func (s Runs) unplaced(ctx context.Context, condition, after string, limit int, before any) ([]Unplaced, error) {
	return all(ctx, s.reader, func(r *Unplaced) []any {
		return []any{&r.ID, &r.Tenant, &r.Listing, &r.Version, &r.Snapshot, &r.Session, &r.Status, &r.Revoked, micros{&r.CreatedAt}, micros{&r.MovedAt}}
	}, `SELECT id, tenant, listing, version, snapshot, session, status, revocation <> '', created_at, moved_at FROM runs
		WHERE id > $1 AND `+condition+` ORDER BY id LIMIT $2`, after, limit, before)
}

// StillUnplaced reads all of such a run, or returns ErrChanged if it has been claimed, ended or withdrawn since.
func (s Runs) StillUnplaced(ctx context.Context, listed Unplaced) (*Run, error) {
	r, err := s.Get(ctx, listed.ID)
	if errors.Is(err, ErrNotFound) || err == nil && r.Status != listed.Status {
		return nil, ErrChanged
	}
	return r, err
}

// RunningByTenant counts the runs that are running.
func (s Runs) RunningByTenant(ctx context.Context) (map[string]int, error) {
	type count struct {
		tenant string
		runs   int
	}
	counts, err := all(ctx, s.reader, func(c *count) []any { return []any{&c.tenant, &c.runs} }, `SELECT tenant, COUNT(*) FROM runs WHERE `+isRunning+` GROUP BY tenant`)
	running := make(map[string]int, len(counts))
	for _, c := range counts {
		running[c.tenant] = c.runs
	}
	return running, err
}
