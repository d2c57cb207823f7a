package souktest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	souk "github.com/soukhq/souk/sdk/go"
)

const longestWait = 30 * time.Second

// Ending is an error with which a listing's function ends its run in a status
// other than failed, as in souktest.Ending(souk.StatusTimedOut).
type Ending souk.Status

func (e Ending) Error() string { return "the run ended as " + string(e) }

type stdoutKey struct{}

// Stdout is the standard output of the run whose function was given ctx.
func Stdout(ctx context.Context) io.Writer {
	if w, ok := ctx.Value(stdoutKey{}).(io.Writer); ok {
		return w
	}
	return io.Discard
}

type run struct {
	souk.Run
	gateway      *Gateway
	invoked, key string
	input        json.RawMessage
	logs         []souk.LogEntry
	emitted      []json.RawMessage
	stop         context.CancelFunc
}

// start needs mu.
func (g *Gateway) start(r *run) *souk.Problem {
	r.Listing, r.ListingVersion, _ = strings.Cut(r.invoked, "@")
	accept := g.listings[r.invoked]
	if accept == nil {
		accept = g.listings[r.Listing]
	}
	if accept == nil {
		return problem(http.StatusNotFound, souk.CodeNotFound, "there is no listing %s: add it with souktest.Handle", r.invoked)
	}
	agent, refusal := accept(r.input)
	if refusal != nil {
		return refusal
	}
	g.runs = append(g.runs, r)
	r.gateway, r.ID, r.Status, r.Trust = g, fmt.Sprintf("run_%d", len(g.runs)), souk.StatusRunning, "none"
	r.CreatedAt = time.Now().UTC()
	r.StartedAt = r.CreatedAt
	var ctx context.Context
	ctx, r.stop = context.WithCancel(context.WithValue(g.ctx, stdoutKey{}, r))
	g.agents.Add(1)
	go func() {
		defer g.agents.Done()
		result, err := agent.call(ctx)
		g.mu.Lock()
		defer g.mu.Unlock()
		r.end(result, err)
	}()
	return nil
}

func (a agent) call(ctx context.Context) (result json.RawMessage, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	value, err := a(ctx)
	if err != nil {
		return nil, err
	}
	return json.Marshal(value)
}

// end needs mu. The first end counts.
func (r *run) end(result json.RawMessage, err error) {
	if r.Status.Done() {
		return
	}
	r.Status, r.Result, r.EndedAt = souk.StatusSucceeded, result, time.Now().UTC()
	r.DurationMS = r.EndedAt.Sub(r.StartedAt).Milliseconds()
	if err != nil {
		ending := Ending(souk.StatusFailed)
		errors.As(err, &ending)
		r.Status, r.Error = souk.Status(ending), err.Error()
	}
	if code, known := map[souk.Status]int{souk.StatusSucceeded: 0, souk.StatusFailed: 1, souk.StatusTimedOut: 124}[r.Status]; known {
		r.ExitCode = &code
	}
	r.stop()
	r.gateway.announce()
}

// Write adds to the run's standard output.
func (r *run) Write(data []byte) (int, error) {
	r.gateway.mu.Lock()
	defer r.gateway.mu.Unlock()
	if !r.Status.Done() {
		r.logs = append(r.logs, souk.LogEntry{Seq: int64(len(r.logs) + 1), Time: time.Now().UTC(), Stream: souk.Stdout, Data: slices.Clone(data)})
		r.Stdout += string(data)
		r.gateway.announce()
	}
	return len(data), nil
}

// announce needs mu.
func (g *Gateway) announce() {
	close(g.changed)
	g.changed = make(chan struct{})
}

// await holds a request until ready. It needs mu, which it lets go of meanwhile.
func (g *Gateway) await(request *http.Request, ready func() bool) {
	ctx, cancel := context.WithTimeout(request.Context(), longestWait)
	defer cancel()
	for !ready() && ctx.Err() == nil {
		changed := g.changed
		g.mu.Unlock()
		select {
		case <-changed:
		case <-g.ctx.Done():
			cancel()
		case <-ctx.Done():
		}
		g.mu.Lock()
	}
}

// withRun calls handle with mu held.
func (g *Gateway) withRun(handle func(*http.Request, *run) any) handler {
	return func(request *http.Request) any {
		g.mu.Lock()
		defer g.mu.Unlock()
		for _, r := range g.runs {
			if r.ID == request.PathValue("id") {
				return handle(request, r)
			}
		}
		return problem(http.StatusNotFound, souk.CodeNotFound, "there is no run %s", request.PathValue("id"))
	}
}

func (g *Gateway) get(request *http.Request, r *run) any {
	g.await(request, func() bool { return !request.URL.Query().Has("wait") || r.Status.Done() })
	return r.Run
}

func (*Gateway) cancel(_ *http.Request, r *run) any {
	r.end(nil, Ending(souk.StatusCancelled))
	return r.Run
}

func (g *Gateway) logs(request *http.Request, r *run) any {
	query := request.URL.Query()
	after, _ := strconv.ParseUint(query.Get("after"), 10, 31) // Absent, it is the start.
	g.await(request, func() bool { return !query.Has("wait") || r.Status.Done() || len(r.logs) > int(after) })
	return souk.Feed[souk.LogEntry]{Items: r.logs[min(int(after), len(r.logs)):], Done: r.Status.Done()}
}

func (g *Gateway) list(request *http.Request) any {
	g.mu.Lock()
	defer g.mu.Unlock()
	query := request.URL.Query()
	matches := func(filter, value string) bool { return !query.Has(filter) || query.Get(filter) == value }
	page := souk.Page[souk.Run]{Items: []souk.Run{}}
	for _, r := range slices.Backward(g.runs) {
		lacks := func(pair string) bool {
			key, wanted, _ := strings.Cut(pair, "=")
			value, has := r.Metadata[key]
			return !has || value != wanted
		}
		if !slices.ContainsFunc(query["metadata"], lacks) && matches("listing", r.Listing) && matches("version", r.ListingVersion) && matches("status", string(r.Status)) && matches("idempotency_key", r.key) {
			listed := r.Run
			listed.Result, listed.Stdout = nil, ""
			page.Items = append(page.Items, listed)
		}
	}
	return page
}
