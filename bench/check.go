package bench

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/soukhq/souk/bench/internal/arrivals"
	"github.com/soukhq/souk/bench/internal/plan"
	"github.com/soukhq/souk/bench/internal/report"
)

const (
	// partLength is many times as long as a queue takes to form and clear, yet brief beside a shared machine's drift.
	partLength = 6 * time.Second
	// Each gauge takes so many idle samples without a ready fork and with one, and saturates the host for so many runs of each core.
	gaugeHot, gaugeReady, gaugeRunsPerCore = 4, 2, 8
)

// tryByTurns sends a load in parts, and gauges the host between them. Load magnifies any change
// in a host's speed, so costs from another minute would say more of that than of the model.
func (t *trial) tryByTurns(ctx context.Context, load []arrivals.Arrival) (plan.Trial, error) {
	var (
		trial                = plan.Trial{Parts: inParts(load)}
		hot, ready, measured = report.NewRecorder(report.Hot), report.NewRecorder(report.Ready), report.NewRecorder("check")
		crowd                = report.NewRecorder(report.Crowd)
		hits                 atomic.Int64
		readying             mean
	)
	gauge := func() error {
		g, err := t.gauge(ctx, hot, crowd, len(load))
		trial.Gauges = append(trial.Gauges, g)
		return err
	}
	t.progressf("  %d runs in %d parts", len(load), len(trial.Parts))
	err := t.takeOne(ctx, t.hot(1), report.NewRecorder("warm-up"))
	if err == nil {
		err = gauge()
	}
	for i := 0; i < len(trial.Parts) && err == nil; i++ {
		end := t.withReadyForks()
		play(ctx, trial.Parts[i], measured, func(wait time.Duration) (sample, error) {
			s, err := invoke(ctx, t.client, t.listing, wait)
			if err == nil && s.hadReadyFork() {
				hits.Add(1)
			}
			return s, err
		})
		end()
		if t.private.readyForks > 0 {
			t.settle(ctx, patience)
			before := t.readying()
			t.awaitRehearsals(ctx)
			for n := 0; n < min(len(load), gaugeReady) && err == nil; n++ {
				err = t.takeOne(ctx, t.ready(1), ready)
			}
			readying = readying.plus(t.readying().less(before))
		}
		if err == nil {
			err = gauge()
		}
	}
	trial.Hot, trial.Ready, trial.ReadyingMS = hot.Timing(), ready.Timing(), readying.ms()
	trial.Crowd, trial.Measured, trial.Hits = crowd.Timing(), measured.Timing(), int(hits.Load())
	return trial, errors.Join(err, ctx.Err())
}

// inParts cuts a load by time, and has each part begin at 0. A part outlasts its agents many times over, so that as many are alive as would be.
func inParts(load []arrivals.Arrival) (parts [][]arrivals.Arrival) {
	var waits time.Duration
	for _, arrival := range load {
		waits += arrival.Wait / time.Duration(len(load))
	}
	for len(load) > 0 {
		first := load[0].At
		n, _ := slices.BinarySearchFunc(load, first+max(partLength, 4*waits), func(a arrivals.Arrival, end time.Duration) int { return int(a.At - end) })
		part := slices.Clone(load[:n])
		for i := range part {
			part[i].At -= first
		}
		parts, load = append(parts, part), load[n:]
	}
	return parts
}

// gauge leaves the host idle, with no ready fork.
func (t *trial) gauge(ctx context.Context, hot, crowd *report.Recorder, most int) (g plan.Gauge, err error) {
	t.dropReadyForks()
	t.settle(ctx, patience)
	var idle mean
	alone := subject{name: report.Hot, take: func(ctx context.Context) (sample, error) {
		s, err := invoke(ctx, t.client, t.listing, 0)
		if err == nil {
			idle = idle.plus(mean{s.took.Seconds(), 1})
		}
		return s, err
	}}
	for i := 0; i < min(most, gaugeHot) && err == nil; i++ {
		if err = t.takeOne(ctx, alone, hot); err == nil && i%2 == 0 {
			err = t.takeOne(ctx, t.crowd(), crowd)
		}
	}
	if g.IdleMS = idle.ms(); err == nil {
		g.CPUMS, err = t.saturatedCPU(ctx, min(most, gaugeRunsPerCore*runtime.NumCPU()))
	}
	return g, err
}

// saturatedCPU is the cores over the rate, as findCapacity has it. So short a turn is mostly its beginning and
// its end, so the rate comes by Little's law from runs that had the host saturated for as long as they lasted.
func (t *trial) saturatedCPU(ctx context.Context, runs int) (ms float64, err error) {
	var (
		workers           = 2 * runtime.NumCPU()
		begun, timed, sum atomic.Int64
		group, running    = errgroup.WithContext(ctx)
	)
	for range workers {
		group.Go(func() error {
			for timed.Load() < int64(runs) {
				n := int(begun.Add(1)) - workers
				s, err := invoke(running, t.client, t.listing, 0)
				if err != nil {
					return fmt.Errorf("saturate the host: %w", err)
				} else if n > 0 && n <= runs {
					sum.Add(int64(s.took))
					timed.Add(1)
				}
			}
			return nil
		})
	}
	err = group.Wait()
	t.settle(ctx, 3*time.Duration(sum.Load())/time.Duration(runs))
	return milliseconds(time.Duration(sum.Load())) / float64(runs*workers) * float64(runtime.NumCPU()), err
}

// A mean is of some times.
type mean struct{ seconds, count float64 }

func (m mean) plus(other mean) mean { return mean{m.seconds + other.seconds, m.count + other.count} }
func (m mean) less(other mean) mean { return mean{m.seconds - other.seconds, m.count - other.count} }
func (m mean) ms() float64          { return 1000 * m.seconds / max(m.count, 1) }

// readying is of the times that a private Souk has taken to make its ready forks.
func (r *rig) readying() mean {
	families, _ := r.private.Metrics().Gather() // It returns what it can.
	for _, family := range families {
		if family.GetName() == "souk_invoker_ready_fork_seconds" {
			times := family.GetMetric()[0].GetHistogram()
			return mean{times.GetSampleSum(), float64(times.GetSampleCount())}
		}
	}
	return mean{}
}
