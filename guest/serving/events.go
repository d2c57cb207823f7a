package serving

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"
	"unicode/utf8"

	"github.com/soukhq/souk/guest/proto"
)

type event struct{ name, data string }

var errLargeEvent = fmt.Errorf("an event has more than %d bytes", proto.MaxEvent)

// relay emits each event as it comes. The result is the last, as a generator's is.
func relay(events iter.Seq2[event, error], link io.Writer) (last []byte, err error) {
	for e, err := range events {
		if errors.Is(err, bufio.ErrTooLong) {
			return nil, errLargeEvent
		} else if err != nil {
			return nil, fmt.Errorf("the stream broke off: %w", err)
		}
		if e.data == "[DONE]" { // OpenAI's way to end a stream, which many follow.
			continue
		}
		if last = e.value(); len(last) > proto.MaxEvent {
			return nil, errLargeEvent
		}
		if _, err := link.Write(proto.AppendEmit(nil, last)); err != nil {
			return nil, err
		}
		if e.isFailure() {
			return nil, fmt.Errorf("the stream reports an error: %s", e.data)
		}
	}
	return last, nil
}

func (e event) value() []byte {
	data := []byte(e.data)
	// A model's token " 42" is text: as a number it would lose its space.
	bare := strings.TrimSpace(e.data)
	if !json.Valid(data) || !utf8.Valid(data) || bare != e.data && !strings.ContainsAny(bare[:1], `{["`) {
		data = quote(e.data)
	}
	if e.name == "" || e.name == "message" {
		return data
	}
	return fmt.Appendf(nil, `{"event":%s,"data":%s}`, quote(e.name), data)
}

// isFailure knows the ways to say so once the status has gone out: the usual one, and AgentCore's.
func (e event) isFailure() bool {
	return e.name == "error" || strings.HasPrefix(e.data, `{"error": `) && strings.HasSuffix(e.data, `"message": "An error occurred during streaming"}`)
}

func serverSentEvents(body io.Reader, limit int) iter.Seq2[event, error] {
	return func(yield func(event, error) bool) {
		var name string
		var data []byte
		dispatch := func() bool {
			e, whole := event{name, string(bytes.TrimSuffix(data, []byte("\n")))}, data != nil
			name, data = "", nil
			return !whole || yield(e, nil)
		}
		lines := scanLines(body, limit)
		for lines.Scan() {
			field, value, _ := strings.Cut(strings.TrimPrefix(lines.Text(), "\uFEFF"), ":")
			switch value = strings.TrimPrefix(value, " "); {
			case len(lines.Bytes()) == 0 && !dispatch():
				return
			case field == "event":
				name = value
			case field == "data":
				data = append(append(data, value...), '\n')
			}
			if len(data) > limit+1 {
				yield(event{}, bufio.ErrTooLong)
				return
			}
		}
		if lines.Err() != nil {
			yield(event{}, lines.Err())
		} else {
			dispatch() // A browser would drop an event that lacks its blank line, but the reply is whole.
		}
	}
}

func jsonLines(body io.Reader) iter.Seq2[event, error] {
	return func(yield func(event, error) bool) {
		lines := scanLines(body, proto.MaxEvent)
		for lines.Scan() {
			if line := strings.TrimSpace(lines.Text()); line != "" && !yield(event{data: line}, nil) {
				return
			}
		}
		if lines.Err() != nil {
			yield(event{}, lines.Err())
		}
	}
}

func scanLines(body io.Reader, limit int) *bufio.Scanner {
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, limit+len("data: \r\n"))
	return lines
}
