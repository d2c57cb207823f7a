package bench

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/soukhq/souk/bench/internal/arrivals"
	"github.com/soukhq/souk/bench/internal/plan"
	"github.com/soukhq/souk/bench/internal/report"
)

const (
	// partLength is many times as long as a queue takes to form and clear, yet brief beside a shared machine's drift.
	partLength = 6 * time.Second
	// Each gauge takes so many idle samples without a ready fork and with one, and saturates the host for so many runs of each core.
	gaugeHot, gaugeReady, gaugeRunsPerCore = 5, 2, 10
)

// tryByTurns sends a load in parts, and gauges the host between them. Load magnifies any change
// in a host's speed, so costs from another minute would say more of that than of the model.
func (t *trial) tryByTurns(ctx context.Context, load []arrivals.Arrival) (plan.Trial, error) {
	var (
		trial                = plan.Trial{Parts: inParts(load)}
		hot, ready, measured = report.NewRecorder(report.Hot), report.NewRecorder(report.Ready), report.NewRecorder("check")
		hits                 atomic.Int64
		readying             mean
	)
	gauge := func() error {
		g, err := t.gauge(ctx, hot, min(len(load), gaugeHot), min(len(load), gaugeRunsPerCore*runtime.NumCPU()))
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
			for n := 0; n < gaugeReady && err == nil; n++ {
				err = t.takeOne(ctx, t.ready(1), ready)
			}
			readying = readying.plus(t.readying().less(before))
		}
		if err == nil {
			err = gauge()
		}
	}
	trial.Hot, trial.Ready, trial.ReadyingMS = hot.Timing(), ready.Timing(), readying.ms()
	trial.Measured, trial.Hits = measured.Timing(), int(hits.Load())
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
func (t *trial) gauge(ctx context.Context, hot *report.Recorder, samples, saturating int) (g plan.Gauge, err error) {
	t.dropReadyForks()
	t.settle(ctx, patience)
	var idle mean
	for i := 0; i < samples && err == nil; i++ {
		err = t.takeOne(ctx, subject{name: report.Hot, take: func(ctx context.Context) (sample, error) {
			s, err := invoke(ctx, t.client, t.listing, 0)
			if err == nil {
				idle = idle.plus(mean{s.took.Seconds(), 1})
			}
			return s, err
		}}, hot)
	}
	if g.IdleMS = idle.ms(); err == nil {
		g.CPUMS, err = t.saturatedCPU(ctx, time.Duration(g.IdleMS*float64(time.Millisecond))*time.Duration(saturating)/time.Duration(runtime.NumCPU()))
	}
	return g, err
}

// saturatedCPU is the cores over the rate, as findCapacity has it. So short a turn is not charged the cores that are idle while it ends.
func (t *trial) saturatedCPU(ctx context.Context, length time.Duration) (ms float64, err error) {
	recorder, start := report.NewRecorder("saturated"), time.Now()
	ending := make(chan float64, 1)
	time.AfterFunc(length, func() { ending <- idleSeconds() })
	saturate(ctx, 2*runtime.NumCPU(), start.Add(length), t.hot(1), recorder)
	t.settle(ctx, length/4)
	idleBefore := <-ending
	coreSeconds := time.Since(start).Seconds()*float64(runtime.NumCPU()) - (idleSeconds() - idleBefore)
	timing := recorder.Timing()
	if timing.Samples == 0 {
		return 0, fmt.Errorf("saturate the host: %s", timing.FirstError)
	}
	return 1000 * coreSeconds / float64(timing.Samples), nil
}

// idleSeconds adds up the time for which this process's cores have had nothing to do.
func idleSeconds() (seconds float64) {
	var ours unix.CPUSet
	proc, err := procfs.NewDefaultFS()
	if err != nil || unix.SchedGetaffinity(0, &ours) != nil {
		return 0 // No core is then taken to have been idle.
	}
	stat, _ := proc.Stat()
	for core, times := range stat.CPU {
		if ours.IsSet(int(core)) {
			seconds += times.Idle + times.Iowait
		}
	}
	return seconds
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
