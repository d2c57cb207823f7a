package records

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

// Sessions is the machines that are kept between runs. turns.go has how a run joins and changes one.
type Sessions struct{ *database }

const defaultSessionExpiry = 30 * 24 * time.Hour

// SessionName is how a caller knows a session.
type SessionName struct{ Tenant, Listing, User, Name string }

// Session is as its last successful turn left it.
type Session struct {
	SessionName
	// ID is new for each session, even of a name that was used before.
	ID, Publisher, Origin, ForkedFrom string
	LastRun, Version, Snapshot        string
	Turns, Bytes                      int64
	Kept                              wire.Kept
	CreatedAt, UsedAt, ExpiresAt      time.Time
}

const (
	sessionColumns = `id, tenant, listing, end_user, name, publisher, origin, forked_from, last_run, version, snapshot, turns, bytes, kept, created_at, used_at, expires_at`
	sessionIs      = `tenant = $1 AND listing = $2 AND end_user = $3 AND name = $4`
)

func sessionFields(s *Session) []any {
	return []any{
		&s.ID, &s.Tenant, &s.Listing, &s.User, &s.Name, &s.Publisher, &s.Origin, &s.ForkedFrom, &s.LastRun, &s.Version, &s.Snapshot,
		&s.Turns, &s.Bytes, document{&s.Kept}, micros{&s.CreatedAt}, micros{&s.UsedAt}, micros{&s.ExpiresAt},
	}
}

// Get finds a session.
func (s Sessions) Get(ctx context.Context, n SessionName) (*Session, error) {
	return findSession(ctx, s.reader, n, "")
}

func findSession(ctx context.Context, q querier, n SessionName, suffix string) (*Session, error) {
	return one(ctx, q, sessionFields, `SELECT `+sessionColumns+` FROM sessions WHERE `+sessionIs+suffix, n.Tenant, n.Listing, n.User, n.Name)
}

// List lists a tenant's own sessions, or a user's, newest first. An empty listing matches any.
func (s Sessions) List(ctx context.Context, tenant, user, listing string, p Paging) (souk.Page[Session], error) {
	c := conditions{terms: []string{"tenant = $1", "end_user = $2"}, args: []any{tenant, user}}
	c.add("listing =", listing)
	c.add("id <", p.Cursor)
	query := `SELECT ` + sessionColumns + ` FROM sessions` + c.where() + ` ORDER BY id DESC LIMIT ` + c.bind(p.Limit+1)
	rows, err := all(ctx, s.reader, sessionFields, query, c.args...)
	return page(rows, p, func(s Session) string { return s.ID }), err
}

// ErrNoTurn means that a session has had no turn that succeeded.
var ErrNoTurn = errors.New("none of its turns has succeeded")

// Fork copies a session. The two share their objects, and each counts in full against the tenant's storage.
func (s Sessions) Fork(ctx context.Context, n SessionName, name string) (fork *Session, err error) {
	err = s.writeLocked(ctx, "tenant "+n.Tenant, func(tx transaction) error {
		parent, err := findSession(ctx, tx, n, tx.forUpdate())
		if err != nil {
			return err
		}
		if parent.Turns == 0 {
			return ErrNoTurn
		}
		stored, err := storedBytes(ctx, tx, n.Tenant)
		if err != nil {
			return err
		}
		if limit := tx.holdings.TenantBytes; limit > 0 && stored+parent.Bytes > limit {
			return tenantFull(n.Tenant, limit)
		}
		fork = new(*parent)
		fork.ID, fork.Name, fork.ForkedFrom = NewID("session"), name, parent.Name
		key, err := s.key(ctx, tx, parent.ID)
		if err == nil {
			err = s.add(ctx, tx, fork, key)
		}
		if err != nil {
			return err
		}
		objects, err := machineObjectsOf(ctx, tx, parent.ID)
		if err != nil {
			return err
		}
		return addMachineObjects(ctx, tx, fork.ID, objects)
	})
	return fork, err
}

