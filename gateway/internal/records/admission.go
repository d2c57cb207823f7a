package records

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/soukhq/souk/gateway/internal/content"
	"github.com/soukhq/souk/internal/run"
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

// An admission is one run on its way in. As a rule it shares its locks, so it cannot see the others that are being admitted.
// But each of those holds a lane of its tallies, so they are fewer than lanes. If that many could take its tenant or its
// listing past a limit, it starts again with that one's lock to itself, and then sees all.
type admission struct {
	*Run
	limits Concurrency
	bytes  int64
	// tenantAlone and listingAlone mean that no other run of theirs is admitted meanwhile.
	tenantAlone, listingAlone bool
}

var errTooClose = errors.New("too close to a limit to tell")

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
	a := &admission{
		Run: r, limits: limits, bytes: sizeOf(given.pieces),
		// A child takes turns with its tenant's other waits and the rest of its tree, and a firing with changes to its schedule.
		tenantAlone:  !s.postgres || limits.PerTenant < lanes || r.Given.Caller != nil || r.Tick != nil,
		listingAlone: !s.postgres || limits.PerListing < lanes,
	}
	store := func(tx transaction) error {
		if err := a.enter(ctx, tx, idempotencyKey); err != nil {
			return err
		}
		if err := s.Content.addNewSealed(ctx, tx, runKeyName(r.ID), key); err != nil {
			return err
		}
		if err := s.Content.addTags(ctx, tx, r); err != nil {
			return err
		}
		if err := insertUncounted(ctx, tx, r.ID, key, given.pieces); err != nil {
			return err
		}
		return Trees(s).adopt(ctx, tx, r)
	}
	for {
		if err := s.write(ctx, store); !errors.Is(err, errTooClose) {
			return err
		}
	}
}

// enter inserts and counts the run, and then judges it. For most runs that takes one round trip.
func (a *admission) enter(ctx context.Context, tx transaction, idempotencyKey string) error {
	r := a.Run
	if err := a.lock(ctx, tx); err != nil {
		return err
	}
	if err := checkUser(ctx, tx, r.UserID); err != nil {
		return err
	}
	place, err := Sessions{tx.records}.join(ctx, tx, r)
	if err != nil {
		return err
	}
	inserted, err := tx.ExecContext(ctx,
		`INSERT INTO runs (id, tenant, publisher, listing, version, trust, status, idempotency_key, request_hash, snapshot, created_at, terms, price, commission, session, place, end_user)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17)
		ON CONFLICT (tenant, idempotency_key) WHERE idempotency_key IS NOT NULL DO NOTHING`,
		r.ID, r.Tenant, r.Publisher, r.Listing, r.Version, r.Trust, string(r.Status),
		sql.NullString{String: idempotencyKey, Valid: idempotencyKey != ""}, r.fingerprint, r.Snapshot, at(r.CreatedAt), document{r.Terms},
		int64(r.Price), int64(r.Commission), r.sessionID(), place, r.UserID)
	if err != nil {
		return err
	}
	tx.tallies.countMove(r, "", r.Status)
	tx.tallies.countBytes(r.Tenant, a.bytes)
	if err := tx.storeTallies(ctx); err != nil {
		return err
	}
	found, err := a.look(ctx, tx)
	if err != nil {
		return err
	}
	if n, err := inserted.RowsAffected(); err != nil {
		return err
	} else if n == 0 {
		return ErrExists
	}
	if err := (Schedules{tx.records}).fire(ctx, tx, r); err != nil {
		return err
	}
	return a.judge(ctx, tx, found)
}

// lock makes the run take turns with whatever holds one of these alone, such as a revocation, a change of consent or a hold on money.
func (a *admission) lock(ctx context.Context, tx transaction) error {
	if !tx.postgres {
		return nil
	}
	mode := func(alone bool) string {
		if alone {
			return "pg_advisory_xact_lock"
		}
		return "pg_advisory_xact_lock_shared"
	}
	// Left to choose, the server may plan the sums afresh for every run, which costs more than reading them.
	const planOnce = `set_config('plan_cache_mode', 'force_generic_plan', true)`
	_, err := tx.ExecContext(ctx, `SELECT `+mode(false)+`($1), `+mode(a.tenantAlone)+`($2), `+mode(a.listingAlone)+`($3), `+planOnce,
		lockKey("publisher "+a.Publisher), lockKey(ofTenant(a.Tenant)), lockKey(ofListing(a.Listing)))
	return err
}

// prospects are what a run is judged by. The counts include it.
type prospects struct {
	ofTenant, ofListing int
	stored              int64
	revocation          sql.NullString
	disabled            bool
	cap                 *souk.Micros
}

var selectProspects = `SELECT ` + sumOf("active") + `, (SELECT ` + sumOf("active") + ` FROM tallies WHERE owner = $2), ` + sumOf("bytes") + `, ` +
	revokedBy("$3", "$4", "$5") + `, ` + isDisabled("$6") + `, (SELECT monthly FROM spending_caps WHERE tenant = $6) FROM tallies WHERE owner = $1`

func (a *admission) look(ctx context.Context, tx transaction) (*prospects, error) {
	return one(ctx, tx, func(p *prospects) []any {
		return []any{&p.ofTenant, &p.ofListing, &p.stored, &p.revocation, &p.disabled, &p.cap}
	}, selectProspects, ofTenant(a.Tenant), ofListing(a.Listing), a.Publisher, a.Listing, a.Version, a.Tenant)
}

// judge refuses the run if its tenant is disabled, or it is revoked, over its tenant's spending cap or storage, or one too many.
func (a *admission) judge(ctx context.Context, tx transaction, p *prospects) error {
	storage := tx.holdings.TenantBytes
	switch {
	case p.disabled:
		return ErrKeyEnded
	case p.revocation.Valid:
		found, err := findRevocation(ctx, tx, p.revocation.String)
		if err != nil {
			return err
		}
		return &RevokedError{*found}
	case storage > 0 && p.stored-a.bytes >= storage:
		return tenantFull(a.Tenant, storage)
	case p.ofTenant > a.limits.PerTenant:
		return &LimitError{"tenant", a.Tenant, a.limits.PerTenant, "runs"}
	case p.ofListing > a.limits.PerListing:
		return &LimitError{"listing", a.Listing, a.limits.PerListing, "runs"}
	}
	ofTenant, ofListing := p.ofTenant+unseen(a.tenantAlone), p.ofListing+unseen(a.listingAlone)
	tenantClear := ofTenant <= a.limits.PerTenant && (storage == 0 || wellWithin(storage, p.stored, a.bytes))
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
		tenantClear = tenantClear && wellWithin(int64(*p.cap), int64(used), int64(a.Price))
	}
	if (tenantClear || a.tenantAlone) && (listingClear || a.listingAlone) {
		return nil
	}
	a.tenantAlone, a.listingAlone = a.tenantAlone || !tenantClear, a.listingAlone || !listingClear
	return errTooClose
}

// unseen is the most runs that can be on their way in beside this one.
func unseen(alone bool) int {
	if alone {
		return 0
	}
	return lanes - 1
}

// wellWithin reports whether a run's part of a limit is small, and there is room for an unseen run with a small part in every lane.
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
