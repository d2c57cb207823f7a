package records

import (
	"context"
	"maps"
	"slices"
	"strconv"

	"github.com/soukhq/souk/internal/run"
)

// lanes is the most rows that one sum is spread over, and so how many transactions can be adding to it at once.
const lanes = 64

// freeLane is the SQL for the lane of one of a table's rows that no other transaction holds or, failing that, for any lane.
// So writers do not queue for one row, and a sum has only as many rows as it has had writers at once.
func freeLane(postgres bool, table, where string) string {
	if !postgres {
		return `0` // It has one writer.
	}
	return `COALESCE((SELECT lane FROM ` + table + ` WHERE ` + where + ` LIMIT 1 FOR UPDATE SKIP LOCKED), CAST(FLOOR(RANDOM() * ` + strconv.Itoa(lanes) + `) AS BIGINT))`
}

// A tally is what a tenant or a listing has against its limits: runs that are queued or running, and a tenant's stored bytes.
type tally struct{ active, bytes int64 }

// tallies are the changes that a transaction has yet to store, by owner.
type tallies map[string]tally

func ofTenant(name string) string  { return "tenant " + name }
func ofListing(name string) string { return "listing " + name }

func (t tallies) add(owner string, active, bytes int64) {
	if sum := (tally{t[owner].active + active, t[owner].bytes + bytes}); sum == (tally{}) {
		delete(t, owner)
	} else {
		t[owner] = sum
	}
}

// countBytes adds to a tenant's stored bytes.
func (t tallies) countBytes(tenant string, bytes int64) { t.add(ofTenant(tenant), 0, bytes) }

// countMove follows every change of a run's status. A run that is not stored has none.
func (t tallies) countMove(r *Run, from, to run.Status) {
	change := flag(slices.Contains(activeStatuses, to)) - flag(slices.Contains(activeStatuses, from))
	t.add(ofTenant(r.Tenant), change, 0)
	t.add(ofListing(r.Listing), change, 0)
}

// storeTallies comes just before a commit, so that the rows are held briefly, and in one order.
func (tx transaction) storeTallies(ctx context.Context) error {
	if len(tx.tallies) == 0 {
		return nil
	}
	defer clear(tx.tallies)
	_, err := tx.execRows(ctx, `INSERT INTO tallies (owner, lane, active, bytes) SELECT $1, `+freeLane(tx.postgres, "tallies", `owner = $1`)+`, $2, $3`+fromRows+`WHERE TRUE
		ON CONFLICT (owner, lane) DO UPDATE SET active = tallies.active + excluded.active, bytes = tallies.bytes + excluded.bytes`,
		Each(slices.Sorted(maps.Keys(tx.tallies)), func(owner string) []any { return []any{owner, tx.tallies[owner].active, tx.tallies[owner].bytes} }))
	return err
}

// sumOf is the SQL for a column's sum, which is 0 for no rows.
func sumOf(column string) string { return `CAST(COALESCE(SUM(` + column + `), 0) AS BIGINT)` }

func storedBytes(ctx context.Context, q querier, tenant string) (int64, error) {
	return oneValue[int64](ctx, q, `SELECT `+sumOf("bytes")+` FROM tallies WHERE owner = $1`, ofTenant(tenant))
}
