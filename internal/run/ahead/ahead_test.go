package ahead

import (
	"slices"
	"testing"
	"time"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

// called is an image that has had n runs, so far apart, of which the last came at noon.
func called(n int, apart time.Duration, memoryMiB int) *Demand {
	d := &Demand{MemoryMiB: memoryMiB, Lead: 250 * time.Millisecond}
	for i := n - 1; i >= 0; i-- {
		d.Arrive(noon.Add(-time.Duration(i) * apart))
	}
	return d
}

func TestReadyForksFollowArrivalsAndFallToNone(t *testing.T) {
	for name, c := range map[string]struct {
		*Demand
		later time.Duration
		want  int
	}{
		"called once":             {called(1, 0, 1), 0, 0},
		"called twice":            {called(2, time.Second, 1), 0, 0},
		"called now and then":     {called(9, time.Minute, 1), 0, 0},
		"three a minute":          {called(9, 20*time.Second, 1), 0, 1},
		"ten a second":            {called(100, 100*time.Millisecond, 1), 0, 5},
		"more than it remembers":  {called(9000, time.Millisecond, 1), 0, 501},
		"ten a second, then none": {called(100, 100*time.Millisecond, 1), 11 * time.Second, 1},
		"none for a minute":       {called(100, 100*time.Millisecond, 1), 61 * time.Second, 0},
	} {
		if got := c.Wanted(noon.Add(c.later)); got != c.want {
			t.Errorf("%s: it wants %d, not %d", name, got, c.want)
		}
	}
}

func TestReadyForksShareTheRoomThatIsFree(t *testing.T) {
	rare, busy, large := called(3, time.Second, 100), called(100, 100*time.Millisecond, 100), called(4, time.Second, 1000)
	for _, c := range []struct {
		slots, memoryMiB int
		want             []int
	}{{99, 9999, []int{1, 5, 1}}, {4, 9999, []int{1, 2, 1}}, {1, 9999, []int{0, 1, 0}}, {99, 300, []int{1, 2, 0}}, {0, 9999, []int{0, 0, 0}}} {
		allotted := Allot([]*Demand{rare, busy, large}, noon, c.slots, c.memoryMiB)
		if got := []int{allotted[rare], allotted[busy], allotted[large]}; !slices.Equal(got, c.want) {
			t.Errorf("%d slots and %d MiB: got %v, want %v", c.slots, c.memoryMiB, got, c.want)
		}
	}
}
