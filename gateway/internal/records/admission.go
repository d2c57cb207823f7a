package records

import (
	"context"
	"errors"
	"slices"

	"github.com/soukhq/souk/gateway/internal/content"
	"github.com/soukhq/souk/internal/run"
)

// An admission is one run on its way in. As a rule it shares its locks, so it cannot see the others that are being admitted.
// But each batch of those holds a lane of its tallies, so there are fewer batches than lanes. If that many could take its tenant
// or its listing past a limit, it starts again with that one's lock to itself, and then sees all.
type admission struct {
	*Run
	idempotencyKey string
	limits         Concurrency
	key            content.Key
	pieces         []piece
	// tenantAlone and listingAlone mean that no other run of theirs is admitted meanwhile.
	tenantAlone, listingAlone bool
}

var errTooClose = errors.New("too close to a limit to tell")

// Add stores a queued run, and sets its id and time. If the tenant has used
// the idempotency key before, it stores nothing and returns ErrExists.
func (s Runs) Add(ctx context.Context, r *Run, input []byte, idempotencyKey string, limits Concurrency) (err error) {
	given := draft{Contents: s.Content}
	defer func() { s.Content.Release(ctx, given.objects, err) }()
	a, err := newAdmission(ctx, &given, r, input, idempotencyKey, limits)
	if err != nil {
		return err
	}
	alone := func() error {
		for {
			if err := s.write(ctx, func(tx transaction) error { return a.admit(ctx, tx) }); !errors.Is(err, errTooClose) {
				return err
			}
		}
	}
	if a.tenantAlone || a.listingAlone || r.Terms.Turn != nil { // A turn waits for its session.
		return alone()
	}
	return s.admissions.do(ctx, a, ways[*admission]{fits: a.fits, together: s.admitAll, alone: alone})
}

func newAdmission(ctx context.Context, given *draft, r *Run, input []byte, idempotencyKey string, limits Concurrency) (_ *admission, err error) {
	r.Status, r.Trust, r.CreatedAt = run.Queued, run.Trust, now()
	r.ID = idAt("run", r.CreatedAt)
	if r.Terms.Metadata = len(r.Metadata) > 0; r.Terms.Metadata {
		given.addJSON(ctx, piece{kind: kindMetadata}, r.Metadata)
	}
	if given.addGiven(ctx, &r.Terms, r.Given, input); given.err != nil {
		return nil, given.err
	}
	key := content.NewKey()
	r.fingerprint, err = key.Fingerprint(r.Given.RequestHash)
	r.added = slices.DeleteFunc(slices.Clone(given.pieces), func(p piece) bool { return p.kind != kindInput && p.kind != kindSettings })
	return &admission{
		Run: r, idempotencyKey: idempotencyKey, limits: limits, key: key, pieces: given.pieces,
		// A child takes turns with its tenant's other waits and the rest of its tree, and a firing with changes to its schedule.
		tenantAlone:  !given.postgres || limits.PerTenant < lanes || r.Given.Caller != nil || r.Tick != nil,
		listingAlone: !given.postgres || limits.PerListing < lanes,
	}, err
}

// admit inserts and counts the run, and then judges it. For most runs that takes one round trip, and the rest another.
func (a *admission) admit(ctx context.Context, tx transaction) error {
	if err := a.lock(ctx, tx); err != nil {
		return err
	}
	place, err := Sessions{tx.records}.join(ctx, tx, a.Run)
	if err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, insertRun(`TRUE`), a.row(place)...); err != nil {
		return err
	}
	found, err := countAndLook(ctx, tx, a)
	switch {
	case err != nil:
		return err
	case !found[0].inserted:
		return ErrExists
	}
	if err := (Schedules{tx.records}).fire(ctx, tx, a.Run); err != nil {
		return err
	}
	if err := a.judge(ctx, tx, found[0], 1); err != nil {
		return err
	}
	if err := a.storeContent(ctx, tx); err != nil {
		return err
	}
	return Trees{tx.records}.adopt(ctx, tx, a.Run)
}

