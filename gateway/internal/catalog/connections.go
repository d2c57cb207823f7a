package catalog

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/vault"
	"github.com/soukhq/souk/manifests"
	souk "github.com/soukhq/souk/sdk/go"
)

// SetKey stores the key for a listing's connection. It is bound to the connection as the account has agreed to it:
// in the version that a tenant's runs use, or in a publisher's highest, unless that names one, as in acme/research@1.0.0:tavily.
func (c *Catalog) SetKey(ctx context.Context, shelf vault.Shelf, o vault.Owner, name, value string) (souk.Secret, error) {
	account := o.Account
	listing, connection, _ := manifests.ParseKeyName(name)
	var version string
	if shelf == vault.PublisherShelf {
		listing, version, _ = strings.Cut(listing, "@")
		name = manifests.KeyName(listing, connection)
	}
	var (
		v   *records.Version
		err error
	)
	from := souk.KeyFromTenant
	switch {
	case shelf == vault.PublisherShelf && !owns(account, listing):
		return souk.Secret{}, problem.New(souk.CodeInvalidRequest, "%.200s is not a listing of %s's", listing, account)
	case shelf == vault.PublisherShelf:
		from = souk.KeyFromPublisher
		v, err = c.Find(ctx, account, listing, version)
	default:
		if v, _, err = c.Resolve(ctx, account, listing, ""); owns(account, listing) && souk.ErrorCode(err) == souk.CodeNotFound {
			v, err = c.Find(ctx, account, listing, "") // It may have only pre-releases.
		}
	}
	if err != nil {
		return souk.Secret{}, err
	}
	switch declared, found := v.Manifest.Connections[connection]; {
	case !found:
		return souk.Secret{}, problem.New(souk.CodeInvalidRequest, "%s has no connection %.80q: it has [%s]",
			v, connection, strings.Join(slices.Sorted(maps.Keys(v.Manifest.Connections)), ", "))
	case declared.KeyFrom == from:
		return c.Vault.SetKey(ctx, shelf, o.ID(), name, value, declared)
	case declared.KeyFrom == souk.KeyFromPublisher:
		return souk.Secret{}, problem.Advise(problem.New(souk.CodeInvalidRequest, "%s takes the publisher's key", name), "%s stores it with `souk secret set --publisher %s`", v.Publisher, name)
	}
	return souk.Secret{}, problem.Advise(problem.New(souk.CodeInvalidRequest, "%s takes each tenant's key", name), "a tenant stores it with `souk secret set %s`", name)
}

// missingKeys names the keys from one party that a tenant's run of a version would lack.
func (c *Catalog) missingKeys(ctx context.Context, tenant string, v *records.Version, from string) (missing []string, err error) {
	for _, connection := range slices.Sorted(maps.Keys(v.Manifest.Connections)) {
		declared, name := v.Manifest.Connections[connection], manifests.KeyName(v.Listing, connection)
		if declared.KeyFrom != from {
			continue
		}
		if _, err := c.Vault.Key(ctx, tenant, v.Publisher, name, declared); errors.Is(err, records.ErrNotFound) {
			missing = append(missing, name)
		} else if err != nil {
			return nil, err
		}
	}
	return missing, nil
}

// missing says that a credential is. A connection's key may be stored, but for other hosts.
func (n needs) missing(scope string) string {
	if _, name, isKey := manifests.ParseKeyName(scope); isKey {
		c := n.version.Manifest.Connections[name]
		return scope + " is missing, or was not stored to go to " + strings.Join(c.Hosts, " and ") + " as " + c.Auth.String()
	}
	return scope + " is missing"
}
