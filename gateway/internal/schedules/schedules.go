// Package schedules invokes listings by the clock. Every gateway tries every firing, and the records let one through.
package schedules

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/runs"
	souk "github.com/soukhq/souk/sdk/go"
)

// retryAfter is how long a firing is put off when there is no room for its run.
const retryAfter = 10 * time.Second

// Scheduler makes and fires schedules. Set every field.
type Scheduler struct {
	Schedules records.Schedules
	Runs      records.Runs
	Admission *runs.Admission
	// Explain turns an error into what a tenant may be told of it.
	Explain func(context.Context, error) *souk.Problem
	Now     func() time.Time
}

// Create stores a schedule, if an invoke like its own would be admitted now.
func (s *Scheduler) Create(ctx context.Context, by records.Actor, n *records.Schedule, scheduled records.Scheduled) (err error) {
	if n.NextAt, err = s.next(n); err != nil {
		return err
	}
	request := invocation(n, scheduled)
	if err := s.Admission.Check(ctx, &request); err != nil {
		return err
	}
	n.UserID, scheduled.Input = request.UserID, request.Input
	return s.Schedules.Add(ctx, by, n, scheduled)
}

// Resume starts a paused schedule again, from now. It makes up for nothing.
func (s *Scheduler) Resume(ctx context.Context, by records.Actor, n *records.Schedule) error {
	next, err := s.next(n)
	if err != nil {
		return err
	}
	return s.Schedules.Resume(ctx, by, n.ID, next)
}

func (s *Scheduler) next(n *records.Schedule) (time.Time, error) {
	timetable, err := ParseTimetable(n.Cron, n.Timezone)
	if err != nil {
		return time.Time{}, problem.New(souk.CodeInvalidRequest, "%v", err)
	}
	return timetable.Next(s.Now()), nil
}

func invocation(n *records.Schedule, with records.Scheduled) runs.Request {
	return runs.Request{
		Tenant: n.Tenant, User: n.User, UserID: n.UserID, Listing: n.Listing, Version: n.Version, Async: true,
		Input: with.Input, Vouch: with.Vouch, Session: with.Session, Metadata: with.Metadata, WebhookURL: with.WebhookURL, WaitingWebhookURL: with.WaitingWebhookURL,
	}
}

// Fire fires all that is due.
func (s *Scheduler) Fire(ctx context.Context) error {
	for {
		due, err := s.Schedules.Due(ctx, s.Now())
		// Gateways that take them in different orders share the work.
		rand.Shuffle(len(due), func(i, j int) { due[i], due[j] = due[j], due[i] })
		for i := 0; i < len(due) && ctx.Err() == nil; i++ {
			if failure := s.fire(ctx, &due[i]); !errors.Is(failure, records.ErrChanged) {
				err = errors.Join(err, failure)
			}
		}
		if err != nil || len(due) == 0 {
			return err
		}
	}
}

// fire returns records.ErrChanged if another gateway was first, or the schedule was paused or deleted meanwhile.
func (s *Scheduler) fire(ctx context.Context, n *records.Schedule) error {
	now := s.Now().UTC()
	tick := records.Tick{Schedule: n.ID, Firing: records.Firing{DueAt: n.NextAt, At: now, Result: souk.FiringStarted}}
	err := s.start(ctx, n, &tick)
	if skip, skipped := errors.AsType[skipError](err); skipped {
		tick.Result, tick.Cause = souk.FiringSkipped, string(skip)
		return s.Schedules.Record(ctx, tick)
	} else if err == nil || errors.Is(err, records.ErrChanged) {
		return err
	}
	if errors.Is(err, records.ErrKeyEnded) {
		err = problem.New(souk.CodeForbidden, "the account is disabled")
	}
	refusal := s.Explain(ctx, err)
	tick.Result, tick.Code, tick.Cause = souk.FiringRefused, refusal.Code, fmt.Sprintf("%.1000s", cmp.Or(refusal.Cause, refusal.Detail))
	if refusal.Status >= http.StatusTooManyRequests {
		tick.Result, tick.NextAt, tick.TryAt = souk.FiringDelayed, n.NextAt, now.Add(retryAfter)
	}
	return s.Schedules.Record(ctx, tick)
}

// skipError is why a firing is not even tried.
type skipError string

func (e skipError) Error() string { return string(e) }

// start completes a tick, and submits its run. However many firings were missed, that one stands for them all.
func (s *Scheduler) start(ctx context.Context, n *records.Schedule, tick *records.Tick) error {
	timetable, err := ParseTimetable(n.Cron, n.Timezone)
	if err != nil {
		return err
	}
	upTo, restored := tick.At, n.NextAt.Before(n.RestoredAt)
	if restored {
		upTo = n.RestoredAt
	}
	tick.Missed, tick.NextAt = timetable.between(n.NextAt, upTo), timetable.Next(upTo)
	if tick.TryAt = tick.NextAt; restored {
		return skipError("the records were restored from a backup, and it may have fired since that was taken")
	}
	if last, err := s.Runs.Get(ctx, n.LastRun); err == nil && !last.Status.Done() {
		return skipError("its last run, " + last.ID + ", has not ended")
	} else if err != nil && !errors.Is(err, records.ErrNotFound) {
		return err
	}
	scheduled, err := s.Schedules.Request(ctx, n.ID)
	if err != nil {
		return err
	}
	request := invocation(n, scheduled)
	request.Tick = tick
	_, err = s.Admission.Submit(ctx, request)
	return err
}
