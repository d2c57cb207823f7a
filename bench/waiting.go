package bench

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/soukhq/souk/bench/internal/report"
	"github.com/soukhq/souk/internal/plumbing/sleep"
	souk "github.com/soukhq/souk/sdk/go"
)

// waiting sets the rest of a suspended run, from its answer, beside the whole of a hot invoke.
func (t *trial) waiting(ctx context.Context) error {
	timings, err := t.byTurns(ctx, t.Samples, t.hot(1), subject{name: "answer", take: func(ctx context.Context) (sample, error) {
		run, err := t.suspendedRun(ctx)
		if err != nil {
			return sample{}, err
		}
		t.settle(ctx, patience)
		return t.answer(ctx, run)
	}})
	if err != nil {
		return err
	}
	t.ratio(report.Figure{Name: "answer_over_hot", Label: "From an answer to a suspended run's result, against a hot invoke", AtMost: 1.5}, 50, timings[1], timings[0])
	if t.private == nil {
		return nil
	}
	return t.atRest(ctx, "waiting run", func(ctx context.Context) (func(context.Context) error, error) {
		run, err := t.suspendedRun(ctx)
		return func(ctx context.Context) error { return t.release(ctx, []string{run.ID}) }, err
	})
}

// suspendedRun starts a run that asks for its nonce, and returns once it is stored.
func (t *trial) suspendedRun(ctx context.Context) (*souk.Run, error) {
	run, err := t.client.Start(ctx, t.listing.name, map[string]bool{"ask": true}, nil)
	for err == nil && (run.Waiting == nil || !run.Waiting.Suspended) {
		if run.Status.Done() {
			return nil, &souk.RunError{Run: run}
		}
		if err = sleep.For(ctx, 50*time.Millisecond); err == nil {
			run, err = t.client.Run(ctx, run.ID)
		}
	}
	return run, err
}

func (t *trial) answer(ctx context.Context, suspended *souk.Run) (sample, error) {
	q, start := t.listing.ask(0), time.Now()
	if _, err := t.client.Answer(ctx, suspended.ID, suspended.Waiting.ID, q.input); err != nil {
		return sample{}, err
	}
	run, err := t.client.Wait(ctx, suspended.ID)
	if err != nil {
		return sample{}, err
	}
	s, err := q.judge(run, start)
	s.phases = nil // The record's are of both attempts.
	return s, err
}

// atRest measures what Souk keeps for many things that store leaves stored. Its end removes one.
func (t *trial) atRest(ctx context.Context, what string, store func(context.Context) (end func(context.Context) error, err error)) (err error) {
	before, err := t.settledFootprint(ctx, 0, footprint{})
	if err != nil {
		return err
	}
	ends := make([]func(context.Context) error, t.Idle)
	defer func() {
		for _, end := range ends {
			if end != nil {
				err = errors.Join(err, end(ctx))
			}
		}
	}()
	t.progressf("  storing %d %ss", t.Idle, what)
	storing, failed := errgroup.WithContext(ctx)
	storing.SetLimit(runtime.NumCPU())
	for i := 0; i < len(ends) && failed.Err() == nil; i++ {
		storing.Go(func() error {
			end, err := store(ctx)
			if err == nil {
				ends[i] = end
			}
			return err
		})
	}
	if err := storing.Wait(); err != nil {
		return err
	}
	after, err := t.settledFootprint(ctx, 0, footprint{})
	if err != nil {
		return err
	}

	basis, size := fmt.Sprintf("%d stored", t.Idle), needs(t.Idle, fullIdle, what+"s")
	held := max(0, after.processes-before.processes) + int(metric(t.private.Metrics(), "souk_invoker_slots_used"))
	t.figure(report.Figure{Name: "held_at_rest", Label: fmt.Sprintf("Processes and slots that %ss hold", what), Value: float64(held), None: true, Basis: basis, Needs: size})
	t.figure(report.Figure{
		Name: "memory_at_rest", Label: fmt.Sprintf("Growth of all Souk's private memory for each %s", what), Unit: "KiB",
		Value: max(0, mebibytes(after.private)-mebibytes(before.private)) * 1024 / float64(t.Idle),
		Basis: fmt.Sprintf("%s MiB with none and %s with %d, the gateway's included", report.Number(mebibytes(before.private)), report.Number(mebibytes(after.private)), t.Idle),
	})
	return nil
}
