package records

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/soukhq/souk/internal/reach/verdict"
	"github.com/soukhq/souk/internal/run"
	souk "github.com/soukhq/souk/sdk/go"
)

const (
	// An agent chooses the names, so what one run can add is bounded.
	maxReachesPerRun = 32
	maxReachName     = 256
	maxReachesListed = 50
)

type reachKey struct {
	Listing string `json:"listing"`
	Kind    string `json:"kind"`
	Name    string `json:"name"`
	Tenant  string `json:"tenant"`
	Denied  int64  `json:"denied"`
}

// reachRow is what some runs add to a row of reaches.
type reachRow struct {
	reachKey
	Publisher string `json:"publisher"`
	Runs      int64  `json:"runs"`
	FirstRun  string `json:"first_run"`
	FirstSeen int64  `json:"first_seen"`
	LastSeen  int64  `json:"last_seen"`
}

// reachCounts collects the hosts and tools that some finished runs tried.
type reachCounts map[reachKey]*reachRow

// add takes in a record. counted says that an earlier form of it was taken in before.
func (r reachCounts) add(record *Record, counted bool) {
	seen, ended := map[reachKey]bool{}, record.EndedAt.UnixMicro()
	for _, reach := range reachesOf(record) {
		name := strings.ToValidUTF8(reach.Name[:min(len(reach.Name), maxReachName)], "\uFFFD")
		key := reachKey{record.Listing, reach.Kind, strings.ReplaceAll(name, "\x00", "\uFFFD"), record.Tenant, flag(reach.Denied)}
		if seen[key] || len(seen) == maxReachesPerRun {
			continue
		}
		if seen[key] = true; r[key] == nil {
			r[key] = &reachRow{reachKey: key, Publisher: record.Publisher, FirstRun: record.ID, FirstSeen: ended}
		}
		r[key].Runs, r[key].LastSeen = r[key].Runs+flag(!counted), max(r[key].LastSeen, ended)
	}
}

func (r reachCounts) sorted() []*reachRow {
	return slices.SortedFunc(maps.Values(r), func(a, b *reachRow) int {
		return cmp.Or(cmp.Compare(a.Listing, b.Listing), cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Denied, b.Denied))
	})
}

// reachesOf lists what a run tried, with repeats, and the denied first.
func reachesOf(record *Record) []souk.Reach {
	var denied, allowed []souk.Reach
	for _, denial := range record.Denials {
		if !denial.Harmless {
			denied = append(denied, souk.Reach{Kind: souk.ReachHost, Name: denial.Host, Denied: true})
		}
	}
	for _, call := range record.Calls {
		if verdict.Suspicious(call) {
			denied = append(denied, souk.Reach{Kind: souk.ReachTool, Name: call.Tool, Denied: true})
		} else if call.Decision == run.Allow {
			allowed = append(allowed, souk.Reach{Kind: souk.ReachTool, Name: call.Tool})
		}
	}
	for _, traffic := range record.Outcome.Traffic {
		allowed = append(allowed, souk.Reach{Kind: souk.ReachHost, Name: traffic.Host})
	}
	return slices.DeleteFunc(append(denied, allowed...), func(r souk.Reach) bool { return r.Name == "" })
}

func storeReaches(ctx context.Context, tx transaction, rows []*reachRow) error {
	return insertRows(ctx, tx, `INSERT INTO reaches (listing, kind, name, denied, tenant, publisher, runs, first_run, first_seen, last_seen)`,
		`ON CONFLICT (listing, kind, name, denied, tenant) DO UPDATE SET runs = reaches.runs + excluded.runs, `+keepLatest("reaches", "last_seen"),
		rows, func(r *reachRow) []any {
			return []any{r.Listing, r.Kind, r.Name, r.Denied, r.Tenant, r.Publisher, r.Runs, r.FirstRun, r.FirstSeen, r.LastSeen}
		})
}

// keepLatest is the SQL that sets a column from whichever row was seen last. Runs are not logged in the order of their ends.
func keepLatest(table, column string) string {
	return column + ` = CASE WHEN excluded.last_seen < ` + table + `.last_seen THEN ` + table + `.` + column + ` ELSE excluded.` + column + ` END`
}

