package records

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	souk "github.com/soukhq/souk/sdk/go"
)

// ErrChanged means that a sealed value is no longer the one that was read.
var ErrChanged = errors.New("changed by another request")

const kindRecordingKey = "recording-key"

// RecordingKeyName names the sealed key of a run's recording.
func RecordingKeyName(run string) SealedName { return SealedName{Kind: kindRecordingKey, Name: run} }

// SealedName identifies an encrypted value.
type SealedName struct{ Kind, Owner, Name string }

// Sealed is one encrypted value. All are in one table, so that a rotation misses none.
type Sealed struct {
	SealedName
	Data []byte
	// Label describes the value, in the clear.
	Label string
	// Revision is new whenever the value is, but not when it is only encrypted again.
	Revision  string
	UpdatedAt time.Time
	// ExpiresAt, if set, is when the sweeper may delete the value.
	ExpiresAt time.Time
	// HeldUntil is when another gateway may try to renew the value.
	HeldUntil time.Time
}

const (
	sealedColumns   = `kind, owner, name, data, label, revision, updated_at, expires_at, held_until`
	sealedIs        = `kind = $1 AND owner = $2 AND name = $3`
	insertNewSealed = `INSERT INTO sealed (` + sealedColumns + `) SELECT $1, $2, $3, $4, $5, $6, $7, $8, 0` + fromRows + `WHERE TRUE`
	insertSealed    = insertNewSealed + ` ON CONFLICT (kind, owner, name) DO `
)

func sealedFields(v *Sealed) []any {
	return []any{&v.Kind, &v.Owner, &v.Name, &v.Data, &v.Label, &v.Revision, micros{&v.UpdatedAt}, micros{&v.ExpiresAt}, micros{&v.HeldUntil}}
}

func (v *Sealed) insertArgs() []any {
	v.Revision, v.UpdatedAt = NewID("rev"), now()
	return []any{v.Kind, v.Owner, v.Name, v.Data, v.Label, v.Revision, at(v.UpdatedAt), at(v.ExpiresAt)}
}

// Put stores values, all or none, in place of any of the same names.
func (s Secrets) Put(ctx context.Context, values ...*Sealed) error {
	return s.write(ctx, func(tx transaction) error {
		for _, v := range slices.SortedFunc(slices.Values(values), inKeyOrder) {
			if err := tx.lockOwner(ctx, v.Owner); err != nil {
				return err
			}
			if err := putSealed(ctx, tx, v); err != nil {
				return err
			}
		}
		return nil
	})
}

func putSealed(ctx context.Context, tx transaction, v *Sealed) error {
	_, err := tx.ExecContext(ctx, insertSealed+`UPDATE SET data = $4, label = $5, revision = $6, updated_at = $7, expires_at = $8, held_until = 0`, v.insertArgs()...)
	return err
}

// inKeyOrder is the order in which Rewrite locks rows. Any other could deadlock with it.
func inKeyOrder(a, b *Sealed) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Owner, b.Owner), cmp.Compare(a.Name, b.Name))
}

// Ensure stores a value unless one of that name exists, and returns the one that is stored.
func (s Secrets) Ensure(ctx context.Context, v *Sealed) (*Sealed, error) {
	return ensureSealed(ctx, s.writer, v)
}

func ensureSealed(ctx context.Context, q querier, v *Sealed) (*Sealed, error) {
	if added, err := exec(ctx, q, insertSealed+`NOTHING`, v.insertArgs()...); err != nil || added > 0 {
		return v, err
	}
	return findSealed(ctx, q, v.SealedName)
}

// Get finds a value.
func (s Secrets) Get(ctx context.Context, n SealedName) (*Sealed, error) {
	return findSealed(ctx, s.lookups, n)
}

func findSealed(ctx context.Context, q querier, n SealedName) (*Sealed, error) {
	return one(ctx, q, sealedFields, `SELECT `+sealedColumns+` FROM sealed WHERE `+sealedIs, n.Kind, n.Owner, n.Name)
}

func deleteSealed(ctx context.Context, q querier, n SealedName) error {
	_, err := q.ExecContext(ctx, `DELETE FROM sealed WHERE `+sealedIs, n.Kind, n.Owner, n.Name)
	return err
}

// Take deletes a value and returns it, to one caller only.
func (s Secrets) Take(ctx context.Context, n SealedName) (*Sealed, error) {
	return one(ctx, s.writer, sealedFields, `DELETE FROM sealed WHERE `+sealedIs+` RETURNING `+sealedColumns, n.Kind, n.Owner, n.Name)
}

