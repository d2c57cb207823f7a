package records

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/soukhq/souk/internal/run/fair"
	souk "github.com/soukhq/souk/sdk/go"
)

// Concurrency caps the runs that are queued or running.
type Concurrency struct{ PerTenant, PerListing int }

// LimitError refuses a run or a build that would be one too many.
type LimitError struct {
	Of, Name string
	Limit    int
	What     string
}

func (e *LimitError) Error() string {
	return fmt.Sprintf("the %s %s is at its limit of %d %s queued or running", e.Of, e.Name, e.Limit, e.What)
}

// prospects are what a run is judged by. The counts include it.
type prospects struct {
	inserted            bool
	ofTenant, ofListing int
	stored              int64
	revocation          sql.NullString
	disabled, hasUser   bool
	cap                 *souk.Micros
}

var selectProspects = `SELECT EXISTS (SELECT 1 FROM runs WHERE id = $7), ` + sumOf("active") + `, (SELECT ` + sumOf("active") + ` FROM tallies WHERE owner = $2), ` + sumOf("bytes") + `, ` +
	revokedBy("$3", "$4", "$5") + `, ` + isDisabled("$6") + `, EXISTS (SELECT 1 FROM users WHERE id = $8 AND tag <> ''),
	(SELECT monthly FROM spending_caps WHERE tenant = $6) FROM tallies WHERE owner = $1`

// countAndLook counts runs before it reads their prospects, so that it holds its lanes by then.
func countAndLook(ctx context.Context, tx transaction, batch ...*admission) ([]*prospects, error) {
	for _, a := range batch {
		a.count(tx, 1)
	}
	if err := tx.storeTallies(ctx); err != nil {
		return nil, err
	}
	return oneEach(ctx, tx, func(p *prospects) []any {
		return []any{&p.inserted, &p.ofTenant, &p.ofListing, &p.stored, &p.revocation, &p.disabled, &p.hasUser, &p.cap}
	}, selectProspects, Each(batch, func(a *admission) []any {
		return []any{ofTenant(a.Tenant), ofListing(a.Listing), a.Publisher, a.Listing, a.Version, a.Tenant, a.ID, a.UserID}
	}))
}

// judge refuses the run if its tenant is disabled or its user deleted, or it is revoked, over its tenant's spending cap or storage,
// or one too many. batched is how many of its tenant's runs are in its transaction.
func (a *admission) judge(ctx context.Context, tx transaction, p *prospects, batched int) error {
	storage, bytes := tx.holdings.TenantBytes, sizeOf(a.pieces)
	switch {
	case a.UserID != "" && !p.hasUser:
		return ErrUserDeleted
	case p.disabled:
		return ErrKeyEnded
	case p.revocation.Valid:
		found, err := findRevocation(ctx, tx, p.revocation.String)
		if err != nil {
			return err
		}
		return &RevokedError{*found}
	case storage > 0 && p.stored-bytes >= storage:
		return tenantFull(a.Tenant, storage)
	case p.ofTenant > a.limits.PerTenant:
		return &LimitError{"tenant", a.Tenant, a.limits.PerTenant, "runs"}
	case p.ofListing > a.limits.PerListing:
		return &LimitError{"listing", a.Listing, a.limits.PerListing, "runs"}
	}
	ofTenant, ofListing := p.ofTenant+unseen(a.tenantAlone, a.limits.PerTenant), p.ofListing+unseen(a.listingAlone, a.limits.PerListing)
	tenantClear := ofTenant <= a.limits.PerTenant && (storage == 0 || wellWithin(storage, p.stored, bytes*int64(batched)))
	// As a rule a tenant would be within its share even if all its runs were of this listing, and they need no counting.
	free := a.limits.PerListing - ofListing + 1
	listingClear := fair.MayTake(min(ofTenant, ofListing)-1, free)
	if !listingClear && a.listingAlone {
		if err := checkShare(ctx, tx, a.Run, free); err != nil {
			return err
		}
	}
	if p.cap != nil && a.Price > 0 {
		used, err := checkCap(ctx, tx, a.Run)
		if err != nil {
			return err
		}
		tenantClear = tenantClear && wellWithin(int64(*p.cap), int64(used), int64(a.Price)*int64(batched))
	}
	if (tenantClear || a.tenantAlone) && (listingClear || a.listingAlone) {
		return nil
	}
	a.tenantAlone, a.listingAlone = a.tenantAlone || !tenantClear, a.listingAlone || !listingClear
	return errTooClose
}

// unseen is the most runs that can be on their way in beside this one.
func unseen(alone bool, limit int) int {
	if alone {
		return 0
	}
	return (lanes - 1) * perBatch(limit)
}

// perBatch is the most runs under one limit that a batch may have. It is a small part, as for wellWithin.
func perBatch(limit int) int { return min(max(limit/(16*lanes), 1), batchSize) }

// wellWithin reports whether a batch's part of a limit is small, and there is room for an unseen batch with a small part in every lane.
func wellWithin(limit, used, part int64) bool {
	small := limit / (16 * lanes)
	return part <= small && used <= limit-lanes*small
}

// checkShare keeps a tenant from taking the last of a listing's limit, which would lock the others out.
func checkShare(ctx context.Context, tx transaction, r *Run, free int) error {
	// Appending nothing keeps the planner to the listing's unfinished runs.
	held, err := oneValue[int](ctx, tx,
		`SELECT COUNT(*) - 1 FROM runs WHERE listing = $1 AND `+isActive+` AND tenant || '' = $2`, r.Listing, r.Tenant)
	if err != nil || fair.MayTake(held, free) {
		return err
	}
	return &LimitError{"tenant", r.Tenant, held, "runs of " + r.Listing}
}
