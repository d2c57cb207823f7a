package records

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// querier is a pool or a transaction.
type querier interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// transaction is a write transaction. SQLite runs them one at a time; on
// PostgreSQL, lock and forUpdate give the same effect where it is needed. There, ExecContext
// may return before its statement has run: see pipelinedConn. exec and change do not.
type transaction struct {
	*sql.Tx
	postgres bool
	holdings *Holdings
	// records is for the keys that open what is sealed.
	records *database
	tallies tallies
	usage   usageSums
	// merging is set in a batch.
	merging *merging
}

// write runs fn in a transaction, and commits unless it fails. fn may be run again, after a rollback.
func (s *database) write(ctx context.Context, fn func(transaction) error) error {
	if !s.postgres {
		select {
		case s.queue <- struct{}{}:
			defer func() { <-s.queue }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return s.writeFirst(ctx, fn)
}

// writeLocked is write for a transaction that begins by taking a lock.
func (s *database) writeLocked(ctx context.Context, lock string, fn func(transaction) error) error {
	return s.write(ctx, func(tx transaction) error {
		if err := tx.lock(ctx, lock); err != nil {
			return err
		}
		return fn(tx)
	})
}

// writeFirst is write for what cannot wait: on SQLite it goes ahead of the queued transactions.
func (s *database) writeFirst(ctx context.Context, fn func(transaction) error) error {
	// Transactions that end or erase many runs can meet each other's rows in any order.
	const attempts, deadlockDetected = 4, "40P01"
	for attempt := 1; ; attempt++ {
		err := s.writeOnce(ctx, fn)
		if refusal, ok := errors.AsType[*pgconn.PgError](err); !ok || refusal.Code != deadlockDetected || attempt == attempts {
			return err
		}
	}
}

func (s *database) writeOnce(ctx context.Context, fn func(transaction) error) error {
	tx, err := s.writer.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // does nothing after a commit
	writing := transaction{tx, s.postgres, &s.Holdings, s, tallies{}, usageSums{}, nil}
	if err := fn(writing); err != nil {
		return err
	}
	if err := writing.storeUsage(ctx); err != nil {
		return err
	}
	if err := writing.storeTallies(ctx); err != nil {
		return err
	}
	defer s.commits.Add(1)
	return tx.Commit()
}

// lock excludes other transactions that lock the same name, until this one ends.
func (tx transaction) lock(ctx context.Context, name string) error {
	if !tx.postgres {
		return nil
	}
	_, err := exec(ctx, tx, `SELECT pg_advisory_xact_lock($1)`, lockKey(name))
	return err
}

func lockKey(name string) int64 {
	hash := fnv.New64a()
	hash.Write([]byte("souk " + name))
	return int64(hash.Sum64() >> 1)
}

// forUpdate ends a SELECT whose rows the transaction goes on to change.
func (tx transaction) forUpdate() string {
	if tx.postgres {
		return " FOR UPDATE"
	}
	return ""
}

// skipLocked is forUpdate, on PostgreSQL, for a transaction that leaves the rows that another holds.
const skipLocked = ` FOR UPDATE SKIP LOCKED`

// exec returns how many rows a statement changed.
func exec(ctx context.Context, q querier, query string, args ...any) (int64, error) {
	result, err := q.ExecContext(ctx, query, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// change runs a statement that must change a row, and returns ifNone if it does not.
func change(ctx context.Context, q querier, ifNone error, query string, args ...any) error {
	n, err := exec(ctx, q, query, args...)
	if err == nil && n == 0 {
		return ifNone
	}
	return err
}

// all reads every row of a query; fields gives the destinations of one.
func all[T any](ctx context.Context, q querier, fields func(*T) []any, query string, args ...any) ([]T, error) {
	if l, ok := q.(*lookups); ok && l.postgres {
		return lookUp(ctx, l, fields, query, args)
	}
	rows, err := q.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var found []T
	for rows.Next() {
		var row T
		if err := rows.Scan(fields(&row)...); err != nil {
			return nil, err
		}
		found = append(found, row)
	}
	return found, rows.Err()
}

// one is all for a query of at most one row. It returns ErrNotFound for none.
func one[T any](ctx context.Context, q querier, fields func(*T) []any, query string, args ...any) (*T, error) {
	found, err := all(ctx, q, fields, query, args...)
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, ErrNotFound
	}
	return &found[0], nil
}

// oneValue is one for a row with one column.
func oneValue[T any](ctx context.Context, q querier, query string, args ...any) (value T, err error) {
	found, err := one(ctx, q, scalar[T], query, args...)
	if err != nil {
		return value, err
	}
	return *found, nil
}

// scalar is the fields of a row with one column.
func scalar[T any](value *T) []any { return []any{value} }

// flag stores a boolean as 0 or 1.
func flag(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

// micros stores a time as an integer, with 0 for the zero time.
type micros struct{ time *time.Time }

func at(t time.Time) micros { return micros{&t} }

func (m micros) Value() (driver.Value, error) {
	if m.time.IsZero() {
		return int64(0), nil
	}
	return m.time.UnixMicro(), nil
}

func (m micros) Scan(src any) error {
	n, ok := src.(int64)
	if !ok {
		return fmt.Errorf("a time is stored as %T", src)
	}
	*m.time = time.Time{}
	if n != 0 {
		*m.time = time.UnixMicro(n).UTC()
	}
	return nil
}

// document stores a value as JSON, in a column of bytes.
type document struct{ value any }

func (d document) Value() (driver.Value, error) { return json.Marshal(d.value) }

func (d document) Scan(src any) error {
	if src == nil {
		return nil
	}
	data, ok := src.([]byte)
	if !ok {
		return errors.New("a document is not stored as bytes")
	}
	return json.Unmarshal(data, d.value)
}

// now is the time as the database will give it back.
func now() time.Time { return time.Now().UTC().Truncate(time.Microsecond) }

// clock is the SQL for the database's own time, on which gateways agree whatever their clocks say.
func (s *database) clock() string {
	if s.postgres {
		return `CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000000 AS BIGINT)`
	}
	return `CAST(unixepoch('subsec') * 1000000 AS BIGINT)`
}

// conditions builds a WHERE clause from constant SQL and bound values.
type conditions struct {
	terms []string
	args  []any
}

// bind adds an argument and returns its placeholder.
func (c *conditions) bind(value any) string {
	c.args = append(c.args, value)
	return "$" + strconv.Itoa(len(c.args))
}

// row binds the values of one row of an INSERT.
func (c *conditions) row(values ...any) string {
	placeholders := make([]string, len(values))
	for i, value := range values {
		placeholders[i] = c.bind(value)
	}
	return "(" + strings.Join(placeholders, ", ") + ")"
}

// add requires a comparison, such as "tenant =", to hold for value, unless that is empty.
func (c *conditions) add(comparison, value string) {
	if value != "" {
		c.terms = append(c.terms, comparison+" "+c.bind(value))
	}
}

// in requires a column to have one of the values, of which there must be some.
func (c *conditions) in(column string, values []string) {
	c.terms = append(c.terms, column+" IN "+c.row(Each(values, func(value string) any { return value })...))
}

func (c *conditions) where() string {
	if len(c.terms) == 0 {
		return ""
	}
	return " WHERE " + strings.Join(c.terms, " AND ")
}
