package invoker

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/internal/machine/sandbox"
	"github.com/soukhq/souk/internal/plumbing/tail"
	"github.com/soukhq/souk/internal/reach/policy"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// An execution is the part of an attempt in which the agent is awake.
type execution struct {
	*attempt
	granted        wire.ClaimReply
	link           *link
	clock          clock
	stdout, stderr *tail.Buffer
	// putOffSince is when a transfer first kept the waiting run from being suspended.
	putOffSince time.Time
}

// execute wakes the agent, and returns once its network is cut: it has ended or, if there is a suspension, is stored.
func (a *attempt) execute(granted wire.ClaimReply) (wire.Finish, *wire.Suspension, error) {
	e := &execution{attempt: a, granted: granted, stdout: tail.New(tailBytes), stderr: tail.New(tailBytes)}
	e.clock = clock{used: a.carried.Used, cpu: a.fork.cpu}
	_, _ = e.stdout.Write(a.carried.Stdout)
	_, _ = e.stderr.Write(a.carried.Stderr)
	if a.token = granted.Token; a.offer.Resumes {
		a.token = a.carried.Token
	}
	task := a.task(a.token, guestlink.Output{
		Stdout: io.MultiWriter(e.stdout, a.journal.Log(run.Stdout)),
		Stderr: io.MultiWriter(e.stderr, a.journal.Log(run.Stderr)),
	})
	task.Emit = a.emit
	seed, err := granted.RecordingKey.Seal(task.Seed[:])
	if err != nil {
		return wire.Finish{}, nil, err
	}
	a.woken = true
	if err := e.connect(a.carried); err != nil {
		return wire.Finish{}, nil, err
	}
	a.carried = carried{}

	wake := a.fork.Continue
	if !a.offer.Resumes {
		wake = a.fork.Run
		a.journal.Add(wire.Event{Start: &wire.Start{Seed: seed}})
	}
	outcome := e.stretch(wake, task)
	var suspension *wire.Suspension
	for outcome.Paused && suspension == nil {
		switch suspension, err = e.suspend(outcome.wanted); {
		case suspension != nil:
		case err != nil:
			outcome.Outcome = sandbox.Outcome{Ending: run.Ending{Status: run.Failed, Error: "the run could not go on after its wait: " + err.Error()}}
		case a.ctx.Err() != nil:
			outcome.Outcome = sandbox.Outcome{Ending: run.Ending{Status: run.Cancelled, Error: context.Cause(a.ctx).Error()}}
		default:
			outcome = e.stretch(a.fork.Continue, task)
		}
	}
	if a.offer.Turn != nil && suspension == nil {
		return e.endTurn(a.holdToTerms(outcome.Outcome)), nil, nil
	}
	finish := e.end(a.holdToTerms(outcome.Outcome))
	if a.offer.Turn != nil { // It may never be resumed, and its calls so far count against its session's rules.
		finish.Turn = &wire.TurnEnd{}
		if finish.Turn.History, err = e.sealHistory(e.link.broker.State().History); err != nil {
			return finish, nil, fmt.Errorf("store the session's history: %w", err)
		}
	}
	return finish, suspension, nil
}

func (e *execution) sealHistory(history policy.History) (wire.Sealed, error) {
	plain, err := json.Marshal(history)
	if err != nil {
		return nil, err
	}
	return wire.RecordingKey(e.granted.MachineKey).Seal(plain)
}

func (e *execution) timeout() time.Duration { return time.Duration(e.offer.Manifest.Limits.Timeout) }

type stretchOutcome struct {
	sandbox.Outcome
	// wanted goes with a pause, and ends once the run should go on.
	wanted context.Context
}

// stretch runs the agent until it ends, or is paused because it waits.
func (e *execution) stretch(wake func(context.Context, guestlink.Task) sandbox.Outcome, task guestlink.Task) stretchOutcome {
	ctx, cancel := context.WithCancelCause(e.ctx)
	pause, wanted := make(chan struct{}), make(chan context.Context)
	started, awake := time.Now(), make(chan struct{})
	task.OwnClock, task.Pause, task.Deadline = true, pause, started.Add(e.timeout()-e.clock.used)
	task.Resumed = func() {
		e.link.egress.Release() // Only now is the guest's wall clock right.
		close(awake)
		e.fork.resumed()
		e.waits.awoke()
	}
	e.pausing.Store(false)
	e.clock.run(false)
	go func() { wanted <- e.watch(ctx, cancel, awake, pause) }()
	outcome := wake(ctx, task)
	cancel(nil)
	if resumed := outcome.ResumedAt; !resumed.IsZero() {
		e.phases.add(e.ctx, "resume", started, resumed.Sub(started))
		e.phases.add(e.ctx, "agent", resumed, time.Since(resumed))
	}
	suspension := <-wanted // The clock has now stopped.
	return stretchOutcome{holdToTimeout(outcome, e.timeout()-e.clock.used), suspension}
}

// holdToTimeout times out a VM that paused or vanished with no time left. The reaper is first when this process has stalled.
func holdToTimeout(outcome sandbox.Outcome, left time.Duration) sandbox.Outcome {
	vanished := outcome.Status == run.Failed && outcome.ExitCode == nil
	if left <= 0 && (outcome.Paused || vanished) {
		outcome.Ending, outcome.Paused, outcome.Abnormal = sandbox.TimedOut(), false, true
	}
	return outcome
}

// end cuts the network, and sums up all of the run's attempts.
func (e *execution) end(outcome sandbox.Outcome) wire.Finish {
	defer e.phases.begin(e.ctx, "disconnect")()
	finish := wire.Finish{
		Ending: outcome.Ending,
		Stdout: e.stdout.Bytes(), Stderr: e.stderr.Bytes(),
		Artifacts: len(outcome.Artifacts.Files), Notes: outcome.Artifacts.Notes(),
		Suspicious: outcome.Abnormal,
		Usage:      e.fork.usage(e.clock.used, e.offer.Manifest.Limits.Memory),
	}
	if earlier := e.granted.Resumed; earlier != nil {
		finish.Usage.CPUMS += earlier.Usage.CPUMS
		finish.Usage.PeakMemoryBytes = max(finish.Usage.PeakMemoryBytes, earlier.Usage.PeakMemoryBytes)
	}
	if err := e.fork.Pausable(); err != nil && e.waits.ever() {
		finish.Notes = append(finish.Notes, "The run kept its VM while it waited, since "+err.Error()+".")
	}
	if finish.Status == run.Succeeded || finish.Status == run.Failed {
		e.link.egress.Release()
		e.link.egress.Flush(e.ctx)
	}
	e.link.account(&finish)
	e.recordArtifacts(outcome.Artifacts.Files)
	return finish
}
