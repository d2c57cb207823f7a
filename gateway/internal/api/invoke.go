package api

import (
	"net/http"
	"time"

	"github.com/soukhq/souk/gateway/internal/catalog"
	"github.com/soukhq/souk/gateway/internal/openapi"
	"github.com/soukhq/souk/gateway/internal/public"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/runs"
	souk "github.com/soukhq/souk/sdk/go"
)

// invokeRoutes start runs.
type invokeRoutes struct {
	admission *runs.Admission
	follower  *runs.Follower
	catalog   *catalog.Catalog
	content   records.Contents
	memory    memory
	events    eventRoutes
}

var endedOrNot = []openapi.Answer{
	{Status: http.StatusOK, Description: "The run has ended, however it did.", Body: souk.Run{}},
	{Status: http.StatusAccepted, Description: "The run has not ended. Go on with getRun, at any gateway.", Body: souk.Run{}},
}

func (h invokeRoutes) routes() []route {
	invoke := writes(h.invoke).reading(souk.InvokeRequest{}).answering(endedOrNot[0], endedOrNot[1], streamed).
		with(wait, until, lastEventID, openapi.Header("Idempotency-Key", "Every request of yours with this key returns the same run.", maxIdempotencyKey)).
		noting("Waits for the run's end, unless `async` is set or `wait` runs out. Hanging up does not cancel the run. " +
			"With `Accept: text/event-stream` it answers as getEvents does, and `Location` names the run. " +
			"Before any VM starts, it may be refused with `consent_required`, `missing_setting`, `missing_credential`, " +
			"`invalid_input`, `revoked`, `spending_cap_reached` or `at_capacity`.")
	return []route{
		{"POST /v1/listings/:publisher/:name/invoke", invoking, invoke, "invoke", "Run a listing"},
	}
}

const (
	maxIdempotencyKey = 255
	// untilDone is a wait that no run outlasts.
	untilDone = 365 * 24 * time.Hour
)

func (h invokeRoutes) invoke(c *call) error {
	intake := h.newIntake(c)
	defer intake.close(nil)
	request, err := invocation(c)
	after, streams := int64(0), wantsEvents(c)
	if err == nil && streams {
		after, err = position(c)
	}
	if err == nil {
		err = intake.read(&request)
	}
	if err != nil {
		intake.close(nil)
		refuseUnread(c, err)
		return nil
	}
	patience, cancel := c.patience(untilDone)
	defer cancel()
	if request.Async {
		cancel()
	}
	awaitNews, stop := h.follower.Expect(&request, c.Query("until") == "waiting")
	defer stop()
	accepted, err := h.admission.Submit(c.ctx, request)
	intake.close(err)
	request.Input, request.Files = nil, nil // the wait may last hours
	if err != nil {
		return err
	}
	c.Header("Location", "/v1/runs/"+accepted.ID)
	if streams && !request.Async {
		h.events.stream(c, patience, accepted, after)
		return nil
	}
	if request.Async && !accepted.Status.Done() {
		return reply(c, acceptedUnlessDone(c, public.Run(accepted)))
	}
	awaitNews(patience)
	run, err := awaitAsAsked(c, patience, h.follower, accepted)
	if err != nil && !accepted.Status.Done() && c.ctx.Err() == nil {
		// The run goes on. An error would invite its caller to start a second one.
		c.log.Warn("cannot wait for a run", "run", accepted.ID, "error", err)
		run, err = &records.Transcript{Run: accepted}, nil
	}
	if err != nil {
		return err
	}
	return reply(c, acceptedUnlessDone(c, public.Whole(run)))
}

// invocation is as much of a request as its headers tell.
func invocation(c *call) (request runs.Request, err error) {
	request = runs.Request{Tenant: c.who.Account, IdempotencyKey: c.GetHeader("Idempotency-Key")}
	if !printable(request.IdempotencyKey) {
		return request, invalid("Idempotency-Key must be text of at most %d bytes", maxIdempotencyKey)
	}
	request.Listing, request.Version = c.listing()
	return request, c.acceptsWork()
}

// acceptedUnlessDone makes the status 202 for a run that has not ended. It stays 200 for one that has, however it did.
func acceptedUnlessDone(c *call, run souk.Run) souk.Run {
	if !run.Status.Done() {
		c.Status(http.StatusAccepted)
	}
	return run
}
