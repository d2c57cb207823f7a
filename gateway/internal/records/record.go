package records

import (
	"context"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// Record is a run with all that it reached for. Once the run has ended, only its host's late events may change it.
type Record struct {
	*Run
	Calls   []run.Call
	Denials []run.Denial
	Waits   []Wait
}

// Record assembles a run's record, as far as it has got.
func (s Transcripts) Record(ctx context.Context, r *Run) (*Record, error) {
	return record(ctx, s.reader, r)
}

func record(ctx context.Context, q querier, r *Run) (*Record, error) {
	events, err := auditEvents(ctx, q, r.ID)
	if err != nil {
		return nil, err
	}
	return assemble(ctx, q, r, events)
}

func assemble(ctx context.Context, q querier, r *Run, events []wire.Event) (*Record, error) {
	waits, err := waitsOf(ctx, q, r)
	return &Record{r, toolCalls(events), denials(events), waits}, err
}

// firstRecords assembles the records of as many of some runs as have about so many events, and of at least one. The runs are in order of id.
func firstRecords(ctx context.Context, q querier, postgres bool, runs []Run, maxEvents int) ([]Record, error) {
	type row struct {
		run   string
		event wire.Event
	}
	among, ids := oneOf(postgres, Each(runs, func(r Run) string { return r.ID }))
	rows, err := all(ctx, q, func(r *row) []any { return []any{&r.run, document{&r.event}} },
		`SELECT run, event FROM run_events WHERE run`+among+` ORDER BY run, seq LIMIT $2`, ids, maxEvents)
	if err != nil {
		return nil, err
	}
	records, cut := make([]Record, 0, len(runs)), len(rows) == maxEvents
	for i := range runs {
		var events []wire.Event
		for ; len(rows) > 0 && rows[0].run == runs[i].ID; rows = rows[1:] {
			events = append(events, rows[0].event)
		}
		if cut && len(rows) == 0 { // This run may have more.
			if i > 0 {
				break
			}
			if events, err = auditEvents(ctx, q, runs[i].ID); err != nil {
				return nil, err
			}
		}
		record, err := assemble(ctx, q, &runs[i], events)
		if err != nil {
			return nil, err
		}
		records = append(records, *record)
	}
	return records, nil
}

// auditEvents returns a run's calls, outcomes and denials, in order.
func auditEvents(ctx context.Context, q querier, id string) ([]wire.Event, error) {
	return all(ctx, q, func(e *wire.Event) []any { return []any{document{e}} }, `SELECT event FROM run_events WHERE run = $1 ORDER BY seq`, id)
}

// toolCalls joins each call to its outcome.
func toolCalls(events []wire.Event) []run.Call {
	calls := []run.Call{}
	bySeq := map[int64]int{}
	for _, event := range events {
		switch {
		case event.Call != nil:
			bySeq[event.Seq] = len(calls)
			calls = append(calls, event.Call.Call)
		case event.Outcome != nil:
			if i, ok := bySeq[event.Outcome.Call]; ok {
				calls[i] = event.Outcome.Result
			} else {
				calls = append(calls, event.Outcome.Result)
			}
		}
	}
	return calls
}

// denials sums the denials of each destination.
func denials(events []wire.Event) []run.Denial {
	summed := []run.Denial{}
	index := map[run.Denial]int{}
	for _, event := range events {
		if event.Denial == nil {
			continue
		}
		destination := *event.Denial
		destination.Count = 0
		if i, ok := index[destination]; ok {
			summed[i].Count += event.Denial.Count
			continue
		}
		index[destination] = len(summed)
		summed = append(summed, *event.Denial)
	}
	return summed
}
