package records

import (
	"context"
	"errors"
	"time"

	"github.com/soukhq/souk/internal/reach/verdict"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// maxRecordingBytes bounds what is kept of one run for a replay.
const maxRecordingBytes = 32 << 20

// AddEvents stores a host's events, each once however often it is sent, and says
// whether they ended the run. A run that was given up for lost stays lost, but
// its record is completed, and logged again.
func (s Runs) AddEvents(ctx context.Context, host string, batch wire.EventBatch) (r *Run, ended bool, err error) {
	output := draft{Contents: s.Content}
	defer func() { s.Content.Release(ctx, output.objects, err) }()
	pieces := output.addEvents(ctx, batch.Events)
	output.addDeeds(ctx, batch.Run, batch.Events, pieces)
	if output.err != nil {
		return nil, false, output.err
	}
	lock := lockRun
	if len(output.pieces) > 0 {
		lock = lockRunForOutput
	}
	err = s.write(ctx, func(tx transaction) error {
		ended = false
		r, err = lock(ctx, tx, batch.Run)
		if err == nil && r.wasSuspendedBy(host, batch.Epoch) {
			return nil // All of that attempt is stored, and its host never heard so.
		}
		if errors.Is(err, ErrNotFound) || err == nil && r.Attempt != (run.Attempt{Host: host, Epoch: batch.Epoch}) {
			return ErrNotYours
		}
		if err != nil {
			return err
		}
		metered, amended := r.totals(), false
		var fresh []piece
		var recorded recordings
		for i, event := range batch.Events {
			if r.Outcome.Reported || event.Seq <= r.Outcome.LastSeq {
				continue
			}
			r.Outcome.Missing = r.Outcome.Missing || event.Seq != r.Outcome.LastSeq+1 && event.Seq != wire.RecoverySeq
			r.Outcome.LastSeq, amended = event.Seq, r.Status.Done()
			r.Outcome.tally(event)
			fresh = append(fresh, pieces[i]...)
			if (event.Finish != nil || event.Suspend != nil) && !r.Status.Done() {
				if event.Finish != nil && !event.Finish.Suspicious && !r.Outcome.Suspicious {
					recorded.forget(r) // The end of a clean run deletes its recording.
				}
				if err := errors.Join(recorded.store(ctx, tx, r), s.Content.keepOutput(ctx, tx, r, fresh)); err != nil {
					return err
				}
				if event.Suspend != nil {
					err = suspendRun(ctx, tx, r, event)
				} else {
					err = finishRun(ctx, tx, r, event)
				}
				ended = r.Status.Done()
				return err
			}
			if err := addEvent(ctx, tx, r, event, &recorded); err != nil {
				return err
			}
		}
		if err := errors.Join(recorded.store(ctx, tx, r), s.Content.keepOutput(ctx, tx, r, fresh)); err != nil {
			return err
		}
		if amended {
			return saveEnded(ctx, tx, r, &metered)
		}
		return saveRun(ctx, tx, r)
	})
	return r, ended, err
}

// addEvent also judges the run, in case its host never gives a verdict.
func addEvent(ctx context.Context, tx transaction, r *Run, event wire.Event, recorded *recordings) error {
	var recording wire.Sealed
	switch {
	case event.Start != nil:
		r.StartedAt = hostTime(event)
		recorded.add(r, event.Seq, event.Start.Seed)
		return nil
	case event.Log != nil, event.Artifact != nil, event.Stream != nil:
		return nil
	case event.Finish != nil:
		r.Outcome.account(event.Finish)
		return nil
	case event.Suspend != nil:
		r.Outcome.account(&event.Suspend.SoFar)
		return nil
	case event.Call != nil:
		recording, event.Call = event.Call.Request, &wire.ToolCall{Call: event.Call.Call}
		r.Outcome.Suspicious = r.Outcome.Suspicious || verdict.Suspicious(event.Call.Call)
	case event.Outcome != nil:
		recording, event.Outcome = event.Outcome.Response, &wire.CallOutcome{Call: event.Outcome.Call, Result: event.Outcome.Result}
	case event.Denial != nil:
		r.Outcome.Suspicious = r.Outcome.Suspicious || !event.Denial.Harmless
	}
	recorded.add(r, event.Seq, recording)
	_, err := tx.ExecContext(ctx, `INSERT INTO run_events (run, seq, event) VALUES ($1, $2, $3)`, r.ID, event.Seq, document{event})
	return err
}

// recordings are a batch's part of a run's recording.
type recordings []recording

type recording struct {
	seq  int64
	data []byte
}

func (batch *recordings) add(r *Run, seq int64, data []byte) {
	if len(data) > 0 && !r.Status.Done() && r.Outcome.RecordedBytes+len(data) <= maxRecordingBytes {
		r.Outcome.RecordedBytes += len(data)
		*batch = append(*batch, recording{seq, data})
	}
}

func (batch *recordings) forget(r *Run) {
	for _, part := range *batch {
		r.Outcome.RecordedBytes -= len(part.data)
	}
	*batch = nil
}

func (batch *recordings) store(ctx context.Context, tx transaction, r *Run) error {
	for _, part := range *batch {
		if _, err := tx.ExecContext(ctx, `INSERT INTO run_recordings (run, seq, data) VALUES ($1, $2, $3)`, r.ID, part.seq, part.data); err != nil {
			return err
		}
	}
	return nil
}

// account takes from a host's last event what holds even if the run was already given up.
func (o *Outcome) account(finish *wire.Finish) {
	o.settle(finish.Usage)
	if finish.Paid != nil {
		o.Funded.Owed = *finish.Paid
	}
	// A host that could not resume a run, or that restarted, knows less of it than the records do.
	if len(finish.Traffic) > 0 {
		o.Traffic = finish.Traffic
	}
	if len(finish.Phases) > 0 {
		o.Phases = finish.Phases
	}
	o.Reported = true
	o.Missing = o.Missing || finish.Incomplete
	o.Suspicious = o.Suspicious || finish.Suspicious
}

func hostTime(event wire.Event) time.Time {
	if event.Time.IsZero() {
		return now()
	}
	return event.Time.UTC().Truncate(time.Microsecond)
}

// A batch of a feed is bounded both ways, and holds at least one item if there is any.
const (
	feedItems = 1000
	feedBytes = 1 << 20
)

// logSizes selects the log entries of the run $1 after $2.
const logSizes = `SELECT seq, size FROM run_content WHERE run = $1 AND kind = '` + kindLog + `' AND seq > $2`

// Logs returns the next batch of a run's output, and whether more is stored after it.
func (s Transcripts) Logs(ctx context.Context, id string, after int64) (entries []run.LogEntry, more bool, err error) {
	last, more, err := s.batchEnd(ctx, logSizes+` ORDER BY seq LIMIT $3`, id, after)
	if err != nil || last == 0 {
		return nil, false, err
	}
	entries, err = s.Content.logsBetween(ctx, id, after, last)
	return entries, more, err
}

// batchEnd returns the last seq of a feed's next batch, or 0, given a query for the items' seqs and sizes.
func (s Transcripts) batchEnd(ctx context.Context, query, id string, after int64) (last int64, more bool, err error) {
	type sized struct{ seq, size int64 }
	sizes, err := all(ctx, s.reader, func(e *sized) []any { return []any{&e.seq, &e.size} }, query, id, after, feedItems+1)
	n, total := 0, int64(0)
	for ; n < min(len(sizes), feedItems) && total < feedBytes; n++ {
		last, total = sizes[n].seq, total+sizes[n].size
	}
	return last, n < len(sizes), err
}
