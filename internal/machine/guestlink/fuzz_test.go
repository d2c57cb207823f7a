package guestlink

import (
	"bytes"
	"encoding/json"
	"testing"
	"unicode/utf8"

	"github.com/soukhq/souk/guest/proto"
)

// An event goes into a stream as it is, so however a guest cuts it up, it must be one line of JSON.
func FuzzEvent(f *testing.F) {
	f.Add([]byte("{\n\"a\": [1,"), []byte(" \"\\n\"]\r\n}"))
	f.Add([]byte("\"\xc3"), []byte("\xa9\""))
	f.Add([]byte("1"), []byte("\n\nevent: end"))
	f.Fuzz(func(t *testing.T, first, last []byte) {
		var report Report
		var events []json.RawMessage
		emit := func(value json.RawMessage) { events = append(events, value) }
		if report.gather(proto.Frame{Kind: proto.EmitPart, Payload: first}, emit) != nil || report.gather(proto.Frame{Kind: proto.Emit, Payload: last}, emit) != nil {
			if len(events) > 0 {
				t.Errorf("refused, and emitted %q", events)
			}
			return
		}
		if len(events) != 1 || !json.Valid(events[0]) || !utf8.Valid(events[0]) || bytes.ContainsAny(events[0], "\r\n") || len(report.Emitting) > 0 {
			t.Errorf("emitted %q, and kept %q", events, report.Emitting)
		}
	})
}
