package plan

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/soukhq/souk/bench/internal/report"
)

// String is the plan for people.
func (p *Plan) String() string {
	size := func(mib float64) string { return humanize.IBytes(uint64(mib * (1 << 20))) }
	each := p.Each
	load := fmt.Sprintf("%s runs a second of %s", report.Number(p.Rate), p.Listing)
	if p.PeakRate != p.Rate {
		load += fmt.Sprintf(", and %s in the busiest", report.Number(p.PeakRate))
	}
	sizing := report.Table{
		{"Load", load},
		{"A run costs", fmt.Sprintf("%s of CPU, and %s while it lives", report.Time(p.Costs.CPUMS), size(p.Costs.ForkMiB))},
		{"Hosts", fmt.Sprintf("%s of %d cores and %s, %.0f%% busy", humanize.Comma(int64(p.Hosts)), each.Cores, size(each.MemoryMiB), 100*each.Busy)},
		{"Latency", fmt.Sprintf("%s at p%g, for a target of %s; %s at p50", report.Time(p.PredictedMS), p.Percentile, report.Time(p.TargetMS), report.Time(p.P50MS))},
		{"Memory", fmt.Sprintf("%s on each host, for up to %d live runs (invoker.slots: %d)", size(each.NeededMiB), each.LiveRuns, each.Slots)},
	}
	if p.Costs.ReadyingMS > 0 {
		sizing = append(sizing, []string{"Ready forks", fmt.Sprintf("%.0f%% of the runs find one; each takes %s of spare CPU", 100*p.Ready, report.Time(p.Costs.ReadyingMS))})
	}
	if each.AdmissionMiB > 0 {
		sizing = append(sizing, []string{"Admission", size(each.AdmissionMiB) + " on each host, if every run counts its whole limit (invoker.memory)"})
	}
	if each.CacheMiB > 0 {
		sizing = append(sizing, []string{"Cache", fmt.Sprintf("%s on each host, for the base and %d of the images (cache.size)", size(each.CacheMiB), each.Images)})
	}
	sections := []string{sizing.Text()}
	if p.Shared != nil {
		sections = append(sections, p.sharedText())
	}
	if p.Check != nil {
		sections = append(sections, p.Check.text())
	}
	if p.Notes != nil {
		sections = append(sections, strings.Join(p.Notes, "\n")+"\n")
	}
	return strings.Join(sections, "\n")
}

func (p *Plan) sharedText() string {
	parts := report.Table{{"SHARED PART", "MEASURED COST", "CAPACITY", "SATURATES AT", "IN USE"}}
	for _, part := range p.Shared {
		ceiling, used := "-", "-"
		if part.Ceiling > 0 {
			ceiling, used = report.Number(part.Ceiling)+" runs/s", fmt.Sprintf("%.0f%%", 100*p.PeakRate/part.Ceiling)
		}
		parts = append(parts, []string{part.Name, part.Cost, part.Capacity, ceiling, used})
	}
	return parts.Text() + "First to saturate: " + p.FirstToSaturate + "\n"
}

func (c *Check) text() string {
	errors := report.Table{{"CHECK", "PREDICTED", "MEASURED", "ERROR", "FROM THE REPORT'S COSTS"}}
	for _, e := range c.Errors {
		errors = append(errors, []string{
			fmt.Sprintf("p%g", e.Percentile), report.Time(e.PredictedMS), report.Time(e.MeasuredMS), fmt.Sprintf("%+.0f%%", e.ErrorPercent),
			fmt.Sprintf("%s, %+.0f%%", report.Time(e.FromReportMS), 100*(e.FromReportMS/max(e.MeasuredMS, 0.001)-1)),
		})
	}
	return errors.Text() + fmt.Sprintf("One host's share, run on this host: %d runs in %.0f s, of which %d failed. It was %.0f%% of capacity.\n", c.Runs, c.Seconds, c.Failed, 100*c.Busy) +
		fmt.Sprintf("%.0f%% of them found a ready fork, and the model said %.0f%%.\n", 100*c.MeasuredReady, 100*c.PredictedReady) +
		fmt.Sprintf("The prediction is from costs that were measured by turns with the load. Idle, a run took %s, and %s in the report.\n", report.Time(c.Idle.MeasuredMS), report.Time(c.Idle.PredictedMS))
}
