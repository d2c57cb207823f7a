package auditlog

import (
	"context"
	"errors"
	"math"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/plumbing/sleep"
)

// lookAgain is how often a gateway looks whether another has logged what it waits for.
const lookAgain = 10 * time.Millisecond

// Advance logs the records and actions that no other gateway is logging. Ending a run only
// queues it, so no invoke waits for the log or for another's turn at it.
func (l *Log) Advance(ctx context.Context) error {
	more, err := l.store.Behind(ctx, math.MaxInt64)
	for more && err == nil {
		err = l.inTurn(ctx, func() (err error) {
			more, err = l.logSome(ctx)
			return err
		})
	}
	return err
}

// Sequence returns once the log has every record and action that it lacked, whichever gateway adds them.
func (l *Log) Sequence(ctx context.Context) error {
	mark, err := l.store.Backlog(ctx)
	if err != nil {
		return err
	}
	return l.catchUp(ctx, func() (bool, error) { return l.store.Behind(ctx, mark) })
}

// catchUp logs for as long as the log is behind.
func (l *Log) catchUp(ctx context.Context, isBehind func() (bool, error)) error {
	behind, err := isBehind()
	for behind && err == nil {
		more := false
		err = l.inTurn(ctx, func() (err error) {
			// The batch that it waited behind has often done it.
			if behind, err = isBehind(); err == nil && behind {
				more, err = l.logSome(ctx)
			}
			return err
		})
		if err == nil && behind && !more {
			if behind, err = isBehind(); err == nil && behind {
				err = sleep.For(ctx, lookAgain)
			}
		}
	}
	return err
}

func (l *Log) inTurn(ctx context.Context, do func() error) error {
	select {
	case l.appending <- struct{}{}:
		defer func() { <-l.appending }()
		return do()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// logSome appends one batch, and reports whether it left any.
func (l *Log) logSome(ctx context.Context) (more bool, err error) {
	err = l.append(ctx, func(v records.LogView) (b *records.LogBatch, err error) {
		b = &records.LogBatch{}
		b.Taken, err = v.Take(ctx)
		add := func(kind, subject string, body any) {
			var e records.LogEntry
			e, err = newEntry(kind, subject, body)
			b.Entries = append(b.Entries, e)
		}
		for i, actions := 0, b.Taken.Actions; i < len(actions) && err == nil; i++ {
			add(records.EntryAction, actions[i].ID, loggedAction(actions[i]))
		}
		for i, runs := 0, b.Taken.Records; i < len(runs) && err == nil; i++ {
			add(records.EntryRun, runs[i].ID, runBody(&runs[i]))
		}
		more = b.Taken.More
		return b, err
	})
	if errors.Is(err, records.ErrChanged) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	for err == nil {
		err = l.store.CountSignals(ctx)
	}
	if errors.Is(err, records.ErrNotFound) {
		err = nil
	}
	return more, err
}

// Erase deletes the runs that were logged before a time, and logs that it did. It leaves the rest to any gateway that gets ahead of it.
func (l *Log) Erase(ctx context.Context, before time.Time) error {
	for {
		expired, err := l.store.ExpiredRecords(ctx, before)
		if expired == nil {
			return err
		}
		err = l.append(ctx, func(records.LogView) (*records.LogBatch, error) {
			b := &records.LogBatch{Erased: expired}
			if len(expired.Runs) == 0 {
				return b, nil
			}
			e, err := newEntry(records.EntryErasure, records.NewID("erasure"), erasure{before.UTC(), expired.Runs})
			b.Entries = append(b.Entries, e)
			return b, err
		})
		if errors.Is(err, records.ErrChanged) {
			return nil
		} else if err != nil || !expired.More {
			return err
		}
	}
}

// append stores the batch that fill makes. Only adding its leaves' hashes to the tiles, and signing, needs the log's one writer.
func (l *Log) append(ctx context.Context, fill func(records.LogView) (*records.LogBatch, error)) error {
	var (
		leaves []tlog.Hash
		edge   *tree
	)
	held, err := l.store.Append(ctx, func(v records.LogView) (*records.LogBatch, error) {
		b, err := fill(v)
		if err != nil || len(b.Entries) == 0 {
			return b, err
		}
		leaves = records.Each(b.Entries, func(e records.LogEntry) tlog.Hash { return tlog.RecordHash(leaf(&e)) })
		// The tree is seldom different by its turn, so it is read ahead. It may seem broken only for having grown meanwhile.
		checkpoint, err := v.Checkpoint(ctx)
		if edge = nil; err == nil {
			edge, err = l.edgeOf(ctx, v, checkpoint)
		}
		if errors.Is(err, ErrBroken) {
			err = nil
		}
		return b, err
	}, func(v records.LogView, checkpoint string) (growth records.TreeGrowth, err error) {
		if edge == nil || edge.checkpoint != checkpoint {
			if edge, err = l.edgeOf(ctx, v, checkpoint); err != nil {
				return growth, err
			}
		}
		growth.From = edge.N
		if growth.Tiles, err = edge.grow(leaves); err == nil {
			growth.Checkpoint, err = l.sign(edge.Tree)
		}
		return growth, err
	})
	if held > 0 {
		l.held.Observe(held.Seconds())
	}
	return err
}
