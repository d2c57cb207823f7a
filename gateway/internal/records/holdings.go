package records

import (
	"context"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/soukhq/souk/internal/wire"
)

// Holdings are the most that one account may keep. Zero is no limit.
type Holdings struct {
	Keys, Secrets, Versions     int64
	PublisherBytes, TenantBytes int64
	WaitingRuns                 int64
}

// FullError refuses what would pass one of the Holdings. Waiting does not mend it, so it says what does.
type FullError struct{ account, limit, remedy, setting string }

func (e *FullError) Error() string {
	return fmt.Sprintf("%s: %s, or ask the operator to raise gateway.limits.%s", e.Cause(), e.remedy, e.setting)
}

// Cause leaves out the advice.
func (e *FullError) Cause() string { return e.account + " is at its limit of " + e.limit }

// checkCount returns full if a query counts more than limit.
func checkCount(ctx context.Context, q querier, limit int64, full *FullError, query string, args ...any) error {
	if limit == 0 {
		return nil
	}
	count, err := oneValue[int64](ctx, q, query, args...)
	if err == nil && count > limit {
		return full
	}
	return err
}

// checkKeys follows the adding of a key. The gateway's own command line, which has no key, can always make one.
func checkKeys(ctx context.Context, tx transaction, by Actor, account string) error {
	h := tx.holdings
	if by.Key == "" {
		return nil
	}
	return checkCount(ctx, tx, h.Keys, &FullError{account, fmt.Sprint(h.Keys, " working keys"), "end one with `souk key revoke`", "keys"},
		`SELECT COUNT(*) FROM api_keys WHERE account = $1 AND revoked_at = 0 AND (expires_at = 0 OR expires_at > $2)`, account, at(now()))
}

// PutSecret is Put for a credential that an account names itself. One can always be replaced.
func (s Secrets) PutSecret(ctx context.Context, v *Sealed) error {
	limit := s.Holdings.Secrets
	return s.write(ctx, func(tx transaction) error {
		if err := tx.lockOwner(ctx, v.Owner); err != nil {
			return err
		}
		err := checkCount(ctx, tx, limit, &FullError{v.Owner, fmt.Sprint(limit, " credentials"), "remove one with `souk secret delete`", "secrets"},
			`SELECT COUNT(*) + 1 FROM sealed WHERE kind = $1 AND owner = $2 AND NOT EXISTS (SELECT 1 FROM sealed WHERE `+sealedIs+`)`, v.Kind, v.Owner, v.Name)
		if err != nil {
			return err
		}
		return putSealed(ctx, tx, v)
	})
}

// tenantFull refuses a run. Those under way may take a tenant a little past its room.
func tenantFull(tenant string, limit int64) error {
	return &FullError{tenant, humanize.IBytes(uint64(limit)) + " of inputs, files, results, logs and sessions", "free some with `souk erase RUN` or `souk session delete LISTING NAME`", "tenant_storage"}
}

const (
	purgeAdvice = "free an old version with `souk revoke LISTING@VERSION` and then `souk purge LISTING@VERSION`"
	addFile     = `INSERT INTO publisher_files (publisher, listing, version, digest, bytes, lapses_at) VALUES ($1, $2, $3, $4, $5, $6)
		ON CONFLICT (publisher, listing, version, digest) DO UPDATE SET lapses_at = $6`
)

// AdmitUpload makes room for a new version's bundle, which counts for a time if it is never published.
// Its image is not known until it is built, so builds under way may take a publisher past its room.
func (s Bundles) AdmitUpload(ctx context.Context, job wire.BuildJob, bytes int64, lapse time.Duration) error {
	h := s.Holdings
	return s.writeLocked(ctx, "files "+job.Publisher, func(tx transaction) error {
		err := checkCount(ctx, tx, h.Versions, &FullError{job.Publisher, fmt.Sprint(h.Versions, " versions"), purgeAdvice, "versions"},
			`SELECT COUNT(*) + 1 FROM (SELECT listing, version FROM versions WHERE publisher = $1 AND purged_at = 0
				UNION SELECT listing, version FROM builds WHERE publisher = $1 AND ended_at = 0) taken WHERE listing <> $2 OR version <> $3`,
			job.Publisher, job.Listing, job.Version)
		if err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, `DELETE FROM publisher_files WHERE publisher = $1 AND lapses_at > 0 AND lapses_at < $2`, job.Publisher, at(now())); err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, addFile, job.Publisher, job.Listing, job.Version, job.Bundle, bytes, at(now().Add(lapse))); err != nil {
			return err
		}
		return checkCount(ctx, tx, h.PublisherBytes,
			&FullError{job.Publisher, humanize.IBytes(uint64(h.PublisherBytes)) + " of bundles and images", purgeAdvice, "publisher_storage"},
			`SELECT CAST(SUM(bytes) AS BIGINT) FROM (SELECT MAX(bytes) AS bytes FROM publisher_files WHERE publisher = $1 GROUP BY digest) files`, job.Publisher)
	})
}

// Uncounted is a snapshot whose files do not count against its publisher yet.
type Uncounted struct {
	Publisher, Listing, Version, Bundle, Snapshot string
	Layers                                        wire.Layers
}

// Uncounted lists those of a publisher.
func (s Bundles) Uncounted(ctx context.Context, publisher string) ([]Uncounted, error) {
	return all(ctx, s.reader, func(u *Uncounted) []any {
		return []any{&u.Publisher, &u.Listing, &u.Version, &u.Bundle, &u.Snapshot, document{&u.Layers}}
	}, `SELECT v.publisher, v.listing, v.version, v.bundle, s.digest, v.layers FROM versions v JOIN snapshots s ON s.listing = v.listing AND s.version = v.version
		WHERE v.publisher = $1 AND v.purged_at = 0 AND NOT EXISTS (SELECT 1 FROM publisher_files f
			WHERE f.publisher = v.publisher AND f.listing = v.listing AND f.version = v.version AND f.digest = s.digest)`, publisher)
}

// CountFiles charges a publisher for a snapshot's files, given as sizes by digest, and for its bundle, until the version is purged.
func (s Bundles) CountFiles(ctx context.Context, u Uncounted, sizes map[string]int64) error {
	sizes[u.Snapshot], sizes[u.Bundle] = 0, 0 // The first marks it as counted. The second has its size from the upload.
	return s.writeLocked(ctx, "files "+u.Publisher, func(tx transaction) error {
		if v, err := findVersion(ctx, tx, u.Listing, u.Version); err != nil || v.Purged {
			return err
		}
		for digest, bytes := range sizes {
			if _, err := tx.ExecContext(ctx, addFile, u.Publisher, u.Listing, u.Version, digest, bytes, at(time.Time{})); err != nil {
				return err
			}
		}
		return nil
	})
}

// uncountFiles frees the room of a purged version, and of its listing's failed uploads, which the purge deletes too.
func uncountFiles(ctx context.Context, tx transaction, v *Version) error {
	if err := tx.lock(ctx, "files "+v.Publisher); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, `DELETE FROM publisher_files WHERE publisher = $1 AND listing = $2 AND (version = $3 OR lapses_at > 0
		AND digest NOT IN (SELECT bundle FROM builds WHERE listing = $2 AND (ended_at = 0 OR status = 'succeeded')))`, v.Publisher, v.Listing, v.Version)
	return err
}
