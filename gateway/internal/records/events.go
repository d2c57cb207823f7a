package records

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/soukhq/souk/internal/reach/verdict"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// maxRecordingBytes bounds what is kept of one run for a replay.
const maxRecordingBytes = 32 << 20

// A report is one host's batch of events, on its way in.
type report struct {
	wire.EventBatch
	host string
	// pieces are each event's content.
	pieces [][]piece

	run   *Run
	ended bool
}

// AddEvents stores a host's events, each once however often it is sent, and says
// whether they ended the run. A run that was given up for lost stays lost, but
// its record is completed, and logged again.
func (s Runs) AddEvents(ctx context.Context, host string, batch wire.EventBatch) (r *Run, ended bool, err error) {
	output := draft{Contents: s.Content}
	defer func() { s.Content.Release(ctx, output.objects, err) }()
	e := &report{EventBatch: batch, host: host, pieces: output.addEvents(ctx, batch.Events)}
	if output.addDeeds(ctx, batch.Run, batch.Events, e.pieces); output.err != nil {
		return nil, false, output.err
	}
	alone := func() error {
		return s.write(ctx, func(tx transaction) error {
			r, err := one(ctx, tx, runAndKeyFields, selectRunAndKey+tx.forUpdate(), e.Run)
			if errors.Is(err, ErrNotFound) {
				return ErrNotYours
			} else if err != nil {
				return err
			}
			return e.store(ctx, tx, r)
		})
	}
	if !s.postgres {
		err = alone()
	} else {
		err = s.reports.do(ctx, e, ways[*report]{fits: oneOfEach(e, func(e *report) string { return e.Run }), together: s.storeReports, alone: alone})
	}
	return e.run, e.ended, err
}

// selectRunAndKey also reads the key of the run's content, which saves a round trip.
const selectRunAndKey = `SELECT ` + runColumns + `, ` + selectRunKey + ` FROM runs WHERE id = $1`

func runAndKeyFields(r *Run) []any { return append(runFields(r), &r.sealedKey) }

func (s Runs) storeReports(ctx context.Context, reports []*report) (stored []*report, err error) {
	// Their recording keys are locked in the order that inKeyOrder gives.
	reports = slices.SortedFunc(slices.Values(reports), func(a, b *report) int { return strings.Compare(a.Run, b.Run) })
	err = s.writeBatch(ctx, func(tx transaction) error {
		stored = nil
		runs, err := oneEach(ctx, tx, runAndKeyFields, selectRunAndKey+skipLocked, Each(reports, func(e *report) []any { return []any{e.Run} }))
		for i := 0; i < len(runs) && err == nil; i++ {
			if e, r := reports[i], runs[i]; r != nil && e.staysWithin(r) {
				tx.nextJob()
				stored, err = append(stored, e), e.store(ctx, tx, r)
			}
		}
		return err
	})
	return stored, err
}

// staysWithin reports whether storing the events locks nothing but what is the run's own: no session, machine or other run.
func (e *report) staysWithin(r *Run) bool {
	simple := r.Terms.Turn == nil && !r.InTree() && !r.Outcome.HoldsMachine
	return r.Live(e.host, e.Epoch) && !slices.ContainsFunc(e.Events, func(event wire.Event) bool {
		return event.Suspend != nil || event.Finish != nil && !simple
	})
}

// store needs the run locked.
func (e *report) store(ctx context.Context, tx transaction, r *Run) (err error) {
	if e.run, e.ended = r, false; r.wasSuspendedBy(e.host, e.Epoch) {
		return nil // All of that attempt is stored, and its host never heard so.
	}
	isStale := func(event wire.Event) bool {
		return event.Suspend != nil && event.Suspend.HandsBack != "" && event.Suspend.HandsBack != r.Incarnation
	}
	if r.Attempt != (run.Attempt{Host: e.host, Epoch: e.Epoch}) || slices.ContainsFunc(e.Events, isStale) {
		return ErrNotYours
	}
	if r.Status.Done() {
		r.sealedKey = nil // It may have been erased while this waited for the row.
	}
	metered, amended := r.totals(), false
	var fresh []piece
	var recorded recordings
	keep := func() error {
		return errors.Join(recorded.store(ctx, tx, r), tx.records.Content.keepOutput(ctx, tx, r, fresh))
	}
	for i, event := range e.Events {
		if r.Outcome.Reported || event.Seq <= r.Outcome.LastSeq {
			continue
		}
		r.Outcome.Missing = r.Outcome.Missing || event.Seq != r.Outcome.LastSeq+1 && event.Seq != wire.RecoverySeq
		r.Outcome.LastSeq, amended = event.Seq, r.Status.Done()
		r.Outcome.tally(event)
		fresh = append(fresh, e.pieces[i]...)
		if (event.Finish != nil || event.Suspend != nil) && !r.Status.Done() {
			if event.Finish != nil && !event.Finish.Suspicious && !r.Outcome.Suspicious {
				recorded.forget(r) // The end of a clean run deletes its recording.
			}
			if err := keep(); err != nil {
				return err
			}
			if event.Suspend != nil {
				err = suspendRun(ctx, tx, r, event)
			} else {
				err = finishRun(ctx, tx, r, event)
			}
			e.ended = r.Status.Done()
			return err
		}
		if err := addEvent(ctx, tx, r, event, &recorded); err != nil {
			return err
		}
	}
	if err := keep(); err != nil {
		return err
	}
	if amended {
		return saveEnded(ctx, tx, r, &metered)
	}
	return saveRun(ctx, tx, r)
}

var (
	insertEvent     = insertOf(`INSERT INTO run_events (run, seq, event)`, 3, "")
	insertRecording = insertOf(`INSERT INTO run_recordings (run, seq, data)`, 3, "")
)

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
	return tx.store(ctx, insertEvent, []any{r.ID, event.Seq, document{event}})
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
	return tx.store(ctx, insertRecording, Each(*batch, func(part recording) []any { return []any{r.ID, part.seq, part.data} })...)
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
