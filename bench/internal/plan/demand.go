package plan

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/soukhq/souk/bench/internal/arrivals"
)

// A simulation plays at least enough runs for a steady p99, and at most what is quick.
const (
	enoughRuns = 20_000
	mostRuns   = 500_000
)

// share returns the loads of the first few of so many hosts, among which runs fall at random. Each has a rate's runs of so many listings.
func (g Goal) share(hosts, listings int) [][]arrivals.Arrival {
	random := rand.New(rand.NewPCG(5, 6))
	if g.Trace == nil {
		rate := g.Rate / float64(hosts)
		// Long agents need a long simulation before as many are alive as ever will be.
		n := min(max(enoughRuns, 4*rate*g.RunTime.Seconds()), mostRuns)
		load := g.withWaits(arrivals.Poisson(rate, int(n)))
		for i := range load {
			load[i].App = random.IntN(listings)
		}
		return [][]arrivals.Arrival{load}
	}
	loads := make([][]arrivals.Arrival, min(hosts, 1+int(float64(hosts)*mostRuns/float64(len(g.Trace)))))
	for _, arrival := range g.Trace {
		if host := random.IntN(hosts); host < len(loads) {
			loads[host] = append(loads[host], arrival)
		}
	}
	for _, load := range loads {
		g.withWaits(load)
	}
	return slices.DeleteFunc(loads, func(load []arrivals.Arrival) bool { return load == nil })
}

func (g Goal) withWaits(load []arrivals.Arrival) []arrivals.Arrival {
	for i := 0; i < len(load) && g.RunTime > 0; i++ {
		load[i].Wait = g.RunTime
	}
	return load
}

// demand sums up a goal's load.
type demand struct {
	mean, peak float64
	// window is the time in which each copy of an image is fetched once.
	window time.Duration
	// shares holds each listing's part of the runs.
	shares []float64
}

func (g Goal) demand() demand {
	if g.Trace == nil {
		d := demand{mean: g.Rate, peak: g.Rate, window: time.Hour}
		for range g.Listings {
			d.shares = append(d.shares, 1/float64(g.Listings))
		}
		return d
	}
	d := demand{peak: float64(arrivals.Busiest(g.Trace)), window: arrivals.Length(g.Trace)}
	d.mean = float64(len(g.Trace)) / d.window.Seconds()
	for _, arrival := range g.Trace {
		for arrival.App >= len(d.shares) {
			d.shares = append(d.shares, 0)
		}
		d.shares[arrival.App] += 1 / float64(len(g.Trace))
	}
	return d
}

// copies counts the images in all caches. Placement keeps a listing on as few hosts as can carry it.
func (d demand) copies(hosts int) (n int) {
	for _, share := range d.shares {
		n += max(1, int(math.Ceil(share*float64(hosts)-1e-6)))
	}
	return n
}
