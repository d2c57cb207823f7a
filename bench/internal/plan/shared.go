package plan

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/soukhq/souk/bench/internal/report"
	"github.com/soukhq/souk/internal/wire"
)

const (
	// storeMiBPerSecond is a link of 10 Gbit/s: the one capacity that is assumed, not derived.
	storeMiBPerSecond = 10e9 / 8 / (1 << 20)
	// admissionLanes is how many runs of one tenant or listing PostgreSQL admits at once, while they are far from its limits.
	admissionLanes = 64
)

// Part is something that all hosts depend on.
type Part struct {
	Name string `json:"name"`
	// Cost is what was measured, and Capacity what it is set against.
	Cost     string `json:"cost"`
	Capacity string `json:"capacity"`
	// Ceiling is the runs a second at which it saturates, and 0 if more of it can be added.
	Ceiling float64 `json:"ceiling_runs_per_second,omitempty"`
}

// sharedCosts returns the figures of what a run costs the shared parts, or nil. It prefers those of a saturated fleet, which a plan is for.
func sharedCosts(r *report.Report) func(figure string) float64 {
	find := func(name string) *report.Suite {
		if i := slices.IndexFunc(r.Suites, func(s report.Suite) bool { return s.Name == name && s.Value(report.GatewayCPUPerRun) > 0 }); i >= 0 {
			return &r.Suites[i]
		}
		return nil
	}
	fleet, shared := find(report.Fleet), find(report.Shared)
	if fleet == nil && shared == nil {
		return nil
	}
	return func(figure string) float64 { return cmp.Or(fleet.Value(figure), shared.Value(figure)) }
}

// sizeShared divides each part's capacity by what a run was measured to cost it, with its share of the heartbeats.
func (p *Plan) sizeShared(r *report.Report, d demand) {
	cost := sharedCosts(r)
	if cost == nil {
		p.notef("The report has no %s suite, so gateways, the database, the audit log, NATS and the store are left out.", report.Shared)
		return
	}
	if cost(report.GatewayCPUPerBeat) == 0 {
		p.notef("The report has no %s suite, so the cost of heartbeats is left out.", report.Fleet)
	}
	var (
		coreMS  = 1000 * float64(p.goal.Cores)
		machine = fmt.Sprintf("one server of %d cores", p.goal.Cores)
		perRun  = func(figure string) string { return report.Time(cost(figure)) + " a run" }
		busiest = slices.Max(d.shares)
		// For each run there are so many heartbeats, and so many of them name it.
		beats     = float64(p.Hosts) / wire.HeartbeatInterval.Seconds() / d.peak
		sightings = (p.goal.meanWait() + p.P50MS/1000) / wire.HeartbeatInterval.Seconds()
		// Every gateway hears every heartbeat and the end of every run. Each is charged what answering a heartbeat costs too.
		heardMS = beats*cost(report.GatewayCPUPerBeat) + sightings*cost(report.GatewayCPUPerSighting) + cost(report.CPUPerMessage)
		notedMS = beats*cost(report.DatabaseCPUPerBeat) + sightings*cost(report.DatabaseCPUPerSighting)
	)
	add := func(name, cost, capacity string, ceiling float64) {
		if ceiling > 0 && !math.IsInf(ceiling, 0) { // or its cost was not measured
			p.Shared = append(p.Shared, Part{name, cost, capacity, ceiling})
		}
	}
	gateways, needed := 0.0, "no number will do"
	if free := maxBusy*coreMS - d.peak*heardMS; free > 0 {
		gateways = math.Ceil(d.peak * cost(report.GatewayCPUPerRun) / free)
		needed = fmt.Sprintf("%.0f of %d cores needed", gateways, p.goal.Cores)
	}
	p.Shared = []Part{{Name: "gateways", Cost: perRun(report.GatewayCPUPerRun), Capacity: needed}}
	add("news that every gateway hears", report.Time(heardMS)+" a run, heartbeats included", machine, coreMS/heardMS)
	if cpu := cost(report.DatabaseCPUPerRun); cpu > 0 {
		add("database CPU", fmt.Sprintf("%s, and %s of heartbeats", perRun(report.DatabaseCPUPerRun), report.Time(notedMS)), machine, coreMS/(cpu+notedMS))
	} else {
		add("database writes", perRun(report.DatabaseTimePerRun), machine, coreMS/cost(report.DatabaseTimePerRun))
	}
	add("admission of the busiest listing", perRun(report.AdmissionTime),
		fmt.Sprintf("%d at a time, for %s%% of the runs", admissionLanes, report.Number(100*busiest)), 1000*admissionLanes/cost(report.AdmissionTime)/busiest)
	add("Merkle log", perRun(report.LogTimePerRun), "one writer at a time", 1000/cost(report.LogTimePerRun))
	// One gateway was measured. Each other is sent a run's end, and every one a heartbeat, which has one reply.
	messages := cost(report.MessagesPerRun) + max(gateways-1, 0) + beats*(gateways+1)
	add("NATS", fmt.Sprintf("%s messages a run, of %s each", report.Number(messages), report.Time(cost(report.CPUPerMessage))),
		machine, coreMS/messages/cost(report.CPUPerMessage))
	add("image store", fmt.Sprintf("%s MiB for each of %s%% of the runs", report.Number(p.Costs.FetchedMiB), report.Number(100*p.coldShare(d))),
		"10 Gbit/s, assumed", storeMiBPerSecond/p.Costs.FetchedMiB/p.coldShare(d))

	lowest := math.Inf(1)
	for _, part := range p.Shared {
		if part.Ceiling > 0 && part.Ceiling < lowest {
			p.FirstToSaturate, lowest = part.Name, part.Ceiling
		}
	}
	if p.Fleets = max(1, int(math.Ceil(d.peak/lowest/maxBusy))); p.Fleets > 1 {
		p.notef("One fleet cannot carry this load, however many hosts it has. It takes %d that share nothing.", p.Fleets)
	} else {
		p.notef("One fleet carries this load, on paper. That takes each server's work to spread over all its cores, and the database's disk to keep up.")
	}
}

// meanWait is how long an agent waits, in seconds.
func (g Goal) meanWait() (seconds float64) {
	if g.RunTime > 0 {
		return g.RunTime.Seconds()
	}
	for _, arrival := range g.Trace {
		seconds += arrival.Wait.Seconds() / float64(len(g.Trace))
	}
	return seconds
}