// Forget drops some of those that no run has tried since a time, and reports whether it found any.
func (s Signals) Forget(ctx context.Context, before time.Time) (more bool, err error) {
	n, err := exec(ctx, s.writer, `DELETE FROM reaches WHERE (listing, kind, name, denied, tenant) IN
		(SELECT listing, kind, name, denied, tenant FROM reaches WHERE last_seen < $1 LIMIT 200)`, at(before))
	return n > 0, err
}

// newReaches is the SQL for the rows r of hosts and tools that no run of the listing tried before $1, nor on the given further condition.
func newReaches(orEarlier string) string {
	return ` FROM reaches r WHERE r.first_seen >= $1 AND NOT EXISTS (SELECT 1 FROM reaches o
		WHERE o.listing = r.listing AND o.kind = r.kind AND o.name = r.name AND o.denied = r.denied AND (o.first_seen < $1` + orEarlier + `))`
}

// List lists, by listing, what was first reached for since a time.
func (s Signals) List(ctx context.Context, since time.Time) ([]souk.Signal, error) {
	type row struct {
		souk.Signal
		reach souk.Reach
	}
	rows, err := all(ctx, s.reader, func(r *row) []any {
		return []any{
			&r.Listing, &r.Denied, &r.Allowed, &r.Revoked, &r.EarlierRuns,
			&r.reach.Kind, &r.reach.Name, &r.reach.Denied, &r.reach.Runs, &r.reach.Tenants, micros{&r.reach.FirstSeen}, &r.reach.Run,
		}
	}, `WITH fresh AS (
			SELECT publisher, listing, kind, name, denied, CAST(SUM(runs) AS BIGINT) AS runs, COUNT(*) AS tenants,
				MIN(first_seen) AS first_seen, MIN(first_run) AS first_run`+newReaches("")+` GROUP BY publisher, listing, kind, name, denied
		), ranked AS (
			SELECT fresh.*, CAST(SUM(denied) OVER (PARTITION BY listing) AS BIGINT) AS all_denied, COUNT(*) OVER (PARTITION BY listing) AS all_new,
				ROW_NUMBER() OVER (PARTITION BY listing ORDER BY denied DESC, first_seen, kind, name) AS place FROM fresh
		)
		SELECT listing, all_denied, all_new - all_denied, `+revokedBy("n.publisher", "n.listing", "''")+` IS NOT NULL,
			(SELECT `+sumOf("u.runs")+` FROM usage_days u WHERE u.listing = n.listing AND u.day < $2),
			kind, name, denied, runs, tenants, first_seen, first_run
		FROM ranked n WHERE place <= $3 ORDER BY listing, place`, at(since), day(since), maxReachesListed)
	signals := []souk.Signal{}
	for _, r := range rows {
		if len(signals) == 0 || signals[len(signals)-1].Listing != r.Listing {
			signals = append(signals, r.Signal)
		}
		last := &signals[len(signals)-1]
		last.Reaches = append(last.Reaches, r.reach)
	}
	return signals, err
}

// Suspect is a listing whose runs were denied new hosts or tools.
type Suspect struct {
	Publisher, Listing string
	Denied, Tenants    int
}

// Suspects lists the unrevoked listings that were first denied something since a time.
// What came before a revocation of the listing was lifted has been judged, and is left out.
func (s Signals) Suspects(ctx context.Context, since time.Time) ([]Suspect, error) {
	return all(ctx, s.reader, func(s *Suspect) []any { return []any{&s.Publisher, &s.Listing, &s.Denied, &s.Tenants} },
		`SELECT publisher, listing, COUNT(DISTINCT kind || ' ' || name), COUNT(DISTINCT tenant)`+
			newReaches(` OR o.first_seen <= (SELECT MAX(l.lifted_at) FROM revocations l WHERE l.listing = r.listing AND l.lifted_at > 0)`)+
			` AND r.denied = 1 AND `+revokedBy("r.publisher", "r.listing", "''")+` IS NULL GROUP BY publisher, listing`, at(since))
}
