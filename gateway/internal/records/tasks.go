package records

import (
	"context"
)

// Current returns the turn that is first in a session's line, or ErrNotFound.
func (s Sessions) Current(ctx context.Context, n SessionName) (*Run, error) {
	return one(ctx, s.reader, runFields, `SELECT `+runColumns+` FROM runs WHERE `+isTurnOf(`(SELECT id FROM sessions WHERE `+sessionIs+`)`)+` ORDER BY place LIMIT 1`,
		n.Tenant, n.Listing, n.User, n.Name)
}

// Sizes are the bytes of what a run has emitted, and of its artifacts.
func (s Transcripts) Sizes(ctx context.Context, id string) (emitted, artifacts int64, err error) {
	sum := `(SELECT ` + sumOf("size") + ` FROM run_content WHERE run = $1 AND kind = `
	err = s.reader.QueryRowContext(ctx, `SELECT `+sum+`$2), `+sum+`$3)`, id, kindStream, kindArtifact).Scan(&emitted, &artifacts)
	return emitted, artifacts, err
}
