package bench

import (
	"context"
	"fmt"
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soukhq/souk/bench/internal/arrivals"
	"github.com/soukhq/souk/bench/internal/report"
	"github.com/soukhq/souk/internal/plumbing/sleep"
	"golang.org/x/sync/errgroup"
)

const (
	maxInFlight = 10_000
	// gatewayRate is gentle, because somebody else may be using the gateway.
	gatewayRate = 2
	// shortestTurn holds many runs, yet is brief beside the drift in a shared machine's speed.
	shortestTurn = 5 * time.Second
)

// openLoop is play, for a timing of one load.
func openLoop(ctx context.Context, name string, load []arrivals.Arrival, take func(wait time.Duration) (sample, error)) (report.Timing, error) {
	recorder := report.NewRecorder(name)
	play(ctx, load, recorder, take)
	return recorder.Timing(), ctx.Err()
}

// play starts each run when it is due, whatever became of the others, and times it from then.
// So a slow host gets no relief, and a late start hides nothing.
func play(ctx context.Context, load []arrivals.Arrival, recorder *report.Recorder, take func(wait time.Duration) (sample, error)) {
	var (
		running  sync.WaitGroup
		inFlight atomic.Int64
		start    = time.Now()
	)
	for _, arrival := range load {
		due := start.Add(arrival.At)
		if sleep.For(ctx, time.Until(due)) != nil {
			break
		}
		if inFlight.Load() >= maxInFlight {
			recorder.Fail(fmt.Errorf("%d runs were already unanswered", maxInFlight))
			continue
		}
		inFlight.Add(1)
		running.Go(func() {
			defer inFlight.Add(-1)
			late := time.Since(due)
			s, err := take(arrival.Wait)
			if err != nil {
				recorder.Fail(err)
				return
			}
			recorder.Add(late+s.took, s.phases)
			recorder.Plot(arrival.At, late+s.took)
		})
	}
	running.Wait()
}

// offer sends a load to a host that is warm and idle.
func (r *rig) offer(ctx context.Context, name string, l *listing, load []arrivals.Arrival) (report.Timing, error) {
	if _, err := invoke(ctx, r.client, l, 0); err != nil {
		return report.Timing{}, err
	}
	r.settle(ctx, patience)
	r.progressf("  %d runs over %s", len(load), load[len(load)-1].At.Round(time.Second))
	return openLoop(ctx, name, load, func(wait time.Duration) (sample, error) { return invoke(ctx, r.client, l, wait) })
}

func (t *trial) keepLoad(ctx context.Context, name string, load []arrivals.Arrival) (report.Timing, error) {
	defer t.dropReadyForks()
	defer t.withReadyForks()()
	timing, err := t.offer(ctx, name, t.listing, load)
	if err != nil {
		return timing, err
	}
	return timing, t.keep(timing)
}

// burst sends all its runs at once.
func (t *trial) burst(ctx context.Context) error {
	if err := t.checkRoom(); err != nil {
		return err
	}
	timing, err := t.keepLoad(ctx, "burst", make([]arrivals.Arrival, t.Forks))
	if err == nil {
		t.figure(report.Figure{
			Name: "burst_answered_in", Label: "A burst, until its last answer", Value: timing.MaxMS / 1000, Unit: "s",
			Basis: fmt.Sprintf("%d of %d runs", timing.Samples, t.Forks),
		})
	}
	return err
}

// replay sends a trace's arrivals, all to the one listing.
func (t *trial) replay(ctx context.Context) error {
	_, err := t.keepLoad(ctx, "trace", t.trace)
	t.figure(report.Figure{
		Name: "trace_rate", Label: "The trace's mean rate", Value: float64(len(t.trace)) / arrivals.Length(t.trace).Seconds(), Unit: "runs/s",
		Basis: fmt.Sprintf("%d runs, and %d in the busiest second", len(t.trace), arrivals.Busiest(t.trace)),
	})
	return err
}

// sustained finds the most that the host can do, and then its latencies at steady rates.
func (t *trial) sustained(ctx context.Context) (err error) {
	rates, capacity := t.Rates, 0.0
	workers := 2 * runtime.NumCPU()
	if t.hasBaselines() {
		err = t.withBare(ctx, workers, func(b *bare) (err error) {
			capacity, err = t.findCapacity(ctx, workers, t.hot(1), subject{name: "floor", take: b.floor})
			return err
		})
	} else if t.private != nil {
		capacity, err = t.findCapacity(ctx, workers, t.hot(1))
	}
	if err == nil && t.private != nil {
		err = t.crowding(ctx)
	}
	if len(rates) == 0 && capacity > 0 {
		rates = []float64{0.5 * capacity, 0.8 * capacity}
	} else if len(rates) == 0 {
		rates = []float64{gatewayRate}
	}
	for i := 0; i < len(rates) && err == nil; i++ {
		load := arrivals.Poisson(rates[i], int(math.Ceil(rates[i]*t.Duration.Seconds())))
		_, err = t.keepLoad(ctx, "at_"+report.Number(rates[i])+"_per_second", load)
	}
	return err
}

