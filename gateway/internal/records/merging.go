package records

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"slices"
)

// maxMergedBytes bounds the data that a transaction holds back.
const maxMergedBytes = 1 << 20

// merging holds back the writes of a batch's jobs, so that those with the same statement go as one.
// Each job's keep their order, and all are sent before any other Exec or Query. No two jobs may write the same row.
type merging struct {
	writes []mergedWrite
	bytes  int
	// reached is how many of the writes the present job has been through. It may add to the last of them, or a later one.
	reached int
}

type mergedWrite struct {
	statement string
	rows      [][]any
}

// writeBatch is write for a batch. fn calls nextJob between its jobs.
func (s *database) writeBatch(ctx context.Context, fn func(transaction) error) error {
	return s.write(ctx, func(tx transaction) error {
		tx.merging = &merging{}
		if err := fn(tx); err != nil {
			return err
		}
		return tx.sendMerged(ctx)
	})
}

func (tx transaction) nextJob() {
	if tx.merging != nil {
		tx.merging.reached = 0
	}
}

// store is execRows for a write whose result is not needed.
func (tx transaction) store(ctx context.Context, statement string, rows ...[]any) error {
	m := tx.merging
	if m == nil || len(rows) == 0 {
		_, err := tx.execRows(ctx, statement, rows)
		return err
	}
	i := max(m.reached-1, 0)
	for i < len(m.writes) && m.writes[i].statement != statement {
		i++
	}
	if i == len(m.writes) {
		i = m.reached
		m.writes = slices.Insert(m.writes, i, mergedWrite{statement: statement})
	}
	m.writes[i].rows, m.reached = append(m.writes[i].rows, rows...), i+1
	for _, row := range rows {
		for n := range row {
			var err error
			if row[n], err = driver.DefaultParameterConverter.ConvertValue(row[n]); err != nil {
				return err
			}
			data, _ := row[n].([]byte)
			m.bytes += len(data)
		}
	}
	if m.bytes > maxMergedBytes {
		return tx.sendMerged(ctx)
	}
	return nil
}

func (tx transaction) sendMerged(ctx context.Context) error {
	if tx.merging == nil {
		return nil
	}
	writes := tx.merging.writes
	*tx.merging = merging{}
	for _, w := range writes {
		if _, err := tx.execRows(ctx, w.statement, w.rows); err != nil {
			return err
		}
	}
	return nil
}

func (tx transaction) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	if err := tx.sendMerged(ctx); err != nil {
		return nil, err
	}
	return tx.Tx.ExecContext(ctx, query, args...)
}

func (tx transaction) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	if err := tx.sendMerged(ctx); err != nil {
		return nil, err
	}
	return tx.Tx.QueryContext(ctx, query, args...)
}
