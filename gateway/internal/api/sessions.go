package api

import (
	"errors"
	"strings"
	"time"

	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/runs"
	souk "github.com/soukhq/souk/sdk/go"
)

// sessionRoutes manage a tenant's own sessions. An invoke makes one.
type sessionRoutes struct {
	sessions records.Sessions
	stopper  *runs.Stopper
}

const minSessionExpiry, maxSessionExpiry = time.Minute, 3650 * 24 * time.Hour

func (h sessionRoutes) routes() []route {
	const one = "/v1/listings/:publisher/:name/sessions/:session"
	return []route{
		{"GET /v1/sessions", invoking, lists(h.listSessions, ofListing, forUser), "listSessions", "List your sessions, newest first"},
		{"GET " + one, invoking, gives(h.getSession).only(forUser), "getSession", "Read a session"},
		{"DELETE " + one, invoking, does(h.deleteSession).only(forUser), "deleteSession", "Destroy a session, and cancel its unfinished turns"},
		{"POST " + one + "/fork", invoking, takes(h.forkSession).only(forUser).created(), "forkSession", "Copy a session, as its last successful turn left it"},
		{"GET /v1/session-expiry", invoking, gives(h.getExpiry), "getSessionExpiry", "Read how long your sessions are kept with no turn"},
		{"PUT /v1/session-expiry", tenant, takes(h.setExpiry), "setSessionExpiry", "Set how long your sessions are kept with no turn"},
	}
}

func (c *call) session() (records.SessionName, error) {
	listing, _ := c.listing()
	user, err := c.user()
	return records.SessionName{Tenant: c.who.Account, Listing: listing, User: user, Name: c.Param("session")}, err
}

func orNoSession(err error, n records.SessionName) error {
	return orNotFound(err, "you have no session %.200q of %s", n.Name, n.Listing)
}

func showSession(s *records.Session) souk.Session {
	return souk.Session{
		Name: s.Name, Listing: s.Listing, Version: s.Version, Turns: s.Turns, LastRun: s.LastRun, ForkedFrom: s.ForkedFrom,
		StoredBytes: s.Bytes, CreatedAt: s.CreatedAt, UsedAt: s.UsedAt, ExpiresAt: s.ExpiresAt,
	}
}

func (h sessionRoutes) listSessions(c *call, p records.Paging) (souk.Page[souk.Session], error) {
	listing, _, _ := strings.Cut(c.Query("listing"), "@")
	if listing != "" {
		listing = c.who.qualify(listing)
	}
	user, err := c.user()
	if err != nil {
		return souk.Page[souk.Session]{}, err
	}
	found, err := h.sessions.List(c.ctx, c.who.Account, user, listing, p)
	return publicPage(found, showSession), err
}

func (h sessionRoutes) getSession(c *call) (souk.Session, error) {
	n, err := c.session()
	if err != nil {
		return souk.Session{}, err
	}
	found, err := h.sessions.Get(c.ctx, n)
	if err != nil {
		return souk.Session{}, orNoSession(err, n)
	}
	return showSession(found), nil
}

func (h sessionRoutes) deleteSession(c *call) error {
	n, err := c.session()
	if err != nil {
		return err
	}
	return orNoSession(h.stopper.DeleteSession(c.ctx, h.sessions, c.who.actor(), n), n)
}

func (h sessionRoutes) forkSession(c *call, body souk.ForkRequest) (souk.Session, error) {
	if err := runs.CheckSessionName(body.Name); err != nil {
		return souk.Session{}, err
	}
	n, err := c.session()
	if err != nil {
		return souk.Session{}, err
	}
	switch fork, err := h.sessions.Fork(c.ctx, n, body.Name); {
	case errors.Is(err, records.ErrExists):
		return souk.Session{}, problem.New(souk.CodeAlreadyExists, "you already have a session %s of %s", body.Name, n.Listing)
	case errors.Is(err, records.ErrNoTurn):
		return souk.Session{}, problem.New(souk.CodeWrongState, "%s has nothing to fork: %v", n.Name, err)
	case err != nil:
		return souk.Session{}, orNoSession(err, n)
	default:
		return showSession(fork), nil
	}
}

func (h sessionRoutes) getExpiry(c *call) (souk.SessionExpiry, error) {
	idle, err := h.sessions.Expiry(c.ctx, c.who.Account)
	return souk.SessionExpiry{IdleSeconds: int64(idle.Seconds())}, err
}

func (h sessionRoutes) setExpiry(c *call, body souk.SessionExpiry) (souk.SessionExpiry, error) {
	if seconds := float64(body.IdleSeconds); seconds < minSessionExpiry.Seconds() || seconds > maxSessionExpiry.Seconds() {
		return body, invalid("a session's expiry, idle_seconds, must be from a minute to ten years")
	}
	return body, h.sessions.SetExpiry(c.ctx, c.who.actor(), time.Duration(body.IdleSeconds)*time.Second)
}
