package records

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/manifests"
)

// WaitOverError refuses to end a wait for a second time. If the wait is still open, its run is being stopped.
type WaitOverError struct{ Wait }

func (e *WaitOverError) Error() string {
	switch {
	case e.By != "":
		return fmt.Sprintf("%s was already %s, with the key %s, at %s", e.ID, e.Result, e.ByKey, e.EndedAt.Format(time.RFC3339))
	case e.Result == Expired:
		return e.ID + " has expired"
	}
	return fmt.Sprintf("%s is no longer waited for, because %s was stopped or has ended", e.ID, e.Run)
}

// Settled is a run, and those of its waits that have just ended.
type Settled struct {
	Run   *Run
	Waits []Wait
}

// A Settlement is a person's word on a wait.
type Settlement struct {
	By     Actor
	Result WaitResult
	// Message is as in WaitFacts.
	Message string
	Reply
}

// Settle ends a wait as a person says, and wakes its run if that is suspended. Of two at once, the second gets a *WaitOverError.
func (s Waits) Settle(ctx context.Context, w *Wait, said Settlement) (settled Settled, err error) {
	reply := draft{Contents: s.Content}
	defer func() { s.Content.Release(ctx, reply.objects, err) }()
	if said.Answer != nil || said.Reason != "" || len(said.Vouched) > 0 {
		reply.addJSON(ctx, piece{kind: kindWaitReply, seq: w.n}, said.Reply)
	}
	if reply.err != nil {
		return settled, reply.err
	}
	err = s.write(ctx, func(tx transaction) error {
		if len(said.Vouched) > 0 {
			// What was approved for one user is vouched for in that one's runs alone.
			user, err := oneValue[string](ctx, tx, `SELECT end_user FROM runs WHERE id = $1`, w.Run)
			if err == nil {
				_, err = s.Content.changeVouched(ctx, tx, said.By, user, said.Vouched, nil)
			}
			if err != nil {
				return err
			}
		}
		r, waits, err := lockWaits(ctx, tx, w.Run)
		if err != nil {
			return err
		}
		current := &waits[w.n-1]
		if current.Open() && !now().Before(current.ExpiresAt) {
			current.Result = Expired
		}
		if !current.Open() || r.Cancelling {
			return &WaitOverError{*current}
		}
		current.By, current.ByKey, current.Message = said.By.Account, said.By.Key, said.Message
		if err := s.Content.keepOutput(ctx, tx, r, slices.Clone(reply.pieces)); err != nil {
			return err
		}
		if err := endWait(ctx, tx, current, said.Result); err != nil {
			return err
		}
		settled = Settled{r, []Wait{*current}}
		return wake(ctx, tx, r, waits)
	})
	return settled, err
}

// Expire ends the waits of some runs that have used up their limits.wait. An approval that nobody gave is a refusal,
// which the agent is told of. With any other wait there is nothing to tell it, and the run is stopped.
func (s Waits) Expire(ctx context.Context) (expired []Settled, err error) {
	due, err := all(ctx, s.reader, scalar[string], `SELECT run FROM waits WHERE ended_at = 0 AND expires_at <= $1 ORDER BY expires_at LIMIT 200`, at(now()))
	for i := 0; i < len(due) && err == nil; i++ {
		var settled Settled
		err = s.write(ctx, func(tx transaction) (err error) {
			settled, err = expire(ctx, tx, due[i])
			return err
		})
		if errors.Is(err, ErrNotFound) {
			err = nil
		} else if err == nil && len(settled.Waits) > 0 {
			expired = append(expired, settled)
		}
	}
	return expired, err
}

func expire(ctx context.Context, tx transaction, id string) (settled Settled, err error) {
	r, waits, err := lockWaits(ctx, tx, id)
	for i := 0; i < len(waits) && err == nil; i++ {
		if w := &waits[i]; w.Open() && !now().Before(w.ExpiresAt) {
			err = endWait(ctx, tx, w, Expired)
			settled = Settled{r, append(settled.Waits, *w)}
		}
	}
	if err != nil || len(settled.Waits) == 0 {
		return settled, err
	}
	if !slices.ContainsFunc(settled.Waits, func(w Wait) bool { return w.For != run.ForApproval }) {
		return settled, wake(ctx, tx, r, waits)
	}
	if r.noteWaiting(waits); r.Status == run.Running {
		if err := saveRun(ctx, tx, r); err != nil {
			return settled, err
		}
	}
	reason := fmt.Sprintf("the run waited for its limits.wait of %s", manifests.Duration(r.Terms.Wait))
	return settled, stopRun(ctx, tx, r, run.Expire, Stop{Status: run.TimedOut, Reason: reason})
}

func lockWaits(ctx context.Context, tx transaction, id string) (*Run, []Wait, error) {
	r, err := lockRun(ctx, tx, id)
	if err != nil {
		return nil, nil, err
	}
	waits, err := waitsOf(ctx, tx, r)
	return r, waits, err
}

// endWait also drops the wait's webhook, which would ask for what is no longer wanted.
func endWait(ctx context.Context, tx transaction, w *Wait, result WaitResult) error {
	w.Result, w.EndedAt = result, now()
	_, err := tx.ExecContext(ctx, `UPDATE waits SET ended_at = $2, facts = $3 WHERE id = $1`, w.ID, at(w.EndedAt), document{w.WaitFacts})
	if err == nil {
		_, err = tx.ExecContext(ctx, `DELETE FROM webhooks WHERE run = $1 AND wait = $2`, w.Run, w.ID)
	}
	return err
}

// noteWaiting is given all of the run's waits.
func (r *Run) noteWaiting(waits []Wait) {
	r.Outcome.Waiting = nil
	if open := stillOpen(waits); len(open) > 0 {
		r.Outcome.Waiting = &Waiting{open[0].ID, open[0].For, open[0].ExpiresAt}
	}
}

// wake follows the end of some of a locked run's waits, of which it is given all.
func wake(ctx context.Context, tx transaction, r *Run, waits []Wait) error {
	if r.noteWaiting(waits); run.Wake.Leads(r.Status, run.Resuming) {
		return move(ctx, tx, r, run.Wake, run.Ending{Status: run.Resuming}, now())
	}
	return saveRun(ctx, tx, r)
}

// stopWaiting lets go of the waits and the machine of a locked run that has just ended, unless that is evidence.
func stopWaiting(ctx context.Context, tx transaction, r *Run) error {
	waits, err := waitsOf(ctx, tx, r)
	for _, w := range stillOpen(waits) {
		if err == nil {
			err = endWait(ctx, tx, &w, Abandoned)
		}
	}
	if r.Outcome.Waiting = nil; err != nil || r.LeftMachine() {
		return err
	}
	if r.Outcome.HoldsMachine {
		err = dropMachine(ctx, tx, r.ID)
	}
	r.Outcome.Suspension, r.Outcome.HoldsMachine = nil, false
	return err
}
