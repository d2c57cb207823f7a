package broker

import (
	"bytes"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/soukhq/souk/internal/reach/broker/strictjson"
	"github.com/soukhq/souk/internal/reach/broker/toolargs"
	"github.com/soukhq/souk/internal/reach/policy"
	"github.com/soukhq/souk/internal/run"
)

// toolReply is an upstream's whole answer, scrubbed.
type toolReply struct {
	status int
	header http.Header
	body   []byte
	// result is set if the upstream is an MCP server.
	result *mcp.CallToolResult
}

func (s *Session) serveTool(w http.ResponseWriter, r *http.Request, x *exchange) *refusal {
	if refused := s.checkToken(r); refused != nil {
		return refused
	}
	if r.Method != http.MethodPost || r.URL.RawQuery != "" {
		return refuse(ReasonInvalidRequest, "A tool is called with POST, no query, and its arguments as a JSON object in the body.")
	}
	body, refused := readBody(r, x.bounds.request)
	if refused != nil {
		return refused
	}
	reply, refused := s.callTool(x, body)
	if refused != nil {
		return refused
	}
	maps.Copy(w.Header(), x.outcome.Header)
	w.Header().Set("Content-Length", strconv.Itoa(len(reply.body)))
	w.WriteHeader(reply.status)
	_, _ = w.Write(reply.body)
	return nil
}

// findTool returns the tool that a call names, if the run may use it.
func (s *Session) findTool(call *run.Call) (*tool, *refusal) {
	t := s.broker.tools[call.Tool]
	if t == nil {
		return nil, refuse(ReasonUnknownTool, "There is no tool named %.128q.", call.Tool)
	}
	if call.Scope = t.Scope; !s.granted(t.Scope) {
		return nil, scopeNotDeclared(t.Scope)
	}
	return t, nil
}

// callTool is the path that /tool/{name} and /mcp share.
func (s *Session) callTool(x *exchange, arguments []byte) (*toolReply, *refusal) {
	t, refused := s.findTool(&x.call)
	if refused != nil {
		return nil, refused
	}
	request, err := t.prepare(arguments, s.run.Tenant)
	if err != nil {
		return nil, refuse(ReasonInvalidRequest, "%s: %v", x.call.Tool, err)
	}
	x.call.TenantReplaced = request.TenantReplaced
	call := &policy.Call{Checks: t.checks, Scopes: []string{t.Scope}, Args: policy.Args{Values: request.Given}}
	delete(request.Given, t.TenantField)
	shown := func() run.HeldRequest { return t.shown(x.call.Tool, request) }
	approved, refused := x.oversee(call, arguments, shown)
	if refused != nil {
		return nil, refused
	}
	// A repeat is not sent, and its request is no longer kept once the call has been.
	if approved != nil && !x.repeat && approved.Digest() != shown().Digest() {
		return nil, refuse(ReasonUnavailable, "The tool has changed since the call was held, so it was not sent.")
	}
	if refused := x.admit([]string{t.Scope}, t.Auth, arguments); refused != nil {
		return nil, refused
	}
	send := x.sendHTTPTool
	if t.MCPTool != "" && s.playback == nil && !x.repeat { // What is kept is the result, and not the handshake.
		send = x.sendMCPTool
	}
	reply, err := send(t, request.URL, request.Args)
	if err != nil || s.checkGate() != nil {
		return nil, x.failure(err)
	}
	x.outcome.Status, x.outcome.Header, x.response = reply.status, http.Header{}, reply.body
	// No Location is passed on: it would show the agent the operator's endpoints.
	x.copyHeaders(x.outcome.Header, reply.header, "Content-Type", "Retry-After")
	return reply, nil
}

func (t *tool) prepare(arguments []byte, tenant string) (toolargs.Request, error) {
	request, err := t.template.Bind(arguments, tenant)
	if err == nil && (t.Method == http.MethodGet || t.Method == http.MethodDelete) {
		err = request.MoveToQuery()
	}
	return request, err
}

func (x *exchange) sendHTTPTool(t *tool, endpoint *url.URL, args map[string]any) (*toolReply, error) {
	header := http.Header{"Accept": {"application/json, */*;q=0.1"}}
	var body []byte
	if args != nil {
		body = strictjson.Encode(args)
		header.Set("Content-Type", "application/json")
	}
	req, err := http.NewRequestWithContext(x.ctx, t.Method, endpoint.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header = header
	resp, err := x.send(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 == 3 {
		// A redirect's body usually repeats its Location.
		return &toolReply{status: resp.StatusCode, body: []byte("The upstream redirected the call. Redirects are not followed.")}, nil
	}
	if body, err = io.ReadAll(resp.Body); err != nil {
		return nil, err
	}
	return &toolReply{status: resp.StatusCode, header: resp.Header, body: t.mask.Bytes(x.scrubber.Bytes(body))}, nil
}