// admitAll admits those of a batch whose locks are free and who are well within their limits.
func (s Runs) admitAll(ctx context.Context, batch []*admission) (admitted []*admission, err error) {
	err = s.writeBatch(ctx, func(tx transaction) error {
		admitted = nil
		// A retry is left out before its conflict can wait for whatever is changing its run.
		const free = `(SELECT 1 FROM runs WHERE tenant = $2 AND idempotency_key = $8) IS NULL
			AND pg_try_advisory_xact_lock_shared($18) AND pg_try_advisory_xact_lock_shared($19) AND pg_try_advisory_xact_lock_shared($20)`
		if _, err := tx.execRows(ctx, insertRun(free), Each(batch, func(a *admission) []any { return append(a.row(0), a.lockKeys()...) })); err != nil {
			return err
		}
		found, err := countAndLook(ctx, tx, batch...)
		if err != nil {
			return err
		}
		var left [][]any
		for i, a := range batch {
			// If this is a second try, the first may have found it too close to a limit. An error of the database's fails the commit too.
			if ofTenant, _ := a.kin(batch); found[i].inserted && !a.tenantAlone && !a.listingAlone && a.judge(ctx, tx, found[i], ofTenant) == nil {
				admitted = append(admitted, a)
			} else {
				left = append(left, []any{a.ID})
				a.count(tx, -1)
			}
		}
		err = tx.store(ctx, `DELETE FROM runs`+usingRows+`WHERE id = $1`, left...)
		for i := 0; i < len(admitted) && err == nil; i++ {
			tx.nextJob()
			err = admitted[i].storeContent(ctx, tx)
		}
		return err
	})
	return admitted, err
}

// fits keeps a batch within what unseen allows for.
func (a *admission) fits(batch []*admission) bool {
	ofTenant, ofListing := a.kin(batch)
	return ofTenant < perBatch(a.limits.PerTenant) && ofListing < perBatch(a.limits.PerListing)
}

// kin counts the runs of a batch that have this one's tenant, and those that have its listing.
func (a *admission) kin(batch []*admission) (ofTenant, ofListing int) {
	for _, other := range batch {
		ofTenant, ofListing = ofTenant+int(flag(other.Tenant == a.Tenant)), ofListing+int(flag(other.Listing == a.Listing))
	}
	return ofTenant, ofListing
}

// insertRun takes the arguments of row.
func insertRun(where string) string {
	return `INSERT INTO runs (id, tenant, publisher, listing, version, trust, status, idempotency_key, request_hash, snapshot, created_at, terms, price, commission, session, place, end_user)
		SELECT $1, $2, $3, $4, $5, $6, $7, NULLIF($8, ''), $9, $10, $11, $12, $13, $14, $15, $16, $17` + fromRows + `WHERE ` + where + `
		ON CONFLICT (tenant, idempotency_key) WHERE idempotency_key IS NOT NULL DO NOTHING`
}

func (a *admission) row(place int64) []any {
	return []any{
		a.ID, a.Tenant, a.Publisher, a.Listing, a.Version, a.Trust, string(a.Status), a.idempotencyKey, a.fingerprint, a.Snapshot, at(a.CreatedAt), document{a.Terms},
		int64(a.Price), int64(a.Commission), a.sessionID(), place, a.UserID,
	}
}

// count adds the run to the tallies, or with a sign of -1 takes it out again.
func (a *admission) count(tx transaction, sign int64) {
	tx.tallies.add(ofTenant(a.Tenant), sign, sign*sizeOf(a.pieces))
	tx.tallies.add(ofListing(a.Listing), sign, 0)
}

func (a *admission) storeContent(ctx context.Context, tx transaction) error {
	c := tx.records.Content
	if err := c.addNewSealed(ctx, tx, runKeyName(a.ID), a.key); err != nil {
		return err
	}
	if err := c.addTags(ctx, tx, a.Run); err != nil {
		return err
	}
	return insertUncounted(ctx, tx, a.ID, a.key, a.pieces)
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
		a.lockKeys()...)
	return err
}

func (a *admission) lockKeys() []any {
	return []any{lockKey("publisher " + a.Publisher), lockKey(ofTenant(a.Tenant)), lockKey(ofListing(a.Listing))}
}
