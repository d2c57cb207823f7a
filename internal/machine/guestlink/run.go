package guestlink

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/soukhq/souk/guest/proto"
	"github.com/soukhq/souk/internal/run"
)

// MaxResult is the most bytes that a result may have.
const MaxResult = 4 << 20

// Task is what a parked runtime is woken with.
type Task struct {
	run.Identity
	// Session names the session that this is a turn of, in a guest that was told to Stay.
	Session  string
	Deadline time.Time
	// Seed is all the entropy that the fork is given. Take it from NewSeed.
	Seed [proto.SeedSize]byte
	// Env overrides the placeholders that the imports saw.
	Env   map[string]string
	Input json.RawMessage
	// Dry stops short of the agent's code, and succeeds with no result.
	Dry bool
	// OwnClock leaves it to the caller to end the run in time, and to tell the reaper. Deadline is then only for the agent to read.
	OwnClock bool
	// Pause, once it is closed, has the run return before its end, with nothing of the guest's left unheard.
	Pause <-chan struct{}
	// Resumed, if set, is called as the agent's code begins.
	Resumed func()
	// Emit, if set, is given each event to keep, as one line of JSON. A slow one slows the guest.
	Emit func(json.RawMessage)
	Output

	rehearsal bool
}

// Report is what the guest said of a run. None of it is verified.
type Report struct {
	proto.Ending
	// Held means that the run has not ended, and that init is silent until Continue.
	Held bool
	// Result is nil if the agent gave none.
	Result []byte
	// Refusal says why there is no result although the agent gave one.
	Refusal   string
	Artifacts Artifacts
	// Emitting is the start of an event that has not all come.
	Emitting []byte
	// ResumedAt is when the guest confirmed that the fork is unique.
	ResumedAt time.Time
}

// Run makes the fork unique, wakes its runtime, and waits for the agent's end.
// The report is filled as far as the run came, even beside an error.
func (s *Session) Run(ctx context.Context, task Task) (Report, error) {
	frames, err := task.frames()
	if err != nil {
		return Report{}, err
	}
	return s.follow(ctx, task, frames, Report{}, proto.Resumed)
}

// follow sends frames that begin with a renewal, and hears the run. Its agent has begun at a frame of the kind begun.
func (s *Session) follow(ctx context.Context, task Task, frames []byte, report Report, begun proto.Kind) (Report, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	stopHolding := func() {}
	renewed := false
	err := s.exchange(ctx, frames, func(frame proto.Frame) (bool, error) {
		switch {
		case task.take(frame):
		case frame.Kind == proto.Emit, frame.Kind == proto.EmitPart:
			return false, report.gather(frame, task.Emit)
		case frame.Kind == proto.Held && closed(task.Pause) && !report.ResumedAt.IsZero():
			report.Held = true
			return true, nil
		case !report.ResumedAt.IsZero():
			return report.add(frame)
		case frame.Kind == proto.Done && !renewed && begun != proto.Done:
			renewed = true
		case frame.Kind == begun && (renewed || begun == proto.Done):
			report.ResumedAt = time.Now()
			stopHolding = s.holdOn(task.Pause, fail)
			if task.Resumed != nil {
				task.Resumed()
			}
		case frame.Kind == proto.Fault:
			return false, fmt.Errorf("%w: %s", errNotUnique, message(frame.Payload))
		default:
			return false, errNotUnique
		}
		return false, nil
	})
	stopHolding()
	return report, err
}

var errNotUnique = errors.New("the guest did not confirm that its entropy and clock were renewed")

func (r *Report) add(frame proto.Frame) (done bool, err error) {
	if r.Artifacts.take(frame) {
		return false, nil
	}
	switch frame.Kind {
	case proto.Result:
		if len(r.Result)+len(frame.Payload) > MaxResult {
			return false, fmt.Errorf("the result was refused: it has more than %d bytes", MaxResult)
		}
		r.Result = append(r.Result, frame.Payload...)
	case proto.Fault:
		r.Refusal = message(frame.Payload)
	case proto.Exit:
		r.Ending, err = decodeEnding(frame)
		return true, err
	default:
		return false, unexpected(frame)
	}
	return false, nil
}

// frames encodes the task as one line of JSON, then the input as it came.
func (t Task) frames() ([]byte, error) {
	if t.Seed == [proto.SeedSize]byte{} {
		return nil, errors.New("the task has no seed")
	}
	if t.Env == nil {
		t.Env = map[string]string{}
	}
	if len(t.Input) == 0 {
		t.Input = json.RawMessage("{}")
	}
	urandomKey := sha256.Sum256(append([]byte("souk urandom\x00"), t.Seed[:]...))
	fields := map[string]any{
		"run": t.ID, "listing": t.Listing, "version": t.Version, "publisher": t.Publisher, "tenant": t.Tenant,
		"deadline_ms": t.Deadline.UnixMilli(), "env": t.Env, "result_limit": MaxResult, "dry": t.Dry,
		// The kernel's half of the seed stays its own: Python's generator
		// gives its state away.
		"seed":        hex.EncodeToString(t.Seed[:proto.SeedSize/2]),
		"urandom_key": hex.EncodeToString(urandomKey[:]),
	}
	if t.Session != "" {
		fields["session"], t.Env["SOUK_SESSION"] = t.Session, t.Session
	}
	if t.rehearsal {
		fields["rehearsal"] = true
	}
	header, err := json.Marshal(fields)
	if err != nil {
		return nil, err
	}
	frames := proto.Append(nil, proto.Renew, proto.Renewal{Seed: t.Seed, UnixNanos: time.Now().UnixNano()}.Encode())
	frames = proto.AppendSplit(frames, proto.Task, append(append(header, '\n'), t.Input...))
	return proto.Append(frames, proto.Task, nil), nil
}
