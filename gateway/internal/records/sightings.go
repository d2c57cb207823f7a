package records

import (
	"context"
	"slices"
	"time"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// Sighting is where a run that a host answers for stands.
type Sighting struct {
	Run string
	run.Attempt
	Status     run.Status
	Cancelling bool
	Revoked    bool
	Stop       *Stop
	// Disabled is said of its tenant.
	Disabled bool
	// Superseded means that the host's attempt is not the run's, and never will be.
	Superseded bool
	stale      bool
}

// See notes that a host still answers for the runs of its heartbeat, and says where each stands.
// A note younger than every is left as it is, so short runs cost no write.
func (s Runs) See(ctx context.Context, host string, beat wire.Heartbeat, every time.Duration) ([]Sighting, error) {
	var seen []Sighting
	for chunk := range slices.Chunk(beat.Runs, 500) {
		var c conditions
		c.in("id", chunk)
		query := `SELECT id, host, epoch, status, cancelling, CASE WHEN cancelling = 1 THEN outcome END, revocation <> '', ` + isDisabled("runs.tenant") + `, seen_at < ` + s.clock() + ` - ` + c.bind(every.Microseconds()) + ` FROM runs` + c.where()
		found, err := all(ctx, s.reader, func(r *Sighting) []any {
			outcome := &struct {
				Stop **Stop `json:"stop"`
			}{&r.Stop}
			return []any{&r.Run, &r.Host, &r.Epoch, &r.Status, &r.Cancelling, document{outcome}, &r.Revoked, &r.Disabled, &r.stale}
		}, query, c.args...)
		if err != nil {
			return nil, err
		}
		var stale []string
		for _, r := range found {
			r.Superseded = r.Epoch != beat.Epochs[r.Run] || !run.Claim.Leads(r.Status, run.Running) && r.Host != host
			if seen = append(seen, r); r.stale && !r.Superseded && r.Status == run.Running {
				stale = append(stale, r.Run)
			}
		}
		if err := s.touchRuns(ctx, stale); err != nil {
			return nil, err
		}
	}
	return seen, nil
}

func (s Runs) touchRuns(ctx context.Context, ids []string) error {
	if len(ids) == 0 {
		return nil
	}
	var c conditions
	c.in("id", ids)
	return s.write(ctx, func(tx transaction) error {
		// Locking in order of id keeps two gateways from deadlocking.
		_, err := tx.ExecContext(ctx,
			`UPDATE runs SET seen_at = `+s.clock()+` WHERE id IN (SELECT id FROM runs`+c.where()+` ORDER BY id`+tx.forUpdate()+`)`, c.args...)
		return err
	})
}
