package records

import (
	"context"
	"errors"
	"time"

	"github.com/soukhq/souk/manifests"
	souk "github.com/soukhq/souk/sdk/go"
)

var (
	// ErrNotRevoked refuses to purge a version that can still run.
	ErrNotRevoked = errors.New("the version is not revoked")
	// ErrPurged refuses to let a purged version run again.
	ErrPurged = errors.New("the version's files were purged")
)

// neededAsEvidence is the SQL for whether a row of versions has a run that is kept, or yet may be. A kept
// machine is only its difference from the snapshot, so a publisher could otherwise destroy the evidence against it.
var neededAsEvidence = `(EXISTS (SELECT 1 FROM runs r WHERE r.listing = versions.listing AND r.` + isUnfinished + ` AND r.version || '' = versions.version)
	OR EXISTS (SELECT 1 FROM evidence e WHERE e.listing = versions.listing AND e.version = versions.version AND e.state IN ('capturing', 'kept', 'partial')))`

// Purge gives up a revoked version's files, and keeps it revoked for good. Repeating it changes nothing.
func (s Bundles) Purge(ctx context.Context, by Actor, v *Version) error {
	return s.writeLocked(ctx, "publisher "+v.Publisher, func(tx transaction) error {
		switch current, err := findVersion(ctx, tx, v.Listing, v.Version); {
		case err != nil || current.Purged:
			return err
		case !current.Revoked:
			return ErrNotRevoked
		}
		if _, err := tx.ExecContext(ctx, `UPDATE versions SET purged_at = $2 WHERE id = $1`, v.id, at(now())); err != nil {
			return err
		}
		if err := keepRevoked(ctx, tx, v, now()); err != nil {
			return err
		}
		if err := uncountFiles(ctx, tx, v); err != nil {
			return err
		}
		if err := eraseBuildLogs(ctx, tx, v); err != nil {
			return err
		}
		return tx.act(ctx, by, "version.purge", v.String(), nil)
	})
}

// keepRevoked sees to it that a purged version has a revocation of its own, which outlasts any wider one.
func keepRevoked(ctx context.Context, tx transaction, v *Version, since time.Time) error {
	// The update changes nothing: it makes a Lift of the same row wait for this transaction.
	_, err := tx.ExecContext(ctx, `INSERT INTO revocations (id, publisher, listing, version, reason, account, created_at) VALUES ($1, $2, $3, $4, $5, $6, $7)
		ON CONFLICT (publisher, listing, version) WHERE lifted_at = 0 DO UPDATE SET lifted_at = 0`,
		NewID("revocation"), v.Publisher, v.Listing, v.Version, "its files were purged", souk.ByPublisherItself, at(since))
	return err
}

// afterLift keeps a purged version from running. The operator's revocation of one can still be
// lifted, since while it stands every new version of the listing waits for review.
func afterLift(ctx context.Context, tx transaction, r *souk.Revocation) error {
	if r.Version == "" {
		return nil
	}
	v, err := findVersion(ctx, tx, r.Listing, r.Version)
	switch {
	case errors.Is(err, ErrNotFound), err == nil && !v.Purged:
		return nil
	case err != nil:
		return err
	case r.By == souk.ByPublisherItself:
		return ErrPurged
	}
	return keepRevoked(ctx, tx, v, r.CreatedAt) // A later time would put back on it the tenants who have left: see Followed.
}

// eraseBuildLogs erases what a version's builds printed, the failed ones' too.
func eraseBuildLogs(ctx context.Context, tx transaction, v *Version) error {
	builds, err := all(ctx, tx, buildFields, `SELECT `+buildColumns+` FROM builds WHERE listing = $1 AND version = $2 AND ended_at > 0`, v.Listing, v.Version)
	if err != nil {
		return err
	}
	for _, build := range builds {
		if build.Result.Warnings, build.Result.Hosts = nil, nil; build.Result.Error != "" {
			build.Result.Error = "its error was erased when the version was purged"
		}
		if _, err := tx.ExecContext(ctx, `UPDATE builds SET result = $2 WHERE id = $1`, build.Job.Build, document{build.Result}); err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, `DELETE FROM build_events WHERE build = $1`, build.Job.Build); err != nil {
			return err
		}
	}
	return nil
}

// Purging is a purged version whose files may still be stored.
type Purging struct {
	Version
	NeededAsEvidence bool
}

// Purging lists the purges that are not finished.
func (s Bundles) Purging(ctx context.Context) ([]Purging, error) {
	return all(ctx, s.reader, func(p *Purging) []any { return append(versionFields(&p.Version), &p.NeededAsEvidence) },
		`SELECT `+briefVersionColumns+`, `+neededAsEvidence+` FROM versions WHERE purged_at > 0 AND emptied_at = 0`)
}

// Settled lists those that were uploaded for a listing, and that no build is working on.
func (s Bundles) Settled(ctx context.Context, listing string) ([]string, error) {
	return all(ctx, s.reader, scalar[string],
		`SELECT DISTINCT bundle FROM builds WHERE listing = $1 AND bundle NOT IN (SELECT bundle FROM builds WHERE ended_at = 0)`, listing)
}

// FinishPurge notes that a version's files are gone. Of its manifest it keeps what tenants agreed to, which their installs refer to.
func (s Bundles) FinishPurge(ctx context.Context, v *Version) error {
	m := v.Manifest
	agreed := manifests.Manifest{
		Name: m.Name, Version: m.Version, Description: m.Description, Scopes: m.Scopes, PublisherSecrets: m.PublisherSecrets,
		Connections: m.Connections, Settings: m.Settings, Egress: m.Egress, Limits: m.Limits, Price: m.Price, RunToken: m.RunToken,
	}
	err := s.write(ctx, func(tx transaction) error {
		if _, err := tx.ExecContext(ctx, `UPDATE versions SET emptied_at = $2, manifest = $3, input_schema = NULL, output_schema = NULL WHERE id = $1`, v.id, at(now()), document{agreed}); err != nil {
			return err
		}
		return eraseBuildLogs(ctx, tx, v)
	})
	s.noteErasure()
	return errors.Join(err, s.wipeErased(ctx))
}

// OwnEvidence lists the kept runs of a version whose tenant is its publisher.
func (s Bundles) OwnEvidence(ctx context.Context, v *Version) ([]string, error) {
	return all(ctx, s.reader, scalar[string],
		`SELECT run FROM evidence WHERE tenant = $1 AND listing = $2 AND version = $3 AND state IN ('capturing', 'kept', 'partial')`, v.Publisher, v.Listing, v.Version)
}