// Of lists an owner's values of one kind, by name.
func (s Secrets) Of(ctx context.Context, kind, owner string, p Paging) (souk.Page[Sealed], error) {
	rows, err := all(ctx, s.reader, sealedFields,
		`SELECT `+sealedColumns+` FROM sealed WHERE kind = $1 AND owner = $2 AND name > $3 ORDER BY name LIMIT $4`,
		kind, owner, p.Cursor, p.Limit+1)
	return page(rows, p, func(v Sealed) string { return v.Name }), err
}

// Among returns those of the names, of which there must be some, under which an owner has a value of one kind.
func (s Secrets) Among(ctx context.Context, kind, owner string, names []string) ([]string, error) {
	c := conditions{terms: []string{"kind = $1", "owner = $2"}, args: []any{kind, owner}}
	c.in("name", names)
	return all(ctx, s.lookups, scalar[string], `SELECT name FROM sealed`+c.where(), c.args...)
}

// DropUnlabelled deletes the value n unless a value of the given kind and the same owner has n's name as its label.
func (s Secrets) DropUnlabelled(ctx context.Context, n SealedName, kind string) error {
	// Waiting on the row instead of the lock, PostgreSQL would judge it by the labels from before the wait.
	return s.writeLocked(ctx, "sealed "+n.Owner, func(tx transaction) error {
		_, err := tx.ExecContext(ctx, `DELETE FROM sealed WHERE `+sealedIs+
			` AND NOT EXISTS (SELECT 1 FROM sealed WHERE kind = $4 AND owner = $2 AND label = $3)`, n.Kind, n.Owner, n.Name, kind)
		return err
	})
}

// Hold sets v's hold and label. It returns ErrChanged if v or its hold changed since it was read.
func (s Secrets) Hold(ctx context.Context, v *Sealed, until time.Time, label string) error {
	err := change(ctx, s.writer, ErrChanged,
		`UPDATE sealed SET held_until = $4, label = $5 WHERE `+sealedIs+` AND revision = $6 AND held_until = $7`,
		v.Kind, v.Owner, v.Name, at(until), label, v.Revision, at(v.HeldUntil))
	if err == nil {
		v.HeldUntil, v.Label = until, label
	}
	return err
}

// Renew replaces v's data and ends any hold. It returns ErrChanged if v was replaced or deleted since it was read.
func (s Secrets) Renew(ctx context.Context, v *Sealed, data []byte) error {
	return change(ctx, s.writer, ErrChanged,
		`UPDATE sealed SET data = $4, revision = $5, updated_at = $6, held_until = 0, label = '' WHERE `+sealedIs+` AND revision = $7`,
		v.Kind, v.Owner, v.Name, data, NewID("rev"), at(now()), v.Revision)
}

// DropExpired deletes the values whose time is up.
func (s Secrets) DropExpired(ctx context.Context) error {
	_, err := s.writer.ExecContext(ctx, `DELETE FROM sealed WHERE expires_at > 0 AND expires_at < $1`, at(now()))
	return err
}

// Rewrite passes every value to rewrite and stores what it returns, unless that is nil or
// the value changed meanwhile. It returns how many it stored.
func (s Secrets) Rewrite(ctx context.Context, rewrite func(Sealed) []byte) (int, error) {
	var after SealedName
	rewritten := 0
	for {
		batch, err := all(ctx, s.reader, sealedFields,
			`SELECT `+sealedColumns+` FROM sealed WHERE (kind, owner, name) > ($1, $2, $3) ORDER BY kind, owner, name LIMIT 200`,
			after.Kind, after.Owner, after.Name)
		if err != nil || len(batch) == 0 {
			return rewritten, err
		}
		after = batch[len(batch)-1].SealedName
		for i := range batch {
			batch[i].Data = rewrite(batch[i])
		}
		var stored int64
		err = s.write(ctx, func(tx transaction) error {
			stored = 0
			for _, v := range batch {
				if v.Data == nil {
					continue
				}
				n, err := exec(ctx, tx, `UPDATE sealed SET data = $4 WHERE `+sealedIs+` AND revision = $5`, v.Kind, v.Owner, v.Name, v.Data, v.Revision)
				if err != nil {
					return err
				}
				stored += n
			}
			return nil
		})
		if err != nil {
			return rewritten, err
		}
		rewritten += int(stored)
	}
}
