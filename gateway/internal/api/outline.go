package api

import (
	"context"
	"slices"
	"time"

	"github.com/soukhq/souk/gateway/internal/public"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/plumbing/sleep"
	souk "github.com/soukhq/souk/sdk/go"
)

// outlineTick is how often a publisher's wait looks at a run. To wake at its end would give away its duration.
const outlineTick = time.Second

func (who caller) showRun(record *records.Run, run souk.Run) souk.Run {
	switch who.sight(record) {
	case control:
		return run
	case content:
		run.Metadata, run.User, run.Schedule = nil, "", "" // These are the caller's own bookkeeping, which the agent never had.
		if run.Waiting != nil && run.Waiting.Run != "" {   // To share a run is not to share those beneath it.
			run.Waiting = public.Run(record).Waiting
		}
		return run
	}
	return public.Outline(record)
}

func (h runFinder) showRecord(ctx context.Context, who caller, run *records.Run) (souk.Audit, error) {
	if who.sight(run) >= content {
		record, err := h.transcripts.Record(ctx, run)
		return public.Record(record), err
	}
	return public.OutlineRecord(run), nil
}

func (who caller) seesUsage(filter souk.StatementFilter) bool {
	return who.has(souk.RoleOperator) || who.has(souk.RoleTenant) && filter.Tenant == who.Account
}

// showStatement leaves a publisher its runs and money. One run's usage would follow from two sums.
func (who caller) showStatement(filter souk.StatementFilter, statement souk.Statement) souk.Statement {
	if who.seesUsage(filter) {
		return statement
	}
	earnings := func(t souk.Totals) souk.Totals {
		return souk.Totals{Runs: t.Runs, Succeeded: t.Succeeded, Charge: public.PriceOf(t.Charge)}
	}
	// A line with no run is there only for what the agent has stored.
	statement.Lines = slices.DeleteFunc(statement.Lines, func(line souk.StatementLine) bool { return line.Runs == 0 })
	statement.StoredBytes = 0
	for i := range statement.Lines {
		statement.Lines[i].Totals = earnings(statement.Lines[i].Totals)
	}
	statement.Total, statement.Redacted = earnings(statement.Total), true
	return statement
}

// awaitOutline returns a run once it has ended or is shared, or as it stands when patience ends.
func (h runFinder) awaitOutline(ctx, patience context.Context, run *records.Run) (_ *records.Run, err error) {
	// All waits look at the same instants, so many learn no more than one.
	untilTick := func() time.Duration { return time.Until(time.Now().Truncate(outlineTick).Add(outlineTick)) }
	for err == nil && !run.Status.Done() && !run.Shared && sleep.For(patience, untilTick()) == nil {
		run, err = h.runs.Get(ctx, run.ID)
	}
	return run, err
}
