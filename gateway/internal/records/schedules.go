package records

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	souk "github.com/soukhq/souk/sdk/go"
)

// Schedules is what tenants invoke by the clock. It needs Unlock.
type Schedules struct{ *database }

// The limits on a tenant's schedules, and on the firings that each remembers.
const (
	MaxSchedules = 1000
	keptFirings  = 20
)

// ErrTooManySchedules refuses one more than MaxSchedules.
var ErrTooManySchedules = fmt.Errorf("a tenant may have %d schedules", MaxSchedules)

// A schedule owns a sealed value of each kind. Its firings are sealed since a refusal may quote the input.
const (
	kindScheduled = "schedule-request"
	kindFirings   = "schedule-firings"
)

// Schedule is a schedule's row.
type Schedule struct {
	ID, Tenant, UserID string
	Listing, Version   string
	Cron, Timezone     string
	LastRun            string
	CreatedAt          time.Time
	// NextAt is zero while it is paused. A firing that was due before RestoredAt may have been made already.
	NextAt, RestoredAt time.Time
	// User and Firings, newest first, are not read by Due.
	User    string
	Firings []Firing
}

// Scheduled is what each of a schedule's runs is invoked with.
type Scheduled struct {
	// Input is bytes, since JSON within JSON would come back with other escapes.
	Input             []byte            `json:"input"`
	Vouch             []string          `json:"vouch"`
	Session           string            `json:"session,omitempty"`
	Metadata          map[string]string `json:"metadata,omitempty"`
	WebhookURL        string            `json:"webhook_url,omitempty"`
	WaitingWebhookURL string            `json:"waiting_webhook_url,omitempty"`
}

// Firing is what came of one of a schedule's times.
type Firing struct {
	DueAt  time.Time `json:"due_at"`
	At     time.Time `json:"at"`
	Result string    `json:"result"`
	Run    string    `json:"run,omitempty"`
	Code   string    `json:"code,omitempty"`
	Cause  string    `json:"cause,omitempty"`
	Missed int       `json:"missed,omitempty"`
}

// A Tick takes a schedule from its Firing's DueAt to NextAt, and has it looked at again at TryAt.
type Tick struct {
	Schedule      string
	NextAt, TryAt time.Time
	Firing
}

const scheduleColumns = `id, tenant, end_user, listing, version, cron, timezone, last_run, created_at, next_at, restored_at`

func scheduleFields(s *Schedule) []any {
	return []any{&s.ID, &s.Tenant, &s.UserID, &s.Listing, &s.Version, &s.Cron, &s.Timezone, &s.LastRun, micros{&s.CreatedAt}, micros{&s.NextAt}, micros{&s.RestoredAt}}
}

// Add stores a schedule, and sets its id and time.
func (s Schedules) Add(ctx context.Context, by Actor, n *Schedule, request Scheduled) error {
	n.CreatedAt = now()
	n.ID = idAt("schedule", n.CreatedAt)
	return s.writeLocked(ctx, "tenant "+n.Tenant, func(tx transaction) error {
		if err := checkUser(ctx, tx, n.UserID); err != nil {
			return err
		}
		if count, err := oneValue[int](ctx, tx, `SELECT COUNT(*) FROM schedules WHERE tenant = $1`, n.Tenant); err != nil || count >= MaxSchedules {
			return cmp.Or(err, ErrTooManySchedules)
		}
		var c conditions
		values := c.row(n.ID, n.Tenant, n.UserID, n.Listing, n.Version, n.Cron, n.Timezone, "", at(n.CreatedAt), at(n.NextAt), at(time.Time{}), at(n.NextAt))
		if _, err := tx.ExecContext(ctx, `INSERT INTO schedules (`+scheduleColumns+`, try_at) VALUES `+values, c.args...); err != nil {
			return err
		}
		if err := s.Content.replaceJSON(ctx, tx, kindScheduled, n.ID, request); err != nil {
			return err
		}
		return tx.act(ctx, by, "schedule.create", n.ID, map[string]string{"listing": n.Listing})
	})
}

// Get finds a tenant's schedule.
func (s Schedules) Get(ctx context.Context, tenant, id string) (*Schedule, error) {
	found, err := s.read(ctx, ` WHERE tenant = $1 AND id = $2`, tenant, id)
	if err != nil || len(found) == 0 {
		return nil, cmp.Or(err, ErrNotFound)
	}
	return &found[0], nil
}

// List lists a tenant's schedules, or one of its users', newest first.
func (s Schedules) List(ctx context.Context, tenant, user string, p Paging) (souk.Page[Schedule], error) {
	var c conditions
	c.add("tenant =", tenant)
	c.ofUser(user)
	c.add("id <", p.Cursor)
	tail := c.where() + ` ORDER BY id DESC LIMIT ` + c.bind(p.Limit+1)
	found, err := s.read(ctx, tail, c.args...)
	return page(found, p, func(s Schedule) string { return s.ID }), err
}

