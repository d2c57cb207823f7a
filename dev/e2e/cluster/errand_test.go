package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/e2e/harness"
	souk "github.com/soukhq/souk/sdk/go"
)

const (
	// suspendAfter leaves a drill time to strike a run that waits on its host.
	suspendAfter = 2 * time.Second
	// treeCalls is the budget of a foreman's tree.
	treeCalls = 7
)

// foreman is a clerk that may call the veteran.
func foreman() harness.Files {
	files := clerk("foreman")
	files["souk.yaml"] = strings.NewReplacer(
		"scopes: [", "scopes: [listing:dev/veteran, ", "limits: {", fmt.Sprintf("limits: {tool_calls: %d, ", treeCalls),
	).Replace(files["souk.yaml"])
	return files
}

// An errand is what a clerk waits for after its first entry, and what its caller then decides.
type errand struct {
	code string
	// verdict is the end that the caller gives the wait. To abandon it, the caller cancels the run.
	verdict souk.WaitResult
	// prints is what the agent learns of that.
	prints string
	child  *errand
}

// Each kind of errand makes one more entry after its wait, which a machine that was resumed twice would make twice.
const (
	goesOn = `
ctx.call_tool("ledger.add", {"entry": input["entry"] + "-after"})
print(said)`
	asks = `said = ctx.ask(input["entry"]) == input["entry"].lower()` + goesOn
	pays = `
import os
try: said = ctx.call_tool("ledger.pay", {"entry": input["entry"] + "-pay", "nonce": os.urandom(8).hex()}) or "paid"
except ctx.ToolError as error: said = error.reason` + goesOn
	// It spends what its child has left of their budget.
	hires = `
try: said = ctx.call_listing("dev/veteran", input["child"]) == input["child"]["entry"]
except ctx.ToolError as error: said = error.reason` + goesOn + `
try:
    while True: ctx.call_tool("ledger.add", {"entry": input["entry"] + "-spare"})
except ctx.ToolError as error: assert error.reason == "budget_exhausted", error`
)

var (
	question  = errand{code: asks, verdict: souk.WaitAnswered, prints: "True"}
	approved  = errand{code: pays, verdict: souk.WaitApproved, prints: "paid"}
	denied    = errand{code: pays, verdict: souk.WaitDenied, prints: "approval_denied"}
	abandoned = errand{code: pays, verdict: souk.WaitAbandoned}
)

// tree has a child run an errand, which may be none.
func tree(child errand) errand {
	return errand{code: hires, verdict: child.verdict, prints: "True", child: &child}
}

func (e errand) listing() string {
	if e.child != nil {
		return "foreman"
	}
	return "veteran"
}

func (e errand) newTask() task {
	input := newTask()
	if input.Code = e.code; e.child != nil {
		input.Child = new(e.child.newTask())
	}
	return input
}

// decide ends a wait of a run, or of its child. It may be repeated.
func (e errand) decide(ctx context.Context, c *souk.Client, run string, w souk.Waiting) (err error) {
	switch e.verdict { //nolint:exhaustive // A caller has no other.
	case souk.WaitAnswered:
		_, err = c.Answer(ctx, run, w.ID, strings.ToLower(strings.Trim(string(w.Question), `"`)))
	case souk.WaitApproved:
		_, err = c.ApproveCall(ctx, w.ID, nil)
	case souk.WaitDenied:
		_, err = c.DenyCall(ctx, w.ID, "no")
	default:
		_, err = c.Cancel(ctx, run)
	}
	if souk.ErrorCode(err) == souk.CodeWrongState { // An earlier try got through, or the run has ended.
		return nil
	}
	return err
}

// checkErrand holds a run that has ended, however that was, to what its record says was decided. It returns its child, once that has ended too.
func (b *testbed) checkErrand(t *testing.T, e errand, input task, run *souk.Run) (child *souk.Run) {
	t.Helper()
	client, succeeded := b.clients[0], run.Status == souk.StatusSucceeded
	record := must(client.Audit(t.Context(), run.ID))
	var problems []error
	require := func(ok bool, format string, args ...any) {
		if !ok {
			problems = append(problems, fmt.Errorf(format, args...))
		}
	}
	defer func() {
		if err := errors.Join(problems...); err != nil {
			t.Errorf("%v\nthe run: %+v\nits record: %+v", err, run, record)
		}
	}()

	for i, attempt := range record.Attempts {
		require(attempt.Epoch == int64(i) && (i == 0 || !attempt.StartedAt.Before(record.Attempts[i-1].EndedAt)), "attempt %d overlaps another", i)
	}
	require(len(record.Waits) <= 1 && (len(record.Waits) == 1 || !succeeded), "it waited %d times", len(record.Waits))
	var wait souk.WaitRecord
	if len(record.Waits) > 0 {
		wait = record.Waits[0]
	}
	waitIsOver := wait.ID != "" && wait.Result != souk.WaitAbandoned
	require(wait.Result != souk.WaitPending && (waitIsOver || !succeeded), "its wait is %s", wait.Result)
	wentOn := b.ledger.count(input.Entry + "-after")
	require(wentOn == 0 && !succeeded || wentOn == 1 && waitIsOver, "it went on %d times from its wait", wentOn)

	paid := b.ledger.count(input.Entry + "-pay")
	if wait.Result == souk.WaitApproved {
		shown := must(client.Approval(t.Context(), wait.ID)).Request.Body
		sent := b.ledger.payment(input.Entry + "-pay")
		require(paid == 0 && !succeeded || paid == 1 && sent == shown, "%s was approved, and %d calls were sent, the last as %s", shown, paid, sent)
	} else {
		require(paid == 0, "%d calls were sent with no approval", paid)
	}

	prints := e.prints
	if e.child == nil {
		require(!waitIsOver || wait.Result == e.verdict, "its wait was %s, and is on record as %s", e.verdict, wait.Result)
	} else {
		runs := 0
		for other, err := range client.Runs(t.Context(), &souk.RunFilter{Root: run.ID}) {
			runs++
			require(must(other, err).ID == run.ID || other.ID == wait.Child, "its record leaves out its child %s", other.ID)
		}
		require(runs <= 2, "its tree has %d runs", runs)
	}
	if wait.Child != "" {
		child = b.wait(t, wait.Child)
		if e.child.code != "" {
			b.checkErrand(t, *e.child, *input.Child, child)
		}
		calls := b.ledger.callsOf(input.Entry) + b.ledger.callsOf(input.Child.Entry)
		whole := succeeded && child.Status == souk.StatusSucceeded
		require(calls == treeCalls || calls < treeCalls && !whole, "its tree made %d calls on a budget of %d", calls, treeCalls)
		if child.Status != souk.StatusSucceeded {
			prints = "child_failed"
		}
	}
	require(!succeeded || run.Stdout == prints+"\n", "it printed %q, and should have %q", run.Stdout, prints)
	return child
}
