package gateway_test

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/image/blob"
	"github.com/soukhq/souk/internal/machine/vm"
	"github.com/soukhq/souk/internal/reach/runtoken"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// This file scripts the other two roles. They speak the real messages over the real bus, and start no VM.

var (
	qemu     = vm.Identity{Hypervisor: "qemu", Build: "7.2", CPU: "max", Emulated: true}
	upgraded = vm.Identity{Hypervisor: "qemu", Build: "8.0", CPU: "max", Emulated: true}
)

// insist repeats a call until a gateway answers it or ctx ends.
func insist[Request, Reply any](ctx context.Context, conn *bus.Conn, call wire.Call[Request, Reply], key string, request Request) Reply {
	for {
		reply, err := bus.Request(ctx, conn, call, key, request)
		if err == nil || ctx.Err() != nil {
			return reply
		}
		time.Sleep(50 * time.Millisecond) // the scripted role's backoff
	}
}

func digestOf(s string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(s))) }

// builder builds until stop is called. script, if any, may wait or change the result.
func (w *world) builder(id vm.Identity, script func(context.Context, wire.BuildJob, *wire.BuildResult)) (stop func()) {
	conn := w.connect(wire.BuilderInbox)
	ctx, cancel := context.WithCancel(context.Background())
	var working sync.WaitGroup
	working.Go(func() {
		bus.WorkBuilds(ctx, conn, id, 3, func(ctx context.Context, job wire.BuildJob, attempt int) error {
			line := wire.BuildProgress{Attempt: attempt, Seq: 1, Time: time.Now(), Step: "install", Text: "installing \x00 " + job.Listing}
			for range 2 { // as after a lost reply
				insist(ctx, conn, wire.BuildProgresses, job.Build, line)
			}
			result := wire.BuildResult{
				Digest: digestOf(job.Bundle), SnapshotDigest: digestOf(rand.Text()), Identity: id,
				Layers: wire.Layers{Base: digestOf("base")}, Hosts: []string{"index.test"},
			}
			if stored, _ := w.blobs.Has(ctx, blob.BundleKey(job.Bundle)); !stored {
				result.Error = "the bundle is not in the store"
			}
			if script != nil {
				script(ctx, job, &result)
			}
			if ctx.Err() == nil {
				insist(ctx, conn, wire.BuildResults, job.Build, result)
			}
			return ctx.Err()
		})
	})
	stop = func() { cancel(); working.Wait() }
	w.t.Cleanup(stop)
	return stop
}

// agent plays one claimed run.
type agent func(*hostedRun) wire.Finish

func echo(r *hostedRun) wire.Finish {
	return wire.Finish{Ending: run.Ending{Status: run.Succeeded, ExitCode: new(0), Result: r.offer.Input}, Usage: run.Usage{DurationMS: 41}}
}

// until is an agent that echoes once release is closed, unless it is stopped first.
func until(release <-chan struct{}) agent {
	return func(r *hostedRun) wire.Finish {
		select {
		case <-release:
			return echo(r)
		case cancel := <-r.stopped:
			return wire.Finish{Ending: run.Ending{Status: cancel.Status, Error: cancel.Reason}}
		case <-r.host.ctx.Done():
			return wire.Finish{}
		}
	}
}

type host struct {
	beating           sync.Mutex
	ctx               context.Context
	conn              *bus.Conn
	name, incarnation string
	identity          vm.Identity
	agent             agent
	slots             chan struct{}
	queue             int
	verifier          runtoken.Verifier
	// silent stops its heartbeats, and deaf has it ignore the Cancel and Revoke calls.
	silent, deaf, diskFull atomic.Bool
	keys, began            atomic.Int32
	// needs are the scopes for which its broker needs a credential.
	needs atomic.Pointer[[]string]
	// offering is what it says that it offers, and fields what its last lease allowed.
	offering atomic.Pointer[run.Offering]
	fields   atomic.Pointer[run.ModelFields]
	// kill stops it without a word.
	kill func()

	mu     sync.Mutex
	runs   map[string]*hostedRun
	images []string
}

type hostedRun struct {
	host    *host
	span    trace.SpanContext
	offer   wire.Offer
	grant   wire.ClaimReply
	stopped chan wire.Cancel
	seq     int64
}

func (w *world) host(name string, id vm.Identity, slots, queue int, play agent) *host {
	ctx, cancel := context.WithCancel(context.Background())
	h := &host{
		ctx: ctx, conn: w.connect(wire.HostInbox(name)), name: name, incarnation: rand.Text(), identity: id, agent: play,
		slots: make(chan struct{}, slots), queue: queue, runs: map[string]*hostedRun{},
	}
	var work sync.WaitGroup
	offers := must(bus.Handle(h.conn, wire.Offers, name, func(ctx context.Context, _ string, offer wire.Offer) (wire.OfferReply, error) {
		return h.take(trace.SpanContextFromContext(ctx), offer, &work), nil
	}))
	cancels := must(bus.Handle(h.conn, wire.Cancels, name, func(_ context.Context, _ string, cancel wire.Cancel) (wire.CancelReply, error) {
		if !h.deaf.Load() {
			h.stop(cancel)
		}
		return wire.CancelReply{}, nil
	}))
	revokes := must(bus.Handle(h.conn, wire.Revokes, name, func(_ context.Context, _ string, revoke wire.Revoke) (wire.Revoked, error) {
		if h.deaf.Load() {
			return wire.Revoked{}, errors.New("deaf")
		}
		for _, stored := range revoke.Runs {
			h.stop(wire.Cancel{Run: stored, Status: run.Revoked})
		}
		return wire.Revoked{}, nil
	}))
	h.beat()
	work.Go(func() {
		for ctx.Err() == nil {
			time.Sleep(200 * time.Millisecond) // the scripted host's pulse
			h.beat()
		}
	})
	h.kill = func() { offers.Close(); cancels.Close(); revokes.Close(); cancel(); work.Wait() }
	w.t.Cleanup(h.kill)
	return h
}

