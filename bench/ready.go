package bench

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/soukhq/souk/bench/internal/report"
	"github.com/soukhq/souk/internal/plumbing/sleep"
	"github.com/soukhq/souk/internal/run"
	souk "github.com/soukhq/souk/sdk/go"
)

// readyPatience outlasts a rehearsal that fails and is tried again.
const readyPatience = 2 * time.Minute

func (s sample) hadReadyFork() bool {
	return slices.ContainsFunc(s.phases, func(phase souk.Phase) bool { return phase.Name == run.ReadyForkPhase })
}

// withReadyForks lets runs have them, as they do outside a benchmark, until end is called.
func (r *rig) withReadyForks() (end func()) {
	if r.private == nil {
		return func() {}
	}
	r.private.Invoker().WithholdReadyForks(false)
	return func() { r.private.Invoker().WithholdReadyForks(true) }
}

// dropReadyForks keeps them from being made, or weighed, in what is measured next.
func (r *rig) dropReadyForks() {
	if r.private != nil {
		r.private.Invoker().DropReadyForks()
	}
}

// ready is the trial's listing in use. It calls until a run has had a ready fork, and needs a private Souk.
func (t *trial) ready(repeat int) subject {
	return subject{name: report.Ready, repeat: repeat, take: func(ctx context.Context) (sample, error) {
		defer t.withReadyForks()()
		for start := time.Now(); time.Since(start) < readyPatience; {
			s, err := invoke(ctx, t.client, t.listing, 0)
			if t.awaitRehearsals(ctx); err != nil || s.hadReadyFork() {
				return s, err
			}
		}
		return sample{}, errors.New("the host made no ready fork for the listing")
	}}
}

// readySubjects is ready, if this Souk keeps ready forks.
func (t *trial) readySubjects(repeat int) []subject {
	if t.private.readyForks == 0 {
		t.notef("invokes with a ready fork are left out: invoker.ready_forks is 0")
		return nil
	}
	return []subject{t.ready(repeat)}
}

// awaitRehearsals returns once the last run is cleared away, and its fork replaced.
func (r *rig) awaitRehearsals(ctx context.Context) {
	for quiet := 0; quiet < 2 && sleep.For(ctx, 10*time.Millisecond) == nil; {
		if quiet++; metric(r.private.Metrics(), "souk_invoker_slots_used")+metric(r.private.Metrics(), "souk_invoker_rehearsing_forks") > 0 {
			quiet = 0
		}
	}
}

// sortByRecord times invokes of a gateway, which cannot be told to withhold its ready forks.
func (t *trial) sortByRecord(ctx context.Context) error {
	s, hot, ready := t.hot(1), report.NewRecorder(report.Hot), report.NewRecorder(report.Ready)
	if err := t.takeOne(ctx, s, report.NewRecorder(s.name)); err != nil {
		return err
	}
	for range t.Samples {
		got, err := s.take(ctx)
		recorder := hot
		if got.hadReadyFork() {
			recorder = ready
		}
		taken := subject{name: s.name, take: func(context.Context) (sample, error) { return got, err }}
		if err := t.takeOne(ctx, taken, recorder); err != nil {
			return err
		}
	}
	t.notef("each invoke is counted by what its record says: a listing in use has few with no ready fork")
	return t.keep(slices.DeleteFunc([]report.Timing{hot.Timing(), ready.Timing()}, func(timing report.Timing) bool { return timing.Samples+timing.Failed() == 0 })...)
}
