package egress

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/soukhq/souk/internal/reach/carry"
)

var errRefused = errors.New("refused by the egress policy")

// A link is one connection from the guest, and the upstream that it leads to.
type link struct {
	session *Session
	dest    destination
	dialled netip.AddrPort
	guest   *net.TCPConn
	// conn is set, under the session's lock, if the link ends at the broker. Otherwise opening is how it reads.
	conn     *carry.Conn
	opening  opening
	upstream atomic.Pointer[net.TCPConn]
	// stream and traffic are set once the destination has been reached.
	// The stream is upstream itself, or the TLS to the host's proxy that runs over it.
	stream  stream
	traffic *traffic
	// roomy links have full-sized buffers.
	roomy bool
	// dialling and sentAll tell Flush how far the guest's bytes have got.
	dialling, sentAll atomic.Bool
	// used is when a byte was last passed on, by the session's clock.
	used atomic.Int64
	// served is closed once the link's work is over, and failed says how.
	served chan struct{}
	failed bool
}

func (l *link) begun() bool { return l.used.Load() != 0 }

type stream interface {
	net.Conn
	CloseWrite() error
}

// The kernel's buffers for a link lie outside the run's cgroup, and can grow
// past 10 MiB. Only a few links at a time get that room.
const (
	maxRoomy    = 8
	smallBuffer = 64 << 10
)

// boundBuffers shrinks one side's buffers, unless the link is roomy.
func (l *link) boundBuffers(conn *net.TCPConn) {
	if !l.roomy {
		_, _ = conn.SetReadBuffer(smallBuffer), conn.SetWriteBuffer(smallBuffer)
	}
}

// cut resets both sides. A guest that is held would miss the reset, so its side only stops, until it is released or parked.
func (l *link) cut() {
	if l.session.held.Load() {
		_ = l.guest.SetDeadline(time.Now())
	} else {
		reset(l.guest)
	}
	if upstream := l.upstream.Load(); upstream != nil {
		reset(upstream)
	}
}

// finish closes both sides in good order.
func (l *link) finish() {
	_ = l.guest.Close()
	if upstream := l.upstream.Load(); upstream != nil {
		_ = upstream.Close()
	}
}

func (l *link) deny(reason string) {
	if !l.session.parked.Load() { // Parking breaks off whatever the link was reading.
		l.session.record.deny(attempt{l.dest, "tcp", reason})
	}
}

// spend is called before n bytes are passed on, and adds them to counter.
func (l *link) spend(counter *atomic.Int64, n int) error {
	s := l.session
	l.used.Store(int64(s.now()) + 1)
	if err := s.gate(); err != nil {
		return err
	}
	if s.bytes.Add(int64(n)) > s.policy.MaxBytes {
		l.deny(ReasonBytes)
		return errRefused
	}
	counter.Add(int64(n))
	return nil
}

// meteredWriter spends what it writes.
type meteredWriter struct {
	link    *link
	counter *atomic.Int64
	to      io.Writer
}

func (w meteredWriter) Write(p []byte) (int, error) {
	if err := w.link.spend(w.counter, len(p)); err != nil {
		w.link.cut()
		return 0, err
	}
	n, err := w.to.Write(p)
	if err != nil {
		return n, errPeerGone
	}
	return n, nil
}
