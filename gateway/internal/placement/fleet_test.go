package placement

import (
	"context"
	"errors"
	"fmt"
	"slices"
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

var (
	room      = wire.Capacity{Slots: 2, MemoryMiB: 1024, Queue: 2}
	noRoom    = wire.Capacity{Slots: 2, SlotsUsed: 2, MemoryMiB: 1024, Queue: 2}
	otherKind = vm.Identity{Hypervisor: "other"}
	hot       = []string{"image"}
)

// place offers a run of 512 MiB to hosts that give these heartbeats and answers. It returns the result, and who was asked.
func place(t *testing.T, beats map[string]wire.Heartbeat, answers map[string]wire.Refusal) (Result, []string) {
	connect := bustest.Start(t)
	fleet, asked := New(connect(wire.GatewayInbox)), make(chan string, 9)
	for name, beat := range beats {
		sub, err := bus.Handle(connect(wire.HostInbox(name)), wire.Offers, name, func(context.Context, string, wire.Offer) (wire.OfferReply, error) {
			if asked <- name; answers[name] == "error" {
				return wire.OfferReply{}, errors.New("broken")
			}
			return wire.OfferReply{Refusal: answers[name], Capacity: beat.Capacity}, nil
		})
		if err != nil {
			t.Fatal(err)
		}
		defer sub.Close()
		fleet.Observe(name, beat)
	}
	offer := wire.Offer{Identity: run.Identity{ID: "run"}, Manifest: &manifests.Manifest{Limits: manifests.Limits{Memory: 512 * manifests.MiB}}}
	result := fleet.Place(t.Context(), offer, []records.Snapshot{{Digest: "image"}}, Anywhere)
	var names []string
	for len(asked) > 0 {
		names = append(names, <-asked)
	}
	return result, names
}

func TestWhereARunGoes(t *testing.T) {
	type beats = map[string]wire.Heartbeat
	type answers = map[string]wire.Refusal
	small := wire.Capacity{Slots: 2, MemoryMiB: 256}
	for name, c := range map[string]struct {
		beats   beats
		answers answers
		want    string
	}{
		"hot first":            {beats{"a": {Capacity: room}, "b": {Capacity: room, Images: hot}}, nil, "hot [b] 0"},
		"room before heat":     {beats{"a": {Capacity: room}, "b": {Capacity: noRoom, Images: hot}}, nil, "cold [a] 0"},
		"past a refusal":       {beats{"a": {Capacity: room}, "b": {Capacity: room, Images: hot}}, answers{"b": wire.RefusedFull}, "cold [b a] 0"},
		"past a failure":       {beats{"a": {Capacity: room}, "b": {Capacity: room, Images: hot}}, answers{"b": "error"}, "cold [b a] 0"},
		"not while draining":   {beats{"a": {Capacity: room, Draining: true}}, nil, "no_host [] 0"},
		"too large":            {beats{"a": {Capacity: small}}, nil, "too_large [] 0"},
		"one snapshot a kind":  {beats{"a": {Capacity: room, Identity: otherKind}, "b": {Capacity: room, Identity: otherKind}}, nil, "incompatible [] 1"},
		"the most hope":        {beats{"a": {Capacity: small}, "b": {Capacity: noRoom}, "c": {Capacity: room, Identity: otherKind}}, answers{"b": wire.RefusedFull}, "full [b] 1"},
		"a full disk is no go": {beats{"a": {Capacity: room}}, answers{"a": wire.RefusedDiskFull}, "no_host [a] 0"},
	} {
		t.Run(name, func(t *testing.T) {
			result, asked := place(t, c.beats, c.answers)
			if got := fmt.Sprint(result.Outcome, " ", asked, len(result.Wanted)); got != c.want {
				t.Errorf("the outcome, hosts asked and snapshots wanted are %s, want %s", got, c.want)
			}
		})
	}
}

// reserveFor counts a run against the best host, as happens before that host has answered.
func reserveFor(fleet *Fleet, id string) string {
	best, _ := fleet.reserve(&search{offer: wire.Offer{Identity: run.Identity{ID: id}}, memoryMiB: 512, snapshots: []records.Snapshot{{Digest: "image"}}})
	return best.name
}

func TestABurstFillsAHotHostAndThenSpreads(t *testing.T) {
	fleet := New(nil)
	fleet.Observe("cold", wire.Heartbeat{Capacity: room})
	fleet.Observe("hot", wire.Heartbeat{Capacity: room, Images: hot})
	got := []string{reserveFor(fleet, "1"), reserveFor(fleet, "2"), reserveFor(fleet, "3")}
	fleet.Ended("1")
	if got = append(got, reserveFor(fleet, "4")); !slices.Equal(got, []string{"hot", "hot", "cold", "hot"}) {
		t.Errorf("got %v", got)
	}
}

func TestThePictureAges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fleet := New(nil)
		fleet.Observe("a", wire.Heartbeat{Capacity: room})
		reserveFor(fleet, "run")
		if fleet.Observe("a", wire.Heartbeat{Capacity: room}); len(fleet.Holders("run")) != 1 {
			t.Error("a heartbeat that crossed the offer made it forget the run")
		}
		time.Sleep(wire.HeartbeatInterval)
		if fleet.Observe("a", wire.Heartbeat{Capacity: room}); len(fleet.Holders("run")) != 0 {
			t.Error("a run that its host does not list is still held")
		}
		if time.Sleep(silence); len(fleet.Hosts()) != 1 {
			t.Error("the host was forgotten early")
		}
		if time.Sleep(time.Millisecond); len(fleet.Hosts()) != 0 {
			t.Error("a silent host is still live")
		}
	})
}

func TestARunIsStrandedOnlyWhileAnotherHostHasRoom(t *testing.T) {
	fleet, queued := New(nil), noRoom
	queued.QueueUsed = 1
	fleet.Observe("a", wire.Heartbeat{Capacity: queued, Runs: []string{"run"}})
	for _, c := range []struct {
		other wire.Heartbeat
		want  bool
	}{
		{wire.Heartbeat{Capacity: noRoom}, false},
		{wire.Heartbeat{Capacity: room, Draining: true}, false},
		{wire.Heartbeat{Capacity: room}, true},
		{wire.Heartbeat{Capacity: room, Runs: []string{"run"}}, false},
	} {
		if fleet.Observe("b", c.other); fleet.Stranded("run", "acme") != c.want {
			t.Errorf("beside %+v, stranded is not %t", c.other, c.want)
		}
	}
}

func TestANewGatewayWaitsForAHostThatWasBusyWithTheOldOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const invokersPatience = 5500 * time.Millisecond
		fleet := New(nil)
		fleet.calledAt = time.Now()
		time.AfterFunc(invokersPatience, func() { fleet.Observe("a", wire.Heartbeat{Capacity: room}) })
		if fleet.awaitFirstHost(t.Context()); fleet.Size() != 1 {
			t.Errorf("it gave up after %v", time.Since(fleet.calledAt))
		}
	})
}
