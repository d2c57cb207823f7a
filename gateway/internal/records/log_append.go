package records

import (
	"context"
	"slices"
	"strings"
)

// LogBatch extends the audit log. It is worked out beforehand from a view, so that the transaction is short.
type LogBatch struct {
	// Previous is the checkpoint that Entries follow, and Checkpoint the one that covers them.
	Previous, Checkpoint string
	Entries              []LogEntry

	// Runs and Actions are those that the entries take in, as the view had them.
	Runs    []Run
	Actions []string
	Reaches Reaches
	Fields  RefusedFields
	// Erase lists the runs to erase. The last entry records that.
	Erase []string
}

// Append stores a batch. It returns ErrChanged if the log, or one of the runs, has changed since the view.
func (s AuditLog) Append(ctx context.Context, b *LogBatch) error {
	if len(b.Erase) > 0 {
		defer s.noteErasure()
	}
	return s.write(ctx, func(tx transaction) error {
		err := change(ctx, tx, ErrChanged, `INSERT INTO log_head (id, checkpoint) VALUES (1, $1)
			ON CONFLICT (id) DO UPDATE SET checkpoint = $1 WHERE log_head.checkpoint = $2`, b.Checkpoint, b.Previous)
		if err != nil {
			return err
		}
		if err := markLogged(ctx, tx, b); err != nil {
			return err
		}
		err = insertRows(ctx, tx, `INSERT INTO log_entries (`+entryColumns+`)`, "", b.Entries, func(e LogEntry) []any {
			return []any{e.Index, e.Kind, e.Subject, at(e.LoggedAt), e.Digest, e.Hashes, e.Salt, e.Body, 0}
		})
		if err != nil {
			return err
		}
		if err := b.Fields.store(ctx, tx); err != nil {
			return err
		}
		if err := b.Reaches.store(ctx, tx); err != nil || len(b.Erase) == 0 {
			return err
		}
		return eraseRuns(ctx, tx, b.Erase, b.Entries[len(b.Entries)-1].Index)
	})
}

func markLogged(ctx context.Context, tx transaction, b *LogBatch) error {
	mark := func(table string, changes int64, ids []string) error {
		if len(ids) == 0 {
			return nil
		}
		var c conditions
		c.in("id", ids)
		c.terms = append(c.terms, "unlogged = "+c.bind(changes))
		n, err := exec(ctx, tx, `UPDATE `+table+` SET unlogged = 0`+c.where(), c.args...)
		if err == nil && n != int64(len(ids)) {
			return ErrChanged
		}
		return err
	}
	byChanges := map[int64][]string{}
	for _, run := range b.Runs {
		byChanges[run.Unlogged] = append(byChanges[run.Unlogged], run.ID)
	}
	for changes, ids := range byChanges {
		if err := mark("runs", changes, ids); err != nil {
			return err
		}
	}
	return mark("actions", 1, b.Actions)
}

// insertRows inserts a few rows with each statement. More would be slower: SQLite's driver binds in quadratic time.
func insertRows[T any](ctx context.Context, tx transaction, insert, onConflict string, rows []T, values func(T) []any) error {
	for chunk := range slices.Chunk(rows, 10) {
		var c conditions
		tuples := make([]string, len(chunk))
		for i, row := range chunk {
			tuples[i] = c.row(values(row)...)
		}
		if _, err := tx.ExecContext(ctx, insert+` VALUES `+strings.Join(tuples, ", ")+` `+onConflict, c.args...); err != nil {
			return err
		}
	}
	return nil
}
