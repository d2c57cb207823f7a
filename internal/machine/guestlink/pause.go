package guestlink

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/soukhq/souk/guest/proto"
)

// holdPatience bounds how long a guest can put off being paused.
const holdPatience = 30 * time.Second

var errNotHeld = fmt.Errorf("the guest did not answer within %s when it was to be paused", holdPatience)

// Progress is the part of a Report that a paused run takes with it. All that init sends
// at a command's end comes at once, so none of that is ever half heard.
type Progress struct {
	Result   []byte `json:"result,omitempty"`
	Emitting []byte `json:"emitting,omitempty"`
}

// Pausable says why Task.Pause has no effect on this guest. That is known once it has answered anything.
func (s *Session) Pausable() error {
	if s.version < proto.HoldVersion {
		return errors.New("this version was built by a release of Souk whose guests cannot be suspended: publish it again")
	}
	return nil
}

// Continue is Run for a guest whose run was paused. It renews the kernel's entropy and clock, and
// hears the command again from where progress ends. Only the task's callbacks and outputs count.
func (s *Session) Continue(ctx context.Context, task Task, progress Progress) (Report, error) {
	frames := proto.Append(nil, proto.Renew, proto.Renewal{Seed: NewSeed(), UnixNanos: time.Now().UnixNano()}.Encode())
	return s.follow(ctx, task, frames, Report{Result: progress.Result, Emitting: progress.Emitting}, proto.Done)
}

func closed(pause <-chan struct{}) bool {
	select {
	case <-pause:
		return true
	default:
		return false
	}
}

// holdOn asks init to fall silent once pause is closed, and fails the run if it takes too long.
func (s *Session) holdOn(pause <-chan struct{}, fail context.CancelCauseFunc) (stop func()) {
	if pause == nil || s.Pausable() != nil {
		return func() {}
	}
	over := make(chan struct{})
	var asking sync.WaitGroup
	asking.Go(func() {
		select {
		case <-pause:
			defer time.AfterFunc(holdPatience, func() { fail(errNotHeld) }).Stop()
			_, _ = s.conn.Write(proto.Append(nil, proto.Hold, nil)) // The reader sees the same failure.
			<-over
		case <-over:
		}
	})
	return func() {
		close(over)
		_ = s.conn.SetWriteDeadline(time.Unix(1, 0)) // A guest may have stopped reading.
		asking.Wait()
		_ = s.conn.SetWriteDeadline(time.Time{})
	}
}
