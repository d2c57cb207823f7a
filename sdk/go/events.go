package souk

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"path"
	"strconv"
	"strings"
	"time"
)

// The types of an Event. Skip any other: new ones may be added.
const (
	EventOutput  = "output"
	EventWaiting = "waiting"
	EventEnd     = "end"
)

const (
	eventStream = "text/event-stream"
	// maxSilence is several of the gateway's keep-alives.
	maxSilence = 45 * time.Second
)

// Event is one entry of a run's stream.
type Event struct {
	RunID string `json:"run"`
	// ID rises within a run, with gaps. A wait beneath the run has that of the event before it.
	ID   int64  `json:"id"`
	Type string `json:"event"`
	// Data is the value that the agent emitted, the Waiting that the run has begun, or the finished Run.
	Data json.RawMessage `json:"data"`
	// Run is Data decoded, on the last event.
	Run *Run `json:"-"`
}

// EventOptions adjust the reading of a run's events.
type EventOptions struct {
	// After is the ID of the last event that you have.
	After int64
	// OnWaiting is called after each event of a question or a held call, though that may be over by now.
	OnWaiting Attendant
}

// Stream runs a listing, and yields its events as they happen. The last has the finished run, whatever its status.
// If ctx ends first, the run is cancelled. Leaving the loop leaves the run going.
func (c *Client) Stream(ctx context.Context, listing string, input any, options *InvokeOptions) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		r, err := invokeRequest(ctx, listing, input, orZero(options), false)
		var gaveUp error
		s := &stream{client: c, yield: attending(ctx, yield, orZero(options).OnWaiting, &gaveUp)}
		if err == nil {
			if err = s.follow(ctx, r); gaveUp != nil || err != nil && ctx.Err() != nil {
				err = errors.Join(err, gaveUp)
				err = errors.Join(err, c.abandon(ctx, s.run, r.idempotencyKey))
			}
		}
		if err != nil {
			yield(Event{RunID: s.run}, err)
		}
	}
}

// Events yields a run's events, from its start until its end. A broken connection loses nothing, and repeats only the waits beneath the run that are still open.
func (c *Client) Events(ctx context.Context, id string, options *EventOptions) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		var gaveUp error
		s := &stream{client: c, yield: attending(ctx, yield, orZero(options).OnWaiting, &gaveUp), run: id, after: orZero(options).After}
		if err := s.follow(ctx, s.rest()); err != nil || gaveUp != nil {
			yield(Event{RunID: id}, cmp.Or(err, gaveUp))
		}
	}
}

// stream is the reading of one run's events, over however many connections.
type stream struct {
	client *Client
	yield  func(Event, error) bool
	run    string
	after  int64
}

func (s *stream) rest() request {
	return get("runs", s.run, "events").with("after", strconv.FormatInt(s.after, 10))
}

func (s *stream) follow(ctx context.Context, r request) error {
	for fruitless := 0; ; {
		began, before := time.Now(), s.after
		if over, err := s.connect(ctx, r); over || err != nil {
			return err
		}
		if fruitless++; s.after > before || time.Since(began) > maxBackoff {
			fruitless = 0
		} else if fruitless == defaultAttempts {
			return fmt.Errorf("the events of run %s keep breaking off, and the run may still be going", s.run)
		}
		select {
		case <-time.After(time.Duration(fruitless) * firstBackoff):
		case <-ctx.Done():
			return ctx.Err()
		}
		r = s.rest()
		r.underWay = true
	}
}

// connect reads one connection, and reports whether there is no need of another.
func (s *stream) connect(ctx context.Context, r request) (over bool, err error) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	var response *http.Response
	err = s.client.retry(ctx, r, func(prepared *http.Request) (err error) {
		prepared.Header.Set("Accept", eventStream)
		response, err = s.client.open(prepared) //nolint:bodyclose // It is closed below.
		return err
	})
	if err != nil {
		return false, err
	}
	defer response.Body.Close()
	if location := response.Header.Get("Location"); s.run == "" && location != "" {
		s.run = path.Base(location)
	}
	if response.StatusCode == http.StatusNoContent {
		return true, nil
	}
	if !strings.HasPrefix(response.Header.Get("Content-Type"), eventStream) {
		return false, fmt.Errorf("%s did not answer with events: it may be a gateway of an earlier release", s.client.url)
	}
	lines := bufio.NewScanner(watchedReader{response.Body, hangUp})
	lines.Buffer(nil, maxAnswerSize)
	return s.read(lines)
}

// read takes an event only once its empty line has come.
func (s *stream) read(lines *bufio.Scanner) (over bool, err error) {
	for event := (Event{}); lines.Scan(); {
		switch field, value, _ := bytes.Cut(lines.Bytes(), []byte(": ")); string(field) {
		case "id":
			event.ID, _ = strconv.ParseInt(string(value), 10, 64)
		case "event":
			event.Type = string(value)
		case "data":
			event.Data = bytes.Clone(value)
		case "":
			if event.Data == nil {
				continue
			}
			if event.Type == EventEnd {
				if err := json.Unmarshal(event.Data, &event.Run); err != nil {
					return false, fmt.Errorf("decode the end of run %s: %w", s.run, err)
				}
			}
			if event.RunID, s.after = s.run, event.ID; !s.yield(event, nil) || event.Type == EventEnd {
				return true, nil
			}
			event = Event{}
		}
	}
	return false, nil
}

// watchedReader gives up a connection that has gone silent.
type watchedReader struct {
	body   io.Reader
	hangUp func()
}

func (r watchedReader) Read(p []byte) (int, error) {
	defer time.AfterFunc(maxSilence, r.hangUp).Stop()
	return r.body.Read(p)
}
