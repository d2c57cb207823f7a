package records

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/soukhq/souk/gateway/internal/content"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// Turn says which session a run is a turn of. Runs.Add is given its Name, and sets the rest.
type Turn struct {
	Name    string `json:"name"`
	Session string `json:"session"`
	Origin  string `json:"origin"`
}

// SessionDeleted is why a turn ends whose session is gone.
const SessionDeleted = "its session was deleted"

// ErrSessionMoved means that another turn has just chosen the session's version.
var ErrSessionMoved = errors.New("the session's version has changed")

// isTurnOf selects a session's unfinished turns, in the words of the index.
func isTurnOf(session string) string {
	return `session <> '' AND session = ` + session + ` AND ended_at = 0`
}

// isNextTurn leaves out, from the table runs, the turns that wait behind another.
const isNextTurn = `(session = '' OR NOT EXISTS (SELECT 1 FROM runs ahead
	WHERE ahead.session <> '' AND ahead.session = runs.session AND ahead.ended_at = 0 AND ahead.place < runs.place))`

// Course is the version that a session's next turn keeps to, and the snapshot if its machine is of that version.
type Course struct{ Version, Snapshot string }

// Course returns that of the last turn in line, or else of the last that succeeded. A new session has none.
func (s Sessions) Course(ctx context.Context, n SessionName) (Course, error) {
	return courseOf(ctx, s.reader, n)
}

func courseOf(ctx context.Context, q querier, n SessionName) (course Course, err error) {
	type row struct {
		Course
		stored string
	}
	found, err := all(ctx, q, func(r *row) []any { return []any{&r.Version, &r.stored, &r.Snapshot} },
		`SELECT COALESCE((SELECT version FROM runs WHERE `+isTurnOf("sessions.id")+` ORDER BY place DESC LIMIT 1), version), version, snapshot
		FROM sessions WHERE `+sessionIs, n.Tenant, n.Listing, n.User, n.Name)
	if len(found) > 0 {
		if course = found[0].Course; course.Version != found[0].stored {
			course.Snapshot = ""
		}
	}
	return course, err
}

// join puts a turn that is being added last in its session's line, and makes the session if it is new.
// It locks the session's name, so the order is that of the commits.
func (s Sessions) join(ctx context.Context, tx transaction, r *Run) (place int64, err error) {
	turn := r.Terms.Turn
	if turn == nil {
		return 0, nil
	}
	n := SessionName{r.Tenant, r.Listing, r.UserID, turn.Name}
	if err := tx.lock(ctx, fmt.Sprintf("session %q", n)); err != nil {
		return 0, err
	}
	session, err := findSession(ctx, tx, n, tx.forUpdate())
	if errors.Is(err, ErrNotFound) {
		id := NewID("session")
		session = &Session{SessionName: n, ID: id, Origin: id, Publisher: r.Publisher}
		err = s.add(ctx, tx, session, content.NewKey())
	}
	if err != nil {
		return 0, err
	}
	if course, err := courseOf(ctx, tx, n); err != nil {
		return 0, err
	} else if !slices.Contains([]string{"", r.Version, r.Given.LeavesVersion}, course.Version) {
		return 0, ErrSessionMoved
	}
	turn.Session, turn.Origin = session.ID, session.Origin
	return oneValue[int64](ctx, tx, `UPDATE sessions SET asked = asked + 1, `+markUsed+` WHERE id = $1 RETURNING asked`, session.ID, at(now()))
}

// markUsed restarts a session's idle time at $2.
const markUsed = `expires_at = expires_at - used_at + $2, used_at = $2`

// sessionID is empty for a run that is no turn.
func (r *Run) sessionID() string {
	if r.Terms.Turn == nil {
		return ""
	}
	return r.Terms.Turn.Session
}

// SessionName is empty for a run that is no turn.
func (r *Run) SessionName() string {
	if r.Terms.Turn == nil {
		return ""
	}
	return r.Terms.Turn.Name
}

// Key returns what a turn's machines are sealed under, or ErrNotFound if its session was deleted.
func (s Sessions) Key(ctx context.Context, r *Run) ([]byte, error) {
	return s.key(ctx, s.reader, r.sessionID())
}

// NextTurn returns the first of a session's unfinished turns, or ErrNotFound.
func (s Sessions) NextTurn(ctx context.Context, session string) (*Run, error) {
	return one(ctx, s.reader, runFields, `SELECT `+runColumns+` FROM runs WHERE `+isTurnOf("$1")+` ORDER BY place LIMIT 1`, session)
}

// ErrBehind means that an earlier turn has not ended.
var ErrBehind = errors.New("the turn waits behind another")

// Offer returns the session as a turn is to find it, or ErrBehind, or ErrNotFound if it was deleted.
// Only the first in line can change the session, so what it is given stays true.
func (s Sessions) Offer(ctx context.Context, r *Run) (*wire.Turn, error) {
	type row struct {
		wire.Turn
		version, next string
	}
	found, err := one(ctx, s.reader, func(t *row) []any { return []any{&t.Session, &t.Snapshot, document{&t.Kept}, &t.version, &t.next} },
		`SELECT name, snapshot, kept, version, COALESCE((SELECT id FROM runs WHERE `+isTurnOf("$1")+` ORDER BY place LIMIT 1), '') FROM sessions WHERE id = $1`,
		r.sessionID())
	switch {
	case err != nil:
		return nil, err
	case found.next != r.ID:
		return nil, ErrBehind
	case found.version != r.Version:
		found.Snapshot, found.Machine = "", run.Machine{}
	}
	return &found.Turn, nil
}

