package souk

import (
	"context"
	"encoding/json"
	"iter"
	"time"
)

// ScheduleRequest describes a schedule. From Input on, it is as in an InvokeRequest.
type ScheduleRequest struct {
	// Listing is "publisher/name". Unless it ends in "@version", each firing runs the version that an invoke would.
	Listing string `json:"listing"`
	// Cron is five fields, such as "0 9 * * mon-fri", or a word such as "@daily".
	Cron string `json:"cron"`
	// Timezone is such as "Europe/Paris". It defaults to UTC.
	Timezone string `json:"timezone,omitempty"`

	Input             json.RawMessage   `json:"input,omitempty"`
	User              string            `json:"user,omitempty"`
	Session           string            `json:"session,omitempty"`
	Vouch             []string          `json:"vouch,omitzero"`
	Metadata          map[string]string `json:"metadata,omitempty"`
	WebhookURL        string            `json:"webhook_url,omitempty"`
	WaitingWebhookURL string            `json:"waiting_webhook_url,omitempty"`
}

// Schedule invokes a listing by the clock.
type Schedule struct {
	ID string `json:"id"`
	ScheduleRequest
	Paused bool `json:"paused"`
	// NextAt is zero while it is paused.
	NextAt    time.Time `json:"next_at,omitzero"`
	CreatedAt time.Time `json:"created_at"`
	// Firings are the last 20, newest first. In a list there is only the last.
	Firings []Firing `json:"firings"`
}

// The results of a Firing. One that is delayed is tried again, and then has another.
const (
	FiringStarted = "started"
	FiringDelayed = "delayed"
	FiringRefused = "refused"
	FiringSkipped = "skipped"
)

// Firing is what came of one of a schedule's times.
type Firing struct {
	DueAt time.Time `json:"due_at"`
	// At is when a gateway came to it.
	At time.Time `json:"at"`
	// Result is started, delayed, refused or skipped.
	Result string `json:"result"`
	// Run is set if it started, and Cause if not. Code is that of the Problem which an invoke would have got.
	Run   string `json:"run,omitempty"`
	Code  string `json:"code,omitempty"`
	Cause string `json:"cause,omitempty"`
	// Missed counts, up to 1000, the later times that had also passed. This firing stands for them.
	Missed int `json:"missed,omitempty"`
}

// CreateSchedule makes a schedule. It is refused as an invoke would be now.
func (c *Client) CreateSchedule(ctx context.Context, request ScheduleRequest) (*Schedule, error) {
	return fetch[Schedule](ctx, c, post("schedules").sending(request).once())
}

// Schedules yields the caller's schedules, newest first, without their input and options.
func (c *Client) Schedules(ctx context.Context) iter.Seq2[Schedule, error] {
	return pages[Schedule](ctx, c, get("schedules"))
}

// Schedule returns one whole.
func (c *Client) Schedule(ctx context.Context, id string) (*Schedule, error) {
	return fetch[Schedule](ctx, c, get("schedules", id))
}

// PauseSchedule stops a schedule from firing. A run that it has started goes on.
func (c *Client) PauseSchedule(ctx context.Context, id string) (*Schedule, error) {
	return fetch[Schedule](ctx, c, post("schedules", id, "pause"))
}

// ResumeSchedule has a schedule fire again from now. It does not make up for the pause.
func (c *Client) ResumeSchedule(ctx context.Context, id string) (*Schedule, error) {
	return fetch[Schedule](ctx, c, post("schedules", id, "resume"))
}

// DeleteSchedule destroys a schedule and its input. Its runs stay.
func (c *Client) DeleteSchedule(ctx context.Context, id string) error {
	return c.perform(ctx, remove("schedules", id))
}
