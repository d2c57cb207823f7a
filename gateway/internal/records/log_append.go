package records

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// maxBatch is the most entries that a batch may have.
const maxBatch = 1 << 10

// LogBatch extends the audit log.
type LogBatch struct {
	// Entries are given their ids and places by Append.
	Entries []LogEntry
	// Taken is what they take in.
	Taken Taken
	// Erased are records to erase. If it has runs, the last entry says so.
	Erased *Stretch
}

// TreeGrowth is what a batch changes in the tree.
type TreeGrowth struct {
	// From is the size that the tree had.
	From       int64
	Tiles      map[TileID][]byte
	Checkpoint string
}

// Append stores the batch that fill makes, whole or not at all. Gateways do all of that side by side but for the last
// step, in which grow is called with the newest checkpoint. It returns for how long that kept the others waiting.
// After ErrChanged, another gateway has got in first, and there may be more to do.
func (s AuditLog) Append(ctx context.Context, fill func(LogView) (*LogBatch, error), grow func(v LogView, checkpoint string) (TreeGrowth, error)) (held time.Duration, err error) {
	var (
		b     *LogBatch
		began time.Time
	)
	// SQLite's one writer is needed by invokes, so there the batch is made beforehand.
	if !s.postgres {
		err := s.View(ctx, func(v LogView) (err error) {
			b, err = fill(v)
			return err
		})
		if err != nil || len(b.Entries)+len(b.Taken.queued) == 0 && b.Erased == nil {
			return 0, err
		}
	}
	err = s.write(ctx, func(tx transaction) (err error) {
		v := LogView{tx, tx.postgres}
		if !tx.postgres {
			began = time.Now()
		} else if b, err = fill(v); err != nil {
			return err
		}
		firstID := time.Now().UnixMicro() * maxBatch
		if err := b.store(ctx, tx, firstID); err != nil || len(b.Entries) == 0 {
			return err
		}
		checkpoint, granted, err := lockTree(ctx, tx)
		if err != nil {
			return err
		} else if tx.postgres {
			began = granted
		}
		growth, err := grow(v, checkpoint)
		if err != nil {
			return err
		}
		return growth.store(ctx, tx, firstID, len(b.Entries))
	})
	if !began.IsZero() {
		held = time.Since(began)
	}
	if b != nil && b.Erased != nil && len(b.Erased.Runs) > 0 {
		s.noteErasure()
	}
	return held, err
}

var insertLogEntry = insertOf(`INSERT INTO log_entries (id, kind, subject, logged_at, digest, salt, body)`, 7, "")

func (b *LogBatch) store(ctx context.Context, tx transaction, firstID int64) error {
	if err := b.Taken.dequeue(ctx, tx); err != nil {
		return err
	}
	for i := range b.Entries {
		b.Entries[i].ID = firstID + int64(i)
	}
	if b.Erased != nil {
		if err := b.Erased.eraseRecords(ctx, tx, firstID+int64(len(b.Entries))-1); err != nil {
			return err
		}
	}
	if len(b.Entries) == 0 {
		return nil
	}
	inserted, err := tx.execRows(ctx, insertLogEntry, Each(b.Entries, func(e LogEntry) []any {
		return []any{e.ID, e.Kind, e.Subject, e.LoggedAt.UnixMicro(), e.Digest, e.Salt, e.Body}
	}))
	if err == nil {
		_, err = inserted.RowsAffected() // This sends them now, and not during the turn at the tree.
	}
	const uniqueViolation = "23505"
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == uniqueViolation {
		return ErrChanged // Another batch was given its ids in the same microsecond.
	}
	return err
}

// lockTree waits for the turn at the tree. The time for which it waited is the server's, so that the way there and back counts as held.
func lockTree(ctx context.Context, tx transaction) (checkpoint string, granted time.Time, err error) {
	asked, waited, waiting := time.Now(), int64(0), `0`
	if tx.postgres {
		waiting = `CAST(EXTRACT(EPOCH FROM clock_timestamp() - statement_timestamp()) * 1000000 AS BIGINT)`
	}
	_, err = one(ctx, tx, func(*struct{}) []any { return []any{&checkpoint, &waited} },
		`INSERT INTO log_head (id, checkpoint) VALUES (1, '') ON CONFLICT (id) DO UPDATE SET checkpoint = log_head.checkpoint RETURNING checkpoint, `+waiting)
	return checkpoint, asked.Add(time.Duration(waited) * time.Microsecond), err
}

func (g TreeGrowth) store(ctx context.Context, tx transaction, firstID int64, entries int) error {
	var c conditions
	tiles := Each(slices.Collect(maps.Keys(g.Tiles)), func(id TileID) string { return c.row(id.key(), g.Tiles[id]) })
	_, err := tx.ExecContext(ctx, `INSERT INTO log_tiles (id, hashes) VALUES `+strings.Join(tiles, ", ")+` ON CONFLICT (id) DO UPDATE SET hashes = excluded.hashes`, c.args...)
	if err == nil {
		_, err = tx.ExecContext(ctx, `INSERT INTO log_batches (first_idx, first_id, entries) VALUES ($1, $2, $3)`, g.From, firstID, entries)
	}
	if err == nil {
		_, err = tx.ExecContext(ctx, `UPDATE log_head SET checkpoint = $1 WHERE id = 1`, g.Checkpoint)
	}
	return err
}
