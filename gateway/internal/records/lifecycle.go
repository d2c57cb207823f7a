package records

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

// ErrNotYours means that a run is not, or is no longer, the asking host's to act on.
var ErrNotYours = errors.New("the run has ended or is on another host")

// Conditions on a run's status. They are literals, since a planner must see how few rows they match.
var (
	isUnfinished = statusIn(run.Before()...)
	isClaimable  = statusIn(run.Before(run.Claim)...)
	isQueued     = statusIn(run.Queued)
	isRunning    = statusIn(run.Running)
	// isUnderWay is what the API calls running.
	isUnderWay = statusIn(run.Running, run.Suspended, run.Resuming)
	isActive   = statusIn(activeStatuses...)
)

// activeStatuses count against the limits on runs at once.
var activeStatuses = []run.Status{run.Queued, run.Running}

func statusIn(statuses ...run.Status) string {
	return "status IN ('" + strings.Join(Each(statuses, func(s run.Status) string { return string(s) }), "', '") + "')"
}

// Live reports whether the run is running, in this host's attempt of this epoch.
func (r *Run) Live(host string, epoch int64) bool {
	return r.Status == run.Running && r.Attempt == run.Attempt{Host: host, Epoch: epoch}
}

// Cancel ends a run that is on no host, and marks a running one for its host to stop. It says whether it ended the run.
func (s Runs) Cancel(ctx context.Context, id, reason string) (r *Run, ended bool, err error) {
	err = s.write(ctx, func(tx transaction) error {
		ended = false
		if r, err = lockRun(ctx, tx, id); err != nil || r.Status.Done() {
			return err
		}
		err = stopRun(ctx, tx, r, run.Cancel, Stop{Status: run.Cancelled, Reason: reason})
		ended = r.Status.Done()
		return err
	})
	return r, ended, err
}

// FailQueued ends a run that cannot be placed. It returns ErrChanged if the run no longer needs a host.
func (s Runs) FailQueued(ctx context.Context, id, cause string) (r *Run, err error) {
	err = s.write(ctx, func(tx transaction) error {
		if r, err = lockRun(ctx, tx, id); err != nil {
			return err
		}
		return move(ctx, tx, r, run.GiveUp, run.Ending{Status: run.Failed, Error: cause}, now())
	})
	return r, err
}

// Lose ends, as lost, the running runs that no host has answered for in a while.
func (s Runs) Lose(ctx context.Context, silence time.Duration) (lost []Run, err error) {
	silent := `seen_at < ` + s.clock() + ` - $1`
	// Looking first keeps a sweep that finds nothing from writing.
	if found, err := all(ctx, s.reader, scalar[string], `SELECT id FROM runs WHERE `+isRunning+` AND `+silent+` LIMIT 1`, silence.Microseconds()); len(found) == 0 {
		return nil, err
	}
	return s.moveSome(ctx, run.Lose, func(r *Run) run.Ending {
		return run.Ending{Status: run.Lost, Error: "the host " + r.Host + " stopped reporting on this run; it is not run again, because it may have had side effects"}
	}, silent+` ORDER BY id LIMIT 500`, silence.Microseconds())
}

// EndRevoked ends some of the runs that a revocation has marked and that are on no host, and returns them.
func (s Runs) EndRevoked(ctx context.Context) ([]Run, error) {
	if found, err := all(ctx, s.reader, scalar[string], `SELECT id FROM runs WHERE `+statusIn(run.Before(run.Revoke)...)+` AND revocation <> '' LIMIT 1`); len(found) == 0 {
		return nil, err
	}
	return s.moveSome(ctx, run.Revoke, func(*Run) run.Ending { return run.Ending{Status: run.Revoked} }, `revocation <> '' ORDER BY id LIMIT 100`)
}