func (s Schedules) read(ctx context.Context, tail string, args ...any) ([]Schedule, error) {
	found, err := all(ctx, s.reader, scheduleFields, `SELECT `+scheduleColumns+` FROM schedules`+tail, args...)
	for i := 0; i < len(found) && err == nil; i++ {
		found[i].Firings, err = s.firings(ctx, s.reader, found[i].ID)
	}
	if err != nil {
		return nil, err
	}
	return found, nameUsers(ctx, s.database, found, func(s *Schedule) (string, *string) { return s.UserID, &s.User })
}

func (s Schedules) firings(ctx context.Context, q querier, id string) (firings []Firing, err error) {
	if err = s.Content.readJSON(ctx, q, kindFirings, id, &firings); errors.Is(err, ErrNotFound) {
		return nil, nil
	}
	return firings, err
}

// Request opens what a schedule invokes with.
func (s Schedules) Request(ctx context.Context, id string) (request Scheduled, err error) {
	err = s.Content.readJSON(ctx, s.reader, kindScheduled, id, &request)
	return request, err
}

// Due lists some of the schedules that are to fire by a time, longest due first.
func (s Schedules) Due(ctx context.Context, by time.Time) ([]Schedule, error) {
	return all(ctx, s.reader, scheduleFields, `SELECT `+scheduleColumns+` FROM schedules WHERE try_at > 0 AND try_at <= $1 ORDER BY try_at LIMIT 100`, at(by))
}

// Record stores a tick that makes no run. It returns ErrChanged if the firing is no longer due.
func (s Schedules) Record(ctx context.Context, tick Tick) error {
	return s.write(ctx, func(tx transaction) error { return s.tick(ctx, tx, tick) })
}

func (s Schedules) tick(ctx context.Context, tx transaction, t Tick) error {
	err := change(ctx, tx, ErrChanged, `UPDATE schedules SET next_at = $3, try_at = $4, last_run = COALESCE(NULLIF($5, ''), last_run) WHERE id = $1 AND next_at = $2`,
		t.Schedule, at(t.DueAt), at(t.NextAt), at(t.TryAt), t.Run)
	if err != nil {
		return err
	}
	earlier, err := s.firings(ctx, tx, t.Schedule)
	if err != nil {
		return err
	}
	earlier = slices.DeleteFunc(earlier, func(f Firing) bool { return f.DueAt.Equal(t.DueAt) }) // It had been delayed.
	return s.Content.replaceJSON(ctx, tx, kindFirings, t.Schedule, append([]Firing{t.Firing}, earlier[:min(len(earlier), keptFirings-1)]...))
}

// fire shares the commit that adds a schedule's run, so that there is one run for each firing, whoever else
// tries and whatever crashes. For the same reason the run is never withdrawn: it waits for a host.
func (s Schedules) fire(ctx context.Context, tx transaction, r *Run) error {
	if r.Tick == nil {
		return nil
	}
	tick := *r.Tick
	tick.Run = r.ID
	if err := s.tick(ctx, tx, tick); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, `UPDATE runs SET promised = 1 WHERE id = $1`, r.ID)
	return err
}

// Pause stops a schedule. Pausing it again changes nothing.
func (s Schedules) Pause(ctx context.Context, by Actor, id string) error {
	return s.setNext(ctx, by, "schedule.pause", id, time.Time{}, `next_at > 0`)
}

// Resume has a paused schedule fire next at a time. Any other it leaves as it is.
func (s Schedules) Resume(ctx context.Context, by Actor, id string, next time.Time) error {
	return s.setNext(ctx, by, "schedule.resume", id, next, `next_at = 0`)
}

func (s Schedules) setNext(ctx context.Context, by Actor, action, id string, next time.Time, condition string) error {
	return s.write(ctx, func(tx transaction) error {
		if n, err := exec(ctx, tx, `UPDATE schedules SET next_at = $2, try_at = $2 WHERE id = $1 AND `+condition, id, at(next)); err != nil || n == 0 {
			return err
		}
		return tx.act(ctx, by, action, id, nil)
	})
}

// Delete destroys a schedule and its input. Its runs stay.
func (s Schedules) Delete(ctx context.Context, by Actor, id string) error {
	defer s.noteErasure()
	return s.write(ctx, func(tx transaction) error {
		if n, err := dropSchedules(ctx, tx, `id = $1`, id); err != nil || n == 0 {
			return cmp.Or(err, ErrNotFound)
		}
		return tx.act(ctx, by, "schedule.delete", id, nil)
	})
}

func dropSchedules(ctx context.Context, tx transaction, where string, args ...any) (int, error) {
	ids, err := all(ctx, tx, scalar[string], `DELETE FROM schedules WHERE `+where+` RETURNING id`, args...)
	for i := 0; i < len(ids) && err == nil; i++ {
		_, err = tx.ExecContext(ctx, `DELETE FROM sealed WHERE kind IN ($1, $2) AND owner = $3`, kindScheduled, kindFirings, ids[i])
	}
	return len(ids), err
}
