package api

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"runtime/debug"
	"strconv"
	"time"

	"github.com/gin-gonic/gin"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/soukhq/souk/gateway/internal/auditlog"
	runcontent "github.com/soukhq/souk/gateway/internal/content"
	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/plumbing/text"
	souk "github.com/soukhq/souk/sdk/go"
)

// Requests may wait for as long as a run lasts, so the server has no overall timeout:
// these bound the two halves in which a slow client could hold a connection.
const (
	readTimeout   = 2 * time.Minute
	uploadTimeout = 30 * time.Minute
	writeTimeout  = 2 * time.Minute
	// statusHungUp marks, in logs and metrics only, a request whose caller left.
	statusHungUp = 499
)

var tracer = otel.Tracer("github.com/soukhq/souk/gateway")

// observe traces, times and logs a request, and turns a panic into a 500.
func (a *API) observe(c *gin.Context) {
	began := time.Now()
	method, route := c.Request.Method, c.FullPath()
	if route == "" {
		method, route = "other", "other"
	}
	ctx := propagation.TraceContext{}.Extract(c.Request.Context(), propagation.HeaderCarrier(c.Request.Header))
	ctx, span := tracer.Start(ctx, method+" "+route, trace.WithSpanKind(trace.SpanKindServer))
	defer span.End()
	c.Request = c.Request.WithContext(ctx)
	if c.Request.ContentLength != 0 {
		allowReading(c.Writer, readTimeout)
	}
	c.Header("Cache-Control", "no-store")
	c.Header("X-Content-Type-Options", "nosniff")

	defer func() {
		if cause := recover(); cause != nil {
			refuse(c, a.Log, fmt.Errorf("panic: %v\n%s", cause, debug.Stack()))
		}
		status, took := c.Writer.Status(), time.Since(began)
		span.SetAttributes(attribute.String("http.request.method", method), attribute.String("http.route", route), attribute.Int("http.response.status_code", status))
		if status >= http.StatusInternalServerError {
			span.SetStatus(codes.Error, http.StatusText(status))
		}
		a.Metrics.Requests.WithLabelValues(method, route, strconv.Itoa(status)).Observe(took.Seconds())
		a.Log.LogAttrs(ctx, slog.LevelDebug, "request",
			slog.String("method", method), slog.String("route", route), slog.Int("status", status), slog.Duration("took", took))
	}()
	c.Next()
}

// allowReading bounds the reading of the body. net/http lifts the deadline once that is done.
func allowReading(w http.ResponseWriter, d time.Duration) {
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(d)) // a closed connection fails its next read anyway
}

func reply(c *call, body any) error {
	return write(c.Context, c.Writer.Status(), "application/json", body)
}

func write(c *gin.Context, status int, contentType string, body any) error {
	data, err := text.JSONLine(body)
	if err != nil {
		return err
	}
	send(c, status, contentType, data)
	return nil
}

func send(c *gin.Context, status int, contentType string, data []byte) {
	_ = http.NewResponseController(c.Writer).SetWriteDeadline(time.Now().Add(writeTimeout))
	c.Header("Content-Length", strconv.Itoa(len(data)))
	c.Data(status, contentType, data)
}

