package placement

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/bus/bustest"
	"github.com/soukhq/souk/internal/machine/vm"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	"github.com/soukhq/souk/manifests"
)

func TestTheIndexesAgreeWithAScanOfEveryHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fleet, random, shortCuts := New(nil), rand.New(rand.NewPCG(1, 2)), 0
		name := func(kind string, among int) string { return fmt.Sprint(kind, random.IntN(among)) }
		for range 5000 {
			time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond)
			fleet.Observe(name("host", 30), wire.Heartbeat{
				Identity: []vm.Identity{{}, otherKind}[random.IntN(2)], Draining: random.IntN(9) == 0,
				Capacity: wire.Capacity{Slots: 2, SlotsUsed: random.IntN(3), MemoryMiB: 1024, Queue: 2, QueueUsed: random.IntN(4) / 3},
				Images:   []string{name("image", 6), name("image", 6)}, Runs: []string{name("run", 40)},
			})
			fleet.Ended(name("run", 40))

			id := name("run", 40)
			s := &search{offer: wire.Offer{Identity: run.Identity{ID: id}}, mode: Mode(random.IntN(3)), snapshots: []records.Snapshot{
				{Digest: name("image", 6)}, {Digest: name("image", 6), Needs: otherKind},
			}}
			if s.amongHot(&fleet.index).host != nil {
				shortCuts++
			}
			want := s.amongAll(&fleet.index)
			if got, _ := fleet.reserve(s); got.name != want.name || got.snapshot != want.snapshot || got.hot != want.hot {
				t.Fatalf("the run went to %+v, and a scan chose %+v", got, want)
			}
			var holders []string
			indexed := 0
			for _, h := range fleet.hosts {
				if indexed += len(h.Images); h.holds(id) {
					holders = append(holders, h.Name)
				}
			}
			for _, hosts := range fleet.hot {
				indexed -= len(hosts)
			}
			if got := slices.Sorted(slices.Values(fleet.Holders(id))); !slices.Equal(got, holders) || indexed != 0 {
				t.Fatalf("the holders are %v, want %v; the index of images is off by %d", got, holders, indexed)
			}
		}
		time.Sleep(2 * silence)
		if left := fleet.Size() + len(fleet.byName) + len(fleet.hot) + len(fleet.holders); left != 0 || shortCuts < 1000 {
			t.Errorf("%d entries outlive their hosts, and the short cut was taken %d times", left, shortCuts)
		}
	})
}

func TestGatewaysAgreeOnAnImagesHostAndImagesSpread(t *testing.T) {
	fleets, chosen := []*Fleet{New(nil), New(nil)}, map[string]bool{}
	for i := range 100 {
		fleets[0].Observe(fmt.Sprint("host-", i), wire.Heartbeat{Capacity: room})
		fleets[1].Observe(fmt.Sprint("host-", 99-i), wire.Heartbeat{Capacity: room})
	}
	for i := range 100 {
		s := &search{snapshots: []records.Snapshot{{Digest: fmt.Sprint("image", i)}}}
		a, b := s.amongAll(&fleets[0].index).name, s.amongAll(&fleets[1].index).name
		if chosen[a] = true; a != b {
			t.Errorf("one gateway chose %s, and the other %s", a, b)
		}
	}
	if len(chosen) < 50 { // At random it would be 63.
		t.Errorf("100 images went to %d of 100 hosts", len(chosen))
	}
}

// Each of 100 hot hosts has a slot that the tenant may not take, and no room in its queue.
func TestARunIsOfferedToFewOfManyHosts(t *testing.T) {
	connect := bustest.Start(t)
	fleet, nearlyFull := New(connect(wire.GatewayInbox)), wire.Capacity{Slots: 16, SlotsUsed: 15}
	var offers atomic.Int32
	sub, err := bus.Handle(connect(wire.HostInbox("all")), wire.Offers, wire.Any, func(_ context.Context, host string, offer wire.Offer) (wire.OfferReply, error) {
		if offers.Add(1); host == "empty" {
			return wire.OfferReply{}, nil
		} else if offer.Now {
			return wire.OfferReply{Refusal: wire.RefusedBusy, Capacity: nearlyFull}, nil
		}
		return wire.OfferReply{Refusal: wire.RefusedFull, Capacity: nearlyFull}, nil
	})
	if err != nil {
		t.Fatal(err)
	}
	defer sub.Close()
	for i := range 100 {
		fleet.Observe(fmt.Sprint("host-", i), wire.Heartbeat{Capacity: nearlyFull, Images: hot})
	}
	want := func(outcome Outcome, asked int32) {
		t.Helper()
		result := fleet.Place(t.Context(), wire.Offer{Manifest: &manifests.Manifest{}}, []records.Snapshot{{Digest: "image"}}, Anywhere)
		if got := offers.Swap(0); result.Outcome != outcome || got != asked {
			t.Errorf("%s after %d offers, want %s after %d", result.Outcome, got, outcome, asked)
		}
	}
	want(Full, 2*maxRefusals)
	fleet.Observe("empty", wire.Heartbeat{Capacity: wire.Capacity{Slots: 16}})
	want(Cold, raceLosses+1)
}

func BenchmarkReserve(b *testing.B) {
	for _, hosts := range []int{10, 1000} {
		for _, image := range []string{"hot", "cold"} {
			b.Run(fmt.Sprint(image, "/", hosts), func(b *testing.B) {
				fleet := New(nil)
				for i := range hosts {
					fleet.Observe(fmt.Sprint("host-", i), wire.Heartbeat{Capacity: room, Images: []string{"hot"}})
				}
				for b.Loop() {
					fleet.reserve(&search{snapshots: []records.Snapshot{{Digest: image}}})
					fleet.Ended("")
				}
			})
		}
	}
}
