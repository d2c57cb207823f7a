package journal

import (
	"fmt"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// stream counts what a run has emitted.
type stream struct {
	events, bytes, cut int
	// last is the Seq of this attempt's latest event.
	last int64
	// unstored is the weight of those that no gateway has acknowledged.
	unstored int
}

func (s *stream) note() string {
	if s.cut == 0 {
		return ""
	}
	return fmt.Sprintf("The stream keeps the first %d events, with %d bytes; %d more were cut.", s.events, s.bytes, s.cut)
}

// Emit records a value that the agent emitted, and says whether it is also to be published live. It never waits for a gateway.
func (j *Journal) Emit(value []byte) (event wire.LiveEvent, live bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	s := &j.stream
	if s.cut > 0 || s.events == wire.MaxEmittedEvents || s.bytes+len(value) > wire.MaxEmittedBytes {
		s.cut++
		return event, false
	}
	s.events, s.bytes = s.events+1, s.bytes+len(value)
	if event = j.addToStream(run.Output, value); event.Seq == 0 || s.unstored > wire.LiveWindow {
		j.hurry()
		return event, false
	}
	return event, true
}

// Waiting marks the place in the stream at which a wait began.
func (j *Journal) Waiting(id string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.addToStream(run.Waiting, []byte(id))
	j.hurry()
}

// addToStream needs j.mu. It leaves the open piece of log open, or an agent that prints each token would make a row of each.
func (j *Journal) addToStream(kind run.StreamKind, data []byte) wire.LiveEvent {
	if j.ended {
		return wire.LiveEvent{}
	}
	event := wire.LiveEvent{StreamEvent: run.StreamEvent{Kind: kind, Data: data}, Follows: j.stream.last}
	event.Seq, _ = j.append(wire.Event{Stream: new(event.StreamEvent)}) // As in Add.
	j.stream.last = event.Seq
	j.stream.unstored += event.Weight()
	return event
}

// hurry has the pending events sent without lingering.
func (j *Journal) hurry() {
	select {
	case j.urgent <- struct{}{}:
	default:
	}
}
