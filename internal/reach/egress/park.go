package egress

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/soukhq/souk/internal/plumbing/sleep"
	"github.com/soukhq/souk/internal/reach/carry"
)

const (
	// maxBacklog bounds the replies that are kept for a paused guest. It has room for the largest.
	maxBacklog = 80 << 20
	// handshakeTime is what a connection that has begun to open is given.
	handshakeTime           = 2 * time.Second
	landingTime, settlePoll = 300 * time.Millisecond, 20 * time.Millisecond
)

// ErrBusy means that the guest must run on for now, to take what is coming to it.
var ErrBusy = errors.New("the guest has a transfer under way")

// Open is what a paused guest takes to be open. It is stored, as JSON, and only sealed.
type Open struct {
	// Names are those that it has looked up, in the order of their stand-in addresses.
	Names []string    `json:"names,omitempty"`
	Links []savedLink `json:"links,omitempty"`
}

type savedLink struct {
	Dialled netip.AddrPort `json:"dialled"`
	Socket  *carry.Socket  `json:"socket,omitempty"`
	// Conn is nil for a link that cannot go on. Its socket is made again only to be reset, or the guest would wait on it for ever.
	Conn *carry.State `json:"conn,omitempty"`
	// Afresh means that it had not come as far as its host, and is served from its first byte.
	Afresh bool `json:"afresh,omitempty"`
}

// ForAnotherRun leaves the next turn of a session room for names of its own, and only the connections
// that are idle. A call that was under way would be sent again, as that turn's.
func (o Open) ForAnotherRun() Open {
	o.Names = o.Names[:min(len(o.Names), maxNames/2)]
	o.Links = slices.DeleteFunc(slices.Clone(o.Links), func(l savedLink) bool { return l.Socket == nil })
	for i, l := range o.Links {
		if l.Conn != nil && !l.Conn.Done && (l.Afresh || len(l.Conn.Request)+len(l.Conn.Unread) > 0) {
			o.Links[i].Conn = nil
		}
	}
	return o
}

// Relaying reports whether a connection to a declared host has been used within the given time.
// Its far end cannot be carried to another host.
func (s *Session) Relaying(within time.Duration) bool {
	return s.anyLink(func(l *link) bool { return l.conn == nil && l.begun() && s.now()-time.Duration(l.used.Load()) < within })
}

func (s *Session) now() time.Duration { return time.Since(s.began) }

func (s *Session) anyLink(is func(*link) bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(slices.Collect(maps.Keys(s.links)), is)
}

// Hold readies the session for its guest to be paused: no connection is left half open, and no reply waits for the guest.
func (s *Session) Hold(ctx context.Context) {
	s.ns.holdNewConnections(true)
	s.mu.Lock()
	s.held.Store(true)
	s.mu.Unlock()
	awhile(ctx, handshakeTime, func() bool {
		return s.ns.halfOpen() || s.anyLink(func(l *link) bool { return l.conn != nil && l.conn.Shaking() })
	})
	s.mu.Lock()
	for l := range s.links {
		if l.conn != nil {
			l.conn.Hold()
		}
	}
	s.mu.Unlock()
	// Bytes in flight are carried too, but a new socket takes a second to find that they were lost.
	awhile(ctx, landingTime, func() bool { return s.anyLink(func(l *link) bool { return l.conn != nil && carry.InFlight(l.guest) }) })
}

// halfOpen reports whether a connection has been offered to the guest, and not yet confirmed. It has no socket to save.
func (ns *Namespace) halfOpen() bool {
	const stateColumn, synReceived = 3, "03"
	var table []byte
	_ = ns.inside(func() (err error) { // At worst, one that opens at the moment of the pause is reset.
		table, err = os.ReadFile("/proc/thread-self/net/tcp")
		return err
	})
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) > stateColumn && fields[stateColumn] == synReceived {
			return true
		}
	}
	return false
}

func (ns *Namespace) inside(f func() error) error {
	return awayFromHome(func() error {
		if err := unix.Setns(ns.Fd(), unix.CLONE_NEWNET); err != nil {
			return err
		}
		return f()
	})
}

// awhile waits for as long as busy holds, up to a limit.
func awhile(ctx context.Context, limit time.Duration, busy func() bool) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for busy() && sleep.For(ctx, settlePoll) == nil {
	}
}

// Release undoes Hold.
func (s *Session) Release() {
	if !s.held.Load() {
		return
	}
	s.ns.holdNewConnections(false)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held.Store(false)
	for l := range s.links {
		if l.failed {
			s.remove(l)
			l.cut()
		} else if l.conn != nil {
			l.conn.Release()
		}
	}
}

// whenNotHeld keeps a link from beginning what could not be carried. It calls begin with s.mu held.
func (s *Session) whenNotHeld(begin func()) error {
	for {
		s.mu.Lock()
		held, parked := s.held.Load(), s.parked.Load()
		if !held && !parked {
			begin()
		}
		s.mu.Unlock()
		if !held && !parked {
			return nil
		}
		if parked || sleep.For(s.ctx, settlePoll) != nil {
			return carry.ErrParked
		}
	}
}

