package records

import (
	"context"

	"github.com/soukhq/souk/internal/run"
)

// Of lists all of a run's waits, oldest first.
func (s Waits) Of(ctx context.Context, r *Run) ([]Wait, error) { return waitsOf(ctx, s.reader, r) }

// Asking returns the id of a session's turn that waits for an answer, or ErrNotFound.
func (s Sessions) Asking(ctx context.Context, n SessionName) (string, error) {
	return oneValue[string](ctx, s.reader, `SELECT id FROM runs WHERE `+isTurnOf(`(SELECT id FROM sessions WHERE `+sessionIs+`)`)+` AND cancelling = 0
		AND EXISTS (SELECT 1 FROM waits WHERE waits.run = runs.id AND waits.ended_at = 0 AND waits.kind = $5)`,
		n.Tenant, n.Listing, n.User, n.Name, string(run.ForAnswer))
}

// Sizes are the bytes of what a run has emitted, and of its artifacts.
func (s Transcripts) Sizes(ctx context.Context, id string) (emitted, artifacts int64, err error) {
	const sum = `(SELECT CAST(COALESCE(SUM(size), 0) AS BIGINT) FROM run_content WHERE run = $1 AND kind = `
	err = s.reader.QueryRowContext(ctx, `SELECT `+sum+`$2), `+sum+`$3)`, id, kindStream, kindArtifact).Scan(&emitted, &artifacts)
	return emitted, artifacts, err
}
