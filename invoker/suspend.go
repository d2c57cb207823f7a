package invoker

import (
	"context"
	"errors"
	"time"

	"github.com/soukhq/souk/internal/machine/sandbox"
	"github.com/soukhq/souk/internal/plumbing/sleep"
	"github.com/soukhq/souk/internal/reach/egress"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

const (
	// A connection to a declared host cannot be carried, and what it says cannot be read. So a guest is not paused while one
	// is moving, and not suspended until one has been silent for long enough that no reply is likely to be due.
	relayMoving, relaySilence, relaySilenceInDrain = time.Second, time.Minute, 5 * time.Second
	// transferPatience is how long transfers can put off a suspension.
	transferPatience = 2 * time.Minute
	// settleTime is more than the longest call may take.
	settleTime = 12 * time.Minute
	// wakingTime is how long a guest that was paused may take to wake, at no cost but its CPU time.
	wakingTime = 10 * time.Second
	// reaperGrace lets a timeout be reported before the reaper steps in.
	reaperGrace = 2 * time.Second
)

// watch keeps the run's clock while its guest runs. It ends the run at its timeout, and closes pause once it has waited
// for long enough. It returns when ctx ends, with a context that ends when a suspension is no longer wanted.
func (e *execution) watch(ctx context.Context, timeOut context.CancelCauseFunc, awake <-chan struct{}, pause chan<- struct{}) (wanted context.Context) {
	defer e.clock.stop()
	var waking <-chan struct{}
	var overslept <-chan time.Time
	if e.waits.ever() {
		waking, overslept = awake, time.After(wakingTime)
	}
	for draining := e.server.drainBegun.Done(); ; {
		due, waiting := e.waits.due(e.server.cfg.SuspendAfter)
		if !waiting {
			e.putOffSince = time.Time{}
		} else if heard := e.link.broker.LastRelease().Add(encore); heard.After(due) {
			due = heard // The agent gets one held call's reply though another still waits.
		}
		// A guest that never says it is awake cannot be suspended, so it must not wait for free.
		e.clock.run(waking != nil || waiting && e.patient() && closed(awake))
		next, grace := e.timeout()-e.clock.used, reaperGrace
		if next <= 0 {
			timeOut(sandbox.ErrTimeout)
			return wanted
		}
		if waiting || waking != nil {
			next, grace = max(next, 50*time.Millisecond), reaperMargin
		}
		if err := e.fork.Reprieve(time.Now().Add(next + grace)); err != nil {
			e.stop(&stopped{run.Ending{Status: run.Failed, Error: err.Error()}})
			return wanted
		}

		switch {
		case !waiting || wanted != nil || !closed(awake) || e.fork.Pausable() != nil:
		case time.Now().Before(due) && e.server.drainBegun.Err() == nil:
			next = min(next, time.Until(due))
		case e.link.egress.Relaying(min(relayMoving, e.silence())):
			e.putOff()
			next = min(next, relayMoving/4)
		default:
			if wanted = e.ctx; e.server.drainBegun.Err() == nil {
				wanted = e.waits.untilOutcome(e.ctx)
			}
			if _, still := e.waits.due(0); !still {
				wanted = nil
				continue
			}
			e.pausing.Store(true)
			e.link.egress.Hold(ctx)
			close(pause)
		}
		select {
		case <-time.After(next):
		case <-e.waits.changed:
		case <-waking:
			waking, overslept = nil, nil
		case <-overslept:
			waking, overslept = nil, nil
		case <-draining:
			draining = nil
		case <-ctx.Done():
			return wanted
		}
	}
}

// suspensible reports whether the run is waiting, or was until its guest was paused.
func (a *attempt) suspensible() bool {
	_, waiting := a.waits.due(0)
	return waiting || a.pausing.Load()
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (e *execution) putOff() {
	if e.putOffSince.IsZero() {
		e.putOffSince = time.Now()
	}
}

// patient reports whether the run's transfers may still put off its suspension, at no cost to it.
func (e *execution) patient() bool {
	return e.putOffSince.IsZero() || time.Since(e.putOffSince) < transferPatience
}

// silence is how long the run's declared hosts must have said nothing, for it to be suspended.
func (e *execution) silence() time.Duration {
	switch {
	case !e.patient() || e.server.drainOver.Err() != nil:
		return 0
	case e.server.drainBegun.Err() != nil:
		return relaySilenceInDrain
	}
	return relaySilence
}

// suspend stores a paused run. It returns nil if the run is to go on here instead, or was stopped.
func (e *execution) suspend(wanted context.Context) (*wire.Suspension, error) {
	defer e.phases.begin(e.ctx, "suspend")()
	if err := e.settle(wanted); err != nil {
		if errors.Is(err, egress.ErrBusy) {
			e.putOff()
		}
		return nil, nil
	}
	state := e.park()
	// Whatever goes wrong, the run has lost nothing: it stays paused, here, until it can be stored or has its outcome.
	for pause := (sleep.Backoff{Next: time.Second, Longest: time.Minute}); wanted.Err() == nil; _ = pause.Wait(wanted) {
		machine, err := e.store(wanted, state)
		if err == nil {
			return &wire.Suspension{Machine: machine, Waits: state.Broker.Awaited()}, nil
		} else if wanted.Err() == nil {
			e.log.Warn("cannot store a waiting run's machine; it keeps its slot meanwhile", "error", err)
		}
	}
	if e.ctx.Err() != nil {
		return nil, nil
	}
	return nil, e.connect(state)
}

// settle lets the calls that were already sent come to their end. Their replies are kept for the guest.
func (e *execution) settle(ctx context.Context) error {
	if err := e.fork.Reprieve(time.Now().Add(settleTime + reaperMargin)); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, settleTime, egress.ErrBusy)
	defer cancel()
	defer context.AfterFunc(e.server.drainOver, e.link.broker.CutCalls)()
	return e.link.egress.Settle(ctx, e.silence, e.link.broker.Settle)
}

// park closes the link of a guest that is paused, and returns all that the host knows of its run.
func (e *execution) park() carried {
	l := e.link
	state := carried{Open: l.egress.Park(func() { l.broker.Close() })}
	state.Traffic, state.Broker, state.Recording = l.close(), l.broker.State(), l.recorder.recordingCounts
	state.Journal, state.Waits, state.Used = e.journal.Counts(), e.waits.opened(), e.clock.used
	state.Token, state.Stdout, state.Stderr = e.token, e.stdout.Bytes(), e.stderr.Bytes()
	return state
}

// store puts the paused guest in the object store.
func (e *execution) store(ctx context.Context, state carried) (wire.StoredMachine, error) {
	extra, err := state.encode()
	if err != nil {
		return wire.StoredMachine{}, err
	}
	stored, err := e.fork.Suspend(ctx, machineStore{e.attempt}, e.granted.MachineKey, extra)
	return wire.StoredMachine{Machine: stored.Machine, Objects: stored.Objects}, err
}
