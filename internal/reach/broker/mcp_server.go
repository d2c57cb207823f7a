package broker

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/soukhq/souk/internal/bundle/mcpschema"
	"github.com/soukhq/souk/internal/run"
)

var mcpIdentity = &mcp.Implementation{Name: "souk", Version: "1"}

func (s *Session) serveMCP(w http.ResponseWriter, r *http.Request, x *exchange) *refusal {
	if refused := s.checkToken(r); refused != nil {
		return refused
	}
	body, refused := readBody(r, x.bounds.request)
	if refused != nil {
		return refused
	}
	// The protocol has dropped batches, and one would start calls without waiting its turn for each.
	if bytes.HasPrefix(bytes.TrimSpace(body), []byte("[")) {
		return refuse(ReasonInvalidRequest, "Send one JSON-RPC message in each request.")
	}
	// The request lasts as long as its call does, even if its client hangs up.
	ctx, cancel := context.WithCancel(context.WithValue(context.WithoutCancel(r.Context()), visitKey{}, x.visit))
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()
	r = r.WithContext(ctx)
	r.Body = io.NopCloser(bytes.NewReader(body))
	s.mcp().ServeHTTP(w, r)
	return nil
}

// newMCPHandler serves the granted tools. It is stateless, so that a guest can pile up no sessions.
func (s *Session) newMCPHandler() http.Handler {
	server := mcp.NewServer(mcpIdentity, &mcp.ServerOptions{Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{}}})
	for name, t := range s.broker.tools {
		if s.granted(t.Scope) {
			server.AddTool(&mcp.Tool{Name: name, Description: t.Description, InputSchema: t.inputSchema()}, s.callToolOverMCP)
		}
	}
	server.AddReceivingMiddleware(s.recordUnlistedCalls, listPrivately)
	return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server },
		&mcp.StreamableHTTPOptions{Stateless: true, JSONResponse: true})
}

// inputSchema is the operator's schema, or failing that one that names the path parameters.
func (t *tool) inputSchema() map[string]any {
	properties := map[string]any{}
	schema := map[string]any{"type": "object", "properties": properties}
	if parameters := t.template.Parameters(); t.Schema == nil && len(parameters) > 0 {
		for _, name := range parameters {
			properties[name] = map[string]any{"type": "string"}
		}
		schema["required"] = parameters
	}
	maps.Copy(schema, t.Schema)
	return mcpschema.Fit(schema)
}

// recordUnlistedCalls catches calls to tools that were not granted, which the SDK would refuse unrecorded.
func (s *Session) recordUnlistedCalls(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		// The SDK's handlers can outlive the HTTP request, so Close must wait for them too.
		if !s.enter() {
			return nil, runStopped()
		}
		defer s.active.Done()
		if req, ok := req.(*mcp.CallToolRequest); ok && req.Params != nil {
			call := run.Call{Kind: run.ToolCall, Tool: req.Params.Name}
			if _, refused := s.findTool(&call); refused != nil {
				s.ledger.deny(call, refused)
				return nil, &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: refused.Error()}
			}
		}
		return next(ctx, method, req)
	}
}

// listPrivately keeps the list out of shared caches: every run has the same URL, and its own tools.
func listPrivately(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		result, err := next(ctx, method, req)
		if list, ok := result.(*mcp.ListToolsResult); ok && err == nil {
			list.CacheScope = "private"
		}
		return result, err
	}
}

func (s *Session) callToolOverMCP(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	x := s.newExchange(run.Call{Kind: run.ToolCall, Tool: req.Params.Name}, ctx.Value(visitKey{}).(*visit))
	reply, refused := s.callTool(x, req.Params.Arguments)
	x.finish(refused)
	switch {
	case refused != nil:
		return textResult(refused.Error(), true), nil
	case reply.result != nil:
		return forRevision(req.ProtocolVersion(), reply.result), nil
	case reply.status/100 != 2:
		return textResult(fmt.Sprintf("HTTP %d: %s", reply.status, reply.body), true), nil
	}
	result := textResult(string(reply.body), false)
	if bytes.HasPrefix(bytes.TrimSpace(reply.body), []byte("{")) && json.Valid(reply.body) && utf8.Valid(reply.body) {
		result.StructuredContent = json.RawMessage(reply.body)
	}
	return result, nil
}

// forRevision gives structured content that is not an object only to clients whose revision allows it.
func forRevision(revision string, result *mcp.CallToolResult) *mcp.CallToolResult {
	if _, isObject := result.StructuredContent.(map[string]any); isObject || result.StructuredContent == nil || revision >= "2026-07-28" {
		return result
	}
	if len(result.Content) == 0 {
		return textResult(string(plainValue(result)), result.IsError)
	}
	return &mcp.CallToolResult{Content: result.Content, IsError: result.IsError}
}

func textResult(text string, isError bool) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: strings.ToValidUTF8(text, "\uFFFD")}}, IsError: isError}
}
