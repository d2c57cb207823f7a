package egress

import (
	"net/http"

	"github.com/soukhq/souk/internal/reach/carry"
)

// serveBroker gives the guest's connection to the policy's HTTP handler.
func (l *link) serveBroker() error {
	return l.conn.Serve(l.session.ctx, &http.Server{Handler: l.session.policy.Broker})
}

// intercept gives the guest's connection, from its first byte, to the policy's Interceptor.
func (l *link) intercept() error {
	s, opening := l.session, l.opening.all()
	conn := carry.New(l.guest, carry.State{Unread: opening}, &s.room)
	conn.Meter = l.meter
	conn.ExpectHandshake()
	if err := s.whenNotHeld(func() { l.conn, l.traffic = conn, s.record.connected(l.dest) }); err != nil {
		return err
	}
	if err := l.spend(&l.traffic.sent, len(opening)); err != nil {
		return err
	}
	return l.serveIntercepted()
}

// serveIntercepted does not make a closing session wait for the Interceptor.
func (l *link) serveIntercepted() error {
	served := make(chan struct{})
	go func() {
		defer close(served)
		l.session.policy.Intercept.ServeConn(l.conn, l.dest.host)
	}()
	select {
	case <-served:
		return l.conn.Err()
	case <-l.session.ctx.Done():
		return l.session.ctx.Err()
	}
}

// meter spends the bytes of an intercepted connection.
func (l *link) meter(sent, received int) error {
	counter := &l.traffic.received
	if sent > 0 {
		counter = &l.traffic.sent
	}
	err := l.spend(counter, sent+received)
	if err != nil {
		l.cut()
	}
	return err
}

// opening reads from the guest, and keeps what it has read until some of it is passed on.
// Until then the link can start afresh, on any host.
type opening struct {
	link *link
	// unread is what an earlier attempt had read.
	read, unread []byte
}

func (o *opening) Read(p []byte) (n int, err error) {
	if len(o.unread) > 0 {
		n = copy(p, o.unread)
		o.unread = o.unread[n:]
	} else {
		n, err = o.link.guest.Read(p)
	}
	if !o.link.begun() {
		o.read = append(o.read, p[:n]...)
	}
	return n, err
}

func (o *opening) all() []byte { return append(o.read, o.unread...) }
