package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/soukhq/souk/gateway/internal/openapi"
	"github.com/soukhq/souk/gateway/internal/public"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/runs"
	"github.com/soukhq/souk/internal/plumbing/text"
	"github.com/soukhq/souk/internal/run"
	souk "github.com/soukhq/souk/sdk/go"
)

const (
	eventStream = "text/event-stream"
	// keepAlive is less than proxies and clients allow a silent connection.
	keepAlive = 10 * time.Second
)

var (
	lastEventID = openapi.Header("Last-Event-ID", "The id of the last event that you have. The stream goes on from there.", 16)
	streamed    = openapi.Answer{Status: http.StatusOK, Description: "Server-sent events.", Body: openapi.Media(eventStream)}
)

// eventRoutes send a run's events as they happen.
type eventRoutes struct {
	runFinder
	follower *runs.Follower
	keys     records.Keys
	waits    records.Waits
}

func (h eventRoutes) routes() []route {
	events := writes(h.getEvents).answering(streamed, openapi.Answer{Status: http.StatusNoContent, Description: "You have had the end."}).
		with(lastEventID, openapi.Between(0, 1<<53).Query("after", "As Last-Event-ID, which comes before it."), wait).
		noting("Each event has an id, and one line of JSON. `output` is a value that the agent emitted, `waiting` is the Waiting " +
			"that the run, or one beneath it, has begun, and `end`, the last, is the Run. Skip others. If the stream stops before its `end`, ask again, at any gateway.")
	return []route{{"GET /v1/runs/:id/events", keyRoles, events, "getEvents", "Follow what a run emits, as server-sent events"}}
}

// wantsEvents leaves JSON to a caller that accepts both, and names that first.
func wantsEvents(c *call) bool {
	before, _, named := strings.Cut(strings.ToLower(c.GetHeader("Accept")), eventStream)
	return named && !strings.Contains(before, "application/json")
}

func position(c *call) (int64, error) {
	after, err := strconv.ParseUint(cmp.Or(c.GetHeader("Last-Event-ID"), c.Query("after"), "0"), 10, 53)
	if err != nil {
		return 0, invalid("Last-Event-ID must be the id of one of the run's events")
	}
	return int64(after), nil
}

func (h eventRoutes) getEvents(c *call) error {
	after, err := position(c)
	if err != nil {
		return err
	}
	found, err := h.readableRun(c)
	if err != nil {
		return err
	}
	if found.Status.Done() && after >= found.EndSeq() {
		c.Status(http.StatusNoContent) // It stops an EventSource from asking again.
		return nil
	}
	patience, cancel := c.patience(untilDone)
	defer cancel()
	h.stream(c, patience, found, after)
	return nil
}

// stream answers with events. Once it has begun it can only hang up, and a caller that asks again is told why.
func (h eventRoutes) stream(c *call, patience context.Context, r *records.Run, after int64) {
	c.Header("Content-Type", eventStream)
	c.Header("X-Accel-Buffering", "no")
	w := &eventWriter{eventRoutes: h, c: c, run: r.ID, own: c.who.sight(r) == control, vouched: time.Now(), position: after}
	if w.own && r.InTree() {
		w.beneath = map[string]bool{}
	}
	if err := w.follow(patience, after); err != nil && !errors.Is(err, errUnwritable) {
		_ = problemOf(c.ctx, c.log, c.Request.Method+" "+c.FullPath(), err) // It logs what is the gateway's fault.
	}
}

var errUnwritable = errors.New("the caller does not read")

// eventWriter is one caller's stream.
type eventWriter struct {
	eventRoutes
	c   *call
	run string
	// own is false for the publisher of a shared run.
	own            bool
	vouched, wrote time.Time
	position       int64
	// beneath are the waits beneath the run that this connection has had. It is nil if it is to have none.
	beneath map[string]bool
}

