package gateway_test

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/machine/vm"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

// puppet is a host that takes every offer, and then does only what its test tells it to.
type puppet struct {
	t      *testing.T
	conn   *bus.Conn
	name   string
	offers chan wire.Offer
	stops  chan wire.Cancel
	ends   chan wire.WaitEnd
	kill   func()
	full   atomic.Bool
	mu     sync.Mutex
	epochs map[string]int64
}

func (w *world) puppet(name string, id vm.Identity) *puppet {
	p := &puppet{
		t: w.t, conn: w.connect(wire.HostInbox(name)), name: name, epochs: map[string]int64{},
		offers: make(chan wire.Offer, 64), stops: make(chan wire.Cancel, 1024), ends: make(chan wire.WaitEnd, 64),
	}
	room := wire.Capacity{Slots: 64, MemoryMiB: 1 << 20}
	// A slow sweep can offer an attempt again after its end, and the test must not take that for the next.
	nextEpoch := map[string]int64{}
	subscriptions := []*bus.Subscription{
		must(bus.Handle(p.conn, wire.Offers, name, func(_ context.Context, _ string, offer wire.Offer) (wire.OfferReply, error) {
			if p.full.Load() {
				return wire.OfferReply{Refusal: wire.RefusedFull, Capacity: room}, nil
			}
			p.mu.Lock()
			defer p.mu.Unlock()
			if offer.Epoch >= nextEpoch[offer.ID] {
				p.epochs[offer.ID], nextEpoch[offer.ID] = offer.Epoch, offer.Epoch+1
				p.offers <- offer
			}
			return wire.OfferReply{Capacity: room}, nil
		})),
		must(bus.Handle(p.conn, wire.Cancels, name, func(_ context.Context, _ string, cancel wire.Cancel) (wire.CancelReply, error) {
			p.stops <- cancel
			return wire.CancelReply{}, nil
		})),
		must(bus.Handle(p.conn, wire.Revokes, name, func(context.Context, string, wire.Revoke) (wire.Revoked, error) { return wire.Revoked{}, nil })),
		must(bus.Handle(p.conn, wire.WaitEnds, name, func(_ context.Context, _ string, end wire.WaitEnd) (struct{}, error) {
			p.ends <- end
			return struct{}{}, nil
		})),
	}
	ctx, cancel := context.WithCancel(context.Background())
	beat := func() {
		heartbeat := wire.Heartbeat{Identity: id, Capacity: room, Epochs: map[string]int64{}}
		p.mu.Lock()
		for id, epoch := range p.epochs {
			heartbeat.Runs, heartbeat.Epochs[id] = append(heartbeat.Runs, id), epoch
		}
		p.mu.Unlock()
		lease, _ := bus.RequestWithin(ctx, 5*time.Second, p.conn, wire.Heartbeats, name, heartbeat) // as long as an invoker waits
		for _, stop := range lease.Stop {
			select {
			case p.stops <- stop:
			default:
			}
		}
	}
	beat()
	var beating sync.WaitGroup
	beating.Go(func() {
		for ; ctx.Err() == nil; beat() {
			time.Sleep(200 * time.Millisecond) // its pulse
		}
	})
	p.kill = sync.OnceFunc(func() {
		cancel()
		beating.Wait()
		for _, s := range subscriptions {
			s.Close()
		}
	})
	w.t.Cleanup(p.kill)
	return p
}

func nextFrom[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatalf("no %T came", value)
	}
	return value
}

// stint is one attempt of a puppet's.
type stint struct {
	*puppet
	wire.Offer
	grant wire.ClaimReply
	seq   int64
}

func (p *puppet) claim(offer wire.Offer) *stint {
	claim := wire.Claim{Run: offer.ID, Epoch: offer.Epoch, Incarnation: p.name, Hypervisor: "qemu", SnapshotDigest: offer.SnapshotDigest}
	s := &stint{puppet: p, Offer: offer, grant: insist(p.t.Context(), p.conn, wire.Claims, p.name, claim)}
	if s.grant.Resumed != nil {
		s.seq = s.grant.Resumed.LastSeq
	}
	return s
}

// next claims the next run that is offered.
func (p *puppet) next() *stint {
	p.t.Helper()
	s := p.claim(nextFrom(p.t, p.offers))
	if !s.grant.Granted {
		p.t.Fatalf("the claim was refused: %s", s.grant.Reason)
	}
	return s
}

