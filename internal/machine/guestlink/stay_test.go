package guestlink

import (
	"bytes"
	"errors"
	"io"
	"net"
	"testing"

	"github.com/soukhq/souk/guest/proto"
)

// answering is a session with a guest that says these frames, whatever it is asked.
func answering(t *testing.T, frames ...proto.Frame) *Session {
	host, guest := net.Pipe()
	t.Cleanup(func() { _, _ = host.Close(), guest.Close() })
	var out []byte
	for _, frame := range frames {
		out = proto.Append(out, frame.Kind, frame.Payload)
	}
	go func() { _, _ = io.Copy(io.Discard, guest) }()
	go func() { _, _ = guest.Write(out) }()
	return &Session{conn: host}
}

func TestAnEarlierInitIsNamedAsKeepingNoSession(t *testing.T) {
	s := answering(t, proto.Frame{Kind: proto.Fault, Payload: []byte("init version 2 knows no request of kind 17")})
	if err := s.Stay(t.Context()); !errors.Is(err, ErrNoSessions) {
		t.Errorf("got %v", err)
	}
}

func TestOnlyAWholeArchiveIsTaken(t *testing.T) {
	part, whole, parked := proto.Frame{Kind: proto.State, Payload: []byte("tar")}, proto.Frame{Kind: proto.State}, proto.Frame{Kind: proto.Parked}
	var state bytes.Buffer
	if rested, err := answering(t, part, part, whole, parked).Rest(t.Context(), &state); err != nil || !rested.StateChanged || state.String() != "tartar" {
		t.Errorf("got %+v, %q and %v", rested, &state, err)
	}
	for _, frames := range [][]proto.Frame{{part, parked}, {whole, parked}, {part, whole, part, parked}} {
		if _, err := answering(t, frames...).Rest(t.Context(), io.Discard); err == nil {
			t.Errorf("%v was taken", frames)
		}
	}
}
