package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/soukhq/souk/bench/internal/report"
	"github.com/soukhq/souk/internal/plumbing/misuse"
)

// Costs are what a report says of one listing. Sizes are 0 where it says nothing.
type Costs struct {
	CPUMS float64 `json:"cpu_ms_per_run"`
	// ForkMiB is what a live run takes, and LimitMiB what admission counts for it.
	ForkMiB  float64 `json:"mib_per_live_run"`
	LimitMiB float64 `json:"limit_mib"`
	// ImageMiB is a listing's own room in a cache, and BaseMiB the room that all share.
	ImageMiB   float64 `json:"image_mib"`
	BaseMiB    float64 `json:"base_mib"`
	FetchedMiB float64 `json:"fetched_mib"`
	// Crowding is how many times longer a run takes while every core has one.
	Crowding float64 `json:"crowding"`
	// ReadyingMS is the time to make a ready fork, and 0 if the host made none.
	ReadyingMS float64 `json:"ms_to_make_a_ready_fork"`

	alone, ready []float64
	starting     float64
}

// readLatencies takes an idle host's. ready may be nil.
func (c *Costs) readLatencies(hot, ready *report.Timing, readyingMS float64) {
	seconds := func(timing *report.Timing) (latencies []float64) {
		for _, ms := range timing.Histogram.Spread(1000) {
			latencies = append(latencies, max(ms, 0.001)/1000)
		}
		return latencies
	}
	if c.alone = seconds(hot); ready != nil && ready.Samples > 0 && readyingMS > 0 {
		c.ready, c.ReadyingMS = seconds(ready), readyingMS
	}
	for _, phase := range hot.Phases {
		if phase.Name == "restore" || phase.Name == "resume" {
			c.starting = min(c.starting+phase.DurationMS/max(hot.P50MS, 0.001), 1)
		}
	}
}

// chooseListing takes the report's only listing, or else its small one, if none is named.
func chooseListing(r *report.Report, name string) (string, error) {
	var measured []string
	for _, s := range r.Suites {
		if hot := s.Timing(report.Hot); s.Name == report.HotFork && hot != nil && hot.Samples > 0 {
			measured = append(measured, s.Listing)
		}
	}
	switch {
	case len(measured) == 0:
		return "", fmt.Errorf("the report has no hot invokes: run `souk bench --suite %s,%s,%s`", report.HotFork, report.Sustained, report.Density)
	case name == "" && len(measured) == 1:
		return measured[0], nil
	case slices.Contains(measured, cmp.Or(name, "small")):
		return cmp.Or(name, "small"), nil
	}
	return "", misuse.Errorf("choose with --listing among those whose hot invokes the report has: %s", strings.Join(measured, ", "))
}

func (p *Plan) readCosts(r *report.Report) error {
	hot, density := r.Suite(report.HotFork, p.Listing), r.Suite(report.Density, p.Listing)
	p.Costs = Costs{
		CPUMS:    r.Suite(report.Sustained, p.Listing).Value(report.CPUPerRun),
		Crowding: r.Suite(report.Sustained, p.Listing).Value(report.Crowding),
		ForkMiB:  cmp.Or(density.Value(report.PrivateMemory), density.Value(report.PeakMemory)),
		LimitMiB: hot.Value(report.MemoryLimit), ImageMiB: hot.Value(report.ImageSize), BaseMiB: hot.Value(report.BaseSize),
		FetchedMiB: r.Suite(report.ColdHost, p.Listing).Value(report.FetchedSize),
	}
	c := &p.Costs
	c.readLatencies(hot.Timing(report.Hot), hot.Timing(report.Ready), hot.Value(report.ReadyingTime))
	if c.CPUMS <= 0 {
		c.CPUMS = hot.Value(report.HypervisorCPUPerRun)
		p.notef("The report has no saturated host, so the CPU of a run is its hypervisor's alone, and the plan errs on the small side.")
	}
	switch {
	case c.CPUMS <= 0:
		return fmt.Errorf("the report has no CPU for a run of %s: run `souk bench --suite %s`", p.Listing, report.Sustained)
	case c.ForkMiB <= 0:
		return fmt.Errorf("the report has no memory for a run of %s: run `souk bench --suite %s`", p.Listing, report.Density)
	case c.ImageMiB == 0:
		p.notef("A gateway does not tell the sizes of images, so the cache is left out.")
	}
	return nil
}
