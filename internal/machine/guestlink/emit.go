package guestlink

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/soukhq/souk/guest/proto"
	"github.com/soukhq/souk/internal/plumbing/text"
)

// maxEventDepth is what every client's decoder can take.
const maxEventDepth = 256

// gather takes a frame of an event, and gives a whole one to emit as one line of JSON.
func (r *Report) gather(frame proto.Frame, emit func(json.RawMessage)) error {
	if len(r.Emitting)+len(frame.Payload) > proto.MaxEvent {
		return fmt.Errorf("an event was refused: it has more than %d bytes", proto.MaxEvent)
	}
	if r.Emitting = append(r.Emitting, frame.Payload...); frame.Kind == proto.EmitPart {
		return nil
	}
	var value bytes.Buffer
	if !utf8.Valid(r.Emitting) || json.Compact(&value, r.Emitting) != nil {
		return errors.New("an event was refused: it is not JSON")
	}
	if text.JSONDepth(value.Bytes()) > maxEventDepth {
		return fmt.Errorf("an event was refused: it nests more than %d deep", maxEventDepth)
	}
	if r.Emitting = r.Emitting[:0]; emit != nil {
		emit(value.Bytes())
	}
	return nil
}
