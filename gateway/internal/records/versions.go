package records

import (
	"context"
	"fmt"
	"time"

	"github.com/soukhq/souk/internal/machine/vm"
	"github.com/soukhq/souk/internal/wire"
	"github.com/soukhq/souk/manifests"
	souk "github.com/soukhq/souk/sdk/go"
)

// Version is a published version of a listing. What it runs and asks for never changes.
type Version struct {
	id                          string
	Publisher, Listing, Version string
	Bundle, Digest              string
	// Snapshot and Build are those that published it.
	Snapshot, Build string
	CreatedAt       time.Time
	Layers          wire.Layers
	Manifest        *manifests.Manifest
	InputSchema     []byte
	OutputSchema    []byte
	// KeepsSessions is false if its first image was made before there were any.
	KeepsSessions       bool
	Review              souk.ReviewStatus
	Decision            Decision
	RolledBack, Revoked bool
	// Purged means that its files are deleted, or are to be.
	Purged bool
	// permissions is equal for versions that ask for the same.
	permissions string
	precedence  string
}

// String is "publisher/name@version".
func (v *Version) String() string { return v.Listing + "@" + v.Version }

// Public is the version as the API shows it.
func (v *Version) Public(state souk.VersionState) souk.Listing {
	return souk.Listing{
		Name: v.Listing, Version: v.Version, Publisher: v.Publisher, Description: v.Manifest.Description,
		Digest: v.Digest, SnapshotDigest: v.Snapshot, InputSchema: v.InputSchema, OutputSchema: v.OutputSchema, CreatedAt: v.CreatedAt,
		Permissions: v.Manifest.Permissions(), Settings: v.Manifest.ListSettings(), State: state,
		Review: v.Review, RolledBack: v.RolledBack, Revoked: v.Revoked, Purged: v.Purged,
	}
}

// Snapshot is a version's image for one kind of host.
type Snapshot struct {
	Digest string
	Needs  vm.Identity
}

const publishedColumns = `id, publisher, listing, version, bundle, digest, snapshot, build, created_at, layers, manifest`

var (
	revoked        = revokedBy("versions.publisher", "versions.listing", "versions.version") + ` IS NOT NULL`
	standing       = `, keeps_sessions > 0, permissions, precedence, review, decision, rolled_back > 0, purged_at > 0, ` + revoked
	versionColumns = publishedColumns + `, input_schema, output_schema` + standing
	// briefVersionColumns keep strangers' schemas, of up to 1 MiB each, out of lists.
	briefVersionColumns = publishedColumns + `, NULL, NULL` + standing
)

func versionFields(v *Version) []any {
	return []any{
		&v.id, &v.Publisher, &v.Listing, &v.Version, &v.Bundle, &v.Digest, &v.Snapshot, &v.Build,
		micros{&v.CreatedAt}, document{&v.Layers}, document{&v.Manifest}, &v.InputSchema, &v.OutputSchema, &v.KeepsSessions,
		&v.permissions, &v.precedence, &v.Review, document{&v.Decision}, &v.RolledBack, &v.Purged, &v.Revoked,
	}
}

// Immutable tells a publisher why other files cannot have a version that is taken.
func Immutable(listing, version string) string {
	return fmt.Sprintf("%s@%s is already published from different files, and versions are immutable: change the version in %s",
		listing, version, manifests.FileName)
}

// publish makes a successful build runnable. Of builds that race for a version the
// first to end wins: another of the same bundle gets its digests, and any other fails.
func publish(ctx context.Context, tx transaction, build *Build, policy ReviewPolicy) error {
	job, result := build.Job, &build.Result
	if job.Layers == nil {
		if err := tx.lock(ctx, releasesLock(job.Listing)); err != nil {
			return err
		}
		id, err := nextVersionID(ctx, tx, job.Listing)
		if err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, `INSERT INTO versions (`+publishedColumns+`, input_schema, output_schema, keeps_sessions)
			SELECT $2, publisher, listing, version, bundle, $3, $4, id, $5, $6, manifest, input_schema, output_schema, 1 FROM builds WHERE id = $1 ON CONFLICT DO NOTHING`,
			job.Build, id, result.Digest, result.SnapshotDigest, at(build.EndedAt), document{result.Layers})
		if err != nil {
			return err
		}
	}
	version, err := findVersion(ctx, tx, job.Listing, job.Version)
	if err != nil {
		return err
	}
	if version.Build == job.Build {
		if err := rank(ctx, tx, version); err != nil {
			return err
		}
		if err := beginReview(ctx, tx, version, policy); err != nil {
			return err
		}
	}
	switch {
	case version.Bundle != job.Bundle:
		result.Error = Immutable(job.Listing, job.Version)
	case job.Layers == nil && version.Build != job.Build:
		result.Digest, result.SnapshotDigest = version.Digest, version.Snapshot
	case result.Digest != version.Digest:
		result.Error = fmt.Sprintf("the new snapshot is of %s, and the published version is %s", result.Digest, version.Digest)
	case job.Needs != nil && job.Needs.CanRestore(result.Identity) != nil:
		result.Error = fmt.Sprintf("the new snapshot is for %s, not for %s", result.Identity, job.Needs)
	default:
		_, err = tx.ExecContext(ctx, `INSERT INTO snapshots (listing, version, target, digest, needs) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING`,
			job.Listing, job.Version, wire.BuildKey(&result.Identity), result.SnapshotDigest, document{result.Identity})
	}
	return err
}