func (p *puppet) start(tenant *node, listing string, options *souk.InvokeOptions) *stint {
	p.t.Helper()
	must(tenant.Start(p.t.Context(), listing, map[string]string{"task": "Pay the rent"}, options))
	return p.next()
}

// stopOf returns the next order to stop this attempt.
func (s *stint) stopOf() wire.Cancel {
	for {
		if stop := nextFrom(s.t, s.stops); stop.Run == s.ID && stop.Epoch == s.Epoch {
			return stop
		}
	}
}

// send delivers an event twice, as a host does when a reply is lost.
func (s *stint) send(event wire.Event) (ack wire.EventsAck) {
	s.seq++
	event.Seq, event.Time = s.seq, time.Now()
	for range 2 {
		ack = insist(s.t.Context(), s.conn, wire.Events, s.name, wire.EventBatch{Run: s.ID, Epoch: s.Epoch, Events: []wire.Event{event}})
	}
	return ack
}

func (s *stint) wait(key string, wait *run.Wait) wire.WaitState {
	return must(bus.Request(s.t.Context(), s.conn, wire.Waits, s.name, wire.WaitRequest{Run: s.ID, Epoch: s.Epoch, Key: key, Wait: wait}))
}

func (s *stint) ask(key, question string) wire.WaitState {
	return s.wait(key, &run.Wait{For: run.ForAnswer, Question: must(json.Marshal(question))})
}

func payment(to string) *run.Wait {
	args := must(json.Marshal(map[string]any{"recipient": to, "amount": 1200}))
	return &run.Wait{For: run.ForApproval, Approval: &run.Approval{
		Tool: "payments.send", Args: args, Reason: "you have not vouched for its recipient", Unvouched: []string{to},
		Request: run.HeldRequest{Method: "POST", URL: "https://api.acme.example/v2/payments", Header: map[string]string{"Content-Type": "application/json"}, Body: args},
	}}
}

func (s *stint) object(call wire.Call[wire.MachineObject, wire.MachineObjectReply], name, data string) wire.MachineObjectReply {
	return must(bus.Request(s.t.Context(), s.conn, call, s.name, wire.MachineObject{Run: s.ID, Epoch: s.Epoch, Name: name, Data: []byte(data)}))
}

// suspend stores a machine of one object, named for the epoch. Each attempt has run for a second.
func (s *stint) suspend(waits ...string) {
	s.t.Helper()
	name := fmt.Sprint("pack.", s.Epoch)
	equal(s.t, "the refusal of a machine", s.object(wire.MachinePuts, name, "memory of "+name).Refusal, "")
	ack := s.send(wire.Event{Suspend: &wire.Suspension{
		Machine: wire.StoredMachine{Machine: run.Machine{Digest: digestOf(name)}, Objects: []string{name}}, Waits: waits,
		SoFar: wire.Finish{Stdout: []byte("so far " + name), Usage: run.Usage{DurationMS: 1000 * (s.Epoch + 1), CPUMS: 7}},
	}})
	equal(s.t, "the rejection of a suspension", ack.Rejected, "")
	s.forget()
}

func (s *stint) finish(status run.Status) {
	s.send(wire.Event{Finish: &wire.Finish{Ending: run.Ending{Status: status, Result: []byte(`"done"`)}, Stdout: []byte("the end")}})
	s.forget()
}

func (s *stint) forget() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.epochs[s.ID] == s.Epoch {
		delete(s.epochs, s.ID)
	}
}

// lyingDown is a marketplace in which initech has installed acme/agent, and whose one host is a puppet.
func (w *world) lyingDown(lines string) (market, *puppet) {
	g := w.gateway()
	w.builder(qemu, nil)
	m, host := market{operator: g, publisher: g.account("acme", souk.RolePublisher), tenant: g.account("initech", souk.RoleTenant)}, w.puppet("host-a", qemu)
	m.release("agent", "1.0.0", lines)
	m.install("agent", "1.0.0")
	return m, host
}

// proven returns a run's record as its receipt proves it.
func (n *node) proven(id string) *souk.Audit {
	return must(must(n.Receipt(n.t.Context(), id)).Verify(must(n.LogHead(n.t.Context())).Key))
}

func (w *world) awaitNoObjects() {
	testenv.Eventually(w.t, "the machines are deleted", func() bool { return len(w.objects()) == 0 })
}
