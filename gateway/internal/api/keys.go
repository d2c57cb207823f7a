package api

import (
	"errors"
	"slices"
	"time"

	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	souk "github.com/soukhq/souk/sdk/go"
)

const (
	maxKeyName     = 200
	defaultOverlap = time.Hour
	maxOverlap     = 30 * 24 * time.Hour
)

// grantable are the roles that a holder of these may give a key.
func grantable(roles []souk.Role) []souk.Role {
	if slices.Contains(roles, souk.RoleTenant) {
		roles = append([]souk.Role{souk.RoleInvoke}, roles...)
	}
	if slices.Contains(roles, souk.RoleOperator) {
		roles = slices.Concat(roles, records.LogRoles)
	}
	return roles
}

// manages reports whether the caller may make, rotate or revoke a key with these roles: never a wider one than its own.
func (who caller) manages(roles []souk.Role) bool {
	return who.has(souk.RoleOperator) || within(roles, grantable(who.Roles))
}

func (h accountRoutes) listKeys(c *call, p records.Paging) (souk.Page[souk.Key], error) {
	account, err := visibleAccount(c, h.accounts)
	if err != nil {
		return souk.Page[souk.Key]{}, err
	}
	return h.keys.List(c.ctx, account.Name, p)
}

func (h accountRoutes) createKey(c *call, request souk.KeyRequest) (*souk.Key, error) {
	account, err := visibleAccount(c, h.accounts)
	if err != nil {
		return nil, err
	}
	if len(request.Name) > maxKeyName || !printable(request.Name) {
		return nil, invalid("a key's name must be one line of at most %d bytes", maxKeyName)
	}
	if len(request.Roles) == 0 {
		request.Roles = account.Roles
	}
	roles, err := canonicalRoles(request.Roles, slices.Concat(keyRoles, records.LogRoles))
	switch {
	case err != nil:
		return nil, err
	case records.FollowsLog(roles) && len(roles) > 1:
		return nil, invalid("a key with the role %s goes in a URL, so it can have no other", joinRoles(records.LogRoles, " or "))
	case records.FollowsLog(roles) && !slices.Contains(account.Roles, souk.RoleOperator):
		return nil, problem.New(souk.CodeForbidden, "only an operator's account can have a key with the role %s", roles[0])
	case !within(roles, grantable(account.Roles)):
		return nil, problem.New(souk.CodeForbidden, "a key cannot have more roles than its account, which has %s", joinRoles(account.Roles, " and "))
	case !c.who.manages(roles):
		return nil, problem.New(souk.CodeForbidden, "this key can make only keys within its own roles: %s", joinRoles(c.who.Roles, " and "))
	}
	return h.keys.Create(c.ctx, c.who.actor(), account.Name, request.Name, roles)
}

// managedKey finds the key in the path, if the caller may end it.
func (h accountRoutes) managedKey(c *call) (*souk.Key, error) {
	account, err := visibleAccount(c, h.accounts)
	if err != nil {
		return nil, err
	}
	key, err := h.keys.Get(c.ctx, account.Name, c.Param("id"))
	switch {
	case errors.Is(err, records.ErrNotFound):
		return nil, problem.New(souk.CodeNotFound, "the account %s has no key %s", account.Name, c.Param("id"))
	case err == nil && !c.who.manages(key.Roles):
		return nil, problem.New(souk.CodeForbidden, "this key can rotate and revoke only keys within its own roles: %s", joinRoles(c.who.Roles, " and "))
	}
	return key, err
}

func (h accountRoutes) rotateKey(c *call, request souk.RotateRequest) (*souk.Key, error) {
	old, err := h.managedKey(c)
	if err != nil {
		return nil, err
	}
	if old.MCPClient != "" {
		return nil, problem.New(souk.CodeWrongState, "the key %s is an MCP client's, which renews its own tokens: revoke it, and connect the client again", old.ID)
	}
	overlap := defaultOverlap
	if seconds := request.OverlapSeconds; seconds != nil {
		if *seconds < 0 || *seconds > int64(maxOverlap.Seconds()) {
			return nil, invalid("overlap_seconds must be from 0 to %d, which is 30 days", int64(maxOverlap.Seconds()))
		}
		overlap = time.Duration(*seconds) * time.Second
	}
	key, err := h.keys.Rotate(c.ctx, c.who.actor(), old.ID, overlap)
	if errors.Is(err, records.ErrNotFound) {
		return nil, problem.New(souk.CodeWrongState, "the key %s is revoked or expired: create a new one", old.ID)
	}
	return key, err
}

func (h accountRoutes) revokeKey(c *call) error {
	key, err := h.managedKey(c)
	if err != nil {
		return err
	}
	return h.keys.Revoke(c.ctx, c.who.actor(), key.ID)
}
