// Package guestlink is the host's side of the control channel. Everything that it
// reads is bounded and distrusted: the agent is root in its guest.
package guestlink

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/soukhq/souk/guest/proto"
)

// maxMessage bounds text that a guest sends for a record.
const maxMessage = 2000

// Session is one conversation with a guest's init. Its methods are not safe
// for concurrent use, and after an error it can only be closed.
type Session struct {
	conn net.Conn
	in   proto.Decoder
	// queued goes out with the next request, to save the guest a wake-up.
	queued []byte
	// nonce is set until the guest has echoed it.
	nonce []byte
	// version is that of the guest's init, once it has echoed the nonce.
	version byte
	// sent, if set, is called once a request has gone out.
	sent func()
}

// Greet begins a session with a guest whose channel is at rest: one that has
// just booted, or was parked when its snapshot was taken.
func Greet(conn net.Conn) *Session {
	nonce := []byte(rand.Text()[:proto.NonceSize])
	return &Session{conn: conn, nonce: nonce, queued: proto.Append(nil, proto.Hello, nonce)}
}

// Close ends the session, and leaves the guest running.
func (s *Session) Close() error { return s.conn.Close() }

// Renew gives the guest's kernel fresh entropy, and sets its clock.
func (s *Session) Renew(ctx context.Context, now time.Time) error {
	return s.request(ctx, proto.Renew, proto.Renewal{Seed: NewSeed(), UnixNanos: now.UnixNano()}.Encode())
}

// NewSeed returns the entropy for one fork.
func NewSeed() (seed [proto.SeedSize]byte) {
	rand.Read(seed[:])
	return seed
}

func (s *Session) request(ctx context.Context, kind proto.Kind, payload []byte) error {
	return s.exchange(ctx, proto.Append(nil, kind, payload), untilDone)
}

func untilDone(frame proto.Frame) (bool, error) {
	switch frame.Kind {
	case proto.Done:
		return true, nil
	case proto.Fault:
		return false, errors.New(message(frame.Payload))
	case proto.Stdout, proto.Stderr, proto.Result, proto.Emit, proto.EmitPart, proto.Exit:
		return false, nil // from a command of an earlier session
	}
	return false, unexpected(frame)
}

// exchange sends frames, then hands each reply to handle until that is done.
// It writes while it reads, so that neither side can block the other.
func (s *Session) exchange(ctx context.Context, frames []byte, handle func(proto.Frame) (done bool, err error)) error {
	interrupt := func() { _ = s.conn.SetDeadline(time.Unix(1, 0)) } // fails only if closed
	defer context.AfterFunc(ctx, interrupt)()

	frames, s.queued = append(s.queued, frames...), nil
	written := make(chan struct{})
	go func() {
		defer close(written)
		_, _ = s.conn.Write(frames) // The reader sees the same failure.
		if s.sent != nil {
			s.sent()
		}
	}()
	err := s.receive(handle)
	interrupt() // A guest may answer without having read.
	<-written
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	_ = s.conn.SetDeadline(time.Time{})
	return err
}

func (s *Session) receive(handle func(proto.Frame) (bool, error)) error {
	if s.nonce != nil {
		if err := s.awaitWelcome(); err != nil {
			return err
		}
	}
	for {
		frame, ok, err := s.in.Next()
		if err != nil {
			return fmt.Errorf("the guest broke the protocol: %w", err)
		}
		if !ok {
			if _, err := s.in.Fill(s.conn.Read); err != nil {
				return fmt.Errorf("%w: %w", ErrStopped, err)
			}
		} else if done, err := handle(frame); done || err != nil {
			return err
		}
	}
}

// awaitWelcome skips whatever an earlier session left in the stream.
func (s *Session) awaitWelcome() error {
	var seen []byte
	buffer := make([]byte, 4096)
	for {
		n, err := s.conn.Read(buffer)
		if err != nil {
			return fmt.Errorf("%w: %w", ErrStopped, err)
		}
		seen = append(seen[max(0, len(seen)-proto.NonceSize):], buffer[:n]...)
		if _, rest, _ := bytes.Cut(seen, s.nonce); len(rest) > 0 {
			if rest[0] > proto.Version {
				return fmt.Errorf("the image's init speaks protocol %d, and this host knows up to %d: upgrade the host", rest[0], proto.Version)
			}
			s.nonce, s.version = nil, rest[0]
			_, err := s.in.Fill(func(p []byte) (int, error) { return copy(p, rest[1:]), nil })
			return err
		}
	}
}

// ErrStopped means that the control channel ended: the guest crashed, shut
// down, or was killed.
var ErrStopped = errors.New("the guest stopped")

// Output receives a command's streams. A nil writer discards. Write errors are
// ignored, and a slow writer slows the guest.
type Output struct {
	Stdout, Stderr io.Writer
}

// take writes frame to its stream, and reports whether it was output at all.
func (o Output) take(frame proto.Frame) bool {
	var stream io.Writer
	switch frame.Kind {
	case proto.Stdout:
		stream = o.Stdout
	case proto.Stderr:
		stream = o.Stderr
	default:
		return false
	}
	if stream != nil && len(frame.Payload) > 0 {
		_, _ = stream.Write(frame.Payload)
	}
	return true
}

func message(text []byte) string {
	return strings.ToValidUTF8(string(text[:min(len(text), maxMessage)]), "\uFFFD")
}

func unexpected(frame proto.Frame) error {
	return fmt.Errorf("the guest broke the protocol: a frame of kind %d out of turn", frame.Kind)
}

func decodeEnding(frame proto.Frame) (proto.Ending, error) {
	ending, err := proto.DecodeEnding(frame.Payload)
	if err != nil {
		return ending, fmt.Errorf("the guest broke the protocol: %w", err)
	}
	ending.Message = message([]byte(ending.Message))
	return ending, nil
}