func (w *eventWriter) follow(patience context.Context, after int64) error {
	if err := w.keepAlive(); err != nil {
		return err
	}
	r, err := w.follower.Stream(w.c.ctx, patience, w.run, after, w.send)
	if err != nil || !r.Status.Done() {
		return err
	}
	whole, err := w.follower.Await(w.c.ctx, patience, w.run)
	if err != nil {
		return err
	}
	return w.writeJSON(nil, r.EndSeq(), souk.EventEnd, w.c.who.showRun(r, public.Whole(whole)))
}

// writeJSON writes the events before, and then one more.
func (w *eventWriter) writeJSON(before []byte, id int64, event string, data any) error {
	line, err := text.JSONLine(data)
	if err != nil {
		return err
	}
	return w.write(fmt.Appendf(before, "id: %d\nevent: %s\ndata: %s\n", id, event, line))
}

// waiting is nil for a wait that is not the run's, which only a broken host would name.
func (w *eventWriter) waiting(id string) (*souk.Waiting, error) {
	asked, err := w.waits.Get(w.c.ctx, id)
	if errors.Is(err, records.ErrNotFound) || err == nil && asked.Run != w.run {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	r, err := w.runs.Get(w.c.ctx, w.run)
	if err != nil {
		return nil, err
	}
	return public.Waiting(r, asked), nil
}

func (w *eventWriter) send(events []run.StreamEvent) error {
	var out []byte
	for _, e := range events {
		if w.position = e.Seq; e.Kind == run.Output {
			out = fmt.Appendf(out, "id: %d\nevent: %s\ndata: %s\n\n", e.Seq, souk.EventOutput, e.Data)
			continue
		}
		waiting, err := w.waiting(string(e.Data))
		if waiting != nil {
			out, err = nil, w.writeJSON(out, e.Seq, souk.EventWaiting, waiting)
		}
		if err != nil {
			return err
		}
	}
	if len(out) > 0 {
		return w.write(out)
	}
	if len(events) == 0 && w.beneath != nil {
		if err := w.sendBeneath(); err != nil {
			return err
		}
	}
	return w.keepAlive()
}

// sendBeneath tells of the open waits beneath the run. Only its host numbers a run's events, so each has the id of the one before.
func (w *eventWriter) sendBeneath() error {
	r, err := w.runs.Get(w.c.ctx, w.run)
	if err != nil {
		return err
	}
	waits, err := w.waits.ForPeople(w.c.ctx, r)
	for i := 0; i < len(waits) && err == nil; i++ {
		if !waits[i].Beneath() || w.beneath[waits[i].ID] {
			continue
		}
		var asked *records.Asked
		if asked, err = w.waits.Read(w.c.ctx, &waits[i]); err == nil {
			w.beneath[asked.ID], err = true, w.writeJSON(nil, w.position, souk.EventWaiting, public.Waiting(r, asked))
		}
	}
	return err
}

func (w *eventWriter) keepAlive() error {
	if time.Since(w.wrote) < keepAlive {
		return nil
	}
	return w.write([]byte(":\n\n"))
}

func (w *eventWriter) write(out []byte) error {
	if err := w.checkRights(); err != nil {
		return err
	}
	w.wrote = time.Now()
	_ = http.NewResponseController(w.c.Writer).SetWriteDeadline(w.wrote.Add(writeTimeout)) // A closed connection fails its write anyway.
	if _, err := w.c.Writer.Write(out); err != nil {
		return errUnwritable
	}
	w.c.Writer.Flush()
	return nil
}

// checkRights ends a stream, which may last a day, with its key or with the sharing of its run.
func (w *eventWriter) checkRights() (err error) {
	if time.Since(w.vouched) >= time.Second {
		w.vouched = time.Now()
		_, err = w.keys.Live(w.c.ctx, w.c.who.ID)
	}
	if err == nil && !w.own {
		_, err = w.readableRun(w.c)
	}
	return err
}
