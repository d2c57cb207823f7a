// Package plan sizes a fleet from a benchmark's report, by simulating its hosts.
package plan

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/soukhq/souk/bench/internal/arrivals"
	"github.com/soukhq/souk/bench/internal/report"
	"github.com/soukhq/souk/internal/plumbing/misuse"
	"github.com/soukhq/souk/internal/run/fair"
	"github.com/soukhq/souk/manifests"
)

const (
	format   = 1
	maxHosts = 1 << 20
	// maxBusy and maxMemory leave a host room for what the model lacks.
	maxBusy   = 0.85
	maxMemory = 0.8
)

// Goal is the load to carry, and how well.
type Goal struct {
	// Listing chooses the report's figures.
	Listing string
	// Rate is in runs a second, shared equally by Listings. Trace replaces both.
	Rate     float64
	Listings int
	Trace    []arrivals.Arrival
	// RunTime is how long each agent waits once it has started. Unset, a trace's own times count.
	RunTime time.Duration
	// Latency bounds a Percentile of the time to a result, less the agent's wait.
	Latency    time.Duration
	Percentile float64
	// Cores and MemoryBytes are each host's. Unset, they are those of the host that was measured.
	Cores       int
	MemoryBytes uint64
}

// Plan is the smallest fleet that meets a goal.
type Plan struct {
	Format   int     `json:"format"`
	Listing  string  `json:"listing"`
	Emulated bool    `json:"emulated"`
	Costs    Costs   `json:"costs"`
	Rate     float64 `json:"runs_per_second"`
	// PeakRate is that of a trace's busiest second.
	PeakRate   float64 `json:"peak_runs_per_second"`
	Percentile float64 `json:"percentile"`
	TargetMS   float64 `json:"target_ms"`

	Hosts       int     `json:"hosts"`
	Each        Host    `json:"each_host"`
	P50MS       float64 `json:"predicted_p50_ms"`
	PredictedMS float64 `json:"predicted_ms"`
	// Ready is the share of the runs that find a ready fork.
	Ready float64 `json:"predicted_ready"`

	Shared []Part `json:"shared_parts,omitempty"`
	// Fleets is how many it takes to keep every shared part within its capacity.
	Fleets int `json:"fleets,omitempty"`
	// FirstToSaturate names the shared part with the lowest ceiling.
	FirstToSaturate string   `json:"first_to_saturate,omitempty"`
	Check           *Check   `json:"check,omitempty"`
	Notes           []string `json:"notes,omitempty"`

	goal Goal
}

// Host is the size of each host, and what it must hold.
type Host struct {
	Cores     int     `json:"cores"`
	MemoryMiB float64 `json:"memory_mib"`
	// Busy is the mean share of its cores that runs need. Ready forks are made with the rest.
	Busy     float64 `json:"busy"`
	LiveRuns int     `json:"peak_live_runs"`
	// Slots is what invoker.slots must be for them, should they all be one tenant's.
	Slots int `json:"slots"`
	// NeededMiB is for the live runs, the ready forks and their images' pages.
	NeededMiB float64 `json:"needed_memory_mib"`
	// AdmissionMiB is what invoker.memory must allow, since it counts each guest's whole limit.
	AdmissionMiB float64 `json:"admission_memory_mib"`
	Images       int     `json:"images"`
	CacheMiB     float64 `json:"cache_mib"`
}

// Make finds the fewest hosts that meet the goal.
func Make(r *report.Report, goal Goal) (_ *Plan, err error) {
	if err := goal.complete(r.Host); err != nil {
		return nil, err
	}
	d := goal.demand()
	p := &Plan{
		Format: format, Emulated: r.Host.Emulated, Rate: d.mean, PeakRate: d.peak,
		Percentile: goal.Percentile, TargetMS: goal.Latency.Seconds() * 1000, goal: goal,
	}
	if p.Listing, err = chooseListing(r, goal.Listing); err != nil {
		return nil, err
	}
	if err := p.readCosts(r); err != nil {
		return nil, err
	}
	quickest := outcome{latencies: p.Costs.alone}
	if p.Costs.ready != nil {
		quickest.latencies = p.Costs.ready
	}
	if idle := quickest.ms(p.Percentile); idle > p.TargetMS {
		return nil, fmt.Errorf("no number of hosts gives a p%g of %s: an idle one takes %s", p.Percentile, report.Time(p.TargetMS), report.Time(idle))
	}

	enough := 1
	for ; !p.try(enough, d); enough *= 2 {
		if enough >= maxHosts {
			return nil, errors.New("a million hosts of this size would not do: allow a longer latency, or give each more memory")
		}
	}
	tooFew := enough / 2
	p.try(tooFew+1+sort.Search(enough-tooFew-1, func(i int) bool { return p.try(tooFew+1+i, d) }), d)

	p.sizeShared(r, d)
	p.addCaveats(r, d)
	return p, nil
}

