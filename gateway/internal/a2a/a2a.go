// Package a2a serves a listing as an agent of the Agent2Agent protocol, 1.0, over JSON-RPC. A task is a run and a context is a
// session. Nothing outlives a request, so any gateway serves any task.
package a2a

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	a2alog "github.com/a2aproject/a2a-go/v2/log"

	"github.com/soukhq/souk/gateway/internal/catalog"
	"github.com/soukhq/souk/gateway/internal/inflight"
	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/runs"
	"github.com/soukhq/souk/internal/plumbing/text"
	souk "github.com/soukhq/souk/sdk/go"
)

// keepAlive is less than the five seconds after which httpx, under the Python client, gives up a silent stream.
const keepAlive = 3 * time.Second

// Agents serves every listing. Set every field.
type Agents struct {
	Store     *records.Store
	Catalog   *catalog.Catalog
	Admission *runs.Admission
	Follower  *runs.Follower
	Stopper   *runs.Stopper
	Waiter    *runs.Waiter
	// Room is for the tasks that are on their way to callers.
	Room      *inflight.Budget
	PublicURL string
}

// Caller is who asks, and for which listing.
type Caller struct {
	records.Actor
	// An empty Version is the tenant's current one.
	Listing, Version string
	// User, if set, is the end user whose tasks these are.
	User string
}

// Request is a JSON-RPC call that has been authenticated and read.
type Request struct {
	Caller
	Body            []byte
	ProtocolVersion string
	// Taken is called once the body is no longer held.
	Taken func()
	// Refusal, unless it is nil, is why this gateway starts no run.
	Refusal error
	// Patience ends when a waiting call must be answered.
	Patience context.Context
	// Explain turns an error into what the caller may be told.
	Explain func(error) *souk.Problem
}

// call is an a2asrv.RequestHandler for one request.
type call struct {
	*Agents
	Request
	// parts are those of its message, if it has one.
	parts json.RawMessage
}

// Serve answers a call, unless it returns an error.
func (a *Agents) Serve(w http.ResponseWriter, r *http.Request, request Request) error {
	body, parts := cutParts(request.Body)
	if len(body) > inflight.Small {
		return problem.New(souk.CodeTooLarge, "apart from its message's parts, a call may have %d bytes", inflight.Small)
	}
	if request.Body = nil; parts == nil {
		request.Taken()
	}
	var envelope struct {
		ID     json.RawMessage
		Method string
	}
	_ = json.Unmarshal(body, &envelope) // The library refuses what is malformed.
	if envelope.Method == "DeleteTaskPushNotificationConfig" {
		w = withResult{w}
	}
	if !strings.HasPrefix(request.ProtocolVersion+".", string(a2a.Version)+".") {
		refuseVersion(w, envelope.ID)
		return nil
	}
	// The library logs only the writes that fail, and a caller that hangs up is no error of the gateway's.
	r = r.WithContext(a2alog.AttachLogger(r.Context(), slog.New(slog.DiscardHandler)))
	r.Body = io.NopCloser(bytes.NewReader(body))
	a2asrv.NewJSONRPCHandler(&call{a, request, parts}, a2asrv.WithTransportKeepAlive(keepAlive)).ServeHTTP(w, r)
	return nil
}

// cutParts takes the parts out of a call's message. The library would round the numbers in
// them, and keep several copies for as long as the run lasts. It is left to refuse what is malformed.
func cutParts(body []byte) (rest []byte, parts json.RawMessage) {
	return cut(body, "params", "message", "parts")
}

func cut(object []byte, path ...string) (rest, value []byte) {
	var fields map[string]json.RawMessage
	if json.Unmarshal(object, &fields) != nil || fields[path[0]] == nil {
		return object, nil
	}
	if len(path) == 1 {
		fields[path[0]], value = json.RawMessage("null"), fields[path[0]]
	} else {
		fields[path[0]], value = cut(fields[path[0]], path[1:]...)
	}
	rest, _ = text.JSONLine(fields) // They were decoded from JSON.
	return rest, value
}

// withResult mends the library's reply to a method that returns nothing. It has no result, which JSON-RPC requires and the Python client checks.
type withResult struct{ http.ResponseWriter }

func (w withResult) Write(reply []byte) (int, error) {
	var fields map[string]json.RawMessage
	if json.Unmarshal(reply, &fields) != nil || fields["error"] != nil {
		return w.ResponseWriter.Write(reply)
	}
	fields["result"] = json.RawMessage("{}")
	return len(reply), json.NewEncoder(w.ResponseWriter).Encode(fields)
}

// refuseVersion does what the library's transport does not: it would tell an older client only that its method is unknown.
func refuseVersion(w http.ResponseWriter, id json.RawMessage) {
	const versionNotSupported = -32009
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(map[string]any{"jsonrpc": "2.0", "id": id, "error": map[string]any{
		"code": versionNotSupported, "message": "this agent speaks only A2A 1.0: send the header A2A-Version: 1.0",
	}})
}

func refuse(kind error, format string, args ...any) error {
	return a2a.NewError(kind, fmt.Sprintf(format, args...))
}

var errorKinds = map[int]error{
	http.StatusBadRequest: a2a.ErrInvalidParams, http.StatusRequestEntityTooLarge: a2a.ErrInvalidParams, http.StatusUnprocessableEntity: a2a.ErrInvalidParams,
	http.StatusUnauthorized: a2a.ErrUnauthenticated, http.StatusForbidden: a2a.ErrUnauthorized, http.StatusInternalServerError: a2a.ErrInternalError,
}

// explain replaces an error with the protocol's. The library would show any error's text.
func (c *call) explain(err *error) {
	if _, told := errors.AsType[*a2a.Error](*err); told || *err == nil {
		return
	}
	refusal := c.Explain(*err)
	kind := errorKinds[refusal.Status]
	if kind == nil {
		kind = a2a.ErrServerError
	}
	facts := map[string]string{"code": refusal.Code}
	if refusal.ConnectURL != "" {
		facts["connect_url"] = refusal.ConnectURL
	}
	*err = a2a.NewError(kind, refusal.Detail).WithErrorInfoMeta(facts)
}

// find answers for another's run as for one that does not exist.
func (c *call) find(ctx context.Context, id a2a.TaskID) (*records.Run, error) {
	missing := refuse(a2a.ErrTaskNotFound, "%s has no task %.100q", c.Listing, id)
	if strings.ContainsFunc(string(id), text.Unsafe) {
		return nil, missing
	}
	user, err := c.Store.Users.Find(ctx, c.Account, c.User)
	if err != nil {
		return nil, err
	}
	r, err := c.Store.Runs.Get(ctx, string(id))
	if errors.Is(err, records.ErrNotFound) || err == nil && (r.Tenant != c.Account || r.Listing != c.Listing || c.User != "" && r.UserID != user) {
		return nil, missing
	}
	return r, err
}
