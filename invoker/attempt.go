package invoker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/internal/machine/sandbox"
	"github.com/soukhq/souk/internal/reach/egress"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	"github.com/soukhq/souk/invoker/internal/journal"
)

const tailBytes = 8000

// An attempt is this host's turn at a run: one offer that it took.
type attempt struct {
	server *Server
	offer  wire.Offer
	input  []byte
	log    *slog.Logger
	phases phases

	// ctx ends when the run is stopped, with a *stopped as the cause.
	ctx  context.Context
	stop context.CancelCauseFunc
	// dequeued is set by whichever comes first: the run's turn, or a drain.
	dequeued atomic.Bool
	// over is set once a turn's agent has answered, while its guest is yet to be paused.
	over atomic.Bool
	// cut is closed once the agent can reach nothing outside its VM, for good.
	cut chan struct{}
	// halted is closed, by halt, once the run's VM is gone or is frozen as evidence.
	halted chan struct{}
	halt   func()
	// reported is closed once a gateway has stored the run's end, or none ever will.
	reported chan struct{}

	// incarnation is the name under which it claims the run.
	incarnation string
	// claimed is when the run's token was minted, by this host's clock.
	claimed time.Time
	journal *journal.Journal
	fork    *fork
	// egress is set once the run's network is armed.
	egress atomic.Pointer[egress.Session]

	// carried came with the machine, if the fork was resumed from one, and woken is set once the attempt has acted on it.
	carried carried
	woken   bool
	// token is the one that the guest has.
	token string
	waits *waits
	// shares numbers what it tells the gateways of its part in a tree.
	shares atomic.Int64
	// pausing is set from when a waiting guest is asked to pause until it goes on.
	pausing atomic.Bool
}

// stopped is the host's reason to end a run early.
type stopped struct{ run.Ending }

func (s *stopped) Error() string { return cmp.Or(s.Ending.Error, "the run was "+string(s.Status)) }

func (s *Server) newAttempt(ctx context.Context, offer wire.Offer) *attempt {
	a := &attempt{server: s, offer: offer, input: offer.Input, log: s.log.With("run", offer.ID), phases: phases{metrics: s.metrics}, cut: make(chan struct{})}
	a.reported, a.halted = make(chan struct{}), make(chan struct{})
	if a.waits, a.incarnation = newWaits(), s.incarnation; offer.Resumes {
		a.incarnation = rand.Text()
	}
	a.halt = sync.OnceFunc(func() { close(a.halted) })
	a.ctx, a.stop = context.WithCancelCause(ctx)
	return a
}

// serve is the steps of one attempt, from the queue to the teardown.
func (a *attempt) serve(ticket *ticket) {
	defer trace.SpanFromContext(a.ctx).End()
	defer a.stop(nil)
	defer a.halt()
	if !a.awaitTurn(ticket) || !a.openJournal() {
		a.leave()
		return
	}
	defer a.tearDown()
	begin := a.forkAndClaim
	if a.offer.Resumes {
		begin = a.claimAndResume
	} else if a.offer.Turn != nil {
		begin = a.beginTurn
	}
	granted, err := begin()
	if errors.Is(err, errNotOurs) {
		a.log.Debug("leaving a run", "cause", err)
		a.leave()
		return
	}
	a.report()

	var finish wire.Finish
	var suspension *wire.Suspension
	if err == nil {
		finish, suspension, err = a.execute(granted)
	}
	close(a.cut)
	if err != nil {
		suspension = a.handBack(err)
	}
	if suspension != nil {
		a.suspended(*suspension, finish)
		return
	}
	finish = a.judge(finish, err)
	if err == nil && granted.KeepMachine && (finish.Suspicious || a.journal.Suspect()) {
		defer a.keep(a.freeze(granted.RecordingKey))
	}
	a.finish(finish)
}

// awaitTurn reports whether the run got its slot before it was stopped or withdrawn.
func (a *attempt) awaitTurn(ticket *ticket) bool {
	defer a.phases.begin(a.ctx, "queue")()
	select {
	case <-ticket.admitted:
		return a.ctx.Err() == nil && a.dequeued.CompareAndSwap(false, true)
	case <-a.ctx.Done():
		return false
	}
}

