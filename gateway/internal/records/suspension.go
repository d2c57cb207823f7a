package records

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// maxAttempts ends a run that hosts hand back again and again, which takes most of a day with its rests. No run waits so often.
const maxAttempts = 2 * run.MaxWaits

// Suspension is where a run's latest attempt to end without finishing left off.
type Suspension struct {
	Machine run.Machine `json:"machine"`
	// Seq numbers its event.
	Seq int64 `json:"seq"`
	// Waits are the keys of those that the machine is held for.
	Waits []string `json:"waits,omitempty"`
	// HandedBack counts the latest attempts in a row that could not resume this machine.
	HandedBack int `json:"handed_back,omitempty"`
}

// HandedBackBy names the host of each of those attempts.
func (r *Run) HandedBackBy() []string {
	past := r.Outcome.PastAttempts
	return Each(past[len(past)-r.Outcome.Suspension.HandedBack:], func(a AttemptRecord) string { return a.Host })
}

// AttemptRecord is an attempt, from its claim until it let go of the run.
type AttemptRecord struct {
	Host      string    `json:"host"`
	Epoch     int64     `json:"epoch"`
	StartedAt time.Time `json:"started_at"`
	EndedAt   time.Time `json:"ended_at,omitzero"`
}

// Attempts lists the attempts of a run that has been suspended. Any other run has one, which its row describes.
func (r *Run) Attempts() []AttemptRecord {
	past := slices.Clip(r.Outcome.PastAttempts)
	if len(past) == 0 || r.Host == "" {
		return past
	}
	return append(past, AttemptRecord{r.Host, r.Epoch, r.MovedAt, r.EndedAt})
}

func (r *Run) wasSuspendedBy(host string, epoch int64) bool {
	return slices.ContainsFunc(r.Outcome.PastAttempts, func(a AttemptRecord) bool { return a.Host == host && a.Epoch == epoch })
}

// suspendRun takes a locked run off its host, unless it was to be stopped, or its machine is not whole: it then ends.
func suspendRun(ctx context.Context, tx transaction, r *Run, event wire.Event) error {
	suspension := event.Suspend
	r.Outcome.account(&suspension.SoFar)
	// A turn may end where it lies, and the calls that it has made count against its session's rules all the same.
	if err := keepHistory(ctx, tx, r, suspension.SoFar.Turn); err != nil {
		return err
	}
	if r.Cancelling {
		return move(ctx, tx, r, run.Suspend, r.Outcome.Stop.ending(), now())
	}
	r.Outcome.HoldsMachine = true
	next := &Suspension{Machine: suspension.Machine.Machine, Seq: event.Seq, Waits: suspension.Waits}
	var err error
	if earlier := r.Outcome.Suspension; earlier != nil && earlier.Machine == next.Machine {
		// A host that could not read it does not know its objects, which the run still holds.
		if next.HandedBack = earlier.HandedBack + 1; event.Seq == wire.RecoverySeq {
			next.Seq, r.Outcome.LastSeq = earlier.Seq, earlier.Seq
		}
	} else {
		err = holdMachine(ctx, tx, r.ID, suspension.Machine.Objects, r.machineHolders()...)
	}
	if err == nil && len(r.Outcome.PastAttempts) == maxAttempts {
		return move(ctx, tx, r, run.Suspend, run.Ending{Status: run.Failed, Error: fmt.Sprintf("the run was suspended %d times, which is the limit", maxAttempts)}, now())
	} else if errors.Is(err, ErrMachineMissing) {
		return move(ctx, tx, r, run.Suspend, run.Ending{Status: run.Failed, Error: err.Error()}, now())
	} else if err != nil {
		return err
	}
	waits, err := waitsOf(ctx, tx, r)
	if err != nil {
		return err
	}
	isOver := func(key string) bool {
		return !slices.ContainsFunc(waits, func(w Wait) bool { return w.Key == key && w.Open() })
	}
	to := run.Suspended
	if len(suspension.Waits) == 0 || slices.ContainsFunc(suspension.Waits, isOver) {
		to = run.Resuming
	}
	o := &r.Outcome
	o.Suspension = next
	o.PastAttempts = append(o.PastAttempts, AttemptRecord{r.Host, r.Epoch, r.MovedAt, now()})
	o.Reported, o.Funded.Seq = false, 0
	// The attempt can settle nothing from now on, so what it still holds of the tenant's money would be held for the whole wait.
	_, err = tx.ExecContext(ctx, `UPDATE runs SET spent_tokens = $2, spent_amount = $3, held_tokens = 0, held_amount = 0 WHERE id = $1`,
		r.ID, o.Funded.Owed.Tokens, int64(o.Funded.Owed.Amount))
	if err != nil {
		return err
	}
	return move(ctx, tx, r, run.Suspend, run.Ending{Status: to}, now())
}

// Resumption is what the host that has claimed a suspended run needs to go on with it.
func (s Waits) Resumption(ctx context.Context, r *Run) (*wire.Resumption, error) {
	const room = 2 << 20 // The host asks for the outcomes that do not fit.
	o := r.Outcome
	resumed := &wire.Resumption{LastSeq: o.Suspension.Seq, Usage: o.Usage, Phases: o.Phases}
	waits, err := waitsOf(ctx, s.reader, r)
	size := 0
	for i := 0; i < len(waits) && err == nil && size < room; i++ {
		if w := &waits[i]; !w.Open() && slices.Contains(o.Suspension.Waits, w.Key) {
			var state wire.WaitState
			if state, err = s.State(ctx, w); err == nil && state.Outcome != nil { // A question that has expired has none.
				resumed.Ended, size = append(resumed.Ended, state), size+len(state.Outcome.Value)
			}
		}
	}
	return resumed, err
}

// Stop is how a run that was told to stop is to end. It holds only a gateway's own words.
type Stop struct {
	Status run.Status `json:"status"`
	Reason string     `json:"reason"`
	// Waived means that it is stopped for its parent's end, which was none of its tenant's doing.
	Waived bool `json:"waived,omitempty"`
}

func (s *Stop) costsNothing() bool { return s.Waived || s.Reason == OperatorsCancel }

func (s *Stop) ending() run.Ending {
	switch {
	case s == nil:
		return run.Ending{Status: run.Cancelled, Error: DisabledRun}
	case s.Status == run.TimedOut:
		return run.Ending{Status: s.Status, Error: s.Reason, ExitCode: new(124)}
	}
	return run.Ending{Status: s.Status, Error: s.Reason}
}

// stopRun ends a locked run where it lies, or, if a host has it, marks it for that host to stop.
func stopRun(ctx context.Context, tx transaction, r *Run, step run.Step, stop Stop) error {
	if step.Leads(r.Status, stop.Status) {
		r.Outcome.Stop = &stop
		return move(ctx, tx, r, step, stop.ending(), now())
	}
	if r.Cancelling {
		return nil
	}
	r.Cancelling, r.Outcome.Stop = true, &stop
	_, err := tx.ExecContext(ctx, `UPDATE runs SET cancelling = 1, outcome = $2 WHERE id = $1`, r.ID, document{r.Outcome})
	return err
}
