package souk

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"
)

// User is one of a tenant's end users. It begins with the first thing that is done for it.
type User struct {
	Name      string    `json:"user"`
	CreatedAt time.Time `json:"created_at"`
}

// UserDeletion is the answer to a user's deletion.
type UserDeletion struct {
	// RunsLeft counts the runs that are not erased yet. Each will be, once it has stopped.
	RunsLeft int64 `json:"runs_left"`
}

// SharedScope is a scope for which the runs of users who have no credential use their tenant's.
type SharedScope struct {
	Scope    string    `json:"scope"`
	SharedAt time.Time `json:"shared_at"`
}

// ForUser returns a client that acts for one of the caller's end users. Its invokes, secrets, connections, sessions,
// approvals, vouched values, schedules, statement and list of runs are that user's. All else is as it is for c.
func (c *Client) ForUser(name string) *Client {
	other := *c
	other.user = &name
	return &other
}

// forUser returns the request as it is made for a user.
func (r request) forUser(name string) request {
	switch body := r.body.(type) {
	case InvokeRequest:
		body.User = name
		r.body = body
	case ScheduleRequest:
		if body.User != "" && body.User != name {
			r.mistake = fmt.Errorf("this client acts for the user %q, not %q", name, body.User)
		}
		body.User = name
		r.body = body
	default:
		inSession := r.path[0] == "listings" && len(r.path) > 3 && r.path[3] == "sessions"
		own := []string{"secrets", "oauth", "sessions", "approvals", "vouched", "schedules", "usage"}
		if inSession || slices.Contains(own, r.path[0]) || slices.Equal(r.path, []string{"runs"}) {
			r = r.with("user", name)
		}
	}
	if name == "" {
		r.mistake = errors.New("the user's name is empty") // It would act for the tenant itself.
	}
	return r
}

// Users yields the caller's end users, newest first.
func (c *Client) Users(ctx context.Context) iter.Seq2[User, error] {
	return pages[User](ctx, c, get("users"))
}

// DeleteUser cancels a user's runs, and erases their content and all else that is the user's, for good.
func (c *Client) DeleteUser(ctx context.Context, name string) (*UserDeletion, error) {
	return fetch[UserDeletion](ctx, c, remove("users", name).once())
}

// SharedScopes yields what ShareScope has marked.
func (c *Client) SharedScopes(ctx context.Context) iter.Seq2[SharedScope, error] {
	return pages[SharedScope](ctx, c, get("shared-scopes"))
}

// ShareScope lets the runs of users who have no credential for a scope use the caller's own.
func (c *Client) ShareScope(ctx context.Context, scope string) error {
	return c.perform(ctx, put("shared-scopes", scope))
}

// UnshareScope undoes ShareScope.
func (c *Client) UnshareScope(ctx context.Context, scope string) error {
	return c.perform(ctx, remove("shared-scopes", scope))
}
