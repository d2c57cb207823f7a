package souk

import (
	"context"
	"iter"
	"time"
)

// Session is a listing's machine, kept from one run to the next. InvokeOptions.Session begins one, and takes its turns.
type Session struct {
	Name string `json:"name"`
	// Listing is "publisher/name". Version is the one that it keeps to, and empty until a turn has succeeded.
	Listing string `json:"listing"`
	Version string `json:"listing_version"`
	// Turns counts those that succeeded, and LastRun is the latest of them.
	Turns   int64  `json:"turns"`
	LastRun string `json:"last_run,omitempty"`
	// ForkedFrom names the session whose turns it began with.
	ForkedFrom  string    `json:"forked_from,omitempty"`
	StoredBytes int64     `json:"stored_bytes"`
	CreatedAt   time.Time `json:"created_at"`
	UsedAt      time.Time `json:"used_at"`
	// ExpiresAt is when it is deleted, unless it is used again.
	ExpiresAt time.Time `json:"expires_at"`
}

// ForkRequest is the body that forks a session.
type ForkRequest struct {
	Name string `json:"name"`
}

// SessionExpiry is how long a tenant's sessions are kept with no turn.
type SessionExpiry struct {
	// IdleSeconds is from a minute to ten years. It is 30 days until the tenant sets it.
	IdleSeconds int64 `json:"idle_seconds"`
}

// Sessions yields the caller's sessions, newest first: those of one listing, or with "" of all.
func (c *Client) Sessions(ctx context.Context, listing string) iter.Seq2[Session, error] {
	return pages[Session](ctx, c, get("sessions").with("listing", listing))
}

// Session returns one of the caller's sessions.
func (c *Client) Session(ctx context.Context, listing, name string) (*Session, error) {
	return fetch[Session](ctx, c, get("listings").about(listing, "sessions", name))
}

// DeleteSession destroys a session's memory and files, and cancels its unfinished turns. Its forks and its runs stay.
func (c *Client) DeleteSession(ctx context.Context, listing, name string) error {
	// A second delivery could delete a new session of that name.
	return c.perform(ctx, remove("listings").about(listing, "sessions", name).once())
}

// ForkSession makes a new session that begins where another's last successful turn ended.
func (c *Client) ForkSession(ctx context.Context, listing, name, newName string) (*Session, error) {
	return fetch[Session](ctx, c, post("listings").about(listing, "sessions", name, "fork").sending(ForkRequest{newName}).once())
}

// SessionExpiry returns how long the caller's sessions are kept with no turn.
func (c *Client) SessionExpiry(ctx context.Context) (*SessionExpiry, error) {
	return fetch[SessionExpiry](ctx, c, get("session-expiry"))
}

// SetSessionExpiry changes that, for the sessions that exist too. Any that has been idle for longer is deleted.
func (c *Client) SetSessionExpiry(ctx context.Context, idle time.Duration) (*SessionExpiry, error) {
	return fetch[SessionExpiry](ctx, c, put("session-expiry").sending(SessionExpiry{int64(idle.Seconds())}))
}
