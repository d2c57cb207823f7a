package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"github.com/soukhq/souk/internal/reach/hostname"
	"github.com/soukhq/souk/internal/reach/netguard"
)

// lastWords is how long the answer of a peer that has stopped reading may take
// to cross, such as an HTTP 413 in the middle of an upload.
const lastWords = 2 * time.Second

// errPeerGone means that a write failed, though there may be more to read.
var errPeerGone = errors.New("the peer has closed the connection")

// relay joins the guest to its destination. One address can serve many sites,
// so on the web's ports the site that the guest names is checked first. On any
// other port the server may be the first to speak.
func (l *link) relay() error {
	switch l.dest.port {
	case httpsPort:
		return l.relayTLS()
	case httpPort:
		return l.relayHTTP()
	}
	if err := l.dial(); err != nil {
		return err
	}
	return l.both(l.send, l.receive)
}

// checkName refuses a site other than the one whose address was dialled.
func (l *link) checkName(claimed string) error {
	host, err := hostname.Canonical(claimed)
	switch {
	case err != nil:
		l.deny(ReasonNoName)
	case host == l.dest.host:
		return nil
	case l.session.policy.allows(destination{host, l.dest.port}):
		l.session.record.deny(attempt{destination{host, l.dest.port}, "tcp", ReasonWrongName})
	default:
		l.session.record.deny(attempt{destination{host, l.dest.port}, "tcp", ReasonHost})
	}
	return errRefused
}

func (l *link) dial() error {
	s := l.session
	if err := s.gate(); err != nil {
		return err
	}
	if s.policy.Offline {
		l.deny(ReasonOffline)
		return errRefused
	}
	if err := l.mayReach(); err != nil {
		return err
	}
	if err := s.whenNotHeld(func() {}); err != nil {
		return err
	}
	l.dialling.Store(true)
	defer l.dialling.Store(false)
	conn, err := s.dial(l.dest)
	if _, refused := errors.AsType[*netguard.RefusedError](err); refused {
		l.deny(ReasonInternalAddress)
	}
	if err != nil {
		slog.Debug("egress could not reach a host", "host", l.dest.String(), "error", err)
		return err
	}
	l.stream = conn.(stream)
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	upstream := conn.(*net.TCPConn)
	l.boundBuffers(upstream)
	l.upstream.Store(upstream)
	l.traffic = s.record.connected(l.dest)
	// A Close or a CutRelays during the dial has missed this side.
	if err := l.mayReach(); err != nil {
		return err
	}
	return s.gate()
}

func (l *link) mayReach() error {
	s := l.session
	if s.policy.MayReach == nil {
		return nil
	}
	err := s.policy.MayReach(s.ctx, l.dest.host)
	if err != nil && !errors.Is(err, context.Canceled) {
		l.deny(ReasonPolicy)
	}
	return err
}

func (s *Session) dial(dest destination) (net.Conn, error) {
	if index := s.policy.indexes[dest]; index != nil {
		return s.guard.DialURL(s.ctx, index)
	}
	return s.guard.DialContext(s.ctx, "tcp", dest.String())
}

func (l *link) send() error {
	if unread := l.opening.unread; len(unread) > 0 {
		if _, err := l.toUpstream().Write(unread); err != nil {
			return err
		}
	}
	return l.pass(l.stream, l.guest, &l.traffic.sent)
}
func (l *link) receive() error { return l.pass(l.guest, l.stream, &l.traffic.received) }

func (l *link) pass(to, from stream, counter *atomic.Int64) error {
	if _, secure := l.stream.(*tls.Conn); secure {
		_, err := io.Copy(meteredWriter{l, counter, to}, from)
		return err
	}
	return l.splice(to.(*net.TCPConn), from.(*net.TCPConn), counter)
}

// both runs the two directions until each has ended. The end of one is passed
// on as a half-close, and a failure as a reset.
func (l *link) both(send, receive func() error) error {
	run := func(direction func() error, to, from stream) error {
		err := direction()
		switch {
		case err == nil:
			_ = to.CloseWrite()
		case errors.Is(err, errPeerGone):
			_ = to.SetDeadline(time.Now().Add(lastWords))
			_ = from.SetDeadline(time.Now().Add(lastWords))
		default:
			l.cut()
		}
		return err
	}
	sent := make(chan error)
	go func() {
		err := run(send, l.stream, l.guest)
		l.sentAll.Store(true)
		sent <- err
	}()
	if err := errors.Join(run(receive, l.guest, l.stream), <-sent); err != nil {
		return err
	}
	return l.awaitDelivery()
}

// toUpstream is for the bytes that had to be read, and so cannot be spliced.
func (l *link) toUpstream() io.Writer { return meteredWriter{l, &l.traffic.sent, l.stream} }