// nextVersionID needs releasesLock. A listing's versions were published in the order of their ids.
func nextVersionID(ctx context.Context, tx transaction, listing string) (string, error) {
	last, err := oneValue[string](ctx, tx, `SELECT COALESCE(MAX(id), '') FROM versions WHERE listing = $1`, listing)
	if err != nil {
		return "", err
	}
	return idAfter("version", last)
}

// Get finds a version of a listing, or if version is empty its publisher's own: the highest
// release that is not rolled back, whatever its review and even if it is revoked, or failing that the highest pre-release.
func (s Versions) Get(ctx context.Context, listing, version string) (*Version, error) {
	return findVersion(ctx, s.lookups, listing, version)
}

func findVersion(ctx context.Context, q querier, listing, version string) (*Version, error) {
	if version == "" {
		return one(ctx, q, versionFields, `SELECT `+versionColumns+` FROM versions WHERE id = `+ownVersion("$1"), listing)
	}
	return one(ctx, q, versionFields, `SELECT `+versionColumns+` FROM versions WHERE listing = $1 AND version = $2`, listing, version)
}

// ownVersion is the SQL for the id of the version that stands for a listing, which is SQL too.
func ownVersion(listing string) string {
	return `(SELECT id FROM versions own WHERE own.listing = ` + listing + ` AND rolled_back = 0 ORDER BY prerelease, precedence DESC LIMIT 1)`
}

// List lists a listing's versions, highest first: those with one status of review, unless that is empty.
func (s Versions) List(ctx context.Context, listing string, review souk.ReviewStatus, p Paging) (souk.Page[Version], error) {
	rows, err := all(ctx, s.reader, versionFields,
		`SELECT `+versionColumns+` FROM versions WHERE listing = $1 AND precedence < $2 AND $3 IN ('', review) ORDER BY precedence DESC LIMIT $4`,
		listing, p.before(), string(review), p.Limit+1)
	return page(rows, p, func(v Version) string { return v.precedence }), err
}

// Listings lists, by name, what Get finds of each listing: a publisher's, or everyone's if publisher is empty.
func (s Versions) Listings(ctx context.Context, publisher string, p Paging) (souk.Page[Version], error) {
	c := conditions{terms: []string{`id = ` + ownVersion("versions.listing")}}
	c.add("publisher =", publisher)
	c.add("listing >", p.Cursor)
	query := `SELECT ` + versionColumns + ` FROM versions` + c.where() + ` ORDER BY listing LIMIT ` + c.bind(p.Limit+1)
	rows, err := all(ctx, s.reader, versionFields, query, c.args...)
	return page(rows, p, func(v Version) string { return v.Listing }), err
}

// Snapshots lists a version's images.
func (s Versions) Snapshots(ctx context.Context, v *Version) ([]Snapshot, error) {
	return all(ctx, s.reader, func(s *Snapshot) []any { return []any{&s.Digest, document{&s.Needs}} },
		`SELECT digest, needs FROM snapshots WHERE listing = $1 AND version = $2 ORDER BY target`, v.Listing, v.Version)
}

// Roots lists the digests of the bundles and images that must be kept.
func (s Versions) Roots(ctx context.Context) (bundles, images []string, err error) {
	// Builds are read first: one that ends meanwhile is then found as a version.
	if bundles, err = all(ctx, s.reader, scalar[string], `SELECT bundle FROM builds WHERE ended_at = 0`); err != nil {
		return nil, nil, err
	}
	versions, err := all(ctx, s.reader, func(v *Version) []any { return []any{&v.Bundle, document{&v.Layers}} }, `SELECT bundle, layers FROM versions WHERE purged_at = 0`)
	if err != nil {
		return nil, nil, err
	}
	if images, err = all(ctx, s.reader, scalar[string], `SELECT snapshots.digest FROM snapshots JOIN versions USING (listing, version)
		WHERE purged_at = 0 OR emptied_at = 0 AND `+neededAsEvidence); err != nil {
		return nil, nil, err
	}
	for _, v := range versions {
		bundles = append(bundles, v.Bundle)
		for _, layer := range []string{v.Layers.Base, v.Layers.Toolchain, v.Layers.Packages, v.Layers.Deps, v.Layers.Code, v.Layers.Cache} {
			if layer != "" {
				images = append(images, layer)
			}
		}
	}
	return bundles, images, nil
}

// WhyRevoked returns the *RevokedError of a version that was read as revoked, even if that has been lifted since.
func (s Versions) WhyRevoked(ctx context.Context, v *Version) error {
	revocation, err := one(ctx, s.reader, revocationFields, `SELECT `+revocationColumns+` FROM revocations
		WHERE publisher = $1 AND listing IN ('', $2) AND version IN ('', $3) ORDER BY lifted_at > 0, lifted_at DESC, id LIMIT 1`, v.Publisher, v.Listing, v.Version)
	if err != nil {
		return err
	}
	return &RevokedError{*revocation}
}
