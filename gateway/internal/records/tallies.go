package records

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/soukhq/souk/internal/run"
)

// lanes is the most rows that one sum is spread over, and so how many transactions can be adding to it at once.
const lanes = 64

// freeLane is the SQL for the lane of one of a table's rows that no other transaction holds or, failing that, for any lane.
// So writers do not queue for one row, and a sum has only as many rows as it has had writers at once.
func (tx transaction) freeLane(c *conditions, table, where string) string {
	skip := ""
	if tx.postgres {
		skip = ` FOR UPDATE SKIP LOCKED`
	}
	return `COALESCE((SELECT lane FROM ` + table + ` WHERE ` + where + ` LIMIT 1` + skip + `), ` + c.bind(rand.Int64N(lanes)) + `)`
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
	defer clear(tx.tallies)
	for owners := range slices.Chunk(slices.Sorted(maps.Keys(tx.tallies)), 2) {
		var c conditions
		rows := Each(owners, func(owner string) string {
			name, t := c.bind(owner), tx.tallies[owner]
			return `(` + name + `, ` + tx.freeLane(&c, "tallies", `owner = `+name) + `, ` + c.bind(t.active) + `, ` + c.bind(t.bytes) + `)`
		})
		_, err := tx.ExecContext(ctx, `INSERT INTO tallies (owner, lane, active, bytes) VALUES `+strings.Join(rows, ", ")+`
			ON CONFLICT (owner, lane) DO UPDATE SET active = tallies.active + excluded.active, bytes = tallies.bytes + excluded.bytes`, c.args...)
		if err != nil {
			return err
		}
	}
	return nil
}

// sumOf is the SQL for a column's sum, which is 0 for no rows.
func sumOf(column string) string { return `CAST(COALESCE(SUM(` + column + `), 0) AS BIGINT)` }

func storedBytes(ctx context.Context, q querier, tenant string) (int64, error) {
	return oneValue[int64](ctx, q, `SELECT `+sumOf("bytes")+` FROM tallies WHERE owner = $1`, ofTenant(tenant))
}
