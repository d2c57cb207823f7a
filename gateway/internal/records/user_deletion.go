package records

import (
	"context"
	"errors"
	"time"
)

// userKinds are the kinds of sealed value that a user can own, besides OAuth grants.
const userKinds = `('user-name', 'secret', '` + kindVouched + `')`

// revocationPatience is how long a deleted user's grant is kept for a provider that fails to revoke it.
const revocationPatience = 24 * time.Hour

// DeletedUser is one whose runs are yet to be erased.
type DeletedUser struct {
	ID string
	By Actor
}

// Delete destroys all that is a user's but its runs, which it leaves due for erasure, and its grants, due for revocation.
// It holds the locks that admit a run, a schedule and a credential, so each of those is either caught or refused.
func (s Users) Delete(ctx context.Context, by Actor, id string) error {
	defer s.noteErasure()
	return s.writeLocked(ctx, "tenant "+by.Account, func(tx transaction) error {
		if err := deleteUser(ctx, tx, DeletedUser{id, by}); err != nil {
			return err
		}
		// A restore from an earlier backup then deletes it again.
		return tx.act(ctx, by, "user.delete", id, nil)
	})
}

func deleteUser(ctx context.Context, tx transaction, u DeletedUser) error {
	if err := tx.lock(ctx, "sealed "+u.ID); err != nil {
		return err
	}
	tenant, err := oneValue[string](ctx, tx, `UPDATE users SET tag = '', deleted_by = $2, erase_at = $3 WHERE id = $1 AND erase_at = 0 RETURNING tenant`, u.ID, u.By.Key, at(now()))
	if err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, `UPDATE accounts SET users = users - 1 WHERE name = $1`, tenant); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, dropUsersValues, u.ID); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, `UPDATE sealed SET expires_at = $2 WHERE kind = 'oauth-grant' AND owner = $1`, u.ID, at(now().Add(revocationPatience))); err != nil {
		return err
	}
	if _, err := dropSchedules(ctx, tx, isUsers, u.ID); err != nil {
		return err
	}
	return dropSessions(ctx, tx, `tenant = $1 AND end_user = $2`, tenant, u.ID)
}

const (
	isUsers         = `end_user <> '' AND end_user = $1`
	dropUsersValues = `DELETE FROM sealed WHERE kind IN ` + userKinds + ` AND owner = $1`
	usersRuns       = `SELECT id FROM runs WHERE ` + isUsers + ` AND id > $2 AND ($3 = 0 OR ended_at = 0) ORDER BY id LIMIT 200`
)

// AbandonedGrants lists some of the deleted users' OAuth grants that no gateway holds.
func (s Secrets) AbandonedGrants(ctx context.Context) ([]Sealed, error) {
	return all(ctx, s.reader, sealedFields, `SELECT `+sealedColumns+` FROM sealed WHERE kind = 'oauth-grant' AND expires_at > 0 AND held_until < $1 LIMIT 100`, at(now()))
}

// Wipe deletes a value, and has Sweep clear the old pages that hold it.
func (s Secrets) Wipe(ctx context.Context, n SealedName) error {
	defer s.noteErasure()
	return deleteSealed(ctx, s.writer, n)
}

// ToErase lists some of the deleted users whose runs it is time to look at.
func (s Users) ToErase(ctx context.Context) ([]DeletedUser, error) {
	return all(ctx, s.reader, func(u *DeletedUser) []any { return []any{&u.ID, &u.By.Account, &u.By.Key} },
		`SELECT id, tenant, deleted_by FROM users WHERE erase_at > 0 AND erase_at <= $1 ORDER BY erase_at LIMIT 500`, at(now()))
}

// EachRun calls fn with a user's runs, oldest first, or with only those that are unfinished.
func (s Users) EachRun(ctx context.Context, user string, unfinished bool, fn func(id string) error) error {
	for after := ""; ; {
		ids, err := all(ctx, s.reader, scalar[string], usersRuns, user, after, flag(unfinished))
		if err != nil || len(ids) == 0 {
			return err
		}
		for _, after = range ids {
			if err := fn(after); err != nil && !errors.Is(err, ErrNotFound) {
				return err
			}
		}
	}
}

// EraseRun is Contents.Erase, after which nothing in the run's record tells whose it was. Evidence is the user's
// data too, so it goes even where the tenant could not have erased it. The record keeps the denials and the verdict.
func (s Users) EraseRun(ctx context.Context, u DeletedUser, id string) error {
	r, err := s.Content.Erase(ctx, u.By, true, id)
	if err != nil {
		return err
	}
	r.Terms.Turn = nil
	_, err = s.writer.ExecContext(ctx, `UPDATE runs SET end_user = '', session = '', idempotency_key = NULL, terms = $2 WHERE id = $1`, id, document{r.Terms})
	return err
}

// RunsLeft counts the runs that are still a user's.
func (s Users) RunsLeft(ctx context.Context, user string) (int64, error) {
	return oneValue[int64](ctx, s.reader, `SELECT COUNT(*) FROM runs WHERE `+isUsers, user)
}

// Forget deletes the last of a deleted user, unless it still has runs: it is then due again after a while.
func (s Users) Forget(ctx context.Context, user string, again time.Duration) error {
	defer s.noteErasure()
	return s.write(ctx, func(tx transaction) error {
		left, err := oneValue[bool](ctx, tx, `SELECT EXISTS (SELECT 1 FROM runs WHERE `+isUsers+`)`, user)
		if err != nil {
			return err
		}
		if left {
			_, err = tx.ExecContext(ctx, `UPDATE users SET erase_at = $2 WHERE id = $1`, user, at(now().Add(again)))
		} else if _, err = tx.ExecContext(ctx, `DELETE FROM user_usage_days WHERE end_user = $1`, user); err == nil {
			_, err = tx.ExecContext(ctx, `DELETE FROM users WHERE id = $1`, user)
		}
		return err
	})
}
