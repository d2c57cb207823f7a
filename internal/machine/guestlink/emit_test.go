package guestlink

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/soukhq/souk/guest/proto"
)

func TestAnEventIsOneBoundedLineOfJSON(t *testing.T) {
	long := `"` + strings.Repeat("x", proto.MaxEvent-2) + `"`
	for _, c := range [][2]string{
		{"{\n\"a\": [1, 2]\r\n}\n", `{"a":[1,2]}`},
		{long, long},
		{long + " ", "an event was refused: it has more than 1048576 bytes"},
		{"1\n\nevent: end", "an event was refused: it is not JSON"},
		{"\"\xff\"", "an event was refused: it is not JSON"},
		{"", "an event was refused: it is not JSON"},
		{strings.Repeat("[", 300) + strings.Repeat("]", 300), "an event was refused: it nests more than 256 deep"},
	} {
		var (
			report  Report
			decoder proto.Decoder
		)
		got, sent := "", strings.NewReader(string(proto.AppendEmit(nil, []byte(c[0]))))
		for got == "" {
			frame, whole, err := decoder.Next()
			if whole {
				err = report.gather(frame, func(value json.RawMessage) { got = string(value) })
			} else if err == nil {
				_, err = decoder.Fill(sent.Read)
			}
			if err != nil {
				got = err.Error()
			}
		}
		if got != c[1] {
			t.Errorf("%.40q: got %.80q, want %.80q", c[0], got, c[1])
		}
	}
}

// Every image's runtime writes these bytes.
func TestStoredEventFramesKeepTheirBytes(t *testing.T) {
	value := strings.Repeat("1", proto.MaxPayload+1)
	if got, want := string(proto.AppendEmit(nil, []byte(value))), "\x2d\x00\x00\x00\x011\x2c\x00\x01\x00\x00"+value[1:]; got != want {
		t.Errorf("got %.20q, want %.20q", got, want)
	}
}
