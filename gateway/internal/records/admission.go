package records

import (
	"context"
	"database/sql"
	"fmt"
	"slices"

	"github.com/soukhq/souk/gateway/internal/content"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/run/fair"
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

// Add stores a queued run, and sets its id and time. If the tenant has used
// the idempotency key before, it stores nothing and returns ErrExists.
func (s Runs) Add(ctx context.Context, r *Run, input []byte, idempotencyKey string, limits Concurrency) (err error) {
	r.Status, r.Trust, r.CreatedAt = run.Queued, run.Trust, now()
	r.ID = idAt("run", r.CreatedAt)
	key, given := content.NewKey(), draft{Contents: s.Content}
	defer func() { s.Content.Release(ctx, given.objects, err) }()
	if r.Terms.Metadata = len(r.Metadata) > 0; r.Terms.Metadata {
		given.addJSON(ctx, piece{kind: kindMetadata}, r.Metadata)
	}
	if given.addGiven(ctx, &r.Terms, r.Given, input); given.err != nil {
		return given.err
	}
	if r.fingerprint, err = key.Fingerprint(r.Given.RequestHash); err != nil {
		return err
	}
	r.added = slices.DeleteFunc(slices.Clone(given.pieces), func(p piece) bool { return p.kind != kindInput && p.kind != kindSettings })
	return s.write(ctx, func(tx transaction) error {
		if err := tx.lockForRun(ctx, r); err != nil {
			return err
		}
		if err := checkUser(ctx, tx, r.UserID); err != nil {
			return err
		}
		place, err := Sessions(s).join(ctx, tx, r)
		if err != nil {
			return err
		}
		err = change(ctx, tx, ErrExists,
			`INSERT INTO runs (id, tenant, publisher, listing, version, trust, status, idempotency_key, request_hash, snapshot, created_at, terms, price, commission, session, place, end_user)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17) ON CONFLICT DO NOTHING`,
			r.ID, r.Tenant, r.Publisher, r.Listing, r.Version, r.Trust, string(r.Status),
			sql.NullString{String: idempotencyKey, Valid: idempotencyKey != ""}, r.fingerprint, r.Snapshot, at(r.CreatedAt), document{r.Terms},
			int64(r.Price), int64(r.Commission), r.sessionID(), place, r.UserID)
		if err != nil {
			return err
		}
		if err := Schedules(s).fire(ctx, tx, r); err != nil {
			return err
		}
		if err := checkAdmission(ctx, tx, r, limits); err != nil {
			return err
		}
		if err := s.Content.addSealed(ctx, tx, runKeyName(r.ID), key); err != nil {
			return err
		}
		if err := s.Content.addTags(ctx, tx, r); err != nil {
			return err
		}
		if err := insertPieces(ctx, tx, r.ID, key, given.pieces); err != nil {
			return err
		}
		return Trees(s).adopt(ctx, tx, r)
	})
}

// lockForRun makes a new run take turns with others of its tenant and of its listing, and with revocations of its publisher.
func (tx transaction) lockForRun(ctx context.Context, r *Run) error {
	if !tx.postgres {
		return nil
	}
	_, err := tx.ExecContext(ctx, `SELECT pg_advisory_xact_lock_shared($1), pg_advisory_xact_lock($2), pg_advisory_xact_lock($3)`,
		lockKey("publisher "+r.Publisher), lockKey("tenant "+r.Tenant), lockKey("listing "+r.Listing))
	return err
}

// checkAdmission refuses a run that was just inserted if its tenant is disabled, or it is revoked, over its tenant's spending cap or storage, or one too many.
func checkAdmission(ctx context.Context, tx transaction, r *Run, limits Concurrency) error {
	var (
		ofTenant, ofListing int
		stored              int64
		revocation          sql.NullString
		disabled            bool
	)
	err := tx.QueryRowContext(ctx, `SELECT
		(SELECT COUNT(*) FROM runs WHERE tenant = $1 AND `+isActive+`),
		(SELECT COUNT(*) FROM runs WHERE listing = $2 AND `+isActive+`),
		(SELECT CAST(COALESCE(SUM(bytes), 0) AS BIGINT) FROM stored_bytes WHERE tenant = $1), `+revokedBy("$3", "$2", "$4")+`, `+isDisabled("$1"),
		r.Tenant, r.Listing, r.Publisher, r.Version).Scan(&ofTenant, &ofListing, &stored, &revocation, &disabled)
	switch {
	case err != nil:
		return err
	case disabled:
		return ErrKeyEnded
	case revocation.Valid:
		found, err := findRevocation(ctx, tx, revocation.String)
		if err != nil {
			return err
		}
		return &RevokedError{*found}
	case tx.holdings.TenantBytes > 0 && stored >= tx.holdings.TenantBytes:
		return tenantFull(r.Tenant, tx.holdings.TenantBytes)
	case ofTenant > limits.PerTenant:
		return &LimitError{"tenant", r.Tenant, limits.PerTenant, "runs"}
	case ofListing > limits.PerListing:
		return &LimitError{"listing", r.Listing, limits.PerListing, "runs"}
	}
	// As a rule a tenant would be within its share even if all its runs were of this listing, and they need no counting.
	if free := limits.PerListing - ofListing + 1; !fair.MayTake(min(ofTenant, ofListing)-1, free) {
		if err := checkShare(ctx, tx, r, free); err != nil {
			return err
		}
	}
	return checkCap(ctx, tx, r)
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
