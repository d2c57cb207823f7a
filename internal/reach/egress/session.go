package egress

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soukhq/souk/internal/reach/carry"
	"github.com/soukhq/souk/internal/reach/egress/addr"
	"github.com/soukhq/souk/internal/reach/netguard"
)

var brokerAddr = netip.AddrPortFrom(gatewayAddr, addr.BrokerPort)

// maxOpen bounds a session's open connections of all kinds, and with them the
// descriptors and buffers that one guest can make the host hold.
const maxOpen = 256

// A Session is a Namespace armed with one run's Policy.
type Session struct {
	ns     *Namespace
	policy Policy
	guard  *netguard.Guard
	names  names
	record *record

	ctx    context.Context
	cancel context.CancelFunc
	close  func() Totals

	// These two are spent from the policy's caps.
	connections, bytes atomic.Int64
	room               carry.Room
	began              time.Time
	// held and parked are the steps of a suspension, in park.go. They change under mu.
	held, parked atomic.Bool
	// mu orders admitting a connection with cancel, and guards links and roomy.
	mu      sync.Mutex
	links   map[*link]struct{}
	roomy   int
	serving sync.WaitGroup
}

// Serve arms the namespace, closing any earlier Session. It makes no system
// call and looks up no name, however many the policy allows.
func (ns *Namespace) Serve(policy Policy) *Session {
	if earlier := ns.session.Load(); earlier != nil {
		earlier.Close()
	}
	s := &Session{ns: ns, policy: policy, links: map[*link]struct{}{}, began: time.Now()}
	s.guard = cmp.Or(policy.Guard, &netguard.Guard{}).Pinned()
	s.record = newRecord(&s.policy)
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.close = sync.OnceValue(s.end)
	ns.session.Store(s)
	return s
}

// Close resets every connection, on both sides, and cancels the Broker's
// requests. No byte is relayed once it returns. The Totals include whatever the
// guest sent before the call. It is safe to call twice.
func (s *Session) Close() Totals { return s.close() }

// CutRelays resets every connection to a declared host, with whatever it has buffered. The session goes on.
func (s *Session) CutRelays() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for l := range s.links {
		if l.upstream.Load() != nil {
			l.cut()
		}
	}
}

func (s *Session) end() Totals {
	s.mu.Lock()
	s.cancel()
	s.held.Store(false)
	for l := range s.links {
		l.cut()
	}
	s.mu.Unlock()
	s.serving.Wait()

	for _, socket := range s.ns.sockets {
		socket.drain()
	}
	s.ns.session.CompareAndSwap(s, nil)
	unlogged, err := s.ns.unloggedPackets()
	if err != nil {
		slog.Warn("a run's total of egress denials may be too low", "error", err)
	}
	totals := s.record.seal(unlogged)
	totals.Attempted = s.connections.Load()
	return totals
}

// gate returns an error when nothing may be relayed.
func (s *Session) gate() error {
	if err := s.ctx.Err(); err != nil || s.policy.Gate == nil {
		return err
	}
	return s.policy.Gate()
}

// admit decides on a new connection by the address that the guest dialled, and
// starts to serve it. It does not block.
func (s *Session) admit(guest *net.TCPConn) bool {
	dialled := guest.LocalAddr().(*net.TCPAddr).AddrPort()
	dialled = netip.AddrPortFrom(dialled.Addr().Unmap(), dialled.Port())
	l, named := s.newLink(guest, dialled)

	switch {
	case dialled == brokerAddr && s.policy.Broker != nil:
		l.conn = carry.New(guest, carry.State{}, &s.room)
		return s.start(l, l.serveBroker)
	case dialled == netip.AddrPortFrom(gatewayAddr, dnsPort):
		return s.start(l, l.serveDNS)
	case !named:
		l.deny(ReasonAddress)
	case !s.policy.allows(l.dest):
		l.deny(ReasonPort)
	case s.gate() != nil: // not the agent's doing, so no denial
	case s.connections.Add(1) > int64(s.policy.MaxConnections):
		l.deny(ReasonConnections)
	default:
		return s.start(l, l.relay)
	}
	return false
}

func (s *Session) newLink(guest *net.TCPConn, dialled netip.AddrPort) (l *link, named bool) {
	host, named := s.names.nameOf(dialled.Addr())
	if !named {
		host = dialled.Addr().String()
	}
	l = &link{session: s, guest: guest, dialled: dialled, dest: destination{host, dialled.Port()}, served: make(chan struct{})}
	l.opening.link = l
	return l, named
}

// start runs serve, and then closes the link: with a reset if serve failed.
func (s *Session) start(l *link, serve func() error) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil || s.parked.Load() {
		return false
	}
	if len(s.links) == maxOpen {
		l.deny(ReasonOpenConnections)
		return false
	}
	s.links[l] = struct{}{}
	if l.roomy = s.roomy < maxRoomy; l.roomy {
		s.roomy++
	}
	l.boundBuffers(l.guest)
	if l.conn != nil && s.held.Load() {
		l.conn.Hold()
	}
	s.serving.Go(func() {
		defer close(l.served)
		err := serve()
		s.mu.Lock()
		defer s.mu.Unlock()
		if l.failed = err != nil; !l.failed || !s.held.Load() {
			s.remove(l)
		}
		if l.failed {
			l.cut()
		} else {
			l.finish()
		}
	})
	return true
}

// remove needs s.mu.
func (s *Session) remove(l *link) {
	delete(s.links, l)
	if l.roomy {
		s.roomy--
	}
}
