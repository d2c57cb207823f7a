package carry

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"sync/atomic"
)

// maxTaped is above what a run's requests in progress can come to. Only those that are refused can pass it.
const maxTaped = 48 << 20

// Room bounds what one guest's connections keep of its requests.
type Room struct{ taped atomic.Int64 }

// A tape is the host's own copy of what the guest has sent, from the start of the request that is being served.
type tape struct {
	room   *Room
	bytes  []byte
	played int
	// spoilt means that there was no room for it all, so that it no longer begins at a request.
	spoilt bool
}

func (t *tape) unplayed() bool { return t.played < len(t.bytes) }

func (t *tape) play(p []byte) int {
	n := copy(p, t.bytes[t.played:])
	t.played += n
	return n
}

func (t *tape) record(p []byte) {
	if t.spoilt = t.room.taped.Add(int64(len(p))) > maxTaped || t.spoilt; t.spoilt {
		t.drop(t.played)
	}
	t.bytes = append(t.bytes, p...)
}

func (t *tape) drop(n int) {
	t.room.taped.Add(-int64(n))
	t.bytes, t.played = bytes.Clone(t.bytes[n:]), max(t.played-n, 0)
}

// dropRequest forgets the first request. The server reads ahead and does not say how far, so it is read again to find its end.
func (t *tape) dropRequest() {
	rest := bytes.NewReader(bytes.TrimLeft(t.bytes, "\r\n"))
	buffered := bufio.NewReaderSize(rest, 512)
	request, err := http.ReadRequest(buffered)
	if err == nil {
		_, err = io.Copy(io.Discard, request.Body)
	}
	if t.spoilt = t.spoilt || err != nil; !t.spoilt {
		t.drop(len(t.bytes) - rest.Len() - buffered.Buffered())
	}
}

type connKey struct{}

// Serve gives the connection to a new server, and then finishes it. It returns early, while a handler may still run, if ctx ends.
func (c *Conn) Serve(ctx context.Context, server *http.Server) error {
	handler := server.Handler
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c.answering.Store(true)
		if c.hungUp { // The server would cancel the request, which an earlier attempt had accepted.
			r = r.WithContext(context.WithoutCancel(r.Context()))
		}
		handler.ServeHTTP(w, r)
	})
	server.MaxHeaderBytes = 64 << 10
	server.BaseContext = func(net.Listener) context.Context { return context.WithValue(ctx, connKey{}, c) }
	serving, served := context.WithCancel(ctx)
	defer served()
	server.ConnState = func(_ net.Conn, state http.ConnState) {
		switch state { //nolint:exhaustive // The others change nothing.
		case http.StateIdle:
			c.tape.dropRequest()
			c.answering.Store(false)
		case http.StateClosed:
			c.tape.room.taped.Add(-int64(len(c.tape.bytes)))
			served()
		}
	}
	_ = server.Serve(&listener{conn: borrowed{c}, done: serving.Done()}) // Its error is the listener's.

	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case c.parked.Load() && !c.answering.Load():
		return ErrParked
	}
	defer context.AfterFunc(ctx, c.leave)()
	c.closeNotify()
	return c.Finish()
}

// PutOff leaves a request for the next attempt, which will serve it from its start. Its handler must have written nothing,
// and must end by panicking with http.ErrAbortHandler. The connection must have been parked, or be about to be.
func PutOff(r *http.Request) {
	if c, ok := r.Context().Value(connKey{}).(*Conn); ok {
		c.answering.Store(false)
		c.parked.Store(true)
	}
}

// HungUp returns a channel that is closed once a request's client has gone.
func HungUp(r *http.Request) <-chan struct{} {
	if c, ok := r.Context().Value(connKey{}).(*Conn); ok && c.hungUp {
		gone := make(chan struct{})
		close(gone)
		return gone
	}
	return r.Context().Done()
}

// borrowed is a connection that its user may not close.
type borrowed struct{ net.Conn }

func (borrowed) Close() error { return nil }

// listener yields conn, and then waits until it is done.
type listener struct {
	conn     net.Conn
	accepted bool
	done     <-chan struct{}
}

func (l *listener) Accept() (net.Conn, error) {
	if !l.accepted {
		l.accepted = true
		return l.conn, nil
	}
	<-l.done
	return nil, net.ErrClosed
}

func (l *listener) Close() error   { return nil }
func (l *listener) Addr() net.Addr { return l.conn.LocalAddr() }
