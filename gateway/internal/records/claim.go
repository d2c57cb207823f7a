package records

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// keepFirstKey ends an insert of a recording key, and returns the one that is stored.
const keepFirstKey = ` ON CONFLICT (kind, owner, name) DO UPDATE SET label = sealed.label RETURNING data`

// claiming is one host's claim on its way in.
type claiming struct {
	wire.Claim
	host string
	key  *Sealed

	run       *Run
	storedKey []byte
}

// Claim moves a run from queued or resuming to running on a host, and stores its recording
// key. The same incarnation may claim it again, and is given the first key.
func (s Runs) Claim(ctx context.Context, host string, claim wire.Claim, key *Sealed) (_ *Run, stored *Sealed, err error) {
	c := &claiming{Claim: claim, host: host, key: key}
	if s.postgres && claim.Epoch == 0 {
		err = s.claims.do(ctx, c, ways[*claiming]{
			fits:     oneOfEach(c, func(c *claiming) string { return c.Run }),
			together: s.claimFirst,
			alone: func() error {
				_, err := s.claimFirst(ctx, []*claiming{c})
				return err
			},
		})
	} else {
		err = s.write(ctx, func(tx transaction) error { return c.store(ctx, tx) })
	}
	if errors.Is(err, ErrNotFound) || err == nil && c.run == nil {
		err = ErrNotYours
	}
	if err != nil {
		return nil, nil, err
	}
	return c.run, &Sealed{SealedName: key.SealedName, Data: c.storedKey}, nil
}

// claimUpdate takes the arguments of args, and any further condition.
func (s *database) claimUpdate(and string) string {
	return `UPDATE runs SET status = $7, host = $2, incarnation = $3, hypervisor = $4, snapshot = COALESCE(NULLIF($5, ''), snapshot),
			moved_at = CASE WHEN ` + isRunning + ` THEN moved_at ELSE $6 END,
			started_at = CASE WHEN started_at = 0 THEN $6 ELSE started_at END, seen_at = ` + s.clock() + fromRows + `
		WHERE id = $1 AND epoch = $8 AND (` + isClaimable + ` AND revocation = '' OR ` + isRunning + ` AND host = $2 AND incarnation = $3)` + and + `
		RETURNING ` + runColumns
}

func (c *claiming) args() []any {
	return []any{c.Run, c.host, c.Incarnation, c.Hypervisor, c.SnapshotDigest, at(now()), string(run.Running), c.Epoch}
}

func (c *claiming) store(ctx context.Context, tx transaction) (err error) {
	if c.Epoch > 0 { // It has been suspended, and counts again from now on.
		before, err := lockRun(ctx, tx, c.Run)
		if err != nil {
			return err
		}
		tx.tallies.countMove(before, before.Status, run.Running)
	}
	if c.run, err = one(ctx, tx, runFields, tx.records.claimUpdate(""), c.args()...); err == nil {
		c.storedKey, err = oneValue[[]byte](ctx, tx, insertNewSealed+keepFirstKey, c.key.insertArgs()...)
	}
	return err
}

// claimFirst is store for runs that have never been suspended, in one statement of PostgreSQL's. It returns the claims that it granted.
func (s Runs) claimFirst(ctx context.Context, claims []*claiming) (granted []*claiming, err error) {
	defer s.commits.Add(1)
	claims = slices.SortedFunc(slices.Values(claims), func(a, b *claiming) int { return strings.Compare(a.Run, b.Run) }) // as for storeReports
	unlocked := ""
	if len(claims) > 1 {
		unlocked = ` AND EXISTS (SELECT 1 FROM runs own WHERE own.id = $1` + skipLocked + `)`
	}
	query := `WITH claimed AS (` + s.claimUpdate(unlocked) + `, CAST($9 AS BYTEA) AS offered, CAST($10 AS TEXT) AS revision),
		kept AS (INSERT INTO sealed (` + sealedColumns + `) SELECT '` + kindRecordingKey + `', '', id, offered, '', revision, moved_at, 0, 0 FROM claimed` + keepFirstKey + `, name)
		SELECT ` + runColumns + `, data FROM claimed JOIN kept ON name = id`
	found, err := allForRows(ctx, s.writer, s.postgres, func(c *claiming) []any {
		c.run = &Run{}
		return append(runFields(c.run), &c.storedKey)
	}, query, Each(claims, func(c *claiming) []any { return append(c.args(), c.key.Data, NewID("rev")) }))
	for _, f := range found {
		c := claims[slices.IndexFunc(claims, func(c *claiming) bool { return c.Run == f.run.ID })]
		c.run, c.storedKey, granted = f.run, f.storedKey, append(granted, c)
	}
	return granted, err
}
