package cluster_test

import (
	"flag"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/e2e/harness"
	souk "github.com/soukhq/souk/sdk/go"
)

var (
	allDrills = flag.Bool("drill", false, "run every fault drill")
	drillSeed = flag.Uint64("seed", 1, "the seed of the drills' order and timing")
)

// A drill is one fault, inflicted under load. The same promises are checked after each.
type drill struct {
	*testbed
	t      *testing.T
	load   *load
	random *rand.Rand
	// excused are the ends, other than success, that the fault allows a run.
	excused []func(*souk.Run) bool
}

type fault struct {
	name    string
	inflict func(*drill)
	// lightLoad leaves the cores to a run whose moment is to be caught.
	lightLoad bool
}

func faults() []fault {
	var all []fault
	for _, role := range []string{"gateways", "invoker", "builder"} {
		for _, stage := range runStages {
			all = append(all, fault{name: "kill " + role + " as a run " + stage.name, inflict: func(d *drill) { d.killDuringRun(role, stage) }})
		}
		for _, step := range buildSteps {
			all = append(all, fault{name: "kill " + role + " at a build's " + step, inflict: func(d *drill) { d.killDuringBuild(role, step) }})
		}
	}
	for _, service := range []string{"postgres", "nats", "minio"} {
		all = append(all,
			fault{name: "stop " + service, inflict: func(d *drill) { d.interrupt(service, false) }},
			fault{name: "kill " + service, inflict: func(d *drill) { d.interrupt(service, true) }})
	}
	return append(append(all, waitingFaults()...),
		fault{name: "cut off an invoker during a revocation", inflict: (*drill).cutOffDuringRevocation},
		fault{name: "fill a disk", inflict: (*drill).fillDisk},
		fault{name: "corrupt a cached chunk", inflict: (*drill).corruptCache},
		fault{name: "skew the invokers' clocks", inflict: func(d *drill) { d.skewClocks(d.Invokers) }},
		fault{name: "skew the gateways' clocks", inflict: func(d *drill) { d.skewClocks(d.Gateways) }},
	)
}

// shortForm is what `make test` has time for.
var shortForm = []string{
	"kill gateways as a run calls a tool", "kill invoker as a run calls a tool", "kill builder at a build's snapshot",
	"stop postgres", "kill nats", "kill minio", "fill a disk", "corrupt a cached chunk",
}

func (b *testbed) testDrills(t *testing.T) {
	chosen := slices.DeleteFunc(faults(), func(f fault) bool { return !*allDrills && !slices.Contains(shortForm, f.name) })
	if !*allDrills && len(chosen) != len(shortForm) {
		t.Fatalf("the short form names a drill that does not exist")
	}
	rand.New(rand.NewPCG(*drillSeed, 0)).Shuffle(len(chosen), func(i, j int) { chosen[i], chosen[j] = chosen[j], chosen[i] })
	if *allDrills {
		harness.Deploy(t, b.clients[0], foreman())
	}
	idle := b.measureIdle(t)
	for _, fault := range chosen {
		t.Run(fault.name, func(t *testing.T) {
			// Seeded by name too, so that one drill alone repeats its timing.
			name := fnv.New64()
			_, _ = fmt.Fprint(name, fault.name)
			d := &drill{testbed: b, t: t, random: rand.New(rand.NewPCG(*drillSeed, name.Sum64()))}
			t.Cleanup(d.restartAll)
			if strings.HasPrefix(fault.name, "skew") {
				must(skewableSouk()) // Compiled under load, it would take the cores from the runs.
			}
			before := b.records(t)
			workers := 2
			if fault.lightLoad {
				workers = 1
			}
			d.load = b.startLoad(t, workers)
			d.load.awaitProgress(t)
			fault.inflict(d)
			if !d.load.stopping.Load() {
				d.load.awaitProgress(t)
			}
			d.load.stop()
			d.checkRecords(before)
			b.checkNothingLeft(t, idle)
		})
	}
}

// restartAll keeps one drill's failure from failing the rest.
func (d *drill) restartAll() {
	for _, p := range d.Processes() {
		if !p.Running() {
			restart(d.t, p)
		}
	}
}

// jitter makes a fault strike at a random moment.
func (d *drill) jitter(most time.Duration) { time.Sleep(time.Duration(d.random.Int64N(int64(most)))) }

func (d *drill) excuse(status souk.Status, host string) {
	d.excused = append(d.excused, func(run *souk.Run) bool { return run.Status == status && (host == "" || run.Host == host) })
}

// await adds a run that the drill started itself to those that are checked.
func (d *drill) await(input task, run *souk.Run) *souk.Run {
	ended := d.wait(d.t, run.ID)
	d.load.add(input.Entry, ended)
	return ended
}