// crowd is a hot invoke for each core, all at once. Its sample is their mean.
func (t *trial) crowd() subject {
	return subject{name: report.Crowd, take: func(ctx context.Context) (sample, error) {
		var (
			group errgroup.Group
			sum   atomic.Int64
		)
		for range runtime.NumCPU() {
			group.Go(func() error {
				s, err := invoke(ctx, t.client, t.listing, 0)
				sum.Add(int64(s.took))
				return err
			})
		}
		err := group.Wait()
		return sample{took: time.Duration(sum.Load() / int64(runtime.NumCPU()))}, err
	}}
}

// crowding tells how much of a saturated run's cost is that busy cores slow each other, and not work after its answer.
func (t *trial) crowding(ctx context.Context) error {
	crowd, alone := t.crowd(), t.hot(1)
	crowd.cold, alone.cold = true, true // The host has just been saturated.
	timings, err := t.byTurns(ctx, max(1, min(t.Samples/4, 20)), crowd, alone)
	if err == nil {
		t.ratio(report.Figure{Name: report.Crowding, Label: "A run on every core at once, against one alone"}, 50, timings[0], timings[1])
	}
	return err
}

// findCapacity gives each subject a backlog that never runs out, in the order A B B A again and again,
// and returns the first one's runs a second. The time includes clearing away. Latencies would mean nothing here.
func (t *trial) findCapacity(ctx context.Context, workers int, subjects ...subject) (float64, error) {
	defer t.withReadyForks()()
	recorders, spent := make([]*report.Recorder, len(subjects)), make([]time.Duration, len(subjects))
	for i, s := range subjects {
		recorders[i] = report.NewRecorder(s.name)
		if err := t.takeOne(ctx, s, report.NewRecorder(s.name)); err != nil {
			return 0, err
		}
	}
	turns, cycle := 2*max(1, int(t.Duration/(2*shortestTurn))), 2*len(subjects)
	for turn := range turns * len(subjects) {
		i := min(turn%cycle, cycle-1-turn%cycle)
		start := time.Now()
		saturate(ctx, workers, start.Add(t.Duration/time.Duration(turns)), subjects[i], recorders[i])
		t.dropReadyForks()
		t.settle(ctx, time.Since(start)/10)
		spent[i] += time.Since(start)
	}
	rates := make([]float64, len(subjects))
	for i, recorder := range recorders {
		timing := recorder.Timing()
		if timing.Failed() > 0 || timing.Samples == 0 {
			timing.Name += "_saturated"
			if err := t.keep(timing); err != nil {
				return 0, err
			}
		}
		rates[i] = float64(timing.Samples) / spent[i].Seconds()
	}

	cores := runtime.NumCPU()
	t.figure(report.Figure{Name: "runs_per_second", Label: "The most that the host sustains", Value: rates[0], Unit: "runs/s", Basis: fmt.Sprintf("%d cores", cores)})
	t.figure(report.Figure{Name: report.CPUPerRun, Label: "A run's CPU, all told", Value: 1000 * float64(cores) / rates[0], Unit: "ms", Basis: "cores over that rate"})
	if len(rates) > 1 {
		t.figure(report.Figure{
			Name: "sustained_over_floor", Label: "Sustained runs a second against the floor's", Value: rates[0] / rates[1], Unit: "x", AtLeast: 0.85,
			Basis: fmt.Sprintf("%s over %s, on %d cores for %s each", report.Number(rates[0]), report.Number(rates[1]), cores, t.Duration),
		})
	}
	return rates[0], nil
}

func saturate(ctx context.Context, workers int, until time.Time, s subject, recorder *report.Recorder) {
	var working sync.WaitGroup
	for range workers {
		working.Go(func() {
			for more := true; more; more = time.Now().Before(until) && ctx.Err() == nil {
				if got, err := s.take(ctx); err != nil {
					recorder.Fail(err)
				} else {
					recorder.Add(got.took, got.phases)
				}
			}
		})
	}
	working.Wait()
}
