package records

import (
	"context"
	"time"

	souk "github.com/soukhq/souk/sdk/go"
)

// Delegate makes the key that stands for a tenant's consent to an MCP client, so that it is listed, counted, revoked and
// logged as any key is. Nobody learns its token. grant gives the value that the client's own tokens are checked against.
func (s Keys) Delegate(ctx context.Context, by Actor, name, client string, until time.Time, grant func(key string) *Sealed) (id string, err error) {
	err = s.changeKeys(ctx, by, func(tx transaction) error {
		key, err := addKey(ctx, tx, by, by.Account, name, []souk.Role{souk.RoleInvoke})
		if err != nil {
			return err
		}
		id = key.ID
		if _, err := tx.ExecContext(ctx, `UPDATE api_keys SET mcp_client = $2, expires_at = $3 WHERE id = $1`, id, client, at(until)); err != nil {
			return err
		}
		value := grant(id)
		value.ExpiresAt = until
		return putSealed(ctx, tx, value)
	})
	return id, err
}

// Prolong moves the end of such a key, and replaces its grant's data. It returns ErrChanged if that has changed since it was read.
func (s Keys) Prolong(ctx context.Context, id string, until time.Time, grant *Sealed, data []byte) error {
	return s.write(ctx, func(tx transaction) error {
		err := change(ctx, tx, ErrChanged, `UPDATE sealed SET data = $4, revision = $5, updated_at = $6, expires_at = $7 WHERE `+sealedIs+` AND revision = $8`,
			grant.Kind, grant.Owner, grant.Name, data, NewID("rev"), at(now()), at(until), grant.Revision)
		if err == nil {
			_, err = tx.ExecContext(ctx, `UPDATE api_keys SET expires_at = $2 WHERE id = $1`, id, at(until))
		}
		return err
	})
}
