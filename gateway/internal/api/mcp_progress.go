package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/run"
)

// progressInterval is well within the minute that clients allow a call.
const progressInterval = 5 * time.Second

// sendProgress passes on what the run emits, and says that it goes on while it is silent, if the client
// asked for progress. It calls giveUp if the caller's key ends. stop returns once all so far has been sent.
func (t *toolCall) sendProgress(notifying, patience context.Context, giveUp func()) (stop func()) {
	token := t.request.Params.GetProgressToken()
	if token == nil {
		return func() {}
	}
	var (
		count         float64
		sent, vouched = time.Now(), time.Now()
		sending       sync.WaitGroup
	)
	notify := func(message string) error {
		count, sent = count+1, time.Now()
		return t.request.Session.NotifyProgress(notifying, &mcp.ProgressNotificationParams{ProgressToken: token, Progress: count, Message: fmt.Sprintf("%.1000s", message)})
	}
	send := func(events []run.StreamEvent) error {
		if time.Since(vouched) >= time.Second {
			vouched = time.Now()
			if _, err := t.keys.Live(t.c.ctx, t.record.Key); errors.Is(err, records.ErrNotFound) {
				giveUp()
				return err
			}
		}
		for _, e := range events {
			if e.Kind != run.Output {
				continue
			}
			if err := notify(asText(e.Data)); err != nil {
				return err
			}
		}
		if time.Since(sent) < progressInterval {
			return nil
		}
		return notify("The run " + t.run.ID + " goes on.")
	}
	var after int64
	if t.joined || t.request.Params.RequestState != "" {
		after = t.run.Outcome.LastSeq
	}
	patience, cancel := context.WithCancel(patience)
	sending.Go(func() { _, _ = t.follower.Stream(t.c.ctx, patience, t.run.ID, after, send) }) // The result does not depend on it.
	return func() { cancel(); sending.Wait() }
}

// asText gives a string without its quotes, and any other value as JSON.
func asText(value []byte) string {
	text := string(value)
	_ = json.Unmarshal(value, &text) // It leaves the text alone for anything else.
	return text
}
