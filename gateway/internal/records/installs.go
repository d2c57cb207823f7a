package records

import (
	"context"
	"time"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/manifests"
	souk "github.com/soukhq/souk/sdk/go"
)

// Install is a tenant's consent to a listing.
type Install struct {
	Tenant, Listing string
	// Agreed is the manifest of the version whose permissions the tenant agreed to.
	Agreed *manifests.Manifest
	// Pin is the only version to run, or empty.
	Pin                   string
	Settings              map[string]string
	InstalledAt, AgreedAt time.Time

	// Approval, if set, is stored by Save. Policies.Mode reads it.
	Approval run.ApprovalMode

	// agreed has what places that version among the others.
	agreed Version
	// revision is empty until the install is stored.
	revision string
}

const selectInstalls = `SELECT i.tenant, i.listing, v.manifest, i.pin, ` + selectSettings + `, i.installed_at, i.agreed_at, i.revision,
	v.id, v.precedence, v.rolled_back > 0
	FROM installs i JOIN versions v ON v.listing = i.listing AND v.version = i.agreed WHERE i.tenant = $1`

func (s Installs) installFields(i *Install) []any {
	return []any{
		&i.Tenant, &i.Listing, document{&i.Agreed}, &i.Pin, settingsOf{i, s.Content}, micros{&i.InstalledAt}, micros{&i.AgreedAt}, &i.revision,
		&i.agreed.id, &i.agreed.precedence, &i.agreed.RolledBack,
	}
}

// Agree replaces what the tenant agreed to. Its time counts even for the same version: see Followed.
func (i *Install) Agree(to *Version) {
	i.Agreed, i.agreed, i.AgreedAt = to.Manifest, *to, now()
	if i.InstalledAt.IsZero() {
		i.InstalledAt = i.AgreedAt
	}
}

// Get finds a tenant's install of a listing.
func (s Installs) Get(ctx context.Context, tenant, listing string) (*Install, error) {
	return one(ctx, s.lookups, s.installFields, selectInstalls+` AND i.listing = $2`, tenant, listing)
}

// List lists a tenant's installs, by listing.
func (s Installs) List(ctx context.Context, tenant string, p Paging) (souk.Page[Install], error) {
	rows, err := all(ctx, s.reader, s.installFields, selectInstalls+` AND i.listing > $2 ORDER BY i.listing LIMIT $3`, tenant, p.Cursor, p.Limit+1)
	return page(rows, p, func(i Install) string { return i.Listing }), err
}

// Save stores a new or changed install. It returns ErrChanged if another request
// has stored or removed it since it was read, so that a change never revives a consent.
func (s Installs) Save(ctx context.Context, by Actor, i *Install) error {
	query := `INSERT INTO installs (tenant, listing, agreed, pin, unsealed_settings, installed_at, agreed_at, revision)
		VALUES ($1, $2, $3, $4, '', $5, $6, $7) ON CONFLICT DO NOTHING`
	revision := NewID("rev")
	args := []any{i.Tenant, i.Listing, i.Agreed.Version, i.Pin, at(i.InstalledAt), at(i.AgreedAt), revision}
	if i.revision != "" {
		query = `UPDATE installs SET agreed = $3, pin = $4, installed_at = $5, agreed_at = $6, revision = $7
			WHERE tenant = $1 AND listing = $2 AND revision = $8`
		args = append(args, i.revision)
	}
	err := s.write(ctx, func(tx transaction) error {
		if err := change(ctx, tx, ErrChanged, query, args...); err != nil {
			return err
		}
		if err := s.Content.putSettings(ctx, tx, i.Tenant, i.Listing, i.Settings); err != nil {
			return err
		}
		if err := stopWaitingWithoutConsent(ctx, tx, i.Tenant, i.Listing); err != nil {
			return err
		}
		detail := map[string]string{"agreed": i.Agreed.Version, "pin": i.Pin}
		if i.Approval != "" {
			detail["approval"] = string(i.Approval)
			if err := setApprovalMode(ctx, tx, i.Tenant, i.Listing, i.Approval); err != nil {
				return err
			}
		}
		return tx.act(ctx, by, "install.set", i.Listing, detail)
	})
	if err == nil {
		i.revision = revision
	}
	return err
}

// Remove forgets an install, or returns ErrNotFound.
func (s Installs) Remove(ctx context.Context, by Actor, listing string) error {
	return s.write(ctx, func(tx transaction) error {
		if err := change(ctx, tx, ErrNotFound, `DELETE FROM installs WHERE tenant = $1 AND listing = $2`, by.Account, listing); err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, `DELETE FROM approval_modes WHERE tenant = $1 AND listing = $2`, by.Account, listing); err != nil {
			return err
		}
		if err := s.Content.putSettings(ctx, tx, by.Account, listing, nil); err != nil {
			return err
		}
		if err := stopWaitingWithoutConsent(ctx, tx, by.Account, listing); err != nil {
			return err
		}
		return tx.act(ctx, by, "install.remove", listing, nil)
	})
}

// Share says whether a run's publisher may read all of it.
func (s Runs) Share(ctx context.Context, by Actor, id string, shared bool) error {
	value, kind := 0, "run.unshare"
	if shared {
		value, kind = 1, "run.share"
	}
	return s.write(ctx, func(tx transaction) error {
		if changed, err := exec(ctx, tx, `UPDATE runs SET shared = $2 WHERE id = $1 AND shared <> $2`, id, value); err != nil || changed == 0 {
			return err
		}
		return tx.act(ctx, by, kind, id, nil)
	})
}
