package records

import (
	"context"

	souk "github.com/soukhq/souk/sdk/go"
)

// offered holds for the versions that reach other accounts without being named.
const offered = `review = 'approved' AND rolled_back = 0 AND prerelease = 0`

// released holds for those of them that can be installed.
var released = offered + ` AND NOT ` + revoked

// releasesLock keeps a listing's catalog version as it is while a decision is made on it.
func releasesLock(listing string) string { return "releases " + listing }

// highest is the SQL for a column of the highest version for which a condition holds.
func highest(column, condition string) string {
	return `(SELECT ` + column + ` FROM versions WHERE ` + condition + ` ORDER BY precedence DESC LIMIT 1)`
}

// selectHighest is the SQL for all of that version. Its inner query reads only an index, however many versions it passes over.
func selectHighest(condition string) string {
	return `SELECT ` + versionColumns + ` FROM versions WHERE id = ` + highest("id", condition)
}

// Released finds a listing's version in the catalog: the highest release that is approved, not rolled back and not revoked.
func (s Versions) Released(ctx context.Context, listing string) (*Version, error) {
	return findReleased(ctx, s.reader, listing)
}

func findReleased(ctx context.Context, q querier, listing string) (*Version, error) {
	return one(ctx, q, versionFields, selectHighest(`listing = $1 AND `+released), listing)
}

// Catalog lists the released version of each listing, by name, without input schemas.
func (s Versions) Catalog(ctx context.Context, p Paging) (souk.Page[Version], error) {
	rows, err := all(ctx, s.reader, versionFields, `SELECT `+briefVersionColumns+` FROM versions WHERE (listing, precedence) IN
		(SELECT listing, MAX(precedence) FROM versions WHERE `+released+` AND listing > $1 GROUP BY listing ORDER BY listing LIMIT $2) ORDER BY listing`, p.Cursor, p.Limit+1)
	return page(rows, p, func(v Version) string { return v.Listing }), err
}

// Followed finds the highest release that an install may be moved to, passing over those that ask for the same as one of unlike.
//
// Only a rollback moves an install down. So the release is not below the agreed version or, if that is rolled back, below the
// one that it had replaced. And it may be revoked: a revocation is passed over only by those who have agreed since.
func (s Versions) Followed(ctx context.Context, i *Install, unlike ...*Version) (*Version, error) {
	query, args := followedQuery(i, unlike)
	return one(ctx, s.lookups, versionFields, query, args...)
}

func followedQuery(i *Install, unlike []*Version) (string, []any) {
	var c conditions
	candidate := `listing = ` + c.bind(i.Listing) + ` AND ` + offered + ` AND NOT EXISTS (SELECT 1 FROM revocations r
		WHERE r.lifted_at = 0 AND r.publisher = versions.publisher AND r.listing = versions.listing AND r.version = versions.version
		AND r.created_at <= ` + c.bind(at(i.AgreedAt)) + `)`
	floor := c.bind(i.agreed.precedence)
	if i.agreed.RolledBack {
		floor = `COALESCE(` + highest("precedence", candidate+` AND precedence < `+floor+` AND id < `+c.bind(i.agreed.id)) + `, '')`
	}
	condition := candidate + ` AND precedence >= ` + floor
	for _, v := range unlike {
		condition += ` AND permissions <> ` + c.bind(v.permissions)
	}
	return selectHighest(condition), c.args
}

// KeepsPrerelease reports whether the install names a pre-release that nothing has replaced, given its listing's highest version.
func (i *Install) KeepsPrerelease(highest *Version) bool {
	return highest.Prerelease() || !i.agreed.RolledBack && i.agreed.Above(highest)
}

// Standing is what a listing's versions are measured against.
type Standing struct {
	// current is the precedence of the catalog's version, and head that of the highest release that
	// is not rolled back: among the approved, if there are any, and whether or not it is revoked.
	current, head string
	approved      bool
}

// Standing reads a listing's.
func (s Versions) Standing(ctx context.Context, listing string) (*Standing, error) {
	return findStanding(ctx, s.reader, listing)
}

func findStanding(ctx context.Context, q querier, listing string) (*Standing, error) {
	approved := highest("precedence", `listing = $1 AND `+offered)
	return one(ctx, q, func(s *Standing) []any { return []any{&s.current, &s.head, &s.approved} }, `SELECT
		COALESCE(`+highest("precedence", `listing = $1 AND `+released)+`, ''),
		COALESCE(`+approved+`, `+highest("precedence", `listing = $1 AND rolled_back = 0 AND prerelease = 0`)+`, ''),
		`+approved+` IS NOT NULL`, listing)
}

// State says where one of the listing's versions stands.
func (s *Standing) State(v *Version) souk.VersionState {
	switch {
	case v.Revoked:
		return souk.VersionRevoked
	case v.Review == souk.ReviewRejected:
		return souk.VersionRejected
	case v.RolledBack:
		return souk.VersionRolledBack
	case v.Review == souk.ReviewPending:
		return souk.VersionPending
	case v.Prerelease():
		return souk.VersionPrerelease
	case v.precedence == s.current:
		return souk.VersionCurrent
	}
	return souk.VersionSuperseded
}
