package webhooks

import (
	"context"
	"errors"

	"github.com/soukhq/souk/gateway/internal/public"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/run"
	souk "github.com/soukhq/souk/sdk/go"
)

var errMoot = errors.New("the wait is over")

// event is what a webhook says, as of now, and where it goes. Waits have an address of
// their own, since a receiver that was written for a run's end takes any webhook for one.
func (s *Sender) event(ctx context.Context, hook *records.Webhook) (event souk.WebhookEvent, address string, err error) {
	r, err := s.store.Runs.Get(ctx, hook.Run)
	if err != nil {
		return event, "", err
	}
	if hook.Wait == "" {
		whole, err := s.store.Transcripts.WithOutput(ctx, r)
		if err != nil {
			return event, "", err
		}
		address, err = s.store.Content.WebhookURL(ctx, r.ID)
		return souk.WebhookEvent{Type: souk.EventRunFinished, Timestamp: r.EndedAt, Data: public.Whole(whole)}, address, err
	}
	if r, err = s.store.Content.Explained(ctx, r); err != nil {
		return event, "", err
	}
	asked, err := s.store.Waits.Get(ctx, hook.Wait)
	if err != nil {
		return event, "", err
	} else if !asked.Open() || r.Cancelling {
		return event, "", errMoot
	}
	event = souk.WebhookEvent{Type: souk.EventRunWaiting, Timestamp: asked.OpenedAt, Data: public.Run(r)}
	if event.Data.Waiting = public.Waiting(r, asked); asked.For == run.ForApproval {
		event.Approval = public.Approval(r, asked)
	}
	address, err = s.store.Waits.WebhookURL(ctx, r.ID)
	return event, address, err
}