// problemOf turns an error into what a caller may be told of it, and logs one that is the gateway's own fault.
func problemOf(ctx context.Context, log *slog.Logger, route string, err error) *souk.Problem {
	var (
		refusal  *souk.Problem
		limit    *records.LimitError
		revoked  *records.RevokedError
		disabled *records.DisabledError
		overCap  *records.CapError
		full     *records.FullError
		tooLarge *http.MaxBytesError
	)
	switch {
	case errors.As(err, &refusal):
	case errors.As(err, &limit):
		refusal = problem.New(souk.CodeAtCapacity, "%v", limit)
	case errors.As(err, &full):
		refusal = problem.New(souk.CodeLimitReached, "%v", full)
		refusal.Cause = full.Cause()
	case errors.As(err, &revoked):
		refusal = problem.New(souk.CodeRevoked, "%v", revoked)
	case errors.As(err, &disabled):
		refusal = problem.Advise(problem.New(souk.CodeWrongState, "%v", disabled), "`souk account enable %s` lets it back in", disabled.Account)
	case errors.As(err, &overCap):
		refusal = problem.Advise(problem.New(souk.CodeSpendingCapReached, "%v", overCap), "raise it with `souk cap AMOUNT`")
	case errors.Is(err, records.ErrTooManyUsers), errors.Is(err, records.ErrTooManySchedules):
		refusal = problem.New(souk.CodeLimitReached, "%v: delete one first", err)
	case errors.Is(err, records.ErrUserDeleted):
		refusal = problem.New(souk.CodeWrongState, "%v", err)
	case errors.Is(err, auditlog.ErrBroken):
		refusal = problem.New(souk.CodeInternal, "%v; an operator's `souk audit verify` says more", auditlog.ErrBroken)
	case errors.As(err, &tooLarge):
		refusal = problem.New(souk.CodeTooLarge, "the body is over this route's limit of %d bytes", tooLarge.Limit)
	case errors.Is(err, records.ErrNotFound):
		refusal = problem.New(souk.CodeNotFound, "there is no such record")
	case errors.Is(err, records.ErrKeyEnded):
		refusal = problem.New(souk.CodeUnauthenticated, "the API key was revoked or expired, or its account disabled, during the request")
	case ctx.Err() != nil:
		refusal = &souk.Problem{Status: statusHungUp, Title: "the caller hung up"}
	case errors.Is(err, runcontent.ErrStore):
		log.Warn("the object store is out of reach", "route", route, "error", err)
		refusal = problem.New(souk.CodeUnavailable, "the gateway cannot reach its object store")
	case records.Unreachable(err):
		log.Warn("the database is out of reach", "route", route, "error", err)
		refusal = problem.New(souk.CodeUnavailable, "the gateway cannot reach its database")
	case errors.Is(err, context.DeadlineExceeded):
		log.Warn("a request ran out of time", "route", route, "error", err)
		refusal = problem.New(souk.CodeUnavailable, "the gateway is too busy, or its services too slow, to answer in time")
	default:
		id := records.NewID("error")
		log.Error("a request failed", "id", id, "route", route, "error", err)
		refusal = problem.New(souk.CodeInternal, "the gateway failed; its log has the cause under %s", id)
	}
	return refusal
}

// refuse answers with an RFC 9457 problem.
func refuse(c *gin.Context, log *slog.Logger, err error) {
	refusal := problemOf(c.Request.Context(), log, c.Request.Method+" "+c.FullPath(), err)
	if refusal.RetryAfter > 0 {
		c.Header("Retry-After", strconv.Itoa(int(refusal.RetryAfter.Seconds())))
	}
	if refusal.Status == http.StatusUnauthorized && c.Writer.Header().Get("WWW-Authenticate") == "" {
		c.Header("WWW-Authenticate", "Bearer")
	}
	_ = write(c, refusal.Status, "application/problem+json", refusal) // a problem always encodes
}

// orNotFound says which record is missing, if one is.
func orNotFound(err error, format string, args ...any) error {
	if errors.Is(err, records.ErrNotFound) {
		return problem.New(souk.CodeNotFound, format, args...)
	}
	return err
}

// publicPage puts a page of records in their public form.
func publicPage[Record, Public any](page souk.Page[Record], public func(*Record) Public) souk.Page[Public] {
	items := make([]Public, len(page.Items))
	for i := range page.Items {
		items[i] = public(&page.Items[i])
	}
	return souk.Page[Public]{Items: items, Next: page.Next}
}

// describePage is publicPage for records whose public form takes more reading.
func describePage[Record, Public any](ctx context.Context, page souk.Page[Record], describe func(context.Context, *Record) (*Public, error)) (souk.Page[Public], error) {
	items := make([]Public, len(page.Items))
	for i := range page.Items {
		item, err := describe(ctx, &page.Items[i])
		if err != nil {
			return souk.Page[Public]{}, err
		}
		items[i] = *item
	}
	return souk.Page[Public]{Items: items, Next: page.Next}, nil
}
