package guestlink

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/soukhq/souk/guest/proto"
)

// ErrNoSessions means that a guest's init is from before there were any.
var ErrNoSessions = errors.New("this version was built by an earlier release of Souk, and cannot keep a session: its publisher must deploy a new one")

// Stay has a new fork take one task after another. It comes before the first.
func (s *Session) Stay(ctx context.Context) error {
	return s.exchange(ctx, proto.Append(nil, proto.Stay, nil), func(frame proto.Frame) (bool, error) {
		if frame.Kind == proto.Fault {
			return false, ErrNoSessions
		}
		return untilDone(frame)
	})
}

// Restore follows Stay. It fills proto.StateDir from the parts of an archive that Rest wrote, and starts the agent anew.
func (s *Session) Restore(ctx context.Context, parts iter.Seq2[[]byte, error]) error {
	for part, err := range parts {
		if err == nil {
			// Stay changes nothing now, and its answer says that the part was taken.
			err = s.exchange(ctx, proto.Append(proto.AppendSplit(nil, proto.Restore, part), proto.Stay, nil), untilDone)
		}
		if err != nil {
			return err
		}
	}
	_, err := s.awaitRest(ctx, proto.Append(nil, proto.Restore, nil), io.Discard)
	return err
}

// Rested is what a guest says between two turns.
type Rested struct {
	// StateChanged means that an archive of proto.StateDir was written. Otherwise the last one stands.
	StateChanged bool
	// Anew means that the agent's process has ended, and that the next turn has a new one.
	Anew bool
}

// Rest follows a turn that succeeded, and returns once the guest waits for the next with every process stopped.
func (s *Session) Rest(ctx context.Context, state io.Writer) (Rested, error) {
	return s.awaitRest(ctx, nil, state)
}

// archiveSlack is for the names and padding of a full archive's files.
const archiveSlack = 64 << 20

func (s *Session) awaitRest(ctx context.Context, frames []byte, state io.Writer) (rested Rested, err error) {
	written := 0
	err = s.exchange(ctx, frames, func(frame proto.Frame) (bool, error) {
		switch {
		case Output{}.take(frame): // It belongs to no turn.
		case frame.Kind == proto.State && !rested.StateChanged:
			if written += len(frame.Payload); written > proto.MaxStateBytes+archiveSlack {
				return false, fmt.Errorf("%s has too many files", proto.StateDir)
			}
			rested.StateChanged = len(frame.Payload) == 0
			_, err := state.Write(frame.Payload)
			return false, err
		case frame.Kind == proto.Parked && rested.StateChanged == (written > 0):
			rested.Anew = len(frame.Payload) > 0
			return true, nil
		case frame.Kind == proto.Fault:
			return false, errors.New(message(frame.Payload))
		case frame.Kind == proto.Exit:
			return false, errors.New("the agent could not be started anew")
		default:
			return false, unexpected(frame)
		}
		return false, nil
	})
	return rested, err
}
