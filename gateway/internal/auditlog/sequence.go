package auditlog

import (
	"context"
	"errors"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/soukhq/souk/gateway/internal/records"
)

// A batch is small, because on SQLite an invoke waits while one is written.
const (
	batchEntries = 50
	batchReaches = 100
	batchBytes   = 4 << 20
)

// Sequence adds to the log every record and action that it lacks. Ending a run only
// marks its row, so no invoke waits for the log or for another's turn at it.
func (l *Log) Sequence(ctx context.Context) error {
	return l.append(ctx, func(t *tree, b *records.LogBatch) (more bool, err error) {
		actions, err := t.UnloggedActions(ctx, batchEntries)
		if err != nil {
			return false, err
		}
		for _, action := range actions {
			b.Actions = append(b.Actions, action.ID)
			if err := t.add(ctx, b, records.EntryAction, action.ID, loggedAction(action)); err != nil {
				return false, err
			}
		}
		runs, err := t.UnloggedRuns(ctx, batchEntries)
		for i, size := 0, 0; i < len(runs) && err == nil && len(b.Reaches)+b.Fields.Len() < batchReaches && size < batchBytes; i++ {
			if err = t.addRun(ctx, b, &runs[i]); err == nil {
				size += len(b.Entries[len(b.Entries)-1].Body)
			}
		}
		return len(actions) == batchEntries || len(runs) == batchEntries || len(b.Runs) < len(runs), err
	})
}

func (t *tree) addRun(ctx context.Context, b *records.LogBatch, run *records.Run) error {
	record, err := t.Record(ctx, run)
	if err != nil {
		return err
	}
	_, err = t.LastEntry(ctx, run.ID)
	if err != nil && !errors.Is(err, records.ErrNotFound) {
		return err
	}
	b.Runs = append(b.Runs, *run)
	b.Reaches.Add(record, err == nil)
	if err != nil { // It has no entry yet.
		b.Fields.Add(record)
	}
	return t.add(ctx, b, records.EntryRun, run.ID, runBody(record))
}

// Erase deletes the runs that were logged before a time, and logs that it did.
func (l *Log) Erase(ctx context.Context, before time.Time) error {
	for more := true; more; {
		// One batch at a time lets new records in between.
		err := l.append(ctx, func(t *tree, b *records.LogBatch) (bool, error) {
			oldest, err := t.OldestRunEntries(ctx, batchEntries)
			for _, e := range records.LoggedBefore(oldest, before) {
				b.Erase = append(b.Erase, e.Subject)
			}
			if more = len(b.Erase) == batchEntries; err != nil || len(b.Erase) == 0 {
				return false, err
			}
			return false, t.add(ctx, b, records.EntryErasure, records.NewID("erasure"), erasure{before.UTC(), b.Erase})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// append signs and stores the batches that fill makes, while it reports more. If another gateway
// extends the log first, the batch is made again.
func (l *Log) append(ctx context.Context, fill func(*tree, *records.LogBatch) (more bool, err error)) error {
	select {
	case l.appending <- struct{}{}:
		defer func() { <-l.appending }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for more := true; more; {
		// A batch is worked out from the head, so the turn begins before the write.
		b, began := &records.LogBatch{Reaches: records.Reaches{}}, time.Now()
		err := l.view(ctx, func(t *tree) (err error) {
			if more, err = fill(t, b); err != nil || len(b.Entries) == 0 {
				return err
			}
			return l.seal(ctx, t, b)
		})
		if err != nil || len(b.Entries) == 0 {
			return err
		}
		err = l.store.Append(ctx, b)
		l.held.Observe(time.Since(began).Seconds())
		if errors.Is(err, records.ErrChanged) {
			more = true
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (l *Log) seal(ctx context.Context, t *tree, b *records.LogBatch) (err error) {
	if err := t.checkRoot(ctx); err != nil {
		return err
	}
	grown := tlog.Tree{N: t.N + int64(len(b.Entries))}
	if grown.Hash, err = tlog.TreeHash(grown.N, t.hashReader(ctx)); err != nil {
		return err
	}
	b.Previous = t.checkpoint
	b.Checkpoint, err = l.sign(grown)
	return err
}
