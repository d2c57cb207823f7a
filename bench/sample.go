package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/soukhq/souk/bench/internal/report"
	souk "github.com/soukhq/souk/sdk/go"
)

// hopeless is how many failures, with no success, end a suite.
const hopeless = 3

// A sample is the time from one request to its verified result.
type sample struct {
	took   time.Duration
	phases []souk.Phase
	// run is set if there is a record of it.
	run *souk.Run
}

// A subject is one way to get a result.
type subject struct {
	name string
	take func(context.Context) (sample, error)
	// repeat is how many samples it gives in each round, if not one.
	repeat int
	// cold ones get no warm-up, and light ones leave the host nothing to finish.
	cold, light bool
}

// invoke is as a tenant makes it: through the SDK, over HTTP, on record.
func invoke(ctx context.Context, client *souk.Client, l *listing, wait time.Duration) (sample, error) {
	q, start := l.ask(wait), time.Now()
	run, err := client.Invoke(ctx, l.name, q.input, nil)
	if err != nil {
		return sample{}, err
	}
	return q.judge(run, start)
}

// judge checks a run that has ended, and stops the clock.
func (q question) judge(run *souk.Run, start time.Time) (sample, error) {
	if run.Status != souk.StatusSucceeded {
		return sample{}, &souk.RunError{Run: run}
	}
	err := q.verify(run.ID, run.Result)
	took := time.Since(start)
	// What the record does not cover: the request's way in, the last commit and the answer's way out.
	api := souk.Phase{Name: "api", DurationMS: milliseconds(took - run.EndedAt.Sub(run.CreatedAt))}
	return sample{took - q.wait, append(run.Phases, api), run}, err
}

func hot(name string, client *souk.Client, l *listing) subject {
	return subject{name: name, take: func(ctx context.Context) (sample, error) { return invoke(ctx, client, l, 0) }}
}

// hot is the trial's listing on a host that holds its image, and has no ready fork.
func (t *trial) hot(repeat int) subject {
	s := hot(report.Hot, t.client, t.listing)
	s.repeat = repeat
	return s
}

// byTurns samples the subjects in rounds, so that drift in the host's speed falls on all alike,
// and reverses their order in every other round. Each timing that it returns has a sample.
func (t *trial) byTurns(ctx context.Context, rounds int, subjects ...subject) ([]report.Timing, error) {
	recorders := make([]*report.Recorder, len(subjects))
	for i, s := range subjects {
		recorders[i] = report.NewRecorder(s.name)
		if !s.cold {
			// Dropped, so that no timing pays for a cold page cache.
			if err := t.takeOne(ctx, s, report.NewRecorder(s.name)); err != nil {
				return nil, err
			}
		}
	}
	said := time.Now()
	for round := range rounds {
		if time.Since(said) > 15*time.Second {
			said = time.Now()
			t.progressf("  %d of %d", round, rounds)
		}
		for i := range subjects {
			if round%2 == 1 {
				i = len(subjects) - 1 - i
			}
			for range max(subjects[i].repeat, 1) {
				if err := t.takeOne(ctx, subjects[i], recorders[i]); err != nil {
					return nil, err
				}
			}
		}
	}
	timings := make([]report.Timing, len(subjects))
	for i, recorder := range recorders {
		timings[i] = recorder.Timing()
	}
	return timings, t.keep(timings...)
}

// takeOne counts a failure, and returns it only if there is no point in going on.
// A wrong result is returned at once, since a warm-up's recorder is dropped.
func (r *rig) takeOne(ctx context.Context, s subject, recorder *report.Recorder) error {
	got, err := s.take(ctx)
	if err == nil {
		recorder.Add(got.took, got.phases)
	} else {
		recorder.Fail(err)
	}
	if samples, failed := recorder.Counts(); samples == 0 && failed >= hopeless || errors.Is(err, report.ErrWrongResult) {
		return fmt.Errorf("%s: %w", s.name, err)
	}
	if !s.light {
		r.settle(ctx, 3*got.took)
	}
	return ctx.Err()
}

// keep adds timings to the results, and fails if one has nothing but failures.
func (t *trial) keep(timings ...report.Timing) error {
	t.results.Timings = append(t.results.Timings, timings...)
	for _, timing := range timings {
		if timing.Samples == 0 {
			return fmt.Errorf("%s: %s", timing.Name, timing.FirstError)
		}
	}
	return nil
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

func mebibytes[T int64 | uint64 | float64](bytes T) float64 { return float64(bytes) / (1 << 20) }

// stopwatch splits one sample into phases.
type stopwatch struct {
	sample
	start time.Time
}

func startStopwatch() *stopwatch { return &stopwatch{start: time.Now()} }

// lap ends a phase at the given time.
func (w *stopwatch) lap(name string, end time.Time) {
	total := end.Sub(w.start)
	w.phases = append(w.phases, souk.Phase{Name: name, DurationMS: milliseconds(total - w.took)})
	w.took = total
}