func (h *host) capacity() wire.Capacity {
	used := min(len(h.runs), cap(h.slots))
	return wire.Capacity{Slots: cap(h.slots), SlotsUsed: used, MemoryMiB: 4096, MemoryUsedMiB: 512 * used, Queue: h.queue, QueueUsed: len(h.runs) - used}
}

func (h *host) beat() {
	if h.silent.Load() {
		return
	}
	h.beating.Lock() // Otherwise the pulse could bring older news after a test's own beat.
	defer h.beating.Unlock()
	h.mu.Lock()
	beat := wire.Heartbeat{Identity: h.identity, Capacity: h.capacity(), Images: h.images, Runs: slices.Collect(maps.Keys(h.runs))}
	h.mu.Unlock()
	if needs := h.needs.Load(); needs != nil {
		beat.CredentialScopes = *needs
	}
	beat.Offering = h.offering.Load()
	lease, err := bus.RequestWithin(h.ctx, 5*time.Second, h.conn, wire.Heartbeats, h.name, beat) // as long as an invoker waits
	if err != nil {
		return
	}
	h.verifier.SetKeys(lease.Keys)
	h.fields.Store(&lease.ModelFields)
	h.keys.Store(int32(len(lease.Keys)))
	for _, cancel := range lease.Stop {
		h.stop(cancel)
	}
}

func (h *host) stop(cancel wire.Cancel) bool {
	run := h.run(cancel.Run)
	if run != nil {
		select {
		case run.stopped <- cancel:
		default:
		}
	}
	return run != nil
}

func (h *host) run(id string) *hostedRun {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.runs[id]
}

func (h *host) take(span trace.SpanContext, offer wire.Offer, work *sync.WaitGroup) wire.OfferReply {
	h.mu.Lock()
	defer h.mu.Unlock()
	reply := wire.OfferReply{}
	switch {
	case h.runs[offer.ID] != nil:
	case h.identity.CanRestore(offer.Needs) != nil:
		reply.Refusal = wire.RefusedIncompatible
	case h.diskFull.Load():
		reply.Refusal = wire.RefusedDiskFull
	case len(h.runs) >= cap(h.slots)+h.queue:
		reply.Refusal = wire.RefusedFull
	default:
		run := &hostedRun{host: h, span: span, offer: offer, stopped: make(chan wire.Cancel, 1)}
		h.runs[offer.ID] = run
		if !slices.Contains(h.images, offer.SnapshotDigest) {
			h.images = append(h.images, offer.SnapshotDigest)
		}
		work.Go(run.play)
	}
	reply.Capacity = h.capacity()
	return reply
}

func (r *hostedRun) play() {
	h := r.host
	finish, claimed := r.inSlot()
	h.mu.Lock()
	delete(h.runs, r.offer.ID)
	h.mu.Unlock()
	if claimed {
		r.send(wire.Event{Finish: &finish})
	}
}

func (r *hostedRun) inSlot() (finish wire.Finish, claimed bool) {
	h := r.host
	select {
	case h.slots <- struct{}{}:
		defer func() { <-h.slots }()
	case <-r.stopped:
		return finish, false
	case <-h.ctx.Done():
		return finish, false
	}
	claim := wire.Claim{Run: r.offer.ID, Incarnation: h.incarnation, Hypervisor: h.identity.Name(), SnapshotDigest: r.offer.SnapshotDigest}
	if r.grant = insist(trace.ContextWithSpanContext(h.ctx, r.span), h.conn, wire.Claims, h.name, claim); !r.grant.Granted {
		return finish, false
	}
	if r.offer.Input == nil {
		r.offer.FileParts--
		r.offer.Input = insist(h.ctx, h.conn, wire.InputFiles, h.name, wire.PartRequest{Run: r.offer.ID, N: r.offer.FileParts}).Data
	}
	h.began.Add(1)
	r.send(wire.Event{Start: &wire.Start{Seed: must(r.grant.RecordingKey.Seal([]byte("seed")))}})
	return h.agent(r), true
}

// send delivers events twice, as a host does when a reply is lost.
func (r *hostedRun) send(events ...wire.Event) {
	for i := range events {
		r.seq++
		events[i].Seq, events[i].Time = r.seq, time.Now()
	}
	for i := 0; i < 2 && r.host.ctx.Err() == nil; i++ {
		insist(r.host.ctx, r.host.conn, wire.Events, r.host.name, wire.EventBatch{Run: r.offer.ID, Events: events})
	}
}

func (r *hostedRun) print(stream, data string) {
	r.send(wire.Event{Log: &wire.Log{Stream: stream, Data: []byte(data)}})
}

func (h *host) credential(run, scope string) (wire.Credential, error) {
	return bus.Request(h.ctx, h.conn, wire.Credentials, h.name, wire.CredentialRequest{Run: run, Scope: scope})
}
