package invoker

import (
	"cmp"
	"math"
	"slices"
	"time"
)

const (
	// An image is in use while it has had inUseArrivals within inUseWindow.
	inUseArrivals, inUseWindow = 3, time.Minute
	// rateWindow is how far back its rate is taken.
	rateWindow = 10 * time.Second
	// longestLead keeps a fork that was starved from calling for many more.
	longestLead = 2 * time.Second
	// maxArrivals bounds what is remembered of one image.
	maxArrivals = 1024
)

// demand is how much one image is being called.
type demand struct {
	memoryMiB int
	// arrivals are the latest, oldest first.
	arrivals []time.Time
	// lead is how long its last ready fork took to make.
	lead time.Duration
}

func (d *demand) arrive(now time.Time) {
	d.arrivals = append(d.arrivals[max(0, len(d.arrivals)+1-maxArrivals):], now)
}

// since returns the arrivals from then on.
func (d *demand) since(then time.Time) []time.Time {
	first, _ := slices.BinarySearchFunc(d.arrivals, then, time.Time.Compare)
	return d.arrivals[first:]
}

// wanted is twice the runs that are likely to come while one fork is being replaced.
func (d *demand) wanted(now time.Time) int {
	if len(d.since(now.Add(-inUseWindow))) < inUseArrivals {
		return 0
	}
	recent, span := d.since(now.Add(-rateWindow)), rateWindow
	if len(recent) == maxArrivals {
		span = max(now.Sub(recent[0]), time.Millisecond)
	}
	return max(1, int(math.Ceil(2*min(d.lead, longestLead).Seconds()*float64(len(recent))/span.Seconds())))
}

// allot shares out room for ready forks, in rounds that go from the most called image to the least.
func allot(demands []*demand, now time.Time, slots, memoryMiB int) map[*demand]int {
	wanted, calls := map[*demand]int{}, map[*demand]int{}
	var line []*demand
	for _, d := range demands {
		if n := d.wanted(now); n > 0 {
			line, wanted[d], calls[d] = append(line, d), n, len(d.since(now.Add(-inUseWindow)))
		}
	}
	slices.SortStableFunc(line, func(x, y *demand) int { return cmp.Compare(calls[y], calls[x]) })
	allotted := map[*demand]int{}
	for ; len(line) > 0 && slots > 0; line = line[1:] {
		if d := line[0]; d.memoryMiB <= memoryMiB {
			slots, memoryMiB = slots-1, memoryMiB-d.memoryMiB
			if allotted[d]++; allotted[d] < wanted[d] {
				line = append(line, d)
			}
		}
	}
	return allotted
}
