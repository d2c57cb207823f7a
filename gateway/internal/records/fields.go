package records

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/soukhq/souk/internal/run"
	souk "github.com/soukhq/souk/sdk/go"
)

// An agent chooses the names, so what one run can add is bounded.
const maxFieldsPerRun, maxFieldsListed = 16, 200

// Fields is the fields of model requests that were refused, and those that the operator has allowed.
type Fields struct{ *database }

type fieldKey struct {
	Provider string `json:"provider"`
	Field    string `json:"field"`
	Listing  string `json:"listing"`
}

// fieldRow is what some runs add to a row of refused_fields.
type fieldRow struct {
	fieldKey
	Calls    int64  `json:"calls"`
	Runs     int64  `json:"runs"`
	LastRun  string `json:"last_run"`
	LastSeen int64  `json:"last_seen"`
}

// fieldCounts collects the fields that some finished runs were refused.
type fieldCounts map[fieldKey]fieldRow

// add takes in a record, which must not have been taken in before.
func (f fieldCounts) add(record *Record) {
	calls := map[fieldKey]int64{}
	for _, call := range record.Calls {
		for _, field := range call.RefusedFields {
			if key := (fieldKey{call.Tool, field, record.Listing}); calls[key] > 0 || len(calls) < maxFieldsPerRun {
				calls[key]++
			}
		}
	}
	for key, n := range calls {
		row := f[key]
		if ended := record.EndedAt.UnixMicro(); row.Runs == 0 || ended >= row.LastSeen {
			row.LastRun, row.LastSeen = record.ID, ended
		}
		f[key] = fieldRow{key, row.Calls + n, row.Runs + 1, row.LastRun, row.LastSeen}
	}
}

func (f fieldCounts) sorted() []fieldRow {
	return slices.SortedFunc(maps.Values(f), func(a, b fieldRow) int {
		return cmp.Or(cmp.Compare(a.Provider, b.Provider), cmp.Compare(a.Field, b.Field), cmp.Compare(a.Listing, b.Listing))
	})
}

func storeFields(ctx context.Context, tx transaction, rows []fieldRow) error {
	return insertRows(ctx, tx, `INSERT INTO refused_fields (provider, field, listing, calls, runs, last_run, last_seen)`,
		`ON CONFLICT (provider, field, listing) DO UPDATE SET calls = refused_fields.calls + excluded.calls,
			runs = refused_fields.runs + excluded.runs, `+keepLatest("refused_fields", "last_run")+`, `+keepLatest("refused_fields", "last_seen"),
		rows, func(r fieldRow) []any {
			return []any{r.Provider, r.Field, r.Listing, r.Calls, r.Runs, r.LastRun, r.LastSeen}
		})
}

// Forget drops some of the refusals that no run has met since a time, and reports whether it found any.
func (s Fields) Forget(ctx context.Context, before time.Time) (more bool, err error) {
	n, err := exec(ctx, s.writer, `DELETE FROM refused_fields WHERE (provider, field, listing) IN
		(SELECT provider, field, listing FROM refused_fields WHERE last_seen < $1 LIMIT 200)`, at(before))
	return n > 0, err
}

// List lists the allowed fields, and then those refused to the most listings.
func (s Fields) List(ctx context.Context) ([]souk.ModelField, error) {
	return all(ctx, s.reader, func(f *souk.ModelField) []any {
		return []any{&f.Provider, &f.Field, &f.Allowed, &f.Calls, &f.Runs, &f.Listings, &f.Run, micros{&f.LastSeen}}
	}, `SELECT provider, field, MAX(allowed) = 1, CAST(SUM(calls) AS BIGINT), CAST(SUM(runs) AS BIGINT), CAST(SUM(1 - allowed) AS BIGINT), MAX(last_run), MAX(last_seen)
		FROM (SELECT provider, field, 0 AS allowed, calls, runs, last_run, last_seen FROM refused_fields
			UNION ALL SELECT provider, field, 1, 0, 0, '', 0 FROM allowed_fields) f
		GROUP BY provider, field ORDER BY 3 DESC, 6 DESC, 5 DESC, provider, field LIMIT $1 + (SELECT COUNT(*) FROM allowed_fields)`, maxFieldsListed)
}

// Allowed returns what brokers are to pass on.
func (s Fields) Allowed(ctx context.Context) (run.ModelFields, error) {
	rows, err := all(ctx, s.reader, func(k *fieldKey) []any { return []any{&k.Provider, &k.Field} }, `SELECT provider, field FROM allowed_fields`)
	allowed := run.ModelFields{}
	for _, row := range rows {
		allowed[row.Provider] = append(allowed[row.Provider], row.Field)
	}
	return allowed, err
}

// Allow may be repeated.
func (s Fields) Allow(ctx context.Context, by Actor, provider, field string) error {
	return s.write(ctx, func(tx transaction) error {
		added, err := exec(ctx, tx, `INSERT INTO allowed_fields (provider, field) VALUES ($1, $2) ON CONFLICT DO NOTHING`, provider, field)
		if err != nil || added == 0 {
			return err
		}
		return tx.act(ctx, by, "field.allow", provider, map[string]string{"field": field})
	})
}

// Refuse undoes Allow, or returns ErrNotFound.
func (s Fields) Refuse(ctx context.Context, by Actor, provider, field string) error {
	return s.write(ctx, func(tx transaction) error {
		if err := change(ctx, tx, ErrNotFound, `DELETE FROM allowed_fields WHERE provider = $1 AND field = $2`, provider, field); err != nil {
			return err
		}
		return tx.act(ctx, by, "field.refuse", provider, map[string]string{"field": field})
	})
}
