package sandbox

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/soukhq/souk/guest/proto"
	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/internal/run"
)

const (
	timeoutExitCode = 124
	// reapGrace lets Souk report a timeout before the reaper steps in.
	reapGrace = 2 * time.Second
)

// ErrTimeout is the cause with which to cancel a run that has used up its time.
var ErrTimeout = errors.New("the run did not finish within limits.timeout")

// TimedOut is the end of a run that has used up its time.
func TimedOut() run.Ending {
	return run.Ending{Status: run.TimedOut, ExitCode: new(timeoutExitCode), Error: ErrTimeout.Error()}
}

// Outcome is the host's judgement of a run.
type Outcome struct {
	// Ending is cancelled if Run's context ended, and Error is then its cause.
	run.Ending
	// Paused means that the run has not ended: Task.Pause took effect, and the guest is paused.
	Paused bool
	// Abnormal means that the agent ended otherwise than by returning or by
	// reporting an error: it crashed, exited non-zero, or hit a limit.
	Abnormal bool
	// ResumedAt is when the fork was confirmed unique, and zero if it never was.
	ResumedAt time.Time
	// ListensOn is the port of an agent that LookOut found to be a server.
	ListensOn int
	// Artifacts are those of an agent that came to an end by itself.
	Artifacts guestlink.Artifacts
}

// Deliver writes input files into the fork, before Run.
func (s *Sandbox) Deliver(ctx context.Context, parts iter.Seq2[run.File, error]) error {
	if err := s.Unpause(ctx); err != nil {
		return err
	}
	return s.explain(s.session.Deliver(ctx, parts))
}

// Run makes the fork unique, and runs its agent until that ends, task.Deadline
// passes, or ctx ends. The guest stays up until Close, or just past the deadline
// unless it is frozen.
func (s *Sandbox) Run(ctx context.Context, task guestlink.Task) Outcome {
	return s.supervise(ctx, task, (*guestlink.Session).Run)
}

// Continue is Run for a run that was paused, in this sandbox or in the one that it was resumed from. It renews
// the kernel's entropy and wall clock, and then calls task.Resumed. The agent is told nothing of task.
func (s *Sandbox) Continue(ctx context.Context, task guestlink.Task) Outcome {
	progress := s.progress
	if progress == nil {
		return Outcome{Ending: run.Ending{Status: run.Failed, Error: "the machine has no paused run"}}
	}
	return s.supervise(ctx, task, func(session *guestlink.Session, ctx context.Context, task guestlink.Task) (guestlink.Report, error) {
		return session.Continue(ctx, task, *progress)
	})
}

// Pausable says why Task.Pause has no effect on this guest, if it is known to have none. It may be called beside Run.
func (s *Sandbox) Pausable() error {
	if err := s.unpausable.Load(); err != nil {
		return *err
	}
	return nil
}

func (s *Sandbox) supervise(ctx context.Context, task guestlink.Task, follow func(*guestlink.Session, context.Context, guestlink.Task) (guestlink.Report, error)) Outcome {
	if !task.OwnClock {
		if err := s.slot.cell.KillBy(task.Deadline.Add(reapGrace)); err != nil {
			return Outcome{Ending: run.Ending{Status: run.Failed, Error: err.Error()}}
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadlineCause(ctx, task.Deadline, ErrTimeout)
		defer cancel()
	}
	resumed := task.Resumed
	task.Resumed = func() {
		s.unpausable.Store(new(s.session.Pausable()))
		s.rehearses.Store(s.session.Rehearses())
		if s.endTurn(); resumed != nil {
			resumed()
		}
	}
	var report guestlink.Report
	err := s.goOn(ctx)
	if s.progress = nil; err == nil {
		report, err = follow(s.session, ctx, task)
	}
	if err == nil && report.Held {
		err = s.Pause(ctx)
	}

	var outcome Outcome
	switch {
	case err == nil && report.Held:
		s.progress, outcome.Paused = &guestlink.Progress{Result: report.Result, Emitting: report.Emitting}, true
	case err == nil:
		outcome = s.judge(report)
	case errors.Is(context.Cause(ctx), ErrTimeout), !task.OwnClock && !time.Now().Before(task.Deadline):
		outcome = Outcome{Ending: TimedOut(), Abnormal: true}
	case ctx.Err() != nil:
		outcome = Outcome{Ending: run.Ending{Status: run.Cancelled, Error: context.Cause(ctx).Error()}}
	default:
		outcome = Outcome{Ending: run.Ending{Status: run.Failed, Error: s.explain(err).Error()}, Abnormal: !report.ResumedAt.IsZero()}
		if s.outOfMemory() {
			outcome.Status = run.OutOfMemory
		}
	}
	outcome.ResumedAt = report.ResumedAt
	return outcome
}

// goOn is Unpause, with a clock that has not counted the pause.
func (s *Sandbox) goOn(ctx context.Context) error {
	if s.devices != nil && s.pausedHere && s.countsPauses() {
		if err := s.rewind(ctx); err != nil {
			return fmt.Errorf("set the guest's clock back: %w", err)
		}
	}
	return s.Unpause(ctx)
}

func (s *Sandbox) judge(report guestlink.Report) Outcome {
	outcome := Outcome{Ending: run.Ending{Status: run.Failed, ExitCode: new(int(report.Code))}, Artifacts: report.Artifacts}
	if report.Result == nil {
		report.Result = []byte("{}")
	}
	switch {
	case report.Code != 0:
		outcome.Error, outcome.Abnormal = s.describe(report.Ending), report.Reason != proto.Raised
		outcome.ListensOn = listensOn(report.Ending)
		if report.Reason == proto.OutOfMemory {
			outcome.Status = run.OutOfMemory
		}
	case report.Refusal != "":
		outcome.Error = report.Refusal
	default:
		result, err := decodeResult(report.Result)
		if err != nil {
			outcome.Error = err.Error()
			break
		}
		outcome.Status, outcome.Result = run.Succeeded, result
	}
	return outcome
}

// describe says why a command did not succeed.
func (s *Sandbox) describe(ending proto.Ending) string {
	if port := listensOn(ending); port != 0 {
		return serverAdvice(port)
	}
	switch ending.Reason {
	case proto.OutOfMemory:
		return s.memoryAdvice()
	case proto.Killed:
		return "the agent was killed by " + ending.Message
	case proto.Raised:
		if ending.Message != "" {
			return ending.Message
		}
	}
	return fmt.Sprintf("the agent exited with code %d", ending.Code)
}

func (s *Sandbox) memoryAdvice() string {
	return fmt.Sprintf("the guest ran out of its %d MiB of memory: raise limits.memory", s.image.MemoryMiB)
}
