package vault

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"time"

	"github.com/soukhq/souk/gateway/internal/records"
)

// SharedShelf holds no credentials. It has a mark for each scope whose credential a tenant lets its users' runs have.
const SharedShelf Shelf = "shared-scope"

// Owner is an account, or the end user of that account who has this id.
type Owner struct{ Account, User string }

// ID is what the owner's credentials are stored under.
func (o Owner) ID() string { return cmp.Or(o.User, o.Account) }

// Draw reads the credential for a run: its owner's. For a user who has none it reads the tenant's, but only if that is shared.
func (v *Vault) Draw(ctx context.Context, o Owner, scope string, read func(owner string) (string, error)) (string, error) {
	value, err := read(o.ID())
	if o.User == "" || !errors.Is(err, records.ErrNotFound) {
		return value, err
	}
	if _, err := v.store.Get(ctx, SharedShelf.name(o.Account, scope)); err != nil {
		return "", err
	}
	return read(o.Account)
}

const (
	linkLifetime = 15 * time.Minute
	linkBinding  = "connect-link-1"
)

// ErrUnknownLink means that a link was never issued, or is too old.
var ErrUnknownLink = errors.New("this link has expired, or was not copied whole")

// A Link lets whoever holds it give a user those of Scopes that it still lacks for one version. It is sealed, not stored.
type Link struct {
	Owner
	Listing, Version string
	Scopes           []string
	ExpiresAt        time.Time
}

// SealLink returns a new link's token.
func (v *Vault) SealLink(link Link) (string, error) {
	link.ExpiresAt = time.Now().Add(linkLifetime).Truncate(time.Second)
	plain, err := json.Marshal(link)
	return base64.RawURLEncoding.EncodeToString(v.ring.Seal(plain, linkBinding)), err
}

// OpenLink returns the link of a token, or ErrUnknownLink.
func (v *Vault) OpenLink(token string) (link Link, err error) {
	data, err := base64.RawURLEncoding.DecodeString(token)
	if err == nil {
		data, err = v.ring.Open(data, linkBinding)
	}
	if err != nil || json.Unmarshal(data, &link) != nil || time.Now().After(link.ExpiresAt) {
		return Link{}, ErrUnknownLink
	}
	return link, nil
}
