package catalog

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/vault"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/manifests"
	souk "github.com/soukhq/souk/sdk/go"
)

// Browse lists the catalog. A search keeps the listings whose name or description holds it, in any case.
func (c *Catalog) Browse(ctx context.Context, search string, p records.Paging) (found souk.Page[records.Version], err error) {
	search = strings.ToLower(search)
	for {
		batch, err := c.Store.Versions.Catalog(ctx, p)
		if err != nil {
			return found, err
		}
		for _, v := range batch.Items {
			if !strings.Contains(strings.ToLower(v.Listing+"\n"+v.Manifest.Description), search) {
				continue
			}
			if len(found.Items) == p.Limit {
				found.Next = found.Items[p.Limit-1].Listing
				return found, nil
			}
			found.Items = append(found.Items, v)
		}
		if p.Cursor = batch.Next; p.Cursor == "" || len(found.Items) == p.Limit {
			found.Next = batch.Next
			return found, nil
		}
	}
}

// Propose returns what an account would agree to by installing a version.
func (c *Catalog) Propose(ctx context.Context, account, listing, version string) (*souk.Proposal, error) {
	v, err := c.Find(ctx, account, listing, version)
	if err != nil {
		return nil, err
	}
	var agreed *manifests.Manifest
	if install, err := c.Store.Installs.Get(ctx, account, listing); err == nil {
		agreed = install.Agreed
	} else if !errors.Is(err, records.ErrNotFound) {
		return nil, err
	}
	described, err := c.describeFor(ctx, account, v)
	if err != nil {
		return nil, err
	}
	missing, err := c.missingCredentials(ctx, account, v)
	return &souk.Proposal{Listing: *described, Diff: manifests.Diff(agreed, v.Manifest), MissingCredentials: missing}, err
}

// Install records a tenant's consent to exactly the version that they name, which never changes.
func (c *Catalog) Install(ctx context.Context, by records.Actor, listing string, consent souk.InstallRequest) (*souk.Install, error) {
	if consent.Version == "" {
		return nil, problem.New(souk.CodeInvalidRequest, "version is required: name the one whose permissions were read, as GET /v1/catalog/%s gives it", listing)
	}
	v, err := c.Find(ctx, by.Account, listing, consent.Version)
	if err != nil {
		return nil, err
	}
	if v.Revoked {
		return nil, c.Store.Versions.WhyRevoked(ctx, v)
	}
	return c.edit(ctx, by, listing, func(install *records.Install) error {
		install.Agree(v)
		if consent.Pin || install.Pin != "" {
			install.Pin = v.Version
		}
		return cmp.Or(applyApproval(install, consent.Approval), applySettings(install, v.Manifest, consent.Settings))
	})
}

// Change pins an install or changes its settings, within what was agreed.
func (c *Catalog) Change(ctx context.Context, by records.Actor, listing string, change souk.InstallChange) (*souk.Install, error) {
	return c.edit(ctx, by, listing, func(install *records.Install) error {
		// A publisher can invoke its own listing with no install, and so can say when to be asked.
		if install.Agreed == nil && change.Approval != "" && owns(by.Account, listing) {
			v, err := c.Find(ctx, by.Account, listing, "")
			if err != nil {
				return err
			}
			install.Agree(v)
		}
		if install.Agreed == nil {
			return NotInstalled(listing)
		}
		if change.Pin != nil {
			install.Pin = *change.Pin
		}
		v, err := c.under(ctx, install, "")
		if err != nil {
			return err
		}
		if v.Revoked && change.Pin != nil && *change.Pin != "" {
			return c.Store.Versions.WhyRevoked(ctx, v)
		}
		return cmp.Or(applyApproval(install, change.Approval), applySettings(install, v.Manifest, change.Settings))
	})
}

func applyApproval(install *records.Install, mode souk.ApprovalMode) error {
	if !slices.Contains([]souk.ApprovalMode{"", souk.ApproveAlways, souk.ApproveUnvouched, souk.ApproveNever}, mode) {
		return problem.New(souk.CodeInvalidRequest, "approval must be always, unvouched or never")
	}
	install.Approval = run.ApprovalMode(mode)
	return nil
}

// NotInstalled refuses a request about an install that there is not.
func NotInstalled(listing string) error {
	return problem.Advise(problem.New(souk.CodeNotFound, "%s is not installed", listing), "see `souk install %s`", listing)
}

// edit applies a change to the install as it stands, or to a blank one, until no other request comes between.
func (c *Catalog) edit(ctx context.Context, by records.Actor, listing string, change func(*records.Install) error) (*souk.Install, error) {
	for {
		install, err := c.Store.Installs.Get(ctx, by.Account, listing)
		if errors.Is(err, records.ErrNotFound) {
			install = &records.Install{Tenant: by.Account, Listing: listing}
		} else if err != nil {
			return nil, err
		}
		if err := change(install); err != nil {
			return nil, err
		}
		if err := c.Store.Installs.Save(ctx, by, install); err == nil {
			return c.DescribeInstall(ctx, install)
		} else if !errors.Is(err, records.ErrChanged) {
			return nil, err
		}
	}
}

// DescribeInstall says what an install runs, what it lacks, and what is held back from it. It asks what an invoke asks.
func (c *Catalog) DescribeInstall(ctx context.Context, install *records.Install) (*souk.Install, error) {
	v, err := c.under(ctx, install, "")
	if err != nil {
		return nil, err
	}
	runs, err := c.describeFor(ctx, install.Tenant, v)
	if err != nil {
		return nil, err
	}
	runs.InputSchema, runs.OutputSchema = nil, nil
	needs, err := c.needsOf(ctx, vault.Owner{Account: install.Tenant}, v, install)
	if err != nil {
		return nil, err
	}
	mode, err := c.Store.Policies.Mode(ctx, install.Tenant, install.Listing)
	if err != nil {
		return nil, err
	}
	described := &souk.Install{
		Approval: souk.ApprovalMode(mode),
		Listing:  install.Listing, Version: v.Version, Runs: *runs, State: needs.state(), Reason: cmp.Or(runs.RevokedReason, needs.explain(false)),
		AgreedVersion: install.Agreed.Version, Permissions: install.Agreed.Permissions(),
		Pinned: install.Pin != "", Settings: install.Settings, InstalledAt: install.InstalledAt, AgreedAt: install.AgreedAt,
		MissingSettings: needs.missingSettings(), MissingCredentials: needs.ofTenant,
	}
	if owns(install.Tenant, install.Listing) {
		described.AgreedVersion, described.Permissions = v.Version, v.Manifest.Permissions()
		return described, nil
	}
	current, err := c.Store.Versions.Released(ctx, install.Listing)
	if errors.Is(err, records.ErrNotFound) {
		return described, nil
	} else if err != nil {
		return nil, err
	}
	described.CatalogVersion = current.Version
	// A release is no update for the tenant of a higher pre-release.
	if exceeds(current, install) && (current.Above(v) || v.RolledBack || v.Revoked) {
		described.Update = new(manifests.Diff(install.Agreed, current.Manifest))
	}
	return described, nil
}
