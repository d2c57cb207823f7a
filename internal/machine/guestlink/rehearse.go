package guestlink

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/soukhq/souk/guest/proto"
	"github.com/soukhq/souk/internal/run"
)

// Rehearses reports whether the guest's init can. That is known once it has answered anything.
func (s *Session) Rehearses() bool { return s.version >= proto.RehearseVersion }

// Rehearse makes a new fork unique, and has it go through a run with no agent in it. All that the guest sends
// meanwhile is dropped. With initAlone, the runtime is not woken.
func (s *Session) Rehearse(ctx context.Context, initAlone bool) error {
	if err := s.Renew(ctx, time.Now()); err != nil {
		return err
	}
	if !s.Rehearses() {
		return errors.New("the image's init is from before there were rehearsals")
	}
	task, err := Task{
		Identity: run.Identity{ID: "rehearsal"}, Deadline: time.Now().Add(time.Minute), Seed: NewSeed(),
		Input: json.RawMessage(`{"text": "One two", "count": 1, "more": [1.5, true, null]}`), rehearsal: true,
	}.frames()
	if err != nil {
		return err
	}
	var scope []byte
	if initAlone {
		scope = []byte{1}
	}
	return s.exchange(ctx, append(proto.Append(nil, proto.Rehearse, scope), task...), func(frame proto.Frame) (bool, error) {
		switch frame.Kind {
		case proto.Fault:
			return false, errors.New(message(frame.Payload))
		case proto.Exit:
			ending, err := decodeEnding(frame)
			return false, errors.Join(err, fmt.Errorf("the runtime ended with code %d: %s", ending.Code, ending.Message))
		}
		return frame.Kind == proto.Parked, nil
	})
}
