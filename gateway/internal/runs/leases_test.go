package runs

import (
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/wire"
)

func TestEveryGatewayHearsAHeartbeatAndOneAnswers(t *testing.T) {
	r := newRig(t)
	_, err := r.hosts.Heartbeat(t.Context(), "a", wire.Heartbeat{Gateway: "another"})
	equal(t, "it keeps silent", errors.Is(err, bus.ErrNotAsked), true)
	equal(t, "hosts that it knows", r.hosts.Fleet.Size(), 1)
	name := must(r.hosts.Heartbeat(t.Context(), "a", wire.Heartbeat{})).Gateway
	equal(t, "it gives its name", name != "", true)
	equal(t, "it answers to that", must(r.hosts.Heartbeat(t.Context(), "a", wire.Heartbeat{Gateway: name})).Duration, r.hosts.Lease)
}

func TestHostsThatShareARenewalGetTheirOwnOrders(t *testing.T) {
	r := newRig(t)
	live, cancelled := r.running(), r.running()
	must(0, r.sweeper.Stopper.Cancel(t.Context(), cancelled))
	var beating sync.WaitGroup
	for i := range 10 {
		beating.Go(func() { equal(t, "its host's orders", r.beat("a", live), "[]") })
		beating.Go(func() { equal(t, "with a cancelled run", r.beat("a", live, cancelled), "[cancelled]") })
		beating.Go(func() { equal(t, "another host's", r.beat(fmt.Sprint("b", i), live, "run_unknown"), "[cancelled]") })
	}
	beating.Wait()
}

func TestAPassReadsAWindowAtATimeAndKeepsItsNotes(t *testing.T) {
	var queue []records.Unplaced
	for i := range window + 2 {
		queue = append(queue, records.Unplaced{ID: fmt.Sprintf("run_%05d", i)})
	}
	var p pass[int]
	round := func() int {
		runs := must(p.next(func(after string, limit int) (runs []records.Unplaced, _ error) {
			for _, run := range queue {
				if run.ID > after && len(runs) < limit {
					runs = append(runs, run)
				}
			}
			return runs, nil
		}))
		for _, run := range runs {
			p.notes[run.ID]++
		}
		return len(runs)
	}
	equal(t, "the first pass", fmt.Sprint(round(), round()), fmt.Sprint(window, 2))
	queue = queue[1:]
	equal(t, "the second", fmt.Sprint(round(), round()), fmt.Sprint(window, 1))
	equal(t, "the notes", len(p.notes), window+1)
	equal(t, "visits to the first and the last", fmt.Sprint(p.notes[queue[0].ID], p.notes[queue[window].ID]), "2 2")
}
