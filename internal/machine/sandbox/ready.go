package sandbox

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	// readyTTL is when the reaper ends a ready fork that Souk has forgotten.
	readyTTL = 10 * time.Minute
	// rehearsalTimeout bounds what a guest can compute unpaid, and is within the time for which Python holds its agent's threads back.
	rehearsalTimeout = 8 * time.Second
	// wakeTimeout is all that a ready fork that hangs can cost a run.
	wakeTimeout = 2 * time.Second
)

// Ready is a fork that is unique, has rehearsed, and is paused until it is given to one run. It is no tenant's, and its network refuses everything.
type Ready struct {
	fork *Sandbox
	// rehearsed is when its rehearsal began.
	rehearsed time.Time
	// patience is how long it has to wake.
	patience time.Duration
}

// Rehearses reports whether the guest's image can have ready forks. That is known once its agent has resumed. It may be called beside Run.
func (s *Sandbox) Rehearses() bool { return s.rehearses.Load() }

// Prepare makes a ready fork, with CPU time that no other guest wants. It takes no blank slot and no turn, which are for runs.
// With initAlone, the guest's runtime is left asleep.
func (h *Host) Prepare(ctx context.Context, image Image, initAlone bool) (*Ready, error) {
	if err := h.Identity().CanRestore(image.Needs); err != nil {
		return nil, err
	}
	yielding := func(ctx context.Context) (*slot, error) { return h.newSlot(ctx, true) }
	fork, err := h.occupy(ctx, yielding, image, Options{TTL: readyTTL}, func(s *Sandbox) error {
		if err := s.copyDisk(); err != nil {
			return err
		}
		return s.slot.machine.Restore(ctx, s.spec(), image.Snapshot)
	})
	if err != nil {
		return nil, err
	}
	r := &Ready{fork: fork, rehearsed: time.Now(), patience: wakeTimeout}
	if err := r.rehearse(ctx, initAlone); err != nil {
		return nil, errors.Join(err, fork.Close())
	}
	return r, nil
}

func (r *Ready) rehearse(ctx context.Context, initAlone bool) error {
	ctx, cancel := context.WithTimeoutCause(ctx, rehearsalTimeout, fmt.Errorf("the rehearsal did not end within %s", rehearsalTimeout))
	defer cancel()
	s := r.fork
	restored, err := s.Usage()
	if err != nil {
		return err
	}
	if err := s.session.Rehearse(ctx, initAlone); err != nil {
		return s.explain(err)
	}
	if err := errors.Join(s.Pause(ctx), s.slot.cell.Yield(false)); err != nil {
		return err
	}
	s.unpaid, err = s.Usage()
	s.unpaid.PeakMemoryBytes -= restored.PeakMemoryBytes
	return err
}

// Alive is false once the hypervisor has gone.
func (r *Ready) Alive() bool { return r.fork.slot.alive() }

// Stale is true once the guest's clock has counted more than a rehearsal may take, which it does only if it counts pauses.
// Python's threads would then wake before the run has reseeded them, and a server would take its workers for hung.
func (r *Ready) Stale() bool {
	return r.fork.countsPauses() && time.Since(r.rehearsed) > rehearsalTimeout
}

// Wake gives the fork to a run, as Fork would have returned it. After an error it is closed, and has had nothing of the run's.
func (r *Ready) Wake(ctx context.Context, options Options) (*Sandbox, error) {
	ctx, cancel := context.WithTimeout(ctx, r.patience)
	defer cancel()
	s, deadline := r.fork, time.Now().Add(options.TTL)
	err := s.Unpause(ctx)
	if err == nil {
		err = errors.Join(s.Reprieve(deadline), s.tag(options, deadline))
	}
	if err == nil {
		// The answer shows that the guest lives, while another fork can still take its place.
		err = s.session.Renew(ctx, time.Now())
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Close is for a fork that was not woken.
func (r *Ready) Close() error { return r.fork.Close() }
