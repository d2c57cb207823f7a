package records

import (
	"context"
	"database/sql"
	"sync"
)

// lookups is a querier for the small reads that every run makes. On PostgreSQL, all sends the same query of
// many callers as one statement. It begins after each has asked, so it is as fresh as their own would be.
type lookups struct {
	*sql.DB
	postgres bool
	// batchers has one for each query.
	batchers sync.Map
}

// A lookup is one caller's arguments, and where its rows go.
type lookup struct {
	args []any
	// next gives the destinations of another row.
	next func() []any
}

func lookUp[T any](ctx context.Context, l *lookups, fields func(*T) []any, query string, args []any) (found []T, err error) {
	q, ok := l.batchers.Load(query)
	if !ok {
		q, _ = l.batchers.LoadOrStore(query, &batcher[*lookup]{})
	}
	err = q.(*batcher[*lookup]).do(ctx, newLookup(&found, fields, args...), ways[*lookup]{
		together: func(ctx context.Context, jobs []*lookup) ([]*lookup, error) {
			return jobs, lookUpEach(ctx, l.DB, query, jobs)
		},
		alone: func() (err error) {
			found, err = all(ctx, l.DB, fields, query, args...)
			return err
		},
	})
	return found, err
}

func newLookup[T any](found *[]T, fields func(*T) []any, args ...any) *lookup {
	return &lookup{args, func() []any {
		*found = append(*found, *new(T))
		return fields(&(*found)[len(*found)-1])
	}}
}

// lookUpEach has PostgreSQL run a query for each of many lookups.
func lookUpEach(ctx context.Context, q querier, query string, jobs []*lookup) error {
	// OFFSET keeps it a query of its own, planned as it would be for one lookup.
	query, args, err := forRows(`SELECT nth, found.*`+fromRows+`, LATERAL (SELECT * FROM (`+query+`) AS q OFFSET 0) AS found`,
		Each(jobs, func(l *lookup) []any { return l.args }))
	if err != nil {
		return err
	}
	rows, err := q.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil {
		return err
	}
	var nth int64
	whose := Each(columns, func(string) any { return skipped{} })
	for whose[0] = &nth; rows.Next(); {
		if err := rows.Scan(whose...); err != nil {
			return err
		}
		if err := rows.Scan(append([]any{skipped{}}, jobs[nth-1].next()...)...); err != nil {
			return err
		}
	}
	return rows.Err()
}

type skipped struct{}

func (skipped) Scan(any) error { return nil }

// oneEach runs a query of at most one row for each list of arguments, in one statement if there are several. It gives nil for no row.
func oneEach[T any](ctx context.Context, q querier, fields func(*T) []any, query string, args [][]any) (_ []*T, err error) {
	found, jobs := make([][]T, len(args)), make([]*lookup, len(args))
	for i := range args {
		jobs[i] = newLookup(&found[i], fields, args[i]...)
	}
	if len(args) == 1 {
		found[0], err = all(ctx, q, fields, query, args[0]...)
	} else {
		err = lookUpEach(ctx, q, query, jobs)
	}
	return Each(found, func(rows []T) *T {
		if len(rows) == 0 {
			return nil
		}
		return &rows[0]
	}), err
}