func (g *Goal) complete(measured report.Host) error {
	g.Listings, g.Percentile = cmp.Or(g.Listings, 1), cmp.Or(g.Percentile, 99)
	if measured.Gateway == "" {
		g.Cores, g.MemoryBytes = cmp.Or(g.Cores, measured.Cores), cmp.Or(g.MemoryBytes, measured.MemoryBytes)
	}
	switch {
	case g.Trace != nil && g.Rate != 0:
		return misuse.Errorf("give --rate or --trace, not both")
	case g.Trace == nil && !(g.Rate >= 0.01 && g.Rate <= 1e7):
		return misuse.Errorf("give --trace, or a --rate from 0.01 to 10,000,000 runs a second")
	case g.Latency <= 0:
		return misuse.Errorf("give the target with --latency, such as 500ms")
	case !(g.Percentile > 0 && g.Percentile < 100):
		return misuse.Errorf("--percentile must be between 0 and 100, such as 99")
	case g.Listings < 1 || g.Listings > 1e6:
		return misuse.Errorf("--listings must be from 1 to 1,000,000")
	case g.RunTime < 0:
		return misuse.Errorf("--run-time cannot be negative")
	case g.Cores <= 0 || g.MemoryBytes == 0:
		return misuse.Errorf("give the size of a host with --cores and --memory, which a gateway's report does not have")
	}
	return nil
}

func (p *Plan) host(c Costs) host {
	return host{
		cores: p.goal.Cores, emulated: p.Emulated, alone: c.alone, cpu: c.CPUMS / 1000, starting: c.starting,
		crowding: c.Crowding, ready: c.ready, readying: c.ReadyingMS / 1000,
	}
}

// try fills in the plan for so many hosts, and says whether they are enough.
func (p *Plan) try(hosts int, d demand) bool {
	model, c := p.host(p.Costs), p.Costs
	p.Hosts, p.Each = hosts, Host{
		Cores: p.goal.Cores, MemoryMiB: float64(p.goal.MemoryBytes) / (1 << 20),
		Busy:   d.mean / float64(hosts) * model.cpu / float64(model.cores),
		Images: int(math.Ceil(float64(d.copies(hosts)) / float64(hosts))),
	}
	each := &p.Each
	// A trace ends, and so may outrun its hosts for a while. A rate does not.
	if p.goal.Trace == nil && each.Busy > maxBusy {
		return false
	}
	var all outcome
	for _, load := range p.goal.share(hosts, each.Images) {
		all.add(model.simulate(load, 4))
	}
	p.P50MS, p.PredictedMS, p.Ready = all.ms(50), all.ms(p.Percentile), all.hitShare()
	each.LiveRuns, each.Slots = all.peak, fair.Room(all.peak)
	each.CacheMiB = c.BaseMiB + float64(each.Images)*c.ImageMiB
	each.NeededMiB = float64(all.peak+all.peakReady)*c.ForkMiB + c.BaseMiB + float64(min(each.Images, all.peak))*c.ImageMiB
	if c.LimitMiB > 0 {
		// A host keeps room for another tenant's run, of at least the usual size.
		usualMiB := float64(manifests.DefaultLimits().Memory / manifests.MiB)
		each.AdmissionMiB = float64(all.peak)*c.LimitMiB + max(usualMiB, float64(each.Slots-all.peak)*c.LimitMiB)
	}
	return p.PredictedMS <= p.TargetMS && each.NeededMiB <= maxMemory*each.MemoryMiB
}

func (p *Plan) addCaveats(r *report.Report, d demand) {
	for _, name := range []string{report.HotFork, report.Sustained, report.Density} {
		if s := r.Suite(name, p.Listing); s != nil && (s.Error != "" || slices.ContainsFunc(s.Timings, func(t report.Timing) bool { return t.Failed() > 0 })) {
			p.notef("The %s suite had failures, so its costs are in doubt: see the report's remarks.", name)
		}
	}
	if p.Emulated {
		p.notef("The costs are those of software emulation. Measure on the hosts that you would use.")
	}
	if r.Host.Gateway == "" && p.goal.Cores != r.Host.Cores {
		p.notef("The costs were measured on %d cores, and are taken to be the same on %d.", r.Host.Cores, p.goal.Cores)
	}
	if cold := p.coldShare(d); cold > 1-p.Percentile/100 {
		p.notef("From empty caches, %s%% of these runs would find a cold host. The prediction is for hot ones.", report.Number(100*cold))
	}
}

// coldShare is the part of the runs that are the first of their listing on their host.
func (p *Plan) coldShare(d demand) float64 {
	return min(1, float64(d.copies(p.Hosts))/(d.mean*d.window.Seconds()))
}

func (p *Plan) notef(format string, args ...any) {
	p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
}
