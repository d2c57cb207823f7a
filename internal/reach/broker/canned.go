package broker

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/soukhq/souk/internal/reach/broker/ca"
	"github.com/soukhq/souk/internal/reach/broker/inference"
	"github.com/soukhq/souk/internal/reach/broker/route"
	"github.com/soukhq/souk/internal/reach/broker/toolargs"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/manifests"
)

// Canned describes a self-test, which gets prepared replies and reaches no upstream.
type Canned struct {
	// Verify checks the token, as Run.Verify does.
	Verify      func(token string) error
	Scopes      []string
	ToolCalls   int
	ModelTokens int64
	// Answers are given to questions, in order.
	Answers []json.RawMessage
	// Tools maps a tool's name to its reply.
	Tools map[string]json.RawMessage
	// Listings maps "publisher/name" to its result.
	Listings map[string]json.RawMessage
	// Own are the connections that the listing declares.
	Own map[string]manifests.Connection
	// ModelFields are those that the operator has allowed.
	ModelFields run.ModelFields
	// Models maps a provider's name, or a style of API, to a reply: a text, a whole response object,
	// or a list of those to be given in order, the last one repeating.
	Models map[string]json.RawMessage
	// Connections maps a connection's name to its reply, or to an object that maps rules, such as
	// "GET /user", to replies.
	Connections map[string]json.RawMessage
}

const (
	// cannedScope is granted to every self-test. It covers the tools that the operator has not defined.
	cannedScope = "selftest"
	cannedURL   = "http://selftest.invalid"
	// UnusedKey stands for the key of a listing's connection whose replies are canned.
	UnusedKey = "souk-unused-key"
)

// NewCannedSession serves a self-test. It checks calls as a run's session does, so that a scope left out
// of the manifest fails the build. It holds no credential and records nothing.
// The authority is needed only for a listing that has a connection's scope.
func NewCannedSession(config Config, authority *ca.Authority, canned Canned) (*Session, error) {
	b, err := New(config.forSelftest(canned), Options{CA: authority})
	if err != nil {
		return nil, err
	}
	b.client, b.unjudged = newClient(&cannedUpstream{Canned: canned, turns: map[string]int{}}), true
	b.listings = overlay(nil, canned.Listings)
	b.AllowFields(canned.ModelFields)
	return b.Session(Run{
		Listing: "selftest/selftest", Connections: canned.Own, Credential: func(context.Context, string) (string, error) { return UnusedKey, nil },
		ID: "selftest", Tenant: "selftest", Scopes: append(slices.Clone(canned.Scopes), cannedScope),
		ToolCalls: canned.ToolCalls, ModelTokens: canned.ModelTokens, Verify: canned.Verify, Recorder: discard{}, Wait: answerInTurn(canned.Answers),
	}), nil
}

// forSelftest is the configuration without credentials or endpoints, plus whatever has a canned reply.
func (c Config) forSelftest(canned Canned) Config {
	none := Auth{None: true}
	out := Config{Tools: map[string]Tool{}, Connections: c.connectionsFor(canned.Scopes), Models: map[string]Model{}}
	for name := range canned.Tools {
		// With no upstream to misread them, any keys are data.
		out.Tools[name] = Tool{Scope: cannedScope, URL: cannedURL, Auth: none, Schema: map[string]any{toolargs.DataKeyword: true}}
	}
	for name, t := range c.Tools {
		t.Auth, t.MCPTool = none, ""
		out.Tools[name] = t
	}
	for name, conn := range out.Connections {
		conn.Auth = none
		out.Connections[name] = conn
	}
	for _, api := range inference.APIs {
		out.Models[api] = Model{URL: cannedURL, Auth: none, WebSearch: &WebSearch{}}
	}
	for name, m := range c.Models {
		m.Auth, m.KeyEnv, m.KeyFile = none, "", ""
		out.Models[name] = m
	}
	return out
}

// answerInTurn refuses a question once the answers have run out, since an agent might otherwise ask for ever.
func answerInTurn(answers []json.RawMessage) func(context.Context, string, run.Wait) (run.WaitOutcome, error) {
	var asked atomic.Int64
	return func(context.Context, string, run.Wait) (run.WaitOutcome, error) {
		n := asked.Add(1)
		if n > int64(len(answers)) {
			return run.WaitOutcome{Refusal: ReasonNotConfigured, Detail: fmt.Sprintf("selftest.answers in souk.yaml has no answer for question %d.", n)}, nil
		}
		return run.WaitOutcome{Value: answers[n-1]}, nil
	}
}

type discard struct{}

func (discard) Before(Call) error { return nil }
func (discard) After(Outcome)     {}
func (discard) Denied(Denial)     {}

// cannedUpstream stands where the network would.
type cannedUpstream struct {
	Canned

	mu    sync.Mutex
	turns map[string]int
}

func (u *cannedUpstream) RoundTrip(req *http.Request) (*http.Response, error) {
	x, _ := req.Context().Value(exchangeKey{}).(*exchange)
	call, contentType := x.call, "application/json"
	var body []byte
	var err error
	switch call.Kind {
	case run.ToolCall:
		body = u.Tools[call.Tool]
	case run.ConnectionCall:
		body = u.connectionReply(call)
	case run.ModelCall:
		body, contentType, err = u.modelReply(call, req.Body)
	}
	where := fmt.Sprintf("selftest.%ss.%s", call.Kind, call.Tool)
	if err != nil {
		return nil, refuse(ReasonNotConfigured, "%s in souk.yaml: %v", where, err)
	}
	if body == nil {
		return nil, refuse(ReasonNotConfigured, "A self-test reaches no upstream. Give this call a reply under %s in souk.yaml.", where)
	}
	return &http.Response{
		StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {contentType}}, Body: io.NopCloser(bytes.NewReader(body)),
	}, nil
}

// connectionReply returns the reply under the longest rule that matches, or the whole reply if it has no rules.
func (u *cannedUpstream) connectionReply(call run.Call) []byte {
	reply := u.Connections[call.Tool]
	var byRule map[string]json.RawMessage
	if json.Unmarshal(reply, &byRule) != nil {
		return reply
	}
	path, _ := route.ParsePath(call.Path)
	longestFirst := func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(b, a)) }
	for _, text := range slices.SortedFunc(maps.Keys(byRule), longestFirst) {
		rule, err := route.Parse(text)
		if err != nil {
			continue
		}
		if reply = nil; rule.Allows(call.Method, path) {
			return byRule[text]
		}
	}
	return reply
}

func (u *cannedUpstream) modelReply(call run.Call, requestBody io.Reader) (body []byte, contentType string, err error) {
	endpoint := endpointOf(call)
	if body, err = io.ReadAll(requestBody); err != nil {
		return nil, "", err
	}
	request, err := endpoint.Parse(body)
	if err != nil {
		return nil, "", err
	}
	if endpoint.Counts {
		return request.Answer(json.RawMessage(`""`))
	}
	name := call.Tool
	if u.Models[name] == nil {
		name = endpoint.API
	}
	var replies []json.RawMessage
	if json.Unmarshal(u.Models[name], &replies) != nil && u.Models[name] != nil {
		replies = []json.RawMessage{u.Models[name]}
	}
	if len(replies) == 0 {
		return nil, "", nil
	}
	u.mu.Lock()
	turn := min(u.turns[name], len(replies)-1)
	u.turns[name]++
	u.mu.Unlock()
	return request.Answer(replies[turn])
}
