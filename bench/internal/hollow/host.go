package hollow

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

const (
	slots, slotMiB = 256, 256
	// Images and Scopes are how many of each a host's heartbeat names from the start.
	Images, Scopes = 30, 8
)

// Host takes every offer.
type Host struct {
	name    string
	conn    *bus.Conn
	config  Config
	offers  *bus.Subscription
	heart   bus.Heart
	playing sync.WaitGroup

	mu        sync.Mutex
	heartbeat wire.Heartbeat
	runs      map[string]bool
}

func startHost(nats *bus.Embedded, number int, config Config) (_ *Host, err error) {
	h := &Host{name: fmt.Sprint("hollow-", number), config: config, runs: map[string]bool{}}
	h.heartbeat = wire.Heartbeat{Identity: config.Identity, Offering: &run.Offering{Scopes: map[string]run.OfferedScope{}}}
	for i := range Images {
		h.heartbeat.Images = append(h.heartbeat.Images, fmt.Sprintf("sha256:%x", sha256.Sum256(fmt.Append(nil, h.name, " ", i))))
	}
	for i := range Scopes {
		scope := fmt.Sprintf("system%d:read", i)
		h.heartbeat.CredentialScopes = append(h.heartbeat.CredentialScopes, scope)
		h.heartbeat.Offering.Scopes[scope] = run.OfferedScope{Tools: []string{fmt.Sprint("get_", i), fmt.Sprint("list_", i)}}
	}
	if h.conn, err = nats.Connect(wire.HostInbox(h.name)); err != nil {
		return nil, err
	}
	if h.offers, err = bus.Handle(h.conn, wire.Offers, h.name, h.onOffer); err == nil {
		_, err = bus.Handle(h.conn, wire.Cancels, h.name, func(context.Context, string, wire.Cancel) (wire.CancelReply, error) {
			return wire.CancelReply{}, nil
		})
	}
	if err != nil {
		h.conn.Close()
		return nil, err
	}
	return h, nil
}

func (h *Host) stop() {
	h.offers.Close()
	h.conn.Close()
	h.playing.Wait()
}

func (h *Host) onOffer(_ context.Context, _ string, offer wire.Offer) (wire.OfferReply, error) {
	var result []byte
	if h.config.Answer != nil {
		result = h.config.Answer(offer.ID, offer.Input)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if !slices.Contains(h.heartbeat.Images, offer.SnapshotDigest) {
		h.heartbeat.Images = append(h.heartbeat.Images, offer.SnapshotDigest)
	}
	if result != nil && !h.runs[offer.ID] {
		h.runs[offer.ID] = true
		h.playing.Go(func() {
			if err := h.Play(context.Background(), offer.ID, result, nil); err != nil {
				h.config.Log.Warn("cannot play a run", "run", offer.ID, "error", err) // Its caller gives up, and counts it.
			}
		})
	}
	return wire.OfferReply{Capacity: h.capacity()}, nil
}

// capacity needs h.mu.
func (h *Host) capacity() wire.Capacity {
	return wire.Capacity{Slots: slots, SlotsUsed: len(h.runs), MemoryMiB: slots * slotMiB, MemoryUsedMiB: len(h.runs) * slotMiB, Queue: slots}
}

func (h *Host) beat(ctx context.Context, withRuns bool) error {
	_, err := h.heart.Beat(ctx, h.conn, h.name, func() wire.Heartbeat {
		h.mu.Lock()
		defer h.mu.Unlock()
		beat := h.heartbeat
		if beat.Capacity = h.capacity(); withRuns {
			beat.Runs = slices.Collect(maps.Keys(h.runs))
		}
		return beat
	})
	return err
}

// Claim takes a queued run, which the host's heartbeats then name until it is played.
func (h *Host) Claim(ctx context.Context, id string) (wire.ClaimReply, error) {
	h.mu.Lock()
	h.runs[id] = true
	h.mu.Unlock()
	grant, err := bus.Request(ctx, h.conn, wire.Claims, h.name, wire.Claim{Run: id, Incarnation: h.name, Hypervisor: h.config.Identity.Name()})
	if err == nil && !grant.Granted {
		err = errors.New("the claim was refused: " + grant.Reason)
	}
	return grant, err
}

// Play claims a queued run, and reports its start and then its end, as an invoker does for an agent that makes no call
// and prints nothing. It calls done after each of those three commits. With no done, the run is so short that one report has both.
func (h *Host) Play(ctx context.Context, id string, result []byte, done func(step string)) error {
	defer func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.runs, id)
	}()
	grant, err := h.Claim(ctx, id)
	if err != nil {
		return err
	}
	if done != nil {
		done("claim")
	}
	seed := guestlink.NewSeed()
	sealed, err := grant.RecordingKey.Seal(seed[:])
	if err != nil {
		return err
	}
	start := wire.Event{Seq: 1, Start: &wire.Start{Seed: sealed}}
	finish := wire.Event{Seq: 2, Finish: &wire.Finish{Ending: run.Ending{Status: run.Succeeded, ExitCode: new(0), Result: result}}}
	if done == nil {
		return h.report(ctx, id, start, finish)
	}
	if err := h.report(ctx, id, start); err != nil {
		return err
	}
	done("start")
	defer done("finish")
	return h.report(ctx, id, finish)
}

func (h *Host) report(ctx context.Context, id string, events ...wire.Event) error {
	for i := range events {
		events[i].Time = time.Now().UTC()
	}
	ack, err := bus.Request(ctx, h.conn, wire.Events, h.name, wire.EventBatch{Run: id, Events: events})
	if err == nil && ack.Rejected != "" {
		err = errors.New("the events were rejected: " + ack.Rejected)
	}
	return err
}
