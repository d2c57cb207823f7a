package records

import (
	"context"
	"errors"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// keepFirstKey ends an insert of a recording key, and returns the one that is stored.
const keepFirstKey = ` ON CONFLICT (kind, owner, name) DO UPDATE SET label = sealed.label RETURNING data`

// Claim moves a run from queued or resuming to running on a host, and stores its recording
// key. The same incarnation may claim it again, and is given the first key.
func (s Runs) Claim(ctx context.Context, host string, claim wire.Claim, key *Sealed) (r *Run, stored *Sealed, err error) {
	update := `UPDATE runs SET status = $7, host = $2, incarnation = $3, hypervisor = $4, snapshot = COALESCE(NULLIF($5, ''), snapshot),
			moved_at = CASE WHEN ` + isRunning + ` THEN moved_at ELSE $6 END,
			started_at = CASE WHEN started_at = 0 THEN $6 ELSE started_at END, seen_at = ` + s.clock() + `
		WHERE id = $1 AND epoch = $8 AND (` + isClaimable + ` AND revocation = '' OR ` + isRunning + ` AND host = $2 AND incarnation = $3)
		RETURNING ` + runColumns
	args := []any{claim.Run, host, claim.Incarnation, claim.Hypervisor, claim.SnapshotDigest, at(now()), string(run.Running), claim.Epoch}
	stored = &Sealed{SealedName: key.SealedName}
	if s.postgres && claim.Epoch == 0 { // One statement does it all, in one round trip.
		defer s.commits.Add(1)
		r, err = one(ctx, s.writer, func(r *Run) []any { return append(runFields(r), &stored.Data) }, `WITH claimed AS (`+update+`),
			kept AS (INSERT INTO sealed (`+sealedColumns+`) SELECT $9, $10, $11, $12, $13, $14, $15, $16, 0 FROM claimed`+keepFirstKey+`)
			SELECT * FROM claimed, kept`, append(args, key.insertArgs()...)...)
	} else {
		err = s.write(ctx, func(tx transaction) error {
			if claim.Epoch > 0 { // It has been suspended, and counts again from now on.
				before, err := lockRun(ctx, tx, claim.Run)
				if err != nil {
					return err
				}
				tx.tallies.countMove(before, before.Status, run.Running)
			}
			if r, err = one(ctx, tx, runFields, update, args...); err == nil {
				stored.Data, err = oneValue[[]byte](ctx, tx, insertNewSealed+keepFirstKey, key.insertArgs()...)
			}
			return err
		})
	}
	if errors.Is(err, ErrNotFound) {
		err = ErrNotYours
	}
	if err != nil {
		return nil, nil, err
	}
	return r, stored, nil
}
