package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
)

const maxEvent = 1 << 20

// Emit sends a value, as JSON, to whoever follows the run. Any goroutine may call it.
// Outside Souk it prints the value to standard error.
func (r *Run) Emit(value any) error {
	_, err := emit(value)
	return err
}

// Stream is Serve for a handler that yields. Each value is emitted, and the last is the run's result.
// An error fails the run.
func Stream[In, Out any](handler func(ctx context.Context, run *Run, input In) iter.Seq2[Out, error]) {
	Serve(func(ctx context.Context, run *Run, input In) (last json.RawMessage, err error) {
		for value, err := range handler(ctx, run, input) {
			if err == nil {
				last, err = emit(value)
			}
			if err != nil {
				return nil, err
			}
		}
		return last, nil
	})
}

// emit returns the event as it was sent.
func emit(value any) ([]byte, error) {
	event, err := encode(value, "event")
	if err != nil {
		return nil, err
	}
	if len(event) > maxEvent {
		return nil, fmt.Errorf("the event has %d bytes, and an event may have %d", len(event), maxEvent)
	}
	return event, sendEvent(event)
}
