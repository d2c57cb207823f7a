package invoker

import (
	"context"
	"errors"
	"fmt"

	"github.com/soukhq/souk/internal/machine/sandbox"
	"github.com/soukhq/souk/internal/machine/suspended"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	"github.com/soukhq/souk/invoker/internal/journal"
)

// claimAndResume is forkAndClaim for a run that was suspended. Only its claim gives the key to its machine.
func (a *attempt) claimAndResume() (wire.ClaimReply, error) {
	ctx, cancel := context.WithTimeout(a.ctx, startTimeout+filesTimeout)
	defer cancel()
	granted, err := a.firstClaim(ctx)
	if err != nil {
		// The run may be this host's all the same. Only its last event is to come, and the next free number is unknown.
		a.journal.Resume(wire.RecoverySeq-1, journal.Counts{})
		a.phases.partial.Store(true)
		return granted, err
	} else if granted.Resumed == nil {
		return granted, errNotOurs
	}
	a.phases.follow(granted.Resumed.Phases)
	err = a.restore(ctx, a.resuming(*a.offer.Machine, granted))
	a.journal.Resume(granted.Resumed.LastSeq, a.carried.Journal)
	a.waits.resume(a.carried.Waits, granted.Resumed.Ended)
	if err != nil {
		err = fmt.Errorf("resume its machine: %w", err)
	}
	return granted, err
}

// resuming starts a stored machine, paused, and sets a.carried.
func (a *attempt) resuming(machine run.Machine, granted wire.ClaimReply) func(context.Context, sandbox.Image, sandbox.Options) (*sandbox.Sandbox, error) {
	return func(ctx context.Context, image sandbox.Image, options sandbox.Options) (*sandbox.Sandbox, error) {
		fork, extra, err := a.server.cfg.Sandboxes.Resume(ctx, image, sandbox.Source{Store: machineStore{a}, Key: granted.MachineKey, Machine: machine}, options)
		if err == nil {
			a.carried, err = decodeCarried(extra)
		}
		return fork, err
	}
}

// handBack returns the suspension that leaves a run as this host found it, if it could not be woken here and may be elsewhere, or later.
func (a *attempt) handBack(failure error) *wire.Suspension {
	stop, isStop := errors.AsType[*stopped](context.Cause(a.ctx))
	if !a.offer.Resumes || a.woken || errors.Is(failure, suspended.ErrRefused) || isStop && stop.Status != run.Lost && stop.Status != run.Failed {
		return nil
	}
	a.log.Warn("handing back a run that cannot be resumed here", "error", failure)
	return &wire.Suspension{Machine: wire.StoredMachine{Machine: *a.offer.Machine}, HandsBack: a.incarnation}
}

// suspended hands the run back to the gateways, by the journal. This VM never runs again.
func (a *attempt) suspended(suspension wire.Suspension, soFar wire.Finish) {
	suspension.SoFar, suspension.SoFar.Phases = soFar, a.phases.list()
	a.journal.Suspend(suspension)
	a.server.metrics.suspensions.Inc()
	a.log.Info("run suspended", "epoch", a.offer.Epoch, "stored_bytes", suspension.Machine.Bytes)
}
