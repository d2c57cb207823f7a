package api

import (
	"cmp"
	"io"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/soukhq/souk/gateway/internal/a2a"
	"github.com/soukhq/souk/gateway/internal/openapi"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/runs"
	souk "github.com/soukhq/souk/sdk/go"
)

const (
	a2aPath = "/a2a/:publisher/:name"
	// maxA2ACall is less than an invoke may be, since it is held in memory, files and all.
	maxA2ACall = 16 << 20
)

// a2aRoutes authenticate and read the calls that package a2a serves.
type a2aRoutes struct {
	agents *a2a.Agents
	keys   records.Keys
	// invoke has the room for bodies.
	invoke invokeRoutes
}

func (h a2aRoutes) routes() []route {
	const anyJSON = openapi.Media("application/json")
	rpc := writes(h.serve, anyJSON, openapi.Media(eventStream)).reading(anyJSON).
		with(openapi.Header("A2A-Version", "1.0", 16), userHeader).
		noting("The JSON-RPC binding of A2A 1.0. A task is a run, and a context is a session. The protocol's own errors are not problems.")
	return []route{
		{"POST " + a2aPath, invoking, rpc, "a2a", "Call a listing as an A2A agent"},
		{"GET " + a2aPath + "/.well-known/agent-card.json", invoking, writes(h.card, anyJSON), "getAgentCard", "Read a listing's A2A agent card"},
	}
}

// userHeader stands for an invoke's user, in the protocols that have no such field.
var userHeader = openapi.Header("Souk-User", "The end user whose runs these are.", 128)

// userInHeader refuses an empty one, which is as a rule an unset variable, and would act for the whole tenant.
func userInHeader(c *call) (string, error) {
	named := c.Request.Header.Values("Souk-User")
	if len(named) == 0 {
		return "", nil
	}
	return named[0], runs.CheckUser(named[0])
}

func a2aCaller(c *call) a2a.Caller {
	who := a2a.Caller{Actor: c.who.actor()}
	who.Listing, who.Version = c.listing()
	return who
}

func (h a2aRoutes) card(c *call) error {
	card, err := h.agents.Card(c.ctx, a2aCaller(c))
	if err != nil {
		return err
	}
	return reply(c, card)
}

func (h a2aRoutes) serve(c *call) error {
	intake := h.invoke.newIntake(c)
	defer intake.close(nil)
	patience, cancel := c.untilClosing(c.ctx, untilDone)
	defer cancel()
	request := a2a.Request{
		Caller: a2aCaller(c), ProtocolVersion: cmp.Or(c.GetHeader("A2A-Version"), c.Query("A2A-Version")),
		Taken: func() { intake.close(nil) }, Refusal: c.acceptsWork(), Patience: patience,
		Explain: func(err error) *souk.Problem { return problemOf(c.ctx, c.log, "POST "+a2aPath, err) },
	}
	var err error
	if request.User, err = userInHeader(c); err != nil {
		return err
	}
	arriving, err := intake.open(maxA2ACall, maxA2ACall)
	if err == nil {
		request.Body, err = io.ReadAll(arriving)
	}
	if err == nil {
		err = intake.reserve(h.invoke.memory.checking, int64(len(request.Body)))
	}
	if err != nil {
		intake.close(nil)
		refuseUnread(c, err)
		return nil
	}
	return h.agents.Serve(&vouchedWriter{c.Writer, c, h.keys, time.Now()}, c.Request, request)
}

// vouchedWriter ends an answer, which may take a day, with its key, or once its reader stalls.
type vouchedWriter struct {
	gin.ResponseWriter
	c         *call
	keys      records.Keys
	checkedAt time.Time
}

func (w *vouchedWriter) Write(p []byte) (int, error) {
	if time.Since(w.checkedAt) >= time.Second {
		if _, err := w.keys.Live(w.c.ctx, w.c.who.ID); err != nil {
			return 0, err
		}
		w.checkedAt = time.Now()
	}
	_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(writeTimeout)) // A closed connection fails its write anyway.
	return w.ResponseWriter.Write(p)
}
