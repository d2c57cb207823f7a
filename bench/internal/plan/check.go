package plan

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/soukhq/souk/bench/internal/arrivals"
	"github.com/soukhq/souk/bench/internal/report"
)

// replays is how often a check's arrivals are simulated, with other draws of each run's cost.
const replays = 40

// Check sets the model beside a real host that was given the same arrivals.
type Check struct {
	Runs    int          `json:"runs"`
	Failed  int          `json:"failed"`
	Seconds float64      `json:"seconds"`
	Errors  []Comparison `json:"errors"`
	// Busy is the share of its cores that the load would have taken with no ready forks, at the costs measured beside it.
	Busy float64 `json:"busy"`
	// PredictedReady and MeasuredReady are the shares of the runs that had a ready fork.
	PredictedReady float64 `json:"predicted_ready"`
	MeasuredReady  float64 `json:"measured_ready"`
	// Idle sets the report's idle host beside this one. It is the host's drift, and not the model's error.
	Idle Comparison `json:"idle"`
}

// Comparison is the model's error at one percentile. A negative one is optimistic.
type Comparison struct {
	Percentile   float64 `json:"percentile"`
	PredictedMS  float64 `json:"predicted_ms"`
	MeasuredMS   float64 `json:"measured_ms"`
	ErrorPercent float64 `json:"error_percent"`
	// FromReportMS is predicted from the report's costs, as the plan is, and so has the host's drift in it too.
	FromReportMS float64 `json:"from_report_ms,omitempty"`
}

// A Gauge is what a run cost a host at one moment.
type Gauge struct {
	// IdleMS is the mean latency with no ready fork, and CPUMS a run's cost at saturation.
	IdleMS, CPUMS float64
}

// Trial is what a host did with a load that came in parts, each of which found it idle and with no ready fork.
type Trial struct {
	Parts [][]arrivals.Arrival
	// Gauges were taken before each part, and after the last.
	Gauges []Gauge
	// Hot, Ready and Crowd are all the latencies taken then, and ReadyingMS the mean time to make a ready fork.
	Hot, Ready, Crowd report.Timing
	ReadyingMS        float64

	Measured report.Timing
	// Hits counts the measured runs that had a ready fork.
	Hits int
}

// HostLoad returns the start of what one of the plan's hosts would be sent, but all for one listing.
func (p *Plan) HostLoad(length time.Duration) []arrivals.Arrival {
	if p.goal.Trace == nil {
		rate := p.Rate / float64(p.Hosts)
		return p.goal.withWaits(arrivals.Poisson(rate, int(math.Ceil(min(rate*length.Seconds(), mostRuns)))))
	}
	load := slices.MaxFunc(p.goal.share(p.Hosts, 1), func(a, b []arrivals.Arrival) int { return len(a) - len(b) })
	first := load[0].At
	for i := range load {
		load[i].At, load[i].App = load[i].At-first, 0
	}
	return slices.DeleteFunc(load, func(a arrivals.Arrival) bool { return a.At > length })
}

// Compare predicts each part of a trial from the costs on either side of it, and records how far that is from what happened.
func (p *Plan) Compare(trial Trial) error {
	if trial.Measured.Samples == 0 {
		return errors.New("every run of the check failed: " + trial.Measured.FirstError)
	}
	var (
		costs                 Costs
		meanIdleMS, workMS    float64
		predicted, fromReport outcome
	)
	costs.readLatencies(&trial.Hot, &trial.Ready, trial.ReadyingMS)
	costs.Crowding = trial.Crowd.P50MS / max(trial.Hot.P50MS, 0.001)
	for _, gauge := range trial.Gauges {
		meanIdleMS += gauge.IdleMS / float64(len(trial.Gauges))
	}
	c := &Check{Failed: trial.Measured.Failed(), MeasuredReady: float64(trial.Hits) / float64(trial.Measured.Samples)}
	for i, load := range trial.Parts {
		before, after := trial.Gauges[i], trial.Gauges[i+1]
		costs.CPUMS = (before.CPUMS + after.CPUMS) / 2
		then := p.host(costs).slowed((before.IdleMS + after.IdleMS) / 2 / meanIdleMS)
		for seed := range uint64(replays) {
			predicted.add(then.simulate(load, seed*uint64(len(trial.Parts))+uint64(i)))
			fromReport.add(p.host(p.Costs).simulate(load, seed*uint64(len(trial.Parts))+uint64(i)))
		}
		c.Runs, c.Seconds, workMS = c.Runs+len(load), c.Seconds+arrivals.Length(load).Seconds(), workMS+costs.CPUMS*float64(len(load))
	}
	for _, percentile := range slices.Compact(slices.Sorted(slices.Values([]float64{50, 90, p.Percentile}))) {
		comparison := compare(percentile, predicted, trial.Measured)
		comparison.FromReportMS = fromReport.ms(percentile)
		c.Errors = append(c.Errors, comparison)
	}
	c.Busy, c.PredictedReady = workMS/1000/c.Seconds/float64(p.goal.Cores), predicted.hitShare()
	c.Idle = compare(50, outcome{latencies: p.Costs.alone}, trial.Hot)
	p.Check = c
	return nil
}

// slowed is the host with its idle times multiplied.
func (h host) slowed(by float64) host {
	times := func(latencies []float64) []float64 {
		latencies = slices.Clone(latencies)
		for i := range latencies {
			latencies[i] *= by
		}
		return latencies
	}
	h.alone, h.ready, h.readying = times(h.alone), times(h.ready), h.readying*by
	return h
}

func compare(percentile float64, predicted outcome, measured report.Timing) Comparison {
	c := Comparison{Percentile: percentile, PredictedMS: predicted.ms(percentile), MeasuredMS: measured.Histogram.MS(percentile)}
	c.ErrorPercent = 100 * (c.PredictedMS/max(c.MeasuredMS, 0.001) - 1)
	return c
}
