package api

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/gin-gonic/gin"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/soukhq/souk/gateway/internal/mcpauth"
	"github.com/soukhq/souk/gateway/internal/openapi"
	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

const mcpPath = mcpauth.ResourcePath

var mcpAnswers = []openapi.Answer{
	{Status: http.StatusOK, Body: openapi.Media("text/event-stream")},
	{Status: http.StatusAccepted},
	{Status: http.StatusBadRequest, Body: openapi.Media("*/*")},
	{Status: http.StatusRequestEntityTooLarge, Body: openapi.Media("*/*")},
	{Status: http.StatusUnsupportedMediaType, Body: openapi.Media("*/*")},
}

// mcpRoutes offer listings as MCP tools.
type mcpRoutes struct {
	invokeRoutes
	waits     waitRoutes
	calls     records.MCPCalls
	keys      records.Keys
	publicURL string
}

func (h mcpRoutes) routes() []route {
	serve := writes(h.serveMCP).reading(openapi.Media("application/json")).answering(mcpAnswers...).with(userHeader).
		noting("The Model Context Protocol's streamable HTTP transport. It also takes the OAuth tokens that " +
			"`/.well-known/oauth-protected-resource/mcp` leads to. Its own errors are not problems.")
	return []route{{"POST " + mcpPath, invoking, serve, "mcp", "Call your installed listings as MCP tools"}}
}

// toolServer offers one tenant's listings as MCP tools, for one HTTP request. With
// no session to outlive a key or a consent, any gateway can serve any message.
type toolServer struct {
	mcpRoutes
	server *mcp.Server
	writer *sharedWriter
	// session is the client's, if it has one, and requestName tells this request from the key's others.
	session, requestName string
	// user is the end user whose calls these are, if any.
	user string
	// c is the HTTP request, whose context the SDK does not hand on.
	c *call
	// arguments are those of a large call, and intake their room, until its run is stored.
	arguments json.RawMessage
	intake    *intake
}

// Origins trusts the public address, since a proxy may change the Host header, by which a request's origin is otherwise judged.
func Origins(publicURL string) *http.CrossOriginProtection {
	origins := http.NewCrossOriginProtection()
	if public, err := url.Parse(publicURL); err == nil {
		_ = origins.AddTrustedOrigin(public.Scheme + "://" + public.Host) // what is not an origin is not trusted
	}
	return origins
}

// checkMCPOrigin refuses another site's pages, with a key or without, as the protocol requires.
func (a *API) checkMCPOrigin() gin.HandlerFunc {
	origins := Origins(a.PublicURL)
	return func(c *gin.Context) {
		if c.FullPath() == mcpPath && (origins.Check(c.Request) != nil || a.mayBeRebound(c.GetHeader("Origin"))) {
			refuse(c, a.Log, problem.New(souk.CodeForbidden, "this request comes from another site: send no Origin header, or the gateway's own"))
			c.Abort()
		}
	}
}

// mayBeRebound reports whether an origin has a name that a stranger could have pointed at this gateway.
func (a *API) mayBeRebound(origin string) bool {
	u, err := url.Parse(origin)
	if origin == "" || err != nil || strings.HasPrefix(a.PublicURL+"/", origin+"/") {
		return err != nil
	}
	return u.Hostname() != "localhost" && net.ParseIP(u.Hostname()) == nil
}

func (h mcpRoutes) serveMCP(c *call) error {
	const limit = wire.MaxInputBytes + smallBody
	user, err := userInHeader(c)
	if err != nil {
		return err
	} else if user != "" && c.who.MCPClient != "" {
		return problem.New(souk.CodeForbidden, "a client that has signed in acts for its tenant alone: Souk-User needs an API key")
	}
	intake := h.newIntake(c)
	defer intake.close(nil)
	arriving, err := intake.open(limit, limit)
	if err != nil {
		return err
	}
	body, err := io.ReadAll(arriving)
	if err == nil {
		err = intake.reserve(h.memory.checking, int64(len(body)))
	}
	if err != nil {
		return err
	}
	// The protocol has dropped batches, and one would start any number of runs at once.
	if bytes.HasPrefix(bytes.TrimSpace(body), []byte("[")) {
		return invalid("send one JSON-RPC message in each request, and not a batch")
	}
	body, arguments := takeArguments(body)
	if len(body) > smallBody {
		return problem.New(souk.CodeTooLarge, "apart from a tool's arguments, a message may have %d bytes", smallBody)
	}
	c.Request.Body, c.Request.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))

	s := &toolServer{mcpRoutes: h, c: c, user: user, writer: &sharedWriter{ResponseWriter: c.Writer}, arguments: arguments, intake: intake, server: mcp.NewServer(
		// The library lists prompts and resources, of which there are none, and a server must declare what it answers.
		&mcp.Implementation{Name: "souk", Version: "1"}, &mcp.ServerOptions{Capabilities: &mcp.ServerCapabilities{
			Tools: &mcp.ToolCapabilities{}, Prompts: &mcp.PromptCapabilities{}, Resources: &mcp.ResourceCapabilities{},
		}},
	)}
	if done, err := s.preview(body); done || err != nil {
		return err
	}
	s.server.AddReceivingMiddleware(s.lookUpTools)
	mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return s.server }, &mcp.StreamableHTTPOptions{
		Stateless: true, MaxRequestBodyBytes: limit, StreamKeepAlive: keepAlive,
		// That check would refuse a proxy on this machine. checkMCPOrigin keeps web pages out.
		DisableLocalhostProtection: true,
	}).ServeHTTP(s.writer, c.Request)
	return nil
}

// lookUpTools reads the records only for the messages that need them. Strangers' schemas
// go straight into the list, because Server.AddTool panics on one that it dislikes.
func (s *toolServer) lookUpTools(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		if call, ok := request.(*mcp.CallToolRequest); ok && call.Params != nil && isToolName(call.Params.Name) {
			s.server.AddTool(&mcp.Tool{Name: call.Params.Name, InputSchema: anyObject()}, s.call)
		}
		result, err := next(ctx, method, request)
		if list, ok := result.(*mcp.ListToolsResult); ok && err == nil {
			versions, err := s.catalog.Invocable(s.c.ctx, s.c.who.Account)
			if err != nil {
				return nil, &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: s.explain(err).Error()}
			}
			list.Tools, list.CacheScope = []*mcp.Tool{}, "private"
			for _, version := range versions {
				list.Tools = append(list.Tools, toolOf(version))
			}
		}
		return result, err
	}
}

func (s *toolServer) explain(err error) *souk.Problem {
	return problemOf(s.c.ctx, s.c.log, "POST /mcp", err)
}