// A session's key is its own and its forks'. Each has a row for it, so it goes with the last of them.
func sessionKeyName(id string) SealedName { return SealedName{Kind: "session-key", Name: id} }

func (s Sessions) key(ctx context.Context, q querier, id string) ([]byte, error) {
	sealed, err := findSealed(ctx, q, sessionKeyName(id))
	if err != nil {
		return nil, err
	}
	return s.Content.open(sealed.SealedName, sealed.Data)
}

// add stores a session, or returns ErrExists. The caller holds the tenant's lock, if only shared.
func (s Sessions) add(ctx context.Context, tx transaction, session *Session, key []byte) error {
	if err := insertSession(ctx, tx, session); err != nil {
		return err
	}
	return s.Content.addSealed(ctx, tx, sessionKeyName(session.ID), key)
}

func insertSession(ctx context.Context, tx transaction, s *Session) error {
	idle, err := sessionExpiry(ctx, tx, s.Tenant)
	if err != nil {
		return err
	}
	s.CreatedAt = now()
	s.UsedAt, s.ExpiresAt = s.CreatedAt, s.CreatedAt.Add(idle)
	var c conditions
	values := c.row(s.ID, s.Tenant, s.Listing, s.User, s.Name, s.Publisher, s.Origin, s.ForkedFrom, s.LastRun, s.Version, s.Snapshot,
		s.Turns, s.Bytes, document{s.Kept}, at(s.CreatedAt), at(s.UsedAt), at(s.ExpiresAt))
	return change(ctx, tx, ErrExists, `INSERT INTO sessions (`+sessionColumns+`) VALUES `+values+` ON CONFLICT DO NOTHING`, c.args...)
}

// Delete destroys a session, and returns its unfinished turns for the caller to cancel. None of them can succeed.
func (s Sessions) Delete(ctx context.Context, by Actor, n SessionName) (turns []string, err error) {
	defer s.noteErasure()
	err = s.write(ctx, func(tx transaction) error {
		session, err := findSession(ctx, tx, n, tx.forUpdate())
		if err != nil {
			return err
		}
		if turns, err = all(ctx, tx, scalar[string], `SELECT id FROM runs WHERE `+isTurnOf("$1")+` ORDER BY place DESC`, session.ID); err != nil {
			return err
		}
		// A restore from an earlier backup then deletes it again. Its name is the tenant's, and stays out of the log.
		if err := tx.act(ctx, by, "session.delete", session.ID, map[string]string{"listing": n.Listing}); err != nil {
			return err
		}
		return dropSession(ctx, tx, session)
	})
	return turns, err
}

// dropSession needs the session locked.
func dropSession(ctx context.Context, tx transaction, s *Session) error {
	// To sum every user's would take too long: Meter does that.
	if err := meterSessions(ctx, tx, `tenant = $2 AND listing = $3 AND end_user = $4`, s.Tenant, s.Listing, s.User); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, `DELETE FROM sessions WHERE id = $1`, s.ID); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, `UPDATE discarded_objects SET replaced_at = 0 WHERE session <> '' AND session = $1`, s.ID); err != nil {
		return err
	}
	return errors.Join(deleteSealed(ctx, tx, sessionKeyName(s.ID)), dropMachine(ctx, tx, s.ID))
}

// dropHolders deletes the sessions that need an object.
func dropHolders(ctx context.Context, tx transaction, object string) error {
	return dropSessions(ctx, tx, `id IN (SELECT holder FROM machine_objects WHERE object = $1)`, object)
}

func dropSessions(ctx context.Context, tx transaction, where string, args ...any) error {
	sessions, err := all(ctx, tx, sessionFields, `SELECT `+sessionColumns+` FROM sessions WHERE `+where+tx.forUpdate(), args...)
	for i := 0; i < len(sessions) && err == nil; i++ {
		err = dropSession(ctx, tx, &sessions[i])
	}
	return err
}

