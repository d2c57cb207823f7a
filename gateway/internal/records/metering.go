package records

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	souk "github.com/soukhq/souk/sdk/go"
)

// The tables of usage: of all runs, of those of trees by the root's listing, and of each end user's.
const (
	usageDays     = "usage_days"
	treeUsageDays = "tree_usage_days"
	userUsageDays = "user_usage_days"
)

// A usageRow names a sum in one of those tables. whose is the root or the user.
type usageRow struct{ table, tenant, day, listing, publisher, whose string }

// usageSums are what a transaction has yet to add to usage.
type usageSums map[usageRow]*souk.Totals

// meter adds a finished run to its day's sums, less what was added for it before. It shares
// the transaction that changes the run, so the sums and the runs agree at every moment.
func (u usageSums) meter(r *Run, before souk.Totals) {
	totals := r.totals()
	now, metered := totalsFields(&totals), totalsFields(&before)
	add := func(table, whose string) {
		row := usageRow{table, r.Tenant, day(r.CreatedAt), r.Listing, r.Publisher, whose}
		u[row] = cmp.Or(u[row], &souk.Totals{})
		for i, sum := range totalsFields(u[row]) {
			*sum += *now[i] - *metered[i]
		}
	}
	if add(usageDays, ""); r.UserID != "" {
		add(userUsageDays, r.UserID)
	}
	if r.InTree() {
		add(treeUsageDays, cmp.Or(r.Root().Listing, r.Listing))
	}
}

// storeUsage comes just before a commit, as storeTallies does.
func (tx transaction) storeUsage(ctx context.Context) error {
	rows := map[string][][]any{}
	for _, row := range slices.SortedFunc(maps.Keys(tx.usage), func(a, b usageRow) int {
		return slices.Compare([]string{a.tenant, a.day, a.listing, a.whose}, []string{b.tenant, b.day, b.listing, b.whose})
	}) {
		values := []any{row.tenant, row.day, row.listing, row.publisher}
		for _, total := range totalsFields(tx.usage[row]) {
			values = append(values, *total)
		}
		if row.table != usageDays {
			values = append(values, row.whose)
		}
		rows[row.table] = append(rows[row.table], values)
	}
	for _, table := range slices.Sorted(maps.Keys(rows)) {
		if _, err := tx.execRows(ctx, addToUsage[tx.postgres][table], rows[table]); err != nil {
			return err
		}
	}
	return nil
}

// addToUsage has the statement for each table, on PostgreSQL and not.
var addToUsage = map[bool]map[string]string{true: usageStatements(true), false: usageStatements(false)}

func usageStatements(postgres bool) map[string]string {
	const ofDay = `tenant = $1 AND day = $2 AND listing = $3`
	var c conditions
	values := strings.Join(Each(make([]any, 4+len(totalsColumns)), c.bind), ", ")
	whose := c.bind(nil)
	addTo := func(table, key, columns, rest string) string {
		return `INSERT INTO ` + table + ` (tenant, day, listing, publisher, ` + eachTotal("%s") + `, ` + columns + `) SELECT ` + values + `, ` + rest + fromRows +
			`WHERE TRUE ON CONFLICT (` + key + `) DO UPDATE SET ` + eachTotal("%[1]s = "+table+".%[1]s + excluded.%[1]s")
	}
	return map[string]string{
		usageDays:     addTo(usageDays, "tenant, day, listing, lane", "lane", freeLane(postgres, usageDays, ofDay)),
		treeUsageDays: addTo(treeUsageDays, "tenant, day, listing, root, lane", "root, lane", whose+`, `+freeLane(postgres, treeUsageDays, ofDay+` AND root = `+whose)),
		userUsageDays: addTo(userUsageDays, "end_user, day, listing", "end_user", whose),
	}
}
