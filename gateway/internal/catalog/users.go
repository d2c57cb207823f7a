package catalog

import (
	"context"
	"errors"
	"slices"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/vault"
	souk "github.com/soukhq/souk/sdk/go"
)

// missingOfUser names the credentials that a user has not stored, and that its tenant does not share.
// needed are the scopes that cannot go without one.
func (c *Catalog) missingOfUser(ctx context.Context, o vault.Owner, v *records.Version, needed []string) ([]string, error) {
	scopes := v.Manifest.TenantScopes()
	tenantLacks, err := c.Vault.Missing(ctx, vault.TenantShelf, o.Account, scopes)
	if err != nil {
		return nil, err
	}
	// A tenant that has its own key for a model does not expect its users' runs to go by the operator's.
	scopes = slices.DeleteFunc(slices.Clone(scopes), func(scope string) bool {
		return !slices.Contains(needed, scope) && slices.Contains(tenantLacks, scope)
	})
	lacks, err := c.Vault.Missing(ctx, vault.TenantShelf, o.User, scopes)
	keys, keysErr := c.missingKeys(ctx, o.User, v, souk.KeyFromTenant)
	if lacks, err = append(lacks, keys...), errors.Join(err, keysErr); err != nil || len(lacks) == 0 {
		return nil, err
	}
	unshared, err := c.Vault.Missing(ctx, vault.SharedShelf, o.Account, lacks)
	keys, keysErr = c.missingKeys(ctx, o.Account, v, souk.KeyFromTenant)
	unavailable := slices.Concat(unshared, tenantLacks, keys)
	return slices.DeleteFunc(lacks, func(scope string) bool { return !slices.Contains(unavailable, scope) }), errors.Join(err, keysErr)
}

// offerLink adds the link to a refusal. It stays out of the text, which may be logged, or shown to an agent.
func (c *Catalog) offerLink(refusal *souk.Problem, o vault.Owner, n needs) error {
	if len(n.ofUser) == 0 {
		return refusal
	}
	token, err := c.Vault.SealLink(vault.Link{Owner: o, Listing: n.version.Listing, Version: n.version.Version, Scopes: n.ofUser})
	if err != nil {
		return err
	}
	refusal.ConnectURL, refusal.MissingCredentials = c.ConnectURL+token, n.ofUser
	return refusal
}

// Lacking returns the credentials that a link is still good for, and its version.
func (c *Catalog) Lacking(ctx context.Context, link vault.Link) ([]string, *records.Version, error) {
	v, _, err := c.Resolve(ctx, link.Account, link.Listing, link.Version)
	if err != nil {
		return nil, nil, err
	}
	// The link says what is needed, since a gateway that has just started has heard from no host.
	lacks, err := c.missingOfUser(ctx, link.Owner, v, link.Scopes)
	return slices.DeleteFunc(lacks, func(scope string) bool { return !slices.Contains(link.Scopes, scope) }), v, err
}