// holdNewConnections has the listener drop every SYN, which the guest will send again.
func (ns *Namespace) holdNewConnections(hold bool) {
	const flagsOffset, syn = 13, 0x02
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_ABS, K: flagsOffset},
		{Code: unix.BPF_JMP | unix.BPF_JSET | unix.BPF_K, K: syn, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K},
		{Code: unix.BPF_RET | unix.BPF_K, K: ^uint32(0)},
	}
	// Without the filter, only a connection that opens at the very moment of the pause is at risk.
	_ = ns.sockets[0].raw.Control(func(fd uintptr) {
		if hold {
			_ = unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})
		} else {
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_DETACH_FILTER, 0)
		}
	})
}

// Settle waits, while the held guest is paused, until its declared hosts have been silent for the given time, and then for
// the broker's calls. It gives up with ErrBusy if a host speaks within that time, or if too many replies pile up.
func (s *Session) Settle(ctx context.Context, silence func() time.Duration, calls func(context.Context) error) error {
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	go func() {
		for sleep.For(ctx, settlePoll) == nil {
			var backlog int64
			if s.anyLink(func(l *link) bool {
				if l.conn != nil {
					backlog += l.conn.Queued()
				}
				return backlog > maxBacklog
			}) {
				giveUp(ErrBusy)
			}
		}
	}()
	for s.Relaying(silence()) {
		if s.anyLink(func(l *link) bool { return l.conn == nil && carry.Undelivered(l.guest) > 0 }) {
			return ErrBusy
		}
		if sleep.For(ctx, settlePoll) != nil {
			return context.Cause(ctx)
		}
	}
	return calls(ctx)
}

// Park closes the session without a word to its guest, which must be paused, and returns what the guest has open.
// It calls endCalls, which must make every handler of the broker's return.
func (s *Session) Park(endCalls func()) Open {
	s.ns.sockets[0].drain()
	sockets := map[*link]*carry.Detached{}
	s.mu.Lock()
	s.parked.Store(true)
	s.held.Store(false)
	for l := range s.links {
		socket, err := carry.Detach(l.guest)
		if err == nil { // Otherwise it has just ended.
			sockets[l] = socket
		}
		if l.conn != nil {
			l.conn.Park()
		}
		l.cut()
	}
	s.mu.Unlock()
	endCalls()
	for l := range sockets {
		if l.conn != nil {
			<-l.served
		}
	}
	s.Close()
	s.ns.holdNewConnections(false)

	open := Open{Names: s.names.list()}
	for l, socket := range sockets {
		if saved := l.save(socket); saved.Socket != nil || saved.Conn != nil && len(saved.Conn.Request) > 0 {
			open.Links = append(open.Links, saved)
		}
	}
	return open
}

func (l *link) save(socket *carry.Detached) savedLink {
	var state carry.State
	var whole bool
	saved := savedLink{Dialled: l.dialled}
	if l.conn != nil {
		state, whole = l.conn.State()
	} else if !l.begun() {
		state.Unread, whole, saved.Afresh = l.opening.all(), true, true
	}
	var err error
	if saved.Socket, err = socket.Save(&state); err != nil {
		slog.Error("a connection of a suspended guest's is lost", "error", err)
	} else if whole || state.Done {
		saved.Conn = &state
	}
	return saved
}

// Resume is Serve for a guest that was parked, and must not have run since. Spent is the run's account so far.
// If anything is open the session is held, for its caller to release once the guest's clock is right.
func (ns *Namespace) Resume(policy Policy, open Open, spent Totals) (*Session, error) {
	s := ns.Serve(policy)
	s.connections.Store(spent.Attempted)
	s.bytes.Store(spent.Bytes)
	s.record.resume(spent)
	for _, name := range open.Names {
		s.names.addressOf(name)
	}
	if len(open.Links) == 0 {
		return s, nil
	}
	s.held.Store(true)
	err := ns.inside(func() error {
		for _, saved := range open.Links {
			guest, err := saved.Socket.Restore()
			if err != nil {
				return err
			}
			if !s.takeUp(guest, saved) {
				reset(guest)
			}
		}
		return nil
	})
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// takeUp serves a link again, if the policy still has a place for it.
func (s *Session) takeUp(guest *net.TCPConn, saved savedLink) bool {
	if saved.Conn == nil {
		return false
	}
	l, named := s.newLink(guest, saved.Dialled)
	if saved.Afresh && !saved.Conn.Done {
		l.opening.unread = saved.Conn.Unread
		return named && s.policy.allows(l.dest) && s.start(l, l.relay)
	}
	l.conn = carry.New(guest, *saved.Conn, &s.room)
	serve := l.serveBroker
	switch {
	case saved.Conn.Done:
		serve = l.conn.Finish
	case named && s.policy.intercepts(l.dest):
		l.traffic, l.conn.Meter, serve = s.record.reconnected(l.dest), l.meter, l.serveIntercepted
	case saved.Dialled != brokerAddr || s.policy.Broker == nil:
		return false
	}
	return s.start(l, serve)
}
