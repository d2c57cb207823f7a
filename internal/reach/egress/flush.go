package egress

import (
	"context"
	"time"

	"golang.org/x/sys/unix"

	"github.com/soukhq/souk/internal/plumbing/sleep"
	"github.com/soukhq/souk/internal/reach/carry"
	"github.com/soukhq/souk/internal/reach/egress/addr"
)

const (
	flushTimeout = 2 * time.Second
	flushPoll    = 5 * time.Millisecond
)

// Flush waits, for a short while, until what the guest has sent has reached its
// hosts. A guest's connect and send succeed before the relay has even dialled,
// so without it Close would drop the last words of an agent that awaits no reply.
// With nothing under way it returns at once. Call it only after an ordinary end.
func (s *Session) Flush(ctx context.Context) {
	for _, socket := range s.ns.sockets {
		socket.drain()
	}
	if !s.sending() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, flushTimeout)
	defer cancel()
	// One quiet moment may be only a gap between the guest's packets.
	for quiet := 0; quiet < 4 && sleep.For(ctx, flushPoll) == nil; {
		if quiet++; s.sending() {
			quiet = 0
		}
	}
}

func (s *Session) sending() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for l := range s.links {
		if l.dest.host != addr.Gateway && l.sending() {
			return true
		}
	}
	return false
}

func (l *link) sending() bool {
	if upstream := l.upstream.Load(); l.dialling.Load() || upstream != nil && carry.Undelivered(upstream) > 0 {
		return true
	}
	unread, state := carry.Queued(l.guest, unix.SIOCINQ)
	return !l.sentAll.Load() && (unread > 0 || state == unix.BPF_TCP_CLOSE_WAIT)
}

// awaitDelivery keeps a finished link within the session's reach. Once its
// socket is closed, the kernel would go on sending after a revocation.
func (l *link) awaitDelivery() error {
	for carry.Undelivered(l.upstream.Load()) > 0 {
		_ = sleep.For(l.session.ctx, 10*flushPoll) // The gate sees its end too.
		if l.session.gate() != nil {
			return errRefused
		}
	}
	return nil
}
