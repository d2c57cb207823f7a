package records

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/soukhq/souk/gateway/internal/content"
	souk "github.com/soukhq/souk/sdk/go"
)

// Users is the tenants' end users. It needs Unlock.
//
// A user's name is its tenant's personal data, so it is stored once, sealed. Everything else has the user's id, which
// is also the owner of its sealed values. A name that is used again after a deletion gets a new id, and nothing of the old.
type Users struct{ *database }

// MaxUsers is how many users a tenant may have.
const MaxUsers = 1_000_000

// userKind begins a user's id. No account's name has a dot, so neither can own the other's sealed values.
const userKind = "end.user"

// Nobody stands for the id of a user that does not exist. It selects nothing, where an empty id would select the tenant's own.
const Nobody = userKind + "_none"

// Why nothing can be done for a user.
var (
	ErrUserDeleted  = errors.New("the user has been deleted")
	ErrTooManyUsers = errors.New("a tenant may have 1,000,000 users")
)

func userName(id string) SealedName { return SealedName{Kind: "user-name", Owner: id} }

// tag returns ErrNotFound for a tenant that has never had a user. No metadata has an empty key.
func (s Users) tag(ctx context.Context, q querier, tenant, name string) (string, error) {
	tags, err := s.Content.tagsOf(ctx, q, tenant, map[string]string{"": name})
	if err != nil {
		return "", err
	}
	return tags[0], nil
}

const userWithTag = `SELECT id FROM users WHERE tenant = $1 AND tag = $2 AND tag <> ''`

// Find returns the id of a tenant's user, or Nobody. An empty name has an empty id.
func (s Users) Find(ctx context.Context, tenant, name string) (id string, err error) {
	if name == "" {
		return "", nil
	}
	tag, err := s.tag(ctx, s.lookups, tenant, name)
	if err == nil {
		id, err = oneValue[string](ctx, s.lookups, userWithTag, tenant, tag)
	}
	if errors.Is(err, ErrNotFound) {
		return Nobody, nil
	}
	return id, err
}

// Ensure is Find, but adds a user who is new.
func (s Users) Ensure(ctx context.Context, tenant, name string) (id string, err error) {
	if id, err = s.Find(ctx, tenant, name); err != nil || id != Nobody {
		return id, err
	}
	err = s.writeLocked(ctx, "users "+tenant, func(tx transaction) error {
		id, err = s.add(ctx, tx, tenant, name)
		return err
	})
	return id, err
}

func (s Users) add(ctx context.Context, tx transaction, tenant, name string) (string, error) {
	if err := s.Content.addSealed(ctx, tx, tagKeyName(tenant), content.NewKey()); err != nil {
		return "", err
	}
	tag, err := s.tag(ctx, tx, tenant, name)
	if err != nil {
		return "", err
	}
	if id, err := oneValue[string](ctx, tx, userWithTag, tenant, tag); !errors.Is(err, ErrNotFound) {
		return id, err
	}
	if err := change(ctx, tx, ErrTooManyUsers, `UPDATE accounts SET users = users + 1 WHERE name = $1 AND users < $2`, tenant, MaxUsers); err != nil {
		return "", err
	}
	id := NewID(userKind)
	if _, err := tx.ExecContext(ctx, `INSERT INTO users (id, tenant, tag, created_at) VALUES ($1, $2, $3, $4)`, id, tenant, tag, at(now())); err != nil {
		return "", err
	}
	return id, s.Content.addSealed(ctx, tx, userName(id), []byte(name))
}

// checkUser returns ErrUserDeleted if an owner is a user who is gone. The caller holds a lock that a deletion takes.
func checkUser(ctx context.Context, q querier, owner string) error {
	if !strings.HasPrefix(owner, userKind) {
		return nil
	}
	live, err := oneValue[bool](ctx, q, `SELECT EXISTS (SELECT 1 FROM users WHERE id = $1 AND tag <> '')`, owner)
	if err == nil && !live {
		return ErrUserDeleted
	}
	return err
}

// lockOwner comes before a value is sealed for an account or a user.
func (tx transaction) lockOwner(ctx context.Context, owner string) error {
	if err := tx.lock(ctx, "sealed "+owner); err != nil {
		return err
	}
	return checkUser(ctx, tx, owner)
}

// Name returns a user's name, or ErrUserDeleted.
func (s Users) Name(ctx context.Context, id string) (string, error) {
	names, err := s.names(ctx, []string{id})
	if err == nil && id != "" && names[id] == "" {
		err = ErrUserDeleted
	}
	return names[id], err
}

// names leaves out the users that were deleted.
func (s Users) names(ctx context.Context, ids []string) (map[string]string, error) {
	names := map[string]string{}
	for some := range slices.Chunk(slices.DeleteFunc(ids, func(id string) bool { return id == "" }), 500) {
		c := conditions{terms: []string{"kind = $1"}, args: []any{userName("").Kind}}
		c.in("owner", some)
		found, err := all(ctx, s.reader, func(v *Sealed) []any { return []any{&v.Owner, &v.Data} }, `SELECT owner, data FROM sealed`+c.where(), c.args...)
		if err != nil {
			return nil, err
		}
		for _, v := range found {
			name, err := s.Content.open(userName(v.Owner), v.Data)
			if err != nil {
				return nil, err
			}
			names[v.Owner] = string(name)
		}
	}
	return names, nil
}

// nameUsers gives rows their users' names. fields returns a row's user, and where the name goes.
func nameUsers[T any](ctx context.Context, db *database, rows []T, fields func(*T) (id string, name *string)) error {
	ids := map[string]bool{}
	for i := range rows {
		if id, _ := fields(&rows[i]); id != "" {
			ids[id] = true
		}
	}
	if len(ids) == 0 {
		return nil
	}
	names, err := Users{db}.names(ctx, slices.Collect(maps.Keys(ids)))
	for i := range rows {
		id, name := fields(&rows[i])
		*name = names[id]
	}
	return err
}

// Any reports whether a tenant has a user.
func (s Users) Any(ctx context.Context, tenant string) (bool, error) {
	return oneValue[bool](ctx, s.reader, `SELECT users > 0 FROM accounts WHERE name = $1`, tenant)
}

// User is one of a tenant's.
type User struct {
	ID, Name  string
	CreatedAt time.Time
}

// List lists a tenant's users, newest first.
func (s Users) List(ctx context.Context, tenant string, p Paging) (souk.Page[User], error) {
	users, err := all(ctx, s.reader, func(u *User) []any { return []any{&u.ID, micros{&u.CreatedAt}} },
		`SELECT id, created_at FROM users WHERE tenant = $1 AND id < $2 AND erase_at = 0 ORDER BY id DESC LIMIT $3`, tenant, p.before(), p.Limit+1)
	if err == nil {
		err = nameUsers(ctx, s.database, users, func(u *User) (string, *string) { return u.ID, &u.Name })
	}
	return page(users, p, func(u User) string { return u.ID }), err
}

// ofUser keeps the rows of a user, if one is given, in the words of the partial indexes.
func (c *conditions) ofUser(id string) {
	c.add("end_user <> '' AND end_user =", id)
}
