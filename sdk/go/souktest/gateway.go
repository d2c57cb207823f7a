// Package souktest stands in for a Souk gateway in the tests of programs that call one.
//
// Listings are Go functions, and the client is the real one, over HTTP on loopback:
//
//	gateway := souktest.NewGateway()
//	defer gateway.Close()
//	souktest.Handle(gateway, "acme/triage", func(ctx context.Context, task Task) (Report, error) { ... })
//	service := NewService(gateway.Client())
//
// It serves invokes, with their idempotency keys, and runs: get, wait, list, cancel, events and
// logs. It delivers no webhook; Webhook makes a request for a receiver's test.
package souktest

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"

	souk "github.com/soukhq/souk/sdk/go"
)

// Token is the API key that a Gateway takes.
const Token = "souktest"

// Gateway is a running stand-in. It is safe for concurrent use.
type Gateway struct {
	// URL is its address, for a program that reads SOUK_URL.
	URL string

	server *httptest.Server
	ctx    context.Context
	stop   context.CancelFunc
	agents sync.WaitGroup

	// mu guards what follows, and every run.
	mu       sync.Mutex
	listings map[string]accept
	runs     []*run
	// changed is closed, and replaced, whenever a run changes.
	changed chan struct{}
}

// accept returns the agent for one input, or refuses it.
type accept func(input json.RawMessage) (agent, *souk.Problem)

type agent func(context.Context) (result any, err error)

// NewGateway starts a gateway with no listings.
func NewGateway() *Gateway {
	g := &Gateway{listings: map[string]accept{}, changed: make(chan struct{})}
	g.ctx, g.stop = context.WithCancel(context.Background())
	routes := http.NewServeMux()
	for pattern, handle := range map[string]handler{
		"POST /v1/listings/{publisher}/{name}/invoke": g.invoke,
		"GET /v1/runs":              g.list,
		"GET /v1/runs/{id}":         g.withRun(g.get),
		"POST /v1/runs/{id}/cancel": g.withRun(g.cancel),
		"GET /v1/runs/{id}/logs":    g.withRun(g.logs),
		"GET /v1/runs/{id}/events":  g.withRun(g.events),
		"GET /v1/webhook-secret":    func(*http.Request) any { return souk.WebhookSecret{Secret: WebhookSecret} },
		"/": func(r *http.Request) any {
			return problem(http.StatusNotFound, souk.CodeNotFound, "souktest does not serve %s %s", r.Method, r.URL.Path)
		},
	} {
		routes.Handle(pattern, handle)
	}
	g.server = httptest.NewServer(routes)
	g.URL = g.server.URL
	return g
}

// Close cancels the runs that are going, and waits for their functions.
func (g *Gateway) Close() {
	g.stop()
	g.server.Close()
	g.agents.Wait()
}

// Client returns a client for this gateway. It does not retry, so that a test sees a refusal at once.
func (g *Gateway) Client() *souk.Client {
	client, _ := souk.NewClient(&souk.Config{URL: g.URL, Token: Token, MaxAttempts: 1}) // Both are valid.
	return client
}

// Handle makes a function the listing, under the name by which it is invoked. A name
// without a version stands for every version. Input that is not an In is refused, as
// a schema would refuse it. An error or a panic fails the run; see also Ending.
func Handle[In, Out any](g *Gateway, listing string, function func(context.Context, In) (Out, error)) {
	g.set(listing, func(raw json.RawMessage) (agent, *souk.Problem) {
		var input In
		if err := json.Unmarshal(raw, &input); err != nil {
			return nil, problem(http.StatusUnprocessableEntity, souk.CodeInvalidInput, "the input does not fit %s: %v", listing, err)
		}
		return func(ctx context.Context) (any, error) { return function(ctx, input) }, nil
	})
}

// Refuse answers every invoke of a listing with an HTTP status and one of the SDK's codes.
func (g *Gateway) Refuse(listing string, status int, code string) {
	g.set(listing, func(json.RawMessage) (agent, *souk.Problem) {
		return nil, problem(status, code, "%s was refused: %s", listing, code)
	})
}

func (g *Gateway) set(listing string, a accept) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.listings[listing] = a
}

// Inputs returns the inputs of a listing's runs, in the order that they started.
func (g *Gateway) Inputs(listing string) (inputs []json.RawMessage) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, r := range g.runs {
		if r.invoked == listing || r.Listing == listing {
			inputs = append(inputs, r.input)
		}
	}
	return inputs
}

// A handler returns the answer's body, or what writes that.
type handler func(*http.Request) any

func (handle handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var answer any = problem(http.StatusUnauthorized, souk.CodeUnauthenticated, "the API key is not souktest.Token")
	if r.Header.Get("Authorization") == "Bearer "+Token {
		answer = handle(r)
	}
	if stream, ok := answer.(http.HandlerFunc); ok {
		stream(w, r)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	if refusal, ok := answer.(*souk.Problem); ok {
		w.Header().Set("Content-Type", "application/problem+json")
		w.WriteHeader(refusal.Status)
	}
	_ = json.NewEncoder(w).Encode(answer) // The client may have gone.
}

func problem(status int, code, format string, args ...any) *souk.Problem {
	return &souk.Problem{Title: http.StatusText(status), Status: status, Code: code, Detail: fmt.Sprintf(format, args...)}
}

func (g *Gateway) invoke(request *http.Request) any {
	body := souk.InvokeRequest{Input: json.RawMessage("{}")}
	if err := json.NewDecoder(request.Body).Decode(&body); err != nil {
		return problem(http.StatusBadRequest, souk.CodeInvalidRequest, "the body is not JSON: %v", err)
	}
	invoked := strings.TrimPrefix(request.PathValue("publisher")+"/", "-/") + request.PathValue("name")
	key := request.Header.Get("Idempotency-Key")

	g.mu.Lock()
	defer g.mu.Unlock()
	var r *run
	if i := slices.IndexFunc(g.runs, func(r *run) bool { return key != "" && r.key == key }); i >= 0 {
		if r = g.runs[i]; r.invoked != invoked || !bytes.Equal(r.input, body.Input) {
			return problem(http.StatusUnprocessableEntity, souk.CodeIdempotencyMismatch, "the key was used for another request")
		}
	} else {
		r = &run{invoked: invoked, key: key, input: body.Input}
		r.Metadata = body.Metadata
		if refusal := g.start(r); refusal != nil {
			return refusal
		}
	}
	if !body.Async && request.Header.Get("Accept") == "text/event-stream" {
		return g.events(request, r)
	}
	g.await(request, func() bool { return body.Async || r.Status.Done() })
	return r.Run
}
