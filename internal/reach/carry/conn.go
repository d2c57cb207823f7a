// Package carry serves HTTP to a guest on a connection that can outlive this process. Once the guest is paused, the host's
// end is saved: its TCP socket, its TLS keys, the request that has no answer yet and the reply that has not been sent.
// Another host takes it up from there, and the guest sees only a slow server.
package carry

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soukhq/souk/internal/plumbing/sleep"
)

// ErrParked means that the connection is left for the run's next attempt.
var ErrParked = errors.New("the connection is parked")

// State is a connection above its socket. It is stored, as JSON.
type State struct {
	// Unread and Unsent are bytes of the socket's: under TLS, its records.
	Unread []byte `json:"unread,omitempty"`
	Unsent []byte `json:"unsent,omitempty"`
	// Request is all that the guest has sent since the last request that was answered.
	Request []byte `json:"request,omitempty"`
	TLS     *Keys  `json:"tls,omitempty"`
	// HungUp means that the guest will send no more, and Done that the host will not, beyond Unsent.
	HungUp bool `json:"hung_up,omitempty"`
	Done   bool `json:"done,omitempty"`
}

// Conn is the host's end of a connection. Reading and writing it is above TLS, once it has been secured.
type Conn struct {
	net.Conn
	// Meter, if set, is asked about the bytes of each read and write of the socket, and may refuse them.
	Meter func(read, written int) error

	// These are the reader's.
	unread  []byte
	tape    tape
	hungUp  bool
	records *records
	// legacy is set for a client of TLS 1.2, whose connection cannot be carried.
	legacy *tls.Conn

	// writing guards unsent, whose length is queued.
	writing sync.Mutex
	unsent  []byte
	queued  atomic.Int64

	held, parked, shaking, done atomic.Bool
	// answering is set while a request has been given to the handler and not put off.
	answering atomic.Bool
	// left ends once the connection is parked or closed.
	left  context.Context
	leave context.CancelFunc
}

// New goes on from state, which is zero for a new socket. What it has yet to send waits for a Hold and its Release.
func New(socket net.Conn, state State, room *Room) *Conn {
	c := &Conn{Conn: socket, unread: state.Unread, unsent: state.Unsent, hungUp: state.HungUp, tape: tape{room: room}}
	// A server skips a blank line after a POST, but not at the start of a connection.
	c.tape.record(bytes.TrimLeft(state.Request, "\r\n"))
	c.done.Store(state.Done)
	if state.TLS != nil {
		c.records = &records{Keys: *state.TLS}
	}
	c.left, c.leave = context.WithCancel(context.Background())
	return c
}

// Of returns conn as a Conn, making one if it is not.
func Of(conn net.Conn) *Conn {
	if c, ok := conn.(*Conn); ok {
		return c
	}
	return New(conn, State{}, &Room{})
}

// Close closes the socket, unless the connection is parked.
func (c *Conn) Close() error {
	if c.leave(); c.parked.Load() {
		return nil
	}
	return c.Conn.Close()
}

// Err returns ErrParked once the connection is.
func (c *Conn) Err() error {
	if c.parked.Load() {
		return ErrParked
	}
	return nil
}

func (c *Conn) Read(p []byte) (int, error) {
	for !c.tape.unplayed() {
		var plain []byte
		var err error
		switch {
		case c.records != nil:
			plain, err = c.readRecord()
		case c.legacy != nil:
			return c.legacy.Read(p)
		default:
			var n int
			n, err = c.receive(p)
			plain = p[:n]
		}
		if err != nil {
			return 0, err
		}
		c.tape.record(plain)
	}
	return c.tape.play(p), nil
}

