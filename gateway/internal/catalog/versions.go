package catalog

import (
	"context"
	"errors"

	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	souk "github.com/soukhq/souk/sdk/go"
)

// DescribeVersion says where a version stands among its listing's.
func (c *Catalog) DescribeVersion(ctx context.Context, v *records.Version) (*souk.Listing, error) {
	return c.describeFor(ctx, "", v)
}

// describeFor also shows the listings that it calls as they would run for an account.
func (c *Catalog) describeFor(ctx context.Context, account string, v *records.Version) (*souk.Listing, error) {
	standing, err := c.Store.Versions.Standing(ctx, v.Listing)
	if err != nil {
		return nil, err
	}
	described := v.Public(standing.State(v))
	described.Restorable = standing.Restorable(v)
	if described.Calls, described.Caution, err = c.describeTree(ctx, account, v); err == nil && v.Revoked {
		described.RevokedReason, err = c.whyRevoked(ctx, v)
	}
	return &described, err
}

func (c *Catalog) whyRevoked(ctx context.Context, v *records.Version) (string, error) {
	err := c.Store.Versions.WhyRevoked(ctx, v)
	if revoked, ok := errors.AsType[*records.RevokedError](err); ok {
		return revoked.Error(), nil
	}
	return "", err
}

// RollBack makes a version of the actor's listing the current one: that named, or else the release before.
func (c *Catalog) RollBack(ctx context.Context, by records.Actor, listing, version string) (*souk.Listing, error) {
	if _, err := c.Find(ctx, by.Account, listing, version); err != nil {
		return nil, err
	}
	target, err := c.Store.Versions.RollBack(ctx, by, listing, version)
	switch {
	case errors.Is(err, records.ErrNotFound):
		return nil, problem.New(souk.CodeWrongState, "%[1]s has no version before its current one: name the one to go to, as in %[1]s@1.0.0", listing)
	case errors.Is(err, records.ErrNotApproved):
		return nil, problem.New(souk.CodeWrongState, "%s is not approved, so the tenants of %s could not be given it", target, listing)
	case errors.Is(err, records.ErrPrerelease):
		return nil, problem.New(souk.CodeWrongState, "%s is a pre-release, which runs only where it is named, so it cannot be made current", target)
	case errors.Is(err, records.ErrRevoked):
		reason, err := c.whyRevoked(ctx, target)
		if err != nil {
			return nil, err
		}
		return nil, problem.New(souk.CodeRevoked, "nothing was rolled back, since %s", reason)
	case err != nil:
		return nil, err
	}
	return c.DescribeVersion(ctx, target)
}
