// Package upstream is the model and the tool that the bundled agent calls. Both answer
// at once, on loopback, so that a timing holds only what starting and running the agent costs.
package upstream

import (
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/soukhq/souk/internal/reach/broker"
)

const (
	toolName  = "bench.reverse"
	toolCalls = 3
)

// Server serves them until it is closed.
type Server struct {
	url  string
	http *http.Server
}

// Start listens on a free port.
func Start() (*Server, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("serve the agent's model and tool: %w", err)
	}
	mux := http.NewServeMux()
	mux.Handle("POST /v1/chat/completions", answer(complete))
	mux.Handle("POST /tool/"+toolName, answer(reverse))
	s := &Server{url: "http://" + listener.Addr().String(), http: &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}}
	go func() { _ = s.http.Serve(listener) }() // A failure shows in the runs.
	return s, nil
}

// Close stops the server.
func (s *Server) Close() error { return s.http.Close() }

// Offer adds the model and the tool to a broker's.
func (s *Server) Offer(config *broker.Config) {
	none := broker.Auth{None: true}
	tools := map[string]broker.Tool{toolName: {Scope: "bench:read", URL: s.url + "/tool/" + toolName, Auth: none}}
	models := map[string]broker.Model{"bench": {API: "openai", URL: s.url + "/v1", Auth: none}}
	maps.Copy(tools, config.Tools)
	maps.Copy(models, config.Models)
	config.Tools, config.Models = tools, models
}

// Env points an agent that has no broker straight at the server.
func (s *Server) Env() []string {
	return []string{"OPENAI_BASE_URL=" + s.url + "/v1", "OPENAI_API_KEY=unused", "SOUK_BROKER_URL=" + s.url}
}

type object = map[string]any

func answer[Request any](reply func(Request) object) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var request Request
		if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(reply(request)) // The run then fails.
	}
}

func reverse(args struct{ Text string }) object {
	text := []rune(args.Text)
	slices.Reverse(text)
	return object{"text": string(text)}
}

type chat struct {
	Model    string
	Messages []struct{ Role, Content string }
}

// complete asks for each part of the user's text to be reversed, and then joins the parts.
func complete(request chat) object {
	var text, joined string
	for _, message := range request.Messages {
		switch message.Role {
		case "user":
			text = message.Content
		case "tool":
			joined = message.Content + joined
		}
	}
	message, reason := object{"role": "assistant", "content": joined}, "stop"
	if joined == "" {
		var calls []object
		for i := range toolCalls {
			arguments, _ := json.Marshal(object{"text": text[i*len(text)/toolCalls : (i+1)*len(text)/toolCalls]}) // Strings always encode.
			calls = append(calls, object{"id": fmt.Sprint("call_", i), "type": "function", "function": object{"name": "reverse", "arguments": string(arguments)}})
		}
		message, reason = object{"role": "assistant", "content": nil, "tool_calls": calls}, "tool_calls"
	}
	return object{
		"id": "chatcmpl-bench", "object": "chat.completion", "created": time.Now().Unix(), "model": request.Model,
		"choices": []object{{"index": 0, "message": message, "finish_reason": reason}},
		"usage":   object{"prompt_tokens": 80, "completion_tokens": 40, "total_tokens": 120},
	}
}
