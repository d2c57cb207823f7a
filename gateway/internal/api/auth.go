package api

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/soukhq/souk/gateway/internal/mcpauth"
	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	souk "github.com/soukhq/souk/sdk/go"
)

// AllRoles lists the roles of accounts, in the order in which they are stored.
var AllRoles = []souk.Role{souk.RoleOperator, souk.RolePublisher, souk.RoleTenant}

// keyRoles are those that a key can have.
var keyRoles = append([]souk.Role{souk.RoleInvoke}, AllRoles...)

// self stands for the caller's own account in a path.
const self = "-"

// caller is the key that a request came with.
type caller struct{ *souk.Key }

// actor is the caller as the audit log names it.
func (who caller) actor() records.Actor { return records.Actor{Account: who.Account, Key: who.ID} }

func (who caller) has(role souk.Role) bool { return slices.Contains(who.Roles, role) }

// invokes reports whether the caller acts as a tenant, if only to run what is installed.
func (who caller) invokes() bool { return who.has(souk.RoleTenant) || who.has(souk.RoleInvoke) }

// sees reports whether the caller may know what belongs to an account.
func (who caller) sees(account string) bool {
	return who.Account == account || who.has(souk.RoleOperator)
}

// own is the account to which a list is confined: none, for an operator.
func (who caller) own() string {
	if who.has(souk.RoleOperator) {
		return ""
	}
	return who.Account
}

// resolve replaces "-" with the caller's own account.
func (who caller) resolve(account string) string {
	if account == self {
		return who.Account
	}
	return account
}

// keyOf finds the key that a request came with, or that its MCP client's token stands for.
func (a *API) keyOf(c *call) (*souk.Key, error) {
	scheme, token, _ := strings.Cut(c.GetHeader("Authorization"), " ")
	switch token = strings.TrimSpace(token); {
	case !strings.EqualFold(scheme, "Bearer"):
		return nil, problem.New(souk.CodeUnauthenticated, "send an API key in the header Authorization: Bearer KEY")
	case strings.HasPrefix(token, mcpauth.TokenPrefix) && c.Request.URL.Path != mcpPath:
		return nil, problem.New(souk.CodeUnauthenticated, "an MCP client's token works only at %s", mcpPath)
	case strings.HasPrefix(token, mcpauth.TokenPrefix):
		// Running out is no failed sign-in: only a 401 has a client refresh its token.
		key, err := a.MCPAuth.Authenticate(c.ctx, token)
		if errors.Is(err, records.ErrNotFound) {
			err = problem.New(souk.CodeUnauthenticated, "the access token is unknown, revoked or expired, or its account is disabled")
		}
		return key, err
	}
	key, err := a.Store.Keys.Authenticate(c.ctx, token)
	if errors.Is(err, records.ErrNotFound) {
		err = a.Limiters.FailedSignIn(c.Request, problem.New(souk.CodeUnauthenticated, "the API key is unknown, revoked or expired, or its account is disabled"))
	}
	return key, err
}

func (a *API) authenticate(c *call, roles []souk.Role) error {
	key, err := a.keyOf(c)
	if err != nil {
		if souk.ErrorCode(err) == souk.CodeUnauthenticated && c.Request.URL.Path == mcpPath {
			c.Header("WWW-Authenticate", a.MCPAuth.Challenge(c.GetHeader("Authorization") != ""))
		}
		return err
	}
	who := caller{key}
	c.who = who
	if err := a.countRequest(c, who); err != nil {
		return err
	}
	if c.Request.ContentLength != 0 {
		c.Request.Body = &vouchedBody{c.Request.Body, c.ctx, a.Store.Keys, key.ID, time.Now()}
	}
	if !slices.ContainsFunc(roles, who.has) {
		return problem.New(souk.CodeForbidden, "this needs the role %s, and the key has %s", joinRoles(roles, " or "), joinRoles(key.Roles, " and "))
	}
	return nil
}

// vouchedBody fails once the key that it came with has ended. Otherwise a thief could
// hold a request open, and finish an upload or a consent long after the key was revoked.
type vouchedBody struct {
	io.ReadCloser
	ctx       context.Context
	keys      records.Keys
	key       string
	checkedAt time.Time
}

func (b *vouchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if time.Since(b.checkedAt) < time.Second {
		return n, err
	}
	if _, err := b.keys.Live(b.ctx, b.key); errors.Is(err, records.ErrNotFound) {
		return 0, records.ErrKeyEnded
	} else if err != nil {
		return 0, err
	}
	b.checkedAt = time.Now()
	return n, err
}

func joinRoles(roles []souk.Role, separator string) string {
	names := make([]string, len(roles))
	for i, role := range roles {
		names[i] = string(role)
	}
	return strings.Join(names, separator)
}
