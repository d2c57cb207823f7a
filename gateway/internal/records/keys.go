package records

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	souk "github.com/soukhq/souk/sdk/go"
)

// ErrKeyEnded means that the key of a request was revoked, or ran out, while the request was being served.
var ErrKeyEnded = errors.New("the key no longer works")

const keyColumns = `id, account, name, roles, created_at, expires_at, revoked_at, mcp_client`

func keyFields(k *souk.Key) []any {
	return []any{&k.ID, &k.Account, &k.Name, document{&k.Roles}, micros{&k.CreatedAt}, micros{&k.ExpiresAt}, micros{&k.RevokedAt}, &k.MCPClient}
}

// LogRoles are those of a key that goes in a URL, and so must do nothing but follow the audit log.
var LogRoles = []souk.Role{souk.RoleWitness, souk.RoleMonitor}

// FollowsLog reports whether a key has one of LogRoles.
func FollowsLog(roles []souk.Role) bool {
	return slices.ContainsFunc(roles, func(role souk.Role) bool { return slices.Contains(LogRoles, role) })
}

// Authenticate finds the working key that a token belongs to.
func (s Keys) Authenticate(ctx context.Context, token string) (*souk.Key, error) {
	return liveKey(ctx, s.lookups, "hash", hashToken(token))
}

// Live finds a key, unless it is revoked or has run out, or its account is disabled.
func (s Keys) Live(ctx context.Context, id string) (*souk.Key, error) {
	return liveKey(ctx, s.reader, "id", id)
}

func liveKey(ctx context.Context, q querier, column string, value any) (*souk.Key, error) {
	return one(ctx, q, keyFields, `SELECT `+keyColumns+` FROM api_keys WHERE `+column+` = $1 AND revoked_at = 0 AND (expires_at = 0 OR expires_at > $2)
		AND NOT `+isDisabled("api_keys.account"), value, at(now()))
}

// Get finds one of an account's keys.
func (s Keys) Get(ctx context.Context, account, id string) (*souk.Key, error) {
	return one(ctx, s.reader, keyFields, `SELECT `+keyColumns+` FROM api_keys WHERE id = $1 AND account = $2`, id, account)
}

// List lists an account's keys, newest first.
func (s Keys) List(ctx context.Context, account string, p Paging) (souk.Page[souk.Key], error) {
	rows, err := all(ctx, s.reader, keyFields,
		`SELECT `+keyColumns+` FROM api_keys WHERE account = $1 AND id < $2 ORDER BY id DESC LIMIT $3`, account, p.before(), p.Limit+1)
	return page(rows, p, func(k souk.Key) string { return k.ID }), err
}

// Create makes an API key. Only the key that it returns holds the token: the database keeps a hash.
func (s Keys) Create(ctx context.Context, by Actor, account, name string, roles []souk.Role) (key *souk.Key, err error) {
	err = s.changeKeys(ctx, by, func(tx transaction) error {
		key, err = addKey(ctx, tx, by, account, name, roles)
		return err
	})
	return key, err
}

// Rotate makes a key like an old one, which then works for the overlap at most.
// It returns ErrNotFound if the old one no longer works.
func (s Keys) Rotate(ctx context.Context, by Actor, id string, overlap time.Duration) (key *souk.Key, err error) {
	err = s.changeKeys(ctx, by, func(tx transaction) error {
		old, err := liveKey(ctx, tx, "id", id)
		if err != nil {
			return err
		}
		if end := now().Add(overlap); old.ExpiresAt.IsZero() || end.Before(old.ExpiresAt) {
			old.ExpiresAt = end
		}
		if _, err := tx.ExecContext(ctx, `UPDATE api_keys SET expires_at = $2 WHERE id = $1`, id, at(old.ExpiresAt)); err != nil {
			return err
		}
		if key, err = addKey(ctx, tx, by, old.Account, old.Name, old.Roles); err != nil {
			return err
		}
		return tx.act(ctx, by, "key.rotate", id, map[string]string{"successor": key.ID, "expires_at": old.ExpiresAt.Format(time.RFC3339)})
	})
	return key, err
}

// Revoke ends a key for good. Revoking it again changes nothing.
func (s Keys) Revoke(ctx context.Context, by Actor, id string) error {
	return s.changeKeys(ctx, by, func(tx transaction) error {
		if changed, err := exec(ctx, tx, `UPDATE api_keys SET revoked_at = $1 WHERE id = $2 AND revoked_at = 0`, at(now()), id); err != nil || changed == 0 {
			return err
		}
		return tx.act(ctx, by, "key.revoke", id, nil)
	})
}

// changeKeys checks the actor's key again, in turn with every revocation. Otherwise a thief
// could hold a request open, and finish it for a new key after the stolen one was revoked.
func (s Keys) changeKeys(ctx context.Context, by Actor, change func(transaction) error) error {
	return s.writeLocked(ctx, "keys", func(tx transaction) error {
		if by.Key != "" {
			if _, err := liveKey(ctx, tx, "id", by.Key); errors.Is(err, ErrNotFound) {
				return ErrKeyEnded
			} else if err != nil {
				return err
			}
		}
		return change(tx)
	})
}

func addKey(ctx context.Context, tx transaction, by Actor, account, name string, roles []souk.Role) (*souk.Key, error) {
	key := &souk.Key{
		ID: NewID("key"), Account: account, Name: name, Roles: roles, CreatedAt: now(),
		Token: "souk_" + strings.ToLower(rand.Text()+rand.Text()),
	}
	_, err := tx.ExecContext(ctx, `INSERT INTO api_keys (id, account, name, roles, hash, created_at) VALUES ($1, $2, $3, $4, $5, $6)`,
		key.ID, account, name, document{roles}, hashToken(key.Token), at(key.CreatedAt))
	if err != nil {
		return nil, err
	}
	if err := checkKeys(ctx, tx, by, account); err != nil {
		return nil, err
	}
	return key, tx.act(ctx, by, "key.create", key.ID, map[string]string{"account": account, "roles": describeRoles(roles)})
}

func describeRoles(roles []souk.Role) string { return strings.Trim(fmt.Sprint(roles), "[]") }

// A token is 260 random bits, so a fast hash with no salt is enough.
func hashToken(token string) []byte {
	sum := sha256.Sum256([]byte(token))
	return sum[:]
}