func (c *Conn) receive(p []byte) (int, error) {
	if len(c.unread) == 0 {
		return c.readSocket(p)
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

// peek returns the next n bytes of the socket's. After an error, none of them has been lost.
func (c *Conn) peek(n int) ([]byte, error) {
	for len(c.unread) < n {
		c.unread = slices.Grow(c.unread, max(n-len(c.unread), 2048))
		got, err := c.readSocket(c.unread[len(c.unread):cap(c.unread)])
		if err != nil {
			return nil, err
		}
		c.unread = c.unread[:len(c.unread)+got]
	}
	return c.unread[:n], nil
}

func (c *Conn) readSocket(p []byte) (int, error) {
	if c.hungUp {
		return 0, io.EOF
	}
	n, err := c.Conn.Read(p)
	if n == 0 {
		return 0, err
	}
	if c.Meter != nil {
		if err := c.Meter(n, 0); err != nil {
			return 0, err
		}
	}
	return n, nil
}

func (c *Conn) Write(p []byte) (int, error) {
	if c.legacy != nil {
		return c.legacy.Write(p)
	}
	c.writing.Lock()
	defer c.writing.Unlock()
	if c.parked.Load() && !c.answering.Load() {
		return len(p), nil // The server takes being parked for a broken request, and says so.
	}
	if c.records == nil {
		return len(p), c.send(p)
	}
	sealed, err := c.records.seal(applicationData, p)
	if err != nil {
		return 0, err
	}
	return len(p), c.send(sealed)
}

// send writes what is unsent and then p, or keeps them while the connection is held. It needs c.writing.
func (c *Conn) send(p []byte) error {
	if c.Meter != nil && len(p) > 0 {
		if err := c.Meter(0, len(p)); err != nil {
			return err
		}
	}
	defer func() { c.queued.Store(int64(len(c.unsent))) }()
	if len(c.unsent) > 0 {
		c.unsent = append(c.unsent, p...)
		p = c.unsent
	} else if c.held.Load() {
		c.unsent = slices.Clone(p)
	}
	if c.held.Load() && len(c.unsent) > 0 || len(p) == 0 {
		return nil
	}
	n, err := c.Conn.Write(p)
	if c.unsent = nil; err != nil && c.held.Load() && (errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, net.ErrClosed)) {
		c.unsent = slices.Clone(p[n:])
		return nil
	}
	return err
}

// Hold keeps all that is written from now on in memory, so that no call waits for a guest that is paused.
func (c *Conn) Hold() {
	c.held.Store(true)
	_ = c.Conn.SetWriteDeadline(time.Now()) // A closed socket has no writer to interrupt.
}

// SetWriteDeadline leaves the deadline of a Hold in place.
func (c *Conn) SetWriteDeadline(t time.Time) error {
	err := c.Conn.SetWriteDeadline(t)
	if c.held.Load() {
		c.Hold()
	}
	return err
}

// Release undoes Hold, and sends what was kept.
func (c *Conn) Release() {
	if !c.held.Load() {
		return
	}
	c.writing.Lock()
	c.held.Store(false)
	_ = c.Conn.SetWriteDeadline(time.Time{})
	go func() {
		defer c.writing.Unlock()
		_ = c.send(nil) // The next read or write meets the same failure.
	}()
}

// Queued is how many bytes a held connection has kept.
func (c *Conn) Queued() int64 { return c.queued.Load() }

// ExpectHandshake makes the connection Shaking until it has been secured.
func (c *Conn) ExpectHandshake() { c.shaking.Store(true) }

// Shaking reports whether a TLS handshake is under way, which cannot be carried.
func (c *Conn) Shaking() bool { return c.shaking.Load() }

// Park holds the connection for good. Keep a duplicate of its socket and close it, and Serve returns ErrParked.
func (c *Conn) Park() {
	c.parked.Store(true)
	c.Hold()
	c.leave()
}

// State returns a parked connection that is no longer served, and whether it can be taken up again.
func (c *Conn) State() (State, bool) {
	c.writing.Lock()
	defer c.writing.Unlock()
	if c.done.Load() {
		return State{Unsent: c.unsent, Done: true}, true
	}
	state := State{Unread: c.unread, Unsent: c.unsent, Request: c.tape.bytes, HungUp: c.hungUp}
	if c.records != nil {
		state.TLS = new(c.records.saved())
		if c.records.ended != nil { // A client may say goodbye and keep its socket, as asyncio's do.
			state.Unread, state.HungUp = nil, true
		}
	}
	return state, !c.shaking.Load() && c.legacy == nil && !c.tape.spoilt
}

// Finish ends the host's side in good order, and returns once the guest has all that was written. Until then the
// socket must stay open: the kernel would go on sending from a closed one, but it could not be carried.
func (c *Conn) Finish() error {
	c.done.Store(true)
	pause := sleep.Backoff{Next: 2 * time.Millisecond, Longest: 200 * time.Millisecond}
	for !c.flush() {
		if pause.Wait(c.left) != nil {
			return ErrParked
		}
	}
	socket, ok := c.Conn.(*net.TCPConn)
	if !ok || socket.CloseWrite() != nil {
		return nil
	}
	for Undelivered(socket) > 0 {
		if pause.Wait(c.left) != nil {
			return ErrParked
		}
	}
	return nil
}

func (c *Conn) flush() (done bool) {
	c.writing.Lock()
	defer c.writing.Unlock()
	return c.send(nil) != nil || len(c.unsent) == 0 && !c.held.Load()
}
