package cluster_test

import (
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/soukhq/souk/cmd/souk/provision"
	"github.com/soukhq/souk/dev/e2e/harness"
)

// watchDatabase lets a test see what the API does not show.
func (b *testbed) watchDatabase(t *testing.T) {
	b.db = must(sql.Open("pgx", must(b.Config(provision.GatewayDir)).Gateway.Database))
	t.Cleanup(func() { _ = b.db.Close() })
}

// unsettled are the rows of which a fleet at rest has none.
var unsettled = map[string]string{
	"unfinished runs":                    `runs WHERE ended_at = 0`,
	"open waits":                         `waits WHERE ended_at = 0`,
	"children that a parent awaits":      `tree_runs WHERE awaited = 1`,
	"shares of a tree's budget":          `tree_runs WHERE share IS NOT NULL`,
	"objects of machines but sessions'":  `machine_objects WHERE holder NOT IN (SELECT id FROM sessions)`,
	"objects that are due to be deleted": `discarded_objects WHERE replaced_at = 0`,
	"owners with a run counted":          `(SELECT owner FROM tallies GROUP BY owner HAVING SUM(active) <> 0) owners`,
	"bills that differ from the runs":    `(SELECT SUM(runs) AS runs FROM usage_days) billed WHERE runs <> (SELECT COUNT(*) FROM runs)`,
}

func (b *testbed) none(what, rows string, args ...any) error {
	var count int
	err := b.db.QueryRow(`SELECT COUNT(*) FROM `+rows, args...).Scan(&count)
	if err == nil && count > 0 {
		err = fmt.Errorf("there are %d %s", count, what)
	}
	return err
}

// awaitSettled waits until the records hold nothing for any run, and no host does.
func (b *testbed) awaitSettled(t *testing.T) {
	t.Helper()
	harness.Eventually(t, 2*time.Minute, func() (err error) {
		for what, rows := range unsettled {
			err = errors.Join(err, b.none(what, rows))
		}
		hosts := 0
		for host, failure := range b.clients[0].Hosts(t.Context()) {
			if hosts++; failure != nil || host.Capacity.SlotsUsed+host.Capacity.QueueUsed+host.Capacity.MemoryUsedMiB > 0 {
				err = errors.Join(err, fmt.Errorf("%s has %+v", host.Name, host.Capacity), failure)
			}
		}
		if hosts != len(b.Invokers) {
			err = errors.Join(err, fmt.Errorf("%d hosts are known", hosts))
		}
		if err != nil {
			time.Sleep(500 * time.Millisecond) // the pace of asking
		}
		return err
	})
}

// strayObjects counts those of runs and machines that no row names, in a fleet at rest.
func (b *testbed) strayObjects(t *testing.T) (strays int) {
	// An object is deleted before its last row is, so the rows are read first.
	rows := must(b.db.QueryContext(t.Context(), `SELECT object FROM run_content UNION SELECT object FROM machine_objects UNION SELECT object FROM discarded_objects`))
	defer rows.Close()
	named := map[string]bool{}
	for rows.Next() {
		var object string
		must(0, rows.Scan(&object))
		named[object] = true
	}
	must(0, rows.Err())
	for object, err := range b.store(t, provision.GatewayDir).List(t.Context(), "content") {
		if !named[must(object, err).Key] {
			strays++
		}
	}
	return strays
}
