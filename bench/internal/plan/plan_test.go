package plan

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/soukhq/souk/bench/internal/arrivals"
	"github.com/soukhq/souk/bench/internal/report"
)

func within(got, want, share float64) bool { return math.Abs(got-want) <= share*want }

// Queueing theory has the answer for one shared core: the mean is the time alone over the idle share.
func TestTheSimulationAgreesWithTheory(t *testing.T) {
	for _, busy := range []float64{0.2, 0.5, 0.7} {
		result := host{cores: 1, alone: []float64{0.05, 0.15}, cpu: 0.1}.simulate(arrivals.Poisson(10*busy, 50_000), 4)
		var mean float64
		for _, latency := range result.latencies {
			mean += latency / 50_000
		}
		if want := 0.1 / (1 - busy); !within(mean, want, 0.05) {
			t.Errorf("at %g busy: the mean is %g, want %g", busy, mean, want)
		}
	}
}

func TestSimulatedRunsShareCores(t *testing.T) {
	second := []float64{1}
	for name, test := range map[string]struct {
		host
		load []arrivals.Arrival
		want string
	}{
		"a burst":                    {host{cores: 2, alone: second, cpu: 1}, make([]arrivals.Arrival, 4), "[2 2 2 2] 4"},
		"one core each, at most":     {host{cores: 8, alone: second, cpu: 1}, make([]arrivals.Arrival, 1), "[1] 1"},
		"time without a core":        {host{cores: 1, alone: second, cpu: 0.5}, make([]arrivals.Arrival, 2), "[1.5 1.5] 2"},
		"a teardown slows the next":  {host{cores: 1, alone: second, cpu: 1.5}, []arrivals.Arrival{{}, {At: time.Second}}, "[1 1.5] 2"},
		"a wait takes only room":     {host{cores: 1, alone: second, cpu: 1}, []arrivals.Arrival{{Wait: time.Hour}, {At: time.Minute}}, "[1 1] 2"},
		"emulated forks take turns":  {host{cores: 2, emulated: true, alone: []float64{0.25}, cpu: 0.25, starting: 1}, make([]arrivals.Arrival, 4), "[0.25 0.25 0.5 0.5] 4"},
		"busy cores slow each other": {host{cores: 2, alone: second, cpu: 2, crowding: 1.5}, make([]arrivals.Arrival, 2), "[1.5 1.5] 2"},
		"a lone run is not slowed":   {host{cores: 2, alone: second, cpu: 2, crowding: 1.5}, make([]arrivals.Arrival, 1), "[1] 1"},
		"a long turn is cut short":   {host{cores: 1, emulated: true, alone: second, cpu: 1, starting: 1}, make([]arrivals.Arrival, 2), "[1.6 2] 2"},
	} {
		result := test.simulate(test.load, 4)
		if got := fmt.Sprintf("%.6g %d", result.latencies, result.peak); got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

func TestSpareCPUMakesRunsQuickerAndSaturationDoesNot(t *testing.T) {
	plain := host{cores: 8, emulated: true, alone: []float64{0.1}, cpu: 0.125, starting: 0.8}
	ahead := plain
	ahead.ready, ahead.readying = []float64{0.02}, 0.2
	for busy, want := range map[float64][2]float64{0.05: {0.8, 1}, 0.6: {0.2, 0.8}, 1.2: {0, 0.01}} {
		load := arrivals.Poisson(64*busy, 5000)
		with, without := ahead.simulate(load, 4), plain.simulate(load, 4)
		if share := with.hitShare(); share < want[0] || share > want[1] || with.ms(90) > 1.01*without.ms(90) {
			t.Errorf("at %g busy, %g of the runs find a ready fork, and p90 is %g ms against %g", busy, share, with.ms(90), without.ms(90))
		}
	}
	rare := arrivals.Poisson(1, 500)
	for i := range rare {
		rare[i].App = i % 100
	}
	if hits := ahead.simulate(rare, 4).hits; hits > 0 {
		t.Errorf("%d runs of listings that are seldom called found a ready fork", hits)
	}
}

func timing(name string, took time.Duration) report.Timing {
	recorder := report.NewRecorder(name)
	recorder.Add(took, nil)
	return recorder.Timing()
}

func measured() *report.Report {
	r := &report.Report{Host: report.Host{Cores: 4, MemoryBytes: 16 << 30}}
	for name, figures := range map[string]map[string]float64{
		report.HotFork:   {report.MemoryLimit: 256, report.ImageSize: 100, report.BaseSize: 200},
		report.Sustained: {report.CPUPerRun: 100},
		report.Density:   {report.PrivateMemory: 20},
		report.ColdHost:  {report.FetchedSize: 50},
		report.Shared: {
			report.GatewayCPUPerRun: 2, report.DatabaseTimePerRun: 1, report.AdmissionTime: 0.5,
			report.LogTimePerRun: 0.1, report.MessagesPerRun: 8, report.CPUPerMessage: 0.01,
		},
	} {
		suite := report.Suite{Name: name, Listing: "small", Timings: []report.Timing{timing(report.Hot, 100*time.Millisecond)}}
		for figure, value := range figures {
			suite.Figures = append(suite.Figures, report.Figure{Name: figure, Value: value})
		}
		r.Put(suite)
	}
	return r
}

func mustMake(t *testing.T, goal Goal) *Plan {
	t.Helper()
	p, err := Make(measured(), goal)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestAPlanHasTheFewestHostsThatWillDo(t *testing.T) {
	// 1,000 runs a second keep 100 cores busy, which is 85% of 29.4 hosts.
	if lax := mustMake(t, Goal{Rate: 1000, Latency: time.Minute}); lax.Hosts != 30 || lax.Each.CacheMiB != 300 {
		t.Errorf("got %s", lax)
	}
	goal := Goal{Rate: 1000, Latency: 150 * time.Millisecond}
	tight := mustMake(t, goal)
	if hosts := tight.Hosts; hosts <= 30 || tight.PredictedMS > 150 || tight.try(hosts-1, tight.goal.demand()) {
		t.Errorf("%d hosts are not the fewest:\n%s", hosts, tight)
	}
	// By Little's law 60,000 runs are alive, and 80% of a host holds 640 of them.
	if long := mustMake(t, Goal{Rate: 1000, Latency: time.Minute, RunTime: time.Minute}); long.Hosts < 94 || long.Hosts > 115 {
		t.Errorf("got %s", long)
	}
}

func TestAPlanNamesTheFirstSharedPartToSaturate(t *testing.T) {
	p := mustMake(t, Goal{Rate: 10_000, Latency: time.Minute, Listings: 1000})
	// 295 hosts hold 1,000 images, each fetched once in the hour.
	want := map[string]float64{
		"gateways": 0, "database writes": 4000, "admission of the busiest listing": 128e6, "Merkle log": 10_000,
		"news that every gateway hears": 400_000, "NATS": 400_000 / (8 + 6 + 8*float64(p.Hosts)/2/10_000),
		"image store": storeMiBPerSecond / 50 * 36_000,
	}
	for _, part := range p.Shared {
		if within(part.Ceiling, want[part.Name], 1e-6) {
			delete(want, part.Name)
		}
	}
	if len(want) > 0 || p.FirstToSaturate != "database writes" || p.Each.Images != 4 ||
		!strings.Contains(p.String(), "7 of 4 cores") || !strings.Contains(p.String(), "It takes 3 that share nothing") {
		t.Errorf("want %v, got\n%s", want, p)
	}
	if one := mustMake(t, Goal{Rate: 10, Latency: time.Minute}); one.Fleets != 1 || !strings.Contains(one.String(), "One fleet carries") {
		t.Errorf("got %s", one)
	}
}

func TestAPlanChargesRunsTheirHeartbeats(t *testing.T) {
	r := measured()
	r.Put(report.Suite{Name: report.Fleet, Listing: "small", Figures: []report.Figure{
		{Name: report.GatewayCPUPerRun, Value: 1}, {Name: report.GatewayCPUPerBeat, Value: 0.2}, {Name: report.GatewayCPUPerSighting, Value: 0.01},
		{Name: report.DatabaseCPUPerRun, Value: 0.5}, {Name: report.DatabaseCPUPerBeat, Value: 0.1}, {Name: report.DatabaseCPUPerSighting, Value: 0.05},
	}})
	p, err := Make(r, Goal{Rate: 100, Latency: time.Minute, RunTime: 20 * time.Second})
	if err != nil {
		t.Fatal(err)
	}
	// Ten heartbeats name each run.
	beats, ceilings := float64(p.Hosts)/2/100, map[string]float64{}
	for _, part := range p.Shared {
		ceilings[part.Name] = part.Ceiling
	}
	if !within(ceilings["database CPU"], 4000/(0.5+0.1*beats+0.5), 0.01) || !within(ceilings["news that every gateway hears"], 4000/(0.2*beats+0.1+0.01), 0.01) {
		t.Errorf("got %s", p)
	}
}

func TestATraceIsPlannedForItsBursts(t *testing.T) {
	trace := append(make([]arrivals.Arrival, 400), arrivals.Arrival{At: time.Hour, App: 1})
	// A host answers 40 at once within a second.
	p := mustMake(t, Goal{Trace: trace, Latency: time.Second})
	if p.Hosts < 11 || p.Hosts > 16 || p.PeakRate != 400 || len(p.HostLoad(time.Minute)) != p.Each.LiveRuns {
		t.Errorf("got %s", p)
	}
}

func TestACheckStatesItsError(t *testing.T) {
	p := mustMake(t, Goal{Rate: 0.1, Latency: time.Second})
	load := p.HostLoad(time.Minute)
	// The host has slowed since the report, and is slower still around the second part.
	err := p.Compare(Trial{
		Parts: [][]arrivals.Arrival{load[:4], load[:2]}, Gauges: []Gauge{{100, 100}, {100, 100}, {250, 250}},
		Hot: timing("idle", 150*time.Millisecond), Measured: timing("check", 125*time.Millisecond),
	})
	if errors := p.Check.Errors; !within(errors[0].PredictedMS, 100, 0.01) || !within(errors[2].PredictedMS, 175, 0.01) || !within(errors[2].FromReportMS, 100, 0.01) {
		t.Errorf("got %s", p)
	}
	if got := p.String(); err != nil || len(load) != 6 || !strings.Contains(got, "-20%") || !strings.Contains(got, "took 150 ms, and 100 ms in the report") {
		t.Errorf("got %d runs, %v, %s", len(load), err, p)
	}
}

func TestAPlanSaysWhenItsCostsAreInDoubt(t *testing.T) {
	r := measured()
	r.Suite(report.Density, "small").Error = "a run was lost"
	r.Suite(report.HotFork, "small").Timings[0].Failures["lost"] = 3
	p, err := Make(r, Goal{Rate: 1, Latency: time.Second})
	if got := fmt.Sprint(p, err); !strings.Contains(got, "The density suite had failures") || !strings.Contains(got, "The hot-fork suite had failures") {
		t.Errorf("got %s", got)
	}
}

func TestAGoalThatCannotBeMetSaysWhy(t *testing.T) {
	for want, goal := range map[string]Goal{
		"an idle one takes 100 ms": {Rate: 1, Latency: 50 * time.Millisecond},
		"--rate":                   {Rate: math.NaN(), Latency: time.Second},
		"--latency":                {Rate: 1},
		"--percentile":             {Rate: 1, Latency: time.Second, Percentile: 100},
		"report has: small":        {Rate: 1, Latency: time.Second, Listing: "pandas"},
		"more memory":              {Trace: make([]arrivals.Arrival, 1), Latency: time.Second, MemoryBytes: 1 << 20},
	} {
		if _, err := Make(measured(), goal); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
