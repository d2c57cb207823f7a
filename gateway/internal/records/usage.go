package records

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

// Charge is what the run costs its tenant: its price if it succeeded or was cut short, and the operator's models however it ended.
func (r *Run) Charge() (c souk.Charge) {
	if r.Status.Done() {
		c.Models, c.OperatorTokens = r.Outcome.Funded.Owed.Amount, r.Outcome.Funded.Owed.Tokens
	}
	if r.Status == run.Succeeded || r.cutShort() {
		c.Commission, c.Payout = r.Commission, r.Price-r.Commission
	}
	c.Amount = c.Commission + c.Payout + c.Models
	return c
}

// OperatorsCancel is why a run ends that an operator has cancelled for another account.
const OperatorsCancel = "cancelled by the operator"

// cutShort reports whether its caller ended a run that had emitted, and so may have had all of its answer.
func (r *Run) cutShort() bool {
	stop := r.Outcome.Stop
	stopped := stop != nil && stop.Status == r.Status && !stop.costsNothing()
	return r.Outcome.Emitted && (stopped || r.Status == run.TimedOut && r.Terms.Hurried)
}

// tally counts an event's usage, for a host that is still at work or that will never give its totals.
func (o *Outcome) tally(event wire.Event) {
	switch {
	case event.Call != nil && event.Call.Decision == run.Allow && run.CountsAsTool(event.Call.Kind):
		o.Usage.ToolCalls++
	case event.Call != nil:
		o.tallyDenial(event.Call.Call)
	case event.Outcome != nil:
		result := event.Outcome.Result
		o.tallyDenial(result)
		o.Usage.ModelTokens += result.ModelTokens
		o.Usage.ToolCalls += result.Searches
		if result.Decision == run.Deny && run.CountsAsTool(result.Kind) && o.Usage.ToolCalls > 0 {
			o.Usage.ToolCalls-- // it was not sent after all
		}
	case event.Stream != nil:
		o.Emitted = o.Emitted || event.Stream.Kind == run.Output
	case event.Denial != nil:
		o.Usage.EgressDenials += event.Denial.Count
		o.noteDenial(event.Denial.Reason, event.Denial.Harmless)
	}
}

func (o *Outcome) tallyDenial(call run.Call) {
	if call.Decision == run.Deny {
		o.DeniedCalls++
		o.noteDenial(call.Reason, call.Harmless)
	}
}

// settle takes a host's totals. One that restarted has none, and what was counted before stands.
func (o *Outcome) settle(totals run.Usage) {
	u := o.Usage
	o.Usage = run.Usage{
		DurationMS: max(totals.DurationMS, u.DurationMS), CPUMS: max(totals.CPUMS, u.CPUMS),
		PeakMemoryBytes: max(totals.PeakMemoryBytes, u.PeakMemoryBytes), MemoryMiBMS: max(totals.MemoryMiBMS, u.MemoryMiBMS),
		ToolCalls: max(totals.ToolCalls, u.ToolCalls), ModelTokens: max(totals.ModelTokens, u.ModelTokens),
		EgressBytes: max(totals.EgressBytes, u.EgressBytes), EgressDenials: max(totals.EgressDenials, u.EgressDenials),
	}
}

var totalsColumns = []string{
	"runs", "succeeded", "duration_ms", "cpu_ms", "memory_mib_ms", "tool_calls", "model_tokens", "egress_bytes", "amount", "commission", "payout",
	"models", "operator_tokens", "stored_byte_days",
}

// totalsFields is in the order of totalsColumns.
func totalsFields(t *souk.Totals) []*int64 {
	return []*int64{
		&t.Runs, &t.Succeeded, &t.DurationMS, &t.CPUMS, &t.MemoryMiBMS, &t.ToolCalls, &t.ModelTokens, &t.EgressBytes,
		(*int64)(&t.Amount), (*int64)(&t.Commission), (*int64)(&t.Payout), (*int64)(&t.Models), &t.OperatorTokens, &t.StoredByteDays,
	}
}

// totals is the run's part in a statement: nothing until it has finished.
func (r *Run) totals() souk.Totals {
	if !r.Status.Done() {
		return souk.Totals{}
	}
	u := r.Outcome.Usage
	return souk.Totals{
		Runs: 1, Succeeded: flag(r.Status == run.Succeeded), DurationMS: u.DurationMS, CPUMS: u.CPUMS, MemoryMiBMS: u.MemoryMiBMS,
		ToolCalls: u.ToolCalls, ModelTokens: u.ModelTokens, EgressBytes: u.EgressBytes, Charge: r.Charge(),
	}
}

// eachTotal joins a piece of SQL for each column of totals, which the format refers to as %[1]s.
func eachTotal(format string) string {
	pieces := make([]string, len(totalsColumns))
	for i, column := range totalsColumns {
		pieces[i] = fmt.Sprintf(format, column)
	}
	return strings.Join(pieces, ", ")
}

func day(t time.Time) string { return t.UTC().Format(time.DateOnly) }

// Statement sums finished runs, in at most limit lines. The filter's days must be set, and By must hold only the constants of package souk.
func (s Billing) Statement(ctx context.Context, f souk.StatementFilter, limit int) (souk.Statement, error) {
	user, err := Users(s).Find(ctx, f.Tenant, f.User)
	if err != nil {
		return souk.Statement{}, err
	}
	var c conditions
	table := usageDays
	if user != "" || slices.Contains(f.By, souk.ByUser) {
		table = userUsageDays
	} else if slices.Contains(f.By, souk.ByRoot) {
		table = treeUsageDays
	}
	if c.add("end_user =", user); user == "" {
		c.add("tenant =", f.Tenant)
	}
	c.add("publisher =", f.Publisher)
	c.add("listing =", f.Listing)
	c.add("day >=", f.From)
	c.add("day <=", f.To)
	by := strings.Replace(strings.Join(f.By, ", "), souk.ByUser, "end_user", 1)
	query := `SELECT ` + by + `, ` + eachTotal("CAST(SUM(%s) AS BIGINT)") + ` FROM ` + table + c.where() +
		` GROUP BY ` + by + ` ORDER BY ` + by + ` LIMIT ` + c.bind(limit)
	lines, err := all(ctx, s.reader, func(l *souk.StatementLine) (fields []any) {
		names := map[string]*string{souk.ByDay: &l.Day, souk.ByTenant: &l.Tenant, souk.ByPublisher: &l.Publisher, souk.ByListing: &l.Listing, souk.ByUser: &l.User, souk.ByRoot: &l.Root}
		for _, name := range f.By {
			fields = append(fields, names[name])
		}
		for _, total := range totalsFields(&l.Totals) {
			fields = append(fields, total)
		}
		return fields
	}, query, c.args...)
	if err == nil {
		err = nameUsers(ctx, s.database, lines, func(l *souk.StatementLine) (string, *string) { return l.User, &l.User })
	}

	statement := souk.Statement{From: f.From, To: f.To, By: f.By, Lines: append([]souk.StatementLine{}, lines...)}
	sums := totalsFields(&statement.Total)
	for _, line := range lines {
		for i, total := range totalsFields(&line.Totals) {
			*sums[i] += *total
		}
	}
	if err == nil {
		statement.StoredBytes, err = storedInSessions(ctx, s.reader, f, user)
	}
	return statement, err
}