// withdraw gives up a run that is still waiting, which a gateway will then offer
// elsewhere. It leaves alone one whose turn has come.
func (a *attempt) withdraw() {
	if a.dequeued.CompareAndSwap(false, true) {
		a.stop(nil)
	}
}

// leave drops an attempt that was never claimed, so there is nothing to report.
func (a *attempt) leave() {
	close(a.cut)
	var err error
	if a.journal != nil {
		err = a.journal.Remove()
	}
	a.putAway(err)
}

// openJournal comes before the claim, so that every claimed run can be recovered.
func (a *attempt) openJournal() bool {
	var err error
	if a.journal, err = journal.Create(a.server.cfg.SpoolDir, journalName(a.offer)); err != nil {
		a.log.Error("leaving a run that cannot be recorded", "error", err)
	}
	return err == nil
}

// forkAndClaim restores the VM while it claims the run, so that the caller waits
// for only the slower. The agent stays parked until both have succeeded.
func (a *attempt) forkAndClaim() (wire.ClaimReply, error) {
	ctx, cancel := context.WithTimeout(a.ctx, startTimeout)
	defer cancel()

	var (
		granted  wire.ClaimReply
		claimErr error
		claiming sync.WaitGroup
	)
	claiming.Go(func() {
		if granted, claimErr = a.firstClaim(ctx); claimErr != nil {
			cancel()
		}
	})
	forkErr := a.restore(ctx, a.wakeOrFork)
	if forkErr != nil && !errors.Is(ctx.Err(), context.Canceled) {
		a.log.Error("cannot fork the image", "snapshot", a.offer.SnapshotDigest, "error", forkErr)
	}
	claiming.Wait()
	switch {
	case claimErr != nil:
		return wire.ClaimReply{}, claimErr
	case forkErr != nil:
		return wire.ClaimReply{}, forkErr
	}
	if err := a.deliverFiles(""); err != nil {
		return wire.ClaimReply{}, err
	}
	if a.tokenIsStale() {
		return a.claim(a.ctx)
	}
	return granted, nil
}

// task is what wakes the agent, but for its deadline.
func (a *attempt) task(token string, output guestlink.Output) guestlink.Task {
	offer := a.offer
	task := guestlink.Task{
		Identity: offer.Identity,
		Seed:     guestlink.NewSeed(),
		Env:      offer.Manifest.SettingsEnv(offer.Settings),
		Input:    a.input,
		Output:   output,
	}
	if offer.Turn != nil {
		task.Session = offer.Turn.Session
	}
	if offer.Manifest.RunToken {
		maps.Copy(task.Env, sandbox.TokenEnv(token))
	}
	return task
}

// judge settles a run's status. What the host knows outranks what the guest made of it.
func (a *attempt) judge(finish wire.Finish, failure error) wire.Finish {
	if failure != nil || finish.Status == run.Failed && (finish.ExitCode == nil || finish.Suspicious) {
		a.server.cfg.Images.Recheck(a.offer.SnapshotDigest)
	}
	interrupted := failure != nil || finish.Status == run.Cancelled
	if stop, ok := errors.AsType[*stopped](context.Cause(a.ctx)); ok && interrupted {
		finish.Status, finish.Error = stop.Status, stop.Error()
	} else if failure != nil {
		finish.Status, finish.Error = run.Failed, fmt.Sprintf("the run could not start: %v", failure)
	}
	if err := a.fork.imageErr(); err != nil {
		// The guest was given a read error, so neither its result nor its crash is its own.
		finish.Ending, finish.Suspicious = run.Ending{Status: run.Failed, Error: unreadable(err).Error()}, false
	}
	return finish
}

// finish hands the run's end to the journal, which answers the caller.
func (a *attempt) finish(finish wire.Finish) {
	finish.Phases = a.phases.list()
	a.journal.Finish(finish)

	a.server.metrics.runs.WithLabelValues(string(finish.Status)).Inc()
	span := trace.SpanFromContext(a.ctx)
	span.SetAttributes(attribute.String("souk.status", string(finish.Status)))
	if finish.Status != run.Succeeded {
		span.SetStatus(codes.Error, string(finish.Status))
	}
	// An agent's error may hold a tenant's data, so it stays out of logs and traces.
	a.log.Info("run ended", "status", finish.Status, "listing", a.offer.Listing, "version", a.offer.Version,
		"tenant", a.offer.Tenant, "duration_ms", finish.Usage.DurationMS)
}
