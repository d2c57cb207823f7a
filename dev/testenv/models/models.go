// Package models is a local server that stands in for OpenAI, Anthropic and Gemini. It holds each request to the
// schema in that provider's own SDK, and answers from a script.
package models

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
)

// The APIs that a Server speaks.
const (
	OpenAI    = "openai"
	Anthropic = "anthropic"
	Gemini    = "gemini"
)

// A Request is one that the server was sent.
type Request struct {
	API, Path string
	Header    http.Header
	Body      string
	Stream    bool
	// Rejected is why it was refused, if it was.
	Rejected string
	// Tokens is the usage that its reply reported.
	Tokens int
}

// Server serves until its test ends. A request that it rejects fails the test.
type Server struct {
	// Key is the one that it takes.
	Key string

	t      testing.TB
	url    string
	script Script

	mu       sync.Mutex
	requests []Request
	serial   int
	// stored holds OpenAI's responses, each with all that led to it, and their items.
	stored map[string][]object
}

// Start serves a script on the loopback interface.
func Start(t testing.TB, script Script) *Server {
	t.Helper()
	requireSchemas(t)
	s := &Server{Key: "sk-scripted-4f1c9d27", t: t, script: script, stored: map[string][]object{}}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

// URL is the base URL for an API, as its SDK and the operator's configuration take it.
func (s *Server) URL(api string) string {
	if api == OpenAI {
		return s.url + "/openai/v1"
	}
	return s.url + "/" + api
}

// Requests returns those so far, in order.
func (s *Server) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

type object = map[string]any

// An exchange is one request being answered.
type exchange struct {
	*Server
	Request
	fields object
	model  string
	// document is the reply, unless events are.
	document object
	events   []object
}

var routes = map[string]func(*exchange) error{
	"openai chat/completions":         (*exchange).chat,
	"openai embeddings":               (*exchange).embeddings,
	"openai responses":                (*exchange).respond,
	"openai responses/compact":        (*exchange).compact,
	"openai responses/input_tokens":   (*exchange).count,
	"anthropic messages":              (*exchange).message,
	"anthropic messages/count_tokens": (*exchange).count,
	"gemini generateContent":          (*exchange).generate,
	"gemini countTokens":              (*exchange).count,
	"gemini embedContent":             (*exchange).embedContent,
	"gemini batchEmbedContents":       (*exchange).embedContent,
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body) // Half a body is not JSON.
	api, path, _ := strings.Cut(r.URL.Path[1:], "/")
	x := &exchange{Server: s, Request: Request{API: api, Path: "/" + path, Header: r.Header, Body: string(body)}}
	err := x.answer(r)
	if err != nil {
		x.Rejected = err.Error()
	}
	// The broker tries vLLM's cache_salt on a server that it does not know, and learns from the refusal.
	if err != nil && !strings.HasSuffix(x.Rejected, "additional properties 'cache_salt' not allowed") {
		s.t.Errorf("%s would refuse %s: %v\n%.4000s", api, x.Path, err, body)
	}
	s.mu.Lock()
	s.requests = append(s.requests, x.Request)
	s.mu.Unlock()

	w.Header().Set("Content-Type", "application/json")
	switch {
	case err != nil:
		w.WriteHeader(http.StatusBadRequest)
		_, _ = io.WriteString(w, encode(object{"type": "error", "error": object{"type": "invalid_request_error", "message": x.Rejected}}))
	case !x.Stream:
		_, _ = io.WriteString(w, encode(x.document))
	case api == Gemini && r.URL.Query().Get("alt") != "sse":
		_, _ = io.WriteString(w, encode(x.events))
	default:
		x.writeEvents(w)
	}
}

func (x *exchange) answer(r *http.Request) error {
	if err := json.Unmarshal([]byte(x.Body), &x.fields); err != nil {
		return err
	}
	x.model, x.Stream = text(x.fields["model"]), x.fields["stream"] == true
	route, versioned := strings.CutPrefix(x.Path, "/v1/")
	key := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	switch x.API {
	case Anthropic:
		if key = r.Header.Get("X-Api-Key"); r.Header.Get("Anthropic-Version") == "" {
			return errors.New("the header anthropic-version is required")
		}
	case Gemini:
		key = r.Header.Get("X-Goog-Api-Key")
		route, versioned = strings.CutPrefix(x.Path, "/v1beta/models/")
		if x.model, route, _ = strings.Cut(route, ":"); route == "streamGenerateContent" {
			route, x.Stream = "generateContent", true
		}
	}
	serve := routes[x.API+" "+route]
	switch {
	case serve == nil || !versioned || r.Method != http.MethodPost:
		return fmt.Errorf("there is no route %s %s", r.Method, x.Path)
	case key != x.Key:
		return fmt.Errorf("the key %q is not the provider's", key)
	}
	for _, name := range x.script.NewFields {
		delete(x.fields, name)
	}
	if err := validate(route, x.fields); err != nil {
		return err
	}
	return serve(x)
}

func (x *exchange) writeEvents(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "text/event-stream")
	for _, event := range x.events {
		if name := text(event["type"]); name != "" {
			_, _ = fmt.Fprintf(w, "event: %s\n", name)
		}
		_, _ = fmt.Fprintf(w, "data: %s\n\n", encode(event))
		_ = http.NewResponseController(w).Flush()
	}
	if strings.HasSuffix(x.Path, "/chat/completions") {
		_, _ = io.WriteString(w, "data: [DONE]\n\n")
	}
}

// outputTokens is the length of every reply.
const outputTokens = 20

func (x *exchange) inputTokens() int { return 1 + len(x.Body)/5 }

// usage notes the request's cost, and returns its parts.
func (x *exchange) usage() (input, output int) {
	x.Tokens = x.inputTokens() + outputTokens
	return x.inputTokens(), outputTokens
}

func (x *exchange) count() error {
	switch x.API {
	case Gemini:
		x.document = object{"totalTokens": x.inputTokens()}
	case OpenAI:
		x.document = object{"object": "response.input_tokens", "input_tokens": x.inputTokens()}
	default:
		x.document = object{"input_tokens": x.inputTokens()}
	}
	return nil
}

func (s *Server) newID(prefix string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.serial++
	return fmt.Sprintf("%s_%024d", prefix, s.serial)
}

func encode(value any) string {
	encoded, _ := json.Marshal(value) // All of it came from JSON, or is a literal.
	return string(encoded)
}

func member(value any, names ...string) any {
	members, _ := value.(object)
	for _, name := range names {
		if members[name] != nil {
			return members[name]
		}
	}
	return nil
}

// objects takes a list of objects, or one.
func objects(value any) (found []object) {
	if one, ok := value.(object); ok {
		return []object{one}
	}
	found, _ = value.([]object)
	list, _ := value.([]any)
	for _, item := range list {
		found = append(found, objects(item)...)
	}
	return found
}

// text takes a text, or parts that hold some.
func text(value any) string {
	whole, _ := value.(string)
	for _, part := range objects(value) {
		whole += text(part["text"])
	}
	return whole
}

// halves splits a text in two, so that a client must join what is streamed.
func halves(whole string) []string {
	runes := []rune(whole)
	return []string{string(runes[:len(runes)/2]), string(runes[len(runes)/2:])}
}

func with(base, changes object) object {
	merged := object{}
	maps.Copy(merged, base)
	maps.Copy(merged, changes)
	return merged
}

func (c Call) arguments() json.RawMessage { return json.RawMessage(cmp.Or(c.Args, "{}")) }
