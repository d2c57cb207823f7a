package api

import (
	"context"
	"log/slog"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/gin-gonic/gin"

	"github.com/soukhq/souk/gateway/internal/openapi"
	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	souk "github.com/soukhq/souk/sdk/go"
)

const defaultPage = 50

var (
	limit  = openapi.Between(1, 1000).Query("limit", "The most items on a page. The default is 50.")
	cursor = openapi.Text.Query("cursor", "The `next` of the answer before.")
	wait   = openapi.Between(0, 3600).Query("wait", "How many seconds the gateway may hold the request.")
	after  = openapi.Between(0, 1<<53).Query("after", "The last `seq` that you have. Ask again until `done` is true.")

	ofListing   = openapi.Text.Query("listing", "Only this listing's, as publisher/name.")
	ofPublisher = openapi.Text.Query("publisher", "Only those of this account's listings. `-` is your own.")
	ofTenant    = openapi.Text.Query("tenant", "Only this tenant's. `-` is your own account.")
)

// typedParameters are those of which the empty string is not a value.
var typedParameters = []string{"after", "limit", "wait", "since", "until", "from", "to", "status", "verdict"}

// call is a request that is being served.
type call struct {
	*gin.Context
	ctx context.Context
	// who is empty on a route that needs no key.
	who               caller
	users             records.Users
	log               *slog.Logger
	draining, closing context.Context
}

func invalid(format string, args ...any) error {
	return problem.New(souk.CodeInvalidRequest, format, args...)
}

func printable(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl)
}

// checkURL keeps from every handler the names that no record has, and that PostgreSQL would not even compare.
func checkURL(u *url.URL) error {
	query, err := url.QueryUnescape(u.RawQuery)
	if err != nil || !printable(u.Path) || !printable(query) {
		return invalid("the URL must be UTF-8 text, correctly escaped, with no control characters")
	}
	// An empty one is as a rule a script's unset variable, and to ignore it would list too much.
	for name, values := range u.Query() {
		if slices.Contains(typedParameters, name) && slices.Contains(values, "") {
			return invalid("the parameter %s is empty: give it a value, or leave it out", name)
		}
	}
	return nil
}

// checkParameters holds a request to what its handler declares, which can then read it with no further check.
func (h handler) checkParameters(c *call) error {
	if h.strict {
		if err := h.checkNames(c.Request.URL.RawQuery); err != nil {
			return err
		}
	}
	if err := h.checkUserIsTaken(c); err != nil {
		return err
	}
	for _, p := range h.Parameters {
		value, given := c.GetQuery(p.Name)
		if p.In == "header" {
			value, given = c.GetHeader(p.Name), true
		}
		if given && p.Allows != nil && !p.Allows(value) {
			return invalid("%s must be %s", p.Name, p.MustBe)
		}
	}
	if _, version, pinned := strings.Cut(c.Param("name"), "@"); c.Param("publisher") != "" && pinned && version == "" {
		return errNoVersion
	}
	return nil
}

func (h handler) checkNames(rawQuery string) error {
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return invalid("the query cannot be read: %v", err)
	}
	var known []string
	for _, p := range h.Parameters {
		known = append(known, p.Name)
	}
	slices.Sort(known)
	for name := range query {
		if !slices.Contains(known, name) {
			return invalid("there is no parameter %.100q: this route takes %s", name, strings.Join(known, ", "))
		}
	}
	return nil
}

var errNoVersion = invalid("a version must follow the @")

// listing reads "publisher/name" and the version, if any, from the path.
func (c *call) listing() (listing, version string) {
	name, version, _ := strings.Cut(c.Param("name"), "@")
	return c.publisher() + "/" + name, version
}

// publisher is that of the listing in the path.
func (c *call) publisher() string { return c.who.resolve(c.Param("publisher")) }

// number reads a declared parameter.
func (c *call) number(name string, absent int64) int64 {
	if n, err := strconv.ParseInt(c.Query(name), 10, 64); err == nil {
		return n
	}
	return absent
}

// instant reads a declared parameter. Absent, it is zero.
func (c *call) instant(name string) time.Time {
	t, _ := time.Parse(time.RFC3339, c.Query(name))
	return t
}

// patience ends when the request's wait parameter runs out, its caller hangs up, or the gateway closes.
func (c *call) patience(absent time.Duration) (context.Context, context.CancelFunc) {
	return c.untilClosing(c.ctx, time.Duration(c.number("wait", int64(absent.Seconds())))*time.Second)
}

// untilClosing ends with ctx, after a timeout, or when waiting requests must be answered.
func (c *call) untilClosing(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	stop := context.AfterFunc(c.closing, cancel)
	return ctx, func() { stop(); cancel() }
}

// acceptsWork refuses new runs and builds once the gateway is draining.
func (c *call) acceptsWork() error {
	if c.draining.Err() != nil {
		return problem.New(souk.CodeUnavailable, "this gateway is shutting down")
	}
	return nil
}
