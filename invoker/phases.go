package invoker

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/trace"

	"github.com/soukhq/souk/internal/run"
)

var tracer = otel.Tracer("github.com/soukhq/souk/invoker")

// phases times the steps of one run, for its record, the metrics and the trace.
type phases struct {
	metrics *metrics

	mu   sync.Mutex
	done []run.Phase
	// partial means that there were earlier attempts, whose phases this host was never told.
	partial atomic.Bool
}

// begin starts a phase, and returns the function that ends it.
func (p *phases) begin(ctx context.Context, name string) (end func()) {
	start := time.Now()
	return func() { p.add(ctx, name, start, time.Since(start)) }
}

func (p *phases) add(ctx context.Context, name string, start time.Time, took time.Duration) {
	_, span := tracer.Start(ctx, name, trace.WithTimestamp(start))
	span.End(trace.WithTimestamp(start.Add(took)))
	p.metrics.phases.WithLabelValues(name).Observe(took.Seconds())
	p.mu.Lock()
	defer p.mu.Unlock()
	p.done = append(p.done, run.Phase{Name: name, DurationMS: milliseconds(took)})
}

// follow puts the phases of the run's earlier attempts first.
func (p *phases) follow(earlier []run.Phase) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.done = slices.Concat(earlier, p.done)
}

// list gives each phase once, with the sum of its times. A partial list would replace the record's, so it gives none.
func (p *phases) list() (sums []run.Phase) {
	if p.partial.Load() {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, phase := range p.done {
		if i := slices.IndexFunc(sums, func(sum run.Phase) bool { return sum.Name == phase.Name }); i >= 0 {
			sums[i].DurationMS += phase.DurationMS
		} else {
			sums = append(sums, phase)
		}
	}
	return sums
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
