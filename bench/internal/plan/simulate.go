package plan

import (
	"cmp"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/soukhq/souk/bench/internal/arrivals"
	"github.com/soukhq/souk/internal/machine/sandbox"
	"github.com/soukhq/souk/internal/run/ahead"
)

// host is the model of one invoker. Times are in seconds.
type host struct {
	cores    int
	emulated bool
	// alone holds the latencies of an idle host, and cpu is all that a run costs a saturated one.
	alone []float64
	cpu   float64
	// crowding is how many times longer work takes while every core is busy. They share caches, memory and the kernel's locks.
	crowding float64
	// starting is the part of a latency for which a fork has one of an emulating host's turns.
	starting float64
	// ready holds the latencies with a ready fork, which takes readying to make. With none, the host makes none.
	ready    []float64
	readying float64
}

// outcome is what a load did on one or more hosts.
type outcome struct {
	// latencies are in seconds, and leave out the agents' waits.
	latencies []float64
	// hits counts the runs that had a ready fork.
	hits int
	// peak is the most runs alive at once on a host, and peakReady the most ready forks.
	peak, peakReady int
}

func (o *outcome) add(other outcome) {
	o.latencies, o.hits = append(o.latencies, other.latencies...), o.hits+other.hits
	o.peak, o.peakReady = max(o.peak, other.peak), max(o.peakReady, other.peakReady)
}

func (o *outcome) ms(percentile float64) float64 {
	slices.Sort(o.latencies)
	rank := int(math.Ceil(percentile * float64(len(o.latencies)) / 100))
	return 1000 * o.latencies[max(rank, 1)-1]
}

func (o *outcome) hitShare() float64 { return float64(o.hits) / float64(len(o.latencies)) }

// A simulation is one load on one host.
type simulation struct {
	host
	machine
	outcome
	random *rand.Rand
	// computing is the part of a latency that needs a core, and after is the CPU that a run takes once it has answered.
	computing, after float64

	alive int
	// turns are taken, and line waits for one.
	turns int
	line  []func()
	// young counts the runs that keep a core from the making of ready forks.
	young, making, forks int
	stocks               map[int]*stock
	// short has the stocks that may want another fork, in the order in which they came to.
	short []*stock
}

// A stock is one image's ready forks.
type stock struct {
	ahead.Demand
	waiting, making, most int
	isShort               bool
}

// simulate plays a load on a host that is idle, and has no ready fork yet.
func (h host) simulate(load []arrivals.Arrival, seed uint64) outcome {
	var mean float64
	for _, latency := range h.alone {
		mean += latency / float64(len(h.alone))
	}
	// Crowding is a part of the cost at saturation, so it changes latencies and not capacity.
	slowest := max(min(h.crowding, h.cpu/mean), 1)
	work := h.cpu / slowest
	s := &simulation{
		host: h, machine: machine{size: float64(h.cores), slowest: slowest}, random: rand.New(rand.NewPCG(3, seed)),
		computing: min(work/mean, 1), after: max(work-mean, 0), stocks: h.stocksFor(load),
	}
	for _, arrival := range load {
		s.runUntil(arrival.At.Seconds())
		s.arrive(arrival)
	}
	s.runUntil(math.Inf(1))
	return s.outcome
}

// stocksFor shares out a host's ready forks in rounds, from the most called image to the least.
func (h host) stocksFor(load []arrivals.Arrival) map[int]*stock {
	calls, stocks := map[int]int{}, map[int]*stock{}
	for i := 0; i < len(load) && h.ready != nil; i++ {
		calls[load[i].App]++
	}
	for rank, app := range slices.SortedFunc(maps.Keys(calls), func(a, b int) int { return cmp.Or(calls[b]-calls[a], a-b) }) {
		stocks[app] = &stock{most: (ahead.Limit(h.cores) + len(calls) - 1 - rank) / len(calls)}
	}
	return stocks
}

func (s *simulation) clock() time.Time { return time.Unix(0, int64(s.now*1e9)) }

func (s *simulation) draw(from []float64) float64 { return from[s.random.IntN(len(from))] }

// arrive takes a run to its answer, and then through its teardown and the making of the next cell.
func (s *simulation) arrive(arrival arrivals.Arrival) {
	arrived := s.now
	s.alive, s.young = s.alive+1, s.young+1
	s.peak = max(s.peak, s.alive)
	age := s.within(ahead.StartTime(s.emulated).Seconds(), func() { s.young--; s.makeForks() })
	finish := func(latency, share float64) {
		s.compute(latency*s.computing*share, func() {
			s.wait(latency*(1-s.computing), func() {
				s.latencies = append(s.latencies, s.now-arrived)
				s.wait(arrival.Wait.Seconds(), func() { s.compute(s.after, func() { s.alive--; age() }) })
			})
		})
	}
	if s.takeFork(s.stocks[arrival.App]) {
		s.hits++
		finish(s.draw(s.ready), 1)
		return
	}
	latency := s.draw(s.alone)
	s.awaitTurn(func(endTurn func()) {
		s.compute(latency*s.computing*s.starting, func() {
			endTurn()
			finish(latency, 1-s.starting)
		})
	})
}

// awaitTurn lets only as many forks start at once as an emulating host has cores, each for a time at most.
func (s *simulation) awaitTurn(start func(endTurn func())) {
	if !s.emulated {
		start(func() {})
		return
	}
	s.line = append(s.line, func() { start(s.within(sandbox.LongestTurn.Seconds(), func() { s.turns--; s.nextTurn() })) })
	s.nextTurn()
}

func (s *simulation) nextTurn() {
	if s.turns < s.cores && len(s.line) > 0 {
		first := s.line[0]
		s.turns, s.line = s.turns+1, s.line[1:]
		first()
	}
}

// takeFork counts an arrival. The stock is nil if the host makes no ready forks.
func (s *simulation) takeFork(st *stock) (taken bool) {
	if st == nil {
		return false
	}
	kept := min(st.waiting, st.Wanted(s.clock()))
	if taken = kept > 0; taken {
		kept--
	}
	s.forks, st.waiting = s.forks-st.waiting+kept, kept
	st.Arrive(s.clock())
	s.noteShort(st)
	s.makeForks()
	return taken
}

func (s *simulation) noteShort(st *stock) {
	if !st.isShort {
		st.isShort, s.short = true, append(s.short, st)
	}
}

func (s *simulation) makeForks() {
	for len(s.short) > 0 && s.making+s.young < ahead.Makers(s.cores) {
		st, begun := s.short[0], s.now
		if st.isShort, s.short = false, s.short[1:]; st.waiting+st.making >= min(st.most, st.Wanted(s.clock())) {
			continue
		}
		st.making, s.making, s.forks = st.making+1, s.making+1, s.forks+1
		s.peakReady = max(s.peakReady, s.forks)
		s.noteShort(st)
		s.computeIdly(s.readying, func() {
			st.making, s.making, st.waiting = st.making-1, s.making-1, st.waiting+1
			st.Lead = time.Duration((s.now - begun) * 1e9)
			s.noteShort(st)
			s.makeForks()
		})
	}
}
