package guestlink

import (
	"bytes"
	"io"
	"net"
	"testing"
	"unicode/utf8"

	"github.com/soukhq/souk/guest/proto"
)

// Outside a run, a guest answers a build's commands, a rehearsal and the end of a turn. Whatever it says, each comes to an end.
func FuzzRepliesOutsideARun(f *testing.F) {
	frame := func(kind proto.Kind, payload string) []byte { return proto.Append(nil, kind, []byte(payload)) }
	f.Add(bytes.Join([][]byte{frame(proto.Stdout, "hi"), frame(proto.State, "tar"), frame(proto.State, ""), frame(proto.Parked, "1")}, nil))
	f.Add(append(frame(proto.Done, ""), frame(proto.Exit, string(proto.Ending{Code: 1, Reason: proto.Raised, Message: "oops\xff"}.Encode()))...))
	f.Add(append(frame(proto.State, "cut"), frame(proto.Parked, "")...))
	f.Add(frame(proto.Fault, "no\xff"))
	f.Fuzz(func(t *testing.T, says []byte) {
		var state bytes.Buffer
		for name, ask := range map[string]func(*Session) error{
			"a command": func(s *Session) error {
				_, err := s.Exec(t.Context(), proto.Command{}, nil, Output{})
				return err
			},
			"a rehearsal": func(s *Session) error { return s.Rehearse(t.Context(), false) },
			"a rest": func(s *Session) error {
				rested, err := s.Rest(t.Context(), &state)
				if err == nil && rested.StateChanged != (state.Len() > 0) {
					t.Errorf("with %d bytes of /state, it says %+v", state.Len(), rested)
				}
				return err
			},
		} {
			s := Greet(saying(says))
			if err := ask(s); err != nil && !utf8.ValidString(err.Error()) {
				t.Errorf("%s fails with %q", name, err)
			}
			_ = s.Close()
		}
	})
}

// saying is a guest that welcomes its host, says its piece and hangs up.
func saying(says []byte) net.Conn {
	host, guest := net.Pipe()
	go func() {
		defer guest.Close()
		hello := make([]byte, proto.HeaderSize+proto.NonceSize)
		if _, err := io.ReadFull(guest, hello); err == nil {
			go func() { _, _ = io.Copy(io.Discard, guest) }()
			_, _ = guest.Write(append(proto.Append(nil, proto.Welcome, append(hello[proto.HeaderSize:], proto.Version)), says...))
		}
	}()
	return host
}