// endTurn returns how a locked turn ends, given its host's word. It succeeds only if this transaction also stores its session.
func endTurn(ctx context.Context, tx transaction, r *Run, to run.Ending, end *wire.TurnEnd) (run.Ending, error) {
	session, err := one(ctx, tx, sessionFields, `SELECT `+sessionColumns+` FROM sessions WHERE id = $1`+tx.forUpdate(), r.sessionID())
	if errors.Is(err, ErrNotFound) {
		return run.Ending{Status: run.Cancelled, Error: SessionDeleted}, nil
	} else if err != nil {
		return to, err
	}
	if note := session.moveNote(r); note != "" {
		r.Outcome.Notes = append(r.Outcome.Notes, note)
	}
	if to.Status != run.Succeeded || r.Revocation != "" {
		return to, keepHistory(ctx, tx, r, end)
	}
	if end == nil {
		return run.Ending{Status: run.Failed, Error: "the host " + r.Host + " did not keep the session"}, nil
	}
	err = replaceMachine(ctx, tx, r, append(Each(end.Files, func(c run.Chunk) string { return c.Object }), end.Objects...))
	if errors.Is(err, ErrMachineMissing) {
		return run.Ending{Status: run.Failed, Error: "the session could not be stored: " + ErrMachineMissing.Error()}, nil
	} else if err != nil {
		return to, err
	}
	_, err = tx.ExecContext(ctx, `UPDATE sessions SET `+markUsed+`, turns = turns + 1, last_run = $3, version = $4, snapshot = $5, kept = $6,
		bytes = (SELECT `+sumOf("size")+` FROM machine_objects WHERE holder = $1) WHERE id = $1`,
		session.ID, at(now()), r.ID, r.Version, r.Snapshot, document{end.Kept})
	return to, err
}

// keepHistory stores what a locked turn has done, if its host has said, and leaves the rest of its session as it is.
func keepHistory(ctx context.Context, tx transaction, r *Run, end *wire.TurnEnd) error {
	if end == nil || end.History == nil {
		return nil
	}
	session, err := one(ctx, tx, sessionFields, `SELECT `+sessionColumns+` FROM sessions WHERE id = $1`+tx.forUpdate(), r.sessionID())
	if errors.Is(err, ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	session.Kept.History = end.History
	_, err = tx.ExecContext(ctx, `UPDATE sessions SET kept = $2 WHERE id = $1`, session.ID, document{session.Kept})
	return err
}

// replaceMachine has a turn's session hold these objects in place of its own, which linger.
func replaceMachine(ctx context.Context, tx transaction, r *Run, names []string) error {
	session := r.sessionID()
	before, err := machineObjectsOf(ctx, tx, session)
	if err == nil {
		err = holdMachine(ctx, tx, session, names, r.ID)
	}
	if err != nil {
		return err
	}
	kept := map[string]bool{}
	for _, name := range names {
		kept[name] = true
	}
	return insertRows(ctx, tx, `INSERT INTO discarded_objects (object, replaced_at, session)`,
		`ON CONFLICT (object) DO UPDATE SET replaced_at = excluded.replaced_at, session = excluded.session`,
		slices.DeleteFunc(before, func(o machineObject) bool { return kept[o.name] }), func(o machineObject) []any { return []any{o.object, at(now()), session} })
}

// moveNote says why a turn did not find the session's machine, if it did not.
func (s *Session) moveNote(r *Run) string {
	const rest = "so this turn started on %s with only the session's files under /state. Its memory, processes and other files were left behind."
	switch {
	case s.Turns == 0:
		return ""
	case s.Version != r.Version:
		return fmt.Sprintf("The session's version, %s, or its kind of host is gone, "+rest, s.Version, r.Version)
	case s.Snapshot != r.Snapshot:
		return fmt.Sprintf("The session's kind of host is gone, "+rest, "another")
	}
	return ""
}

// RememberedError refuses to erase a turn whose content may live on in sessions.
type RememberedError struct{ Sessions []string }

func (e *RememberedError) Error() string {
	return "an agent may remember it in these sessions: " + strings.Join(e.Sessions, ", ")
}

// forgetTurn comes before a run's erasure. For an operator, who has no other way to, it deletes the sessions that remember it.
func forgetTurn(ctx context.Context, tx transaction, r *Run, operator bool) error {
	if r.Terms.Turn == nil || r.Status != run.Succeeded {
		return nil
	}
	// The turn was in the session if that was forked after it. Which fork came from which is not kept.
	sessions, err := all(ctx, tx, sessionFields, `SELECT `+sessionColumns+` FROM sessions WHERE origin = $1 AND (id = $2 OR created_at >= $3) ORDER BY id`+tx.forUpdate(),
		r.Terms.Turn.Origin, r.sessionID(), at(r.CreatedAt))
	if err == nil && len(sessions) > 0 && !operator {
		return &RememberedError{Each(sessions[:min(len(sessions), 10)], func(s Session) string { return s.Name })}
	}
	for i := 0; i < len(sessions) && err == nil; i++ {
		err = dropSession(ctx, tx, &sessions[i])
	}
	return err
}