// Expire deletes the sessions that have been idle for too long. A turn that is under way keeps its session.
func (s Sessions) Expire(ctx context.Context) error {
	due := `expires_at < $1 AND NOT EXISTS (SELECT 1 FROM runs WHERE ` + isTurnOf("sessions.id") + `)`
	for {
		ids, err := all(ctx, s.reader, scalar[string], `SELECT id FROM sessions WHERE `+due+` LIMIT 100`, at(now()))
		if err != nil || len(ids) == 0 {
			return err
		}
		for _, id := range ids {
			if err := s.write(ctx, func(tx transaction) error { return dropSessions(ctx, tx, `id = $2 AND `+due, at(now()), id) }); err != nil {
				return err
			}
		}
		s.noteErasure()
	}
}

// Expiry returns how long a tenant's sessions are kept with no turn.
func (s Sessions) Expiry(ctx context.Context, tenant string) (time.Duration, error) {
	return sessionExpiry(ctx, s.reader, tenant)
}

func sessionExpiry(ctx context.Context, q querier, tenant string) (time.Duration, error) {
	idle, err := oneValue[int64](ctx, q, `SELECT idle FROM session_expiries WHERE tenant = $1`, tenant)
	if errors.Is(err, ErrNotFound) {
		return defaultSessionExpiry, nil
	}
	return time.Duration(idle) * time.Microsecond, err
}

// SetExpiry changes it, for the sessions that exist too.
func (s Sessions) SetExpiry(ctx context.Context, by Actor, idle time.Duration) error {
	return s.writeLocked(ctx, "tenant "+by.Account, func(tx transaction) error {
		for _, statement := range []string{
			`INSERT INTO session_expiries (tenant, idle) VALUES ($1, $2) ON CONFLICT (tenant) DO UPDATE SET idle = $2`,
			`UPDATE sessions SET expires_at = used_at + $2 WHERE tenant = $1`,
		} {
			if _, err := tx.ExecContext(ctx, statement, by.Account, idle.Microseconds()); err != nil {
				return err
			}
		}
		return tx.act(ctx, by, "sessions.expiry", by.Account, map[string]string{"idle": idle.String()})
	})
}

// Meter notes in today's usage what each tenant's sessions hold, where that is more than was seen before.
func (s Sessions) Meter(ctx context.Context) error {
	return s.write(ctx, func(tx transaction) error { return meterSessions(ctx, tx, `1 = 1`) })
}

// meterSessions takes a condition whose arguments count from $2.
func meterSessions(ctx context.Context, tx transaction, where string, args ...any) error {
	totals := strings.Join(Each(totalsColumns, func(column string) string {
		if column == "stored_byte_days" {
			return "CAST(SUM(bytes) AS BIGINT)"
		}
		return "0"
	}), ", ")
	_, err := tx.ExecContext(ctx, fmt.Sprintf(`INSERT INTO usage_days (tenant, day, listing, publisher, %s)
		SELECT tenant, CAST($1 AS TEXT), listing, publisher, %s FROM sessions WHERE bytes > 0 AND %s GROUP BY tenant, listing, publisher ORDER BY tenant, listing
		ON CONFLICT (tenant, day, listing, lane) DO UPDATE SET stored_byte_days = excluded.stored_byte_days
		WHERE usage_days.stored_byte_days < excluded.stored_byte_days`, eachTotal("%s"), totals, where), append([]any{day(now())}, args...)...)
	return err
}

// storedInSessions is what the sessions that a statement covers hold now.
func storedInSessions(ctx context.Context, q querier, f souk.StatementFilter, user string) (int64, error) {
	var c conditions
	c.add("end_user =", user)
	c.add("tenant =", f.Tenant)
	c.add("publisher =", f.Publisher)
	c.add("listing =", f.Listing)
	return oneValue[int64](ctx, q, `SELECT `+sumOf("bytes")+` FROM sessions`+c.where(), c.args...)
}
