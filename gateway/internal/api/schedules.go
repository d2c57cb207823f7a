package api

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"strings"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/runs"
	"github.com/soukhq/souk/gateway/internal/schedules"
	souk "github.com/soukhq/souk/sdk/go"
)

// scheduleRoutes manage a tenant's schedules. One outlives the key that made it, so an invoke-only key makes none.
type scheduleRoutes struct {
	schedules records.Schedules
	scheduler *schedules.Scheduler
}

// maxScheduleBytes bounds a schedule's body, all of which is kept in the database.
const maxScheduleBytes = 64 << 10

func (h scheduleRoutes) routes() []route {
	const one = "/v1/schedules/:id"
	create := gives(h.create).reading(souk.ScheduleRequest{}).created().only().noting("It is refused as an invoke would be now. The body is at most 64 KiB.")
	return []route{
		{"POST /v1/schedules", tenant, create, "createSchedule", "Invoke a listing by the clock"},
		{"GET /v1/schedules", tenant, lists(h.list, ofUser), "listSchedules", "List your schedules, newest first, with the last firing of each and no input"},
		{"GET " + one, tenant, gives(h.get).with(ofUser), "getSchedule", "Read a schedule, and its last 20 firings"},
		{"POST " + one + "/pause", tenant, gives(h.pause).with(ofUser), "pauseSchedule", "Stop a schedule from firing"},
		{"POST " + one + "/resume", tenant, gives(h.resume).with(ofUser), "resumeSchedule", "Have a schedule fire again, from now"},
		{"DELETE " + one, tenant, does(h.delete).with(ofUser), "deleteSchedule", "Delete a schedule. Its runs stay."},
	}
}

// ExplainFiring returns what tells a tenant why a firing failed, as an invoke would have.
func ExplainFiring(log *slog.Logger) func(context.Context, error) *souk.Problem {
	return func(ctx context.Context, err error) *souk.Problem { return problemOf(ctx, log, "a schedule", err) }
}

func (h scheduleRoutes) create(c *call) (shown souk.Schedule, err error) {
	body, err := readJSONUpTo[struct {
		souk.ScheduleRequest
		User json.RawMessage `json:"user"`
		// An empty one is as a rule an unset variable.
		Session *string `json:"session"`
	}](c, maxScheduleBytes)
	if err != nil {
		return shown, err
	}
	listing, version, pinned := strings.Cut(body.Listing, "@")
	if listing == "" || !printable(body.Listing) || pinned && version == "" {
		return shown, invalid("listing must be publisher/name, or publisher/name@version")
	}
	n := &records.Schedule{
		Tenant: c.who.Account, Listing: c.who.qualify(listing), Version: version,
		Cron: strings.Join(strings.Fields(body.Cron), " "), Timezone: cmp.Or(body.Timezone, "UTC"),
	}
	scheduled := records.Scheduled{Input: body.Input, Vouch: body.Vouch, Metadata: body.Metadata, WebhookURL: body.WebhookURL, WaitingWebhookURL: body.WaitingWebhookURL}
	n.User, err = c.userIn(body.User)
	if err = cmp.Or(err, checkVouched("vouch", body.Vouch)); body.Session != nil {
		scheduled.Session, err = *body.Session, cmp.Or(err, runs.CheckSessionName(*body.Session))
	}
	if err == nil {
		err = h.scheduler.Create(c.ctx, c.who.actor(), n, scheduled)
	}
	if err != nil {
		return shown, err
	}
	return h.whole(c.ctx, n)
}

func showSchedule(n *records.Schedule) souk.Schedule {
	shown := souk.Schedule{ID: n.ID, Paused: n.NextAt.IsZero(), NextAt: n.NextAt, CreatedAt: n.CreatedAt}
	shown.Listing, shown.Cron, shown.Timezone, shown.User = strings.TrimSuffix(n.Listing+"@"+n.Version, "@"), n.Cron, n.Timezone, n.User
	shown.Firings = records.Each(n.Firings, func(f records.Firing) souk.Firing { return souk.Firing(f) })
	return shown
}

func (h scheduleRoutes) whole(ctx context.Context, n *records.Schedule) (souk.Schedule, error) {
	with, err := h.schedules.Request(ctx, n.ID)
	shown := showSchedule(n)
	shown.Input, shown.Vouch, shown.Session, shown.Metadata = with.Input, with.Vouch, with.Session, with.Metadata
	shown.WebhookURL, shown.WaitingWebhookURL = with.WebhookURL, with.WaitingWebhookURL
	return shown, err
}

func (h scheduleRoutes) list(c *call, p records.Paging) (page souk.Page[souk.Schedule], err error) {
	user, err := c.user()
	if err != nil {
		return page, err
	}
	found, err := h.schedules.List(c.ctx, c.who.Account, user, p)
	return publicPage(found, func(n *records.Schedule) souk.Schedule {
		n.Firings = n.Firings[:min(len(n.Firings), 1)]
		return showSchedule(n)
	}), err
}

// find answers for another account's as for one that does not exist.
func (h scheduleRoutes) find(c *call) (*records.Schedule, error) {
	n, err := h.schedules.Get(c.ctx, c.who.Account, c.Param("id"))
	if err == nil {
		err = c.mayName(n.UserID)
	}
	return n, orNotFound(err, "you have no schedule %.100s", c.Param("id"))
}

func (h scheduleRoutes) get(c *call) (souk.Schedule, error) {
	n, err := h.find(c)
	if err != nil {
		return souk.Schedule{}, err
	}
	return h.whole(c.ctx, n)
}

func (h scheduleRoutes) pause(c *call) (souk.Schedule, error) {
	n, err := h.find(c)
	if err == nil {
		err = h.schedules.Pause(c.ctx, c.who.actor(), n.ID)
	}
	if err != nil {
		return souk.Schedule{}, err
	}
	return h.get(c)
}

func (h scheduleRoutes) resume(c *call) (souk.Schedule, error) {
	n, err := h.find(c)
	if err == nil {
		err = h.scheduler.Resume(c.ctx, c.who.actor(), n)
	}
	if err != nil {
		return souk.Schedule{}, err
	}
	return h.get(c)
}

func (h scheduleRoutes) delete(c *call) error {
	n, err := h.find(c)
	if err != nil {
		return err
	}
	return h.schedules.Delete(c.ctx, c.who.actor(), n.ID)
}
