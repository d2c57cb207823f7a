// Package ahead holds the rules by which a host makes ready forks. The planner simulates the same rules.
package ahead

import (
	"cmp"
	"math"
	"slices"
	"time"
)

const (
	// An image is in use while it has had InUseArrivals within inUseWindow.
	InUseArrivals, inUseWindow = 3, time.Minute
	// rateWindow is how far back its rate is taken.
	rateWindow = 10 * time.Second
	// longestLead keeps a fork that was starved from calling for many more.
	longestLead = 2 * time.Second
	// maxArrivals bounds what is remembered of one image.
	maxArrivals = 1024
)

// Limit is the default for how many ready forks a host keeps in all.
func Limit(cores int) int { return max(16, 2*cores) }

// Makers bounds the forks that are being made, together with the runs that are starting. It is half of
// the cores, since two may be one core's threads. A saturated host always has runs starting, and so makes none.
func Makers(cores int) int { return max(1, cores/2) }

// StartTime is how long a run is taken to need a core, unless it ends sooner.
func StartTime(emulated bool) time.Duration {
	if emulated {
		return 400 * time.Millisecond
	}
	return 50 * time.Millisecond
}

// Demand is how much one image is being called.
type Demand struct {
	MemoryMiB int
	// arrivals are the latest, oldest first.
	arrivals []time.Time
	// Lead is how long its last ready fork took to make.
	Lead time.Duration
}

// Arrive counts a run.
func (d *Demand) Arrive(now time.Time) {
	d.arrivals = append(d.arrivals[max(0, len(d.arrivals)+1-maxArrivals):], now)
}

// since returns the arrivals from then on.
func (d *Demand) since(then time.Time) []time.Time {
	first, _ := slices.BinarySearchFunc(d.arrivals, then, time.Time.Compare)
	return d.arrivals[first:]
}

// Lapsed reports whether there is no arrival left to remember.
func (d *Demand) Lapsed(now time.Time) bool { return len(d.since(now.Add(-inUseWindow))) == 0 }

// Wanted is twice the runs that are likely to come while one fork is being replaced.
func (d *Demand) Wanted(now time.Time) int {
	if len(d.since(now.Add(-inUseWindow))) < InUseArrivals {
		return 0
	}
	recent, span := d.since(now.Add(-rateWindow)), rateWindow
	if len(recent) == maxArrivals {
		span = max(now.Sub(recent[0]), time.Millisecond)
	}
	return max(1, int(math.Ceil(2*min(d.Lead, longestLead).Seconds()*float64(len(recent))/span.Seconds())))
}

// Allot shares out room for ready forks, in rounds that go from the most called image to the least.
func Allot(demands []*Demand, now time.Time, slots, memoryMiB int) map[*Demand]int {
	wanted, calls := map[*Demand]int{}, map[*Demand]int{}
	var line []*Demand
	for _, d := range demands {
		if n := d.Wanted(now); n > 0 {
			line, wanted[d], calls[d] = append(line, d), n, len(d.since(now.Add(-inUseWindow)))
		}
	}
	slices.SortStableFunc(line, func(x, y *Demand) int { return cmp.Compare(calls[y], calls[x]) })
	allotted := map[*Demand]int{}
	for ; len(line) > 0 && slots > 0; line = line[1:] {
		if d := line[0]; d.MemoryMiB <= memoryMiB {
			slots, memoryMiB = slots-1, memoryMiB-d.MemoryMiB
			if allotted[d]++; allotted[d] < wanted[d] {
				line = append(line, d)
			}
		}
	}
	return allotted
}