// moveSome takes a step with the runs that can take it and that a query's tail selects, in one transaction.
func (s Runs) moveSome(ctx context.Context, step run.Step, to func(*Run) run.Ending, tail string, args ...any) (moved []Run, err error) {
	err = s.write(ctx, func(tx transaction) error {
		moved, err = all(ctx, tx, runFields, `SELECT `+runColumns+` FROM runs WHERE `+statusIn(run.Before(step)...)+` AND `+tail+tx.forUpdate(), args...)
		for i := 0; i < len(moved) && err == nil; i++ {
			err = move(ctx, tx, &moved[i], step, to(&moved[i]), now())
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return moved, nil
}

func lockRun(ctx context.Context, tx transaction, id string) (*Run, error) {
	return one(ctx, tx, runFields, `SELECT `+runColumns+` FROM runs WHERE id = $1`+tx.forUpdate(), id)
}

// finishRun ends a locked run as its host reports. The host's error and result are content, and are stored apart.
func finishRun(ctx context.Context, tx transaction, r *Run, event wire.Event) error {
	if r.Outcome.account(event.Finish); r.Revocation == "" {
		r.Outcome.Artifacts = event.Finish.Artifacts
	}
	to := run.Ending{Status: event.Finish.Status, ExitCode: event.Finish.ExitCode}
	if !run.Report.Leads(r.Status, to.Status) {
		to.Status = run.Failed
	}
	if r.Terms.Turn != nil {
		var err error
		if to, err = endTurn(ctx, tx, r, to, event.Finish.Turn); err != nil {
			return err
		}
	}
	return move(ctx, tx, r, run.Report, to, hostTime(event))
}

// move is the only way, but for Claim, that a run's status changes. It needs the run locked, and returns ErrChanged if
// run.Lifecycle has no such transition. A run's end queues its webhook too, so that no crash can come between the two.
func move(ctx context.Context, tx transaction, r *Run, step run.Step, to run.Ending, when time.Time) error {
	if to.Status.Done() && r.Revocation != "" {
		revocation, err := findRevocation(ctx, tx, r.Revocation)
		if err != nil {
			return err
		}
		to = run.Ending{Status: run.Revoked, Error: (&RevokedError{*revocation}).Error()}
	}
	if !step.Leads(r.Status, to.Status) {
		return ErrChanged
	}
	tx.tallies.countMove(r, r.Status, to.Status)
	if r.Status = to.Status; !r.Status.Done() {
		if r.MovedAt = when; r.Host != "" {
			r.Attempt = run.Attempt{Epoch: r.Epoch + 1}
		}
		return saveRun(ctx, tx, r)
	}
	if err := stopWaiting(ctx, tx, r); err != nil {
		return err
	}
	if err := dropShares(ctx, tx, r); err != nil {
		return err
	}
	r.Outcome.ExitCode, r.Outcome.Error, r.EndedAt = to.ExitCode, to.Error, when
	err := saveEnded(ctx, tx, r, nil)
	if err == nil && r.Outcome.Suspicious {
		err = openEvidence(ctx, tx, r)
	} else if err == nil {
		err = dropRecording(ctx, tx, r.ID, r.Outcome.RecordedBytes > 0)
	}
	if err == nil && r.Terms.Webhook {
		err = tx.store(ctx, `INSERT INTO webhooks (run, due_at) SELECT $1, CAST($2 AS BIGINT)`+fromRows+`WHERE NOT `+isDisabled("$3"), []any{r.ID, at(now()), r.Tenant})
	}
	if err == nil && step != run.Restore {
		err = queuePushes(ctx, tx, r, "", 1)
	}
	return err
}

// saveEnded stores a finished run, has the audit log take it in, and meters what was not metered before, if it had ended before.
func saveEnded(ctx context.Context, tx transaction, r *Run, metered *souk.Totals) error {
	if err := queueForLog(ctx, tx, r.ID, metered != nil); err != nil {
		return err
	}
	if err := saveRun(ctx, tx, r); err != nil {
		return err
	}
	tx.usage.meter(r, *cmp.Or(metered, &souk.Totals{}))
	return nil
}

// saveRun stores what a locked run's events and its end change.
func saveRun(ctx context.Context, tx transaction, r *Run) error {
	return tx.store(ctx, `UPDATE runs SET status = $2, started_at = $3, ended_at = $4, outcome = $5, suspicious = $6, host = $7, epoch = $8, moved_at = $9`+fromRows+`WHERE id = $1`,
		[]any{r.ID, string(r.Status), at(r.StartedAt), at(r.EndedAt), document{r.Outcome}, flag(r.Outcome.Suspicious), r.Host, r.Epoch, at(r.MovedAt)})
}

func dropRecording(ctx context.Context, tx transaction, id string, hasRows bool) error {
	err := dropKeys(ctx, tx, kindRecordingKey, []any{id})
	if err == nil && hasRows {
		err = tx.store(ctx, `DELETE FROM run_recordings`+usingRows+`WHERE run = $1`, []any{id})
	}
	return err
}
