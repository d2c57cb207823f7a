package invoker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/soukhq/souk/internal/machine/sandbox"
	"github.com/soukhq/souk/internal/machine/suspended"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

var errTurnOver = errors.New("the turn has ended")

// beginTurn is forkAndClaim for a turn of a session. Only its claim gives the key to what the session has kept.
func (a *attempt) beginTurn() (wire.ClaimReply, error) {
	ctx, cancel := context.WithTimeout(a.ctx, startTimeout+filesTimeout)
	defer cancel()
	granted, err := a.firstClaim(ctx)
	if err != nil {
		return granted, err
	}
	turn := a.offer.Turn
	if turn.Snapshot != a.offer.SnapshotDigest {
		err = a.forkForSession(ctx, granted)
	} else if err = a.restore(ctx, a.resuming(turn.Machine, granted)); err != nil {
		err = fmt.Errorf("resume the session %s: %w", turn.Session, err)
	}
	if err == nil && turn.History != nil {
		err = a.recall(granted)
	}
	if err == nil {
		err = a.deliverFiles("")
	}
	if err == nil && a.tokenIsStale() {
		return a.claim(a.ctx)
	}
	return granted, err
}

// forkForSession gives a session a new machine, with the files that it brings from its last one.
func (a *attempt) forkForSession(ctx context.Context, granted wire.ClaimReply) error {
	if err := a.restore(ctx, a.wakeOrFork); err != nil {
		return err
	}
	var files iter.Seq2[[]byte, error]
	if chunks := a.offer.Turn.Files; len(chunks) > 0 {
		defer a.phases.begin(ctx, "state")()
		files = suspended.ReadArchive(ctx, machineStore{a}, granted.MachineKey, chunks)
	}
	return a.fork.Stay(ctx, files)
}

// recall gives the policy what the session's earlier turns did. That is kept apart from the machine, which it outlasts.
func (a *attempt) recall(granted wire.ClaimReply) error {
	history, err := wire.RecordingKey(granted.MachineKey).Open(a.offer.Turn.History)
	if err == nil {
		err = json.Unmarshal(history, &a.carried.Broker.History)
	}
	if err != nil {
		return fmt.Errorf("read the session's history: %w", err)
	}
	return nil
}

// endTurn is end for a turn, which succeeds only if its session is stored.
func (e *execution) endTurn(outcome sandbox.Outcome) wire.Finish {
	var end wire.TurnEnd
	var notes []string
	if outcome.Status == run.Succeeded {
		anew, err := e.keepSession(&end)
		switch _, _, handler := e.offer.Manifest.Target(); {
		case e.ctx.Err() != nil:
			outcome.Ending = run.Ending{Status: run.Cancelled, Error: context.Cause(e.ctx).Error()}
		case err != nil:
			outcome.Ending = run.Ending{Status: run.Failed, ExitCode: outcome.ExitCode, Error: "the turn's answer is withheld, since its session could not be stored: " + err.Error()}
		case anew && handler != "":
			notes = []string{"The agent's process ended with this turn, so the next will find its disk and not its memory."}
		}
	}
	finish := e.end(outcome)
	// A turn that fails has made its calls all the same, and they count against the session's rules.
	var err error
	if end.History, err = e.sealHistory(e.link.broker.State().History); err != nil {
		finish.Ending = run.Ending{Status: run.Failed, Error: "store the session's history: " + err.Error()}
	}
	finish.Turn, finish.Notes = &end, append(finish.Notes, notes...)
	return finish
}

// keepSession stores the guest, and reports whether its agent was started anew.
func (e *execution) keepSession(end *wire.TurnEnd) (anew bool, err error) {
	defer e.phases.begin(e.ctx, "store")()
	e.link.egress.Release()
	e.link.egress.Flush(e.ctx)
	// The run's clock has stopped, and only the guest says that its processes have.
	e.over.Store(true)
	if anew, err = e.rest(end); err != nil {
		return anew, err
	}
	if err := e.fork.Pause(e.ctx); err != nil {
		return anew, err
	}
	machine, err := e.store(e.ctx, e.park().forNextTurn())
	end.Machine, end.Objects = machine.Machine, machine.Objects
	return anew, err
}

// rest waits until the guest is ready for another turn, and stores /state if that has changed.
func (e *execution) rest(end *wire.TurnEnd) (anew bool, err error) {
	ctx, cancel := context.WithTimeoutCause(e.ctx, filesTimeout, fmt.Errorf("the guest was not ready for another turn within %s", filesTimeout))
	defer cancel()
	if err := e.fork.Reprieve(time.Now().Add(filesTimeout + reaperMargin)); err != nil {
		return false, err
	}
	end.Files = e.offer.Turn.Files
	archive, err := suspended.NewArchive(ctx, machineStore{e.attempt}, e.granted.MachineKey, end.Files)
	if err != nil {
		return false, err
	}
	rested, err := e.fork.Rest(ctx, archive)
	if err == nil && rested.StateChanged {
		end.Files, err = archive.Finish()
	}
	return rested.Anew, err
}
