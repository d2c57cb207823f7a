package webhooks

import (
	"context"
	"net/http"
	"slices"

	"github.com/soukhq/souk/gateway/internal/records"
)

// Notice is what one attempt sends. Body is encoded as JSON.
type Notice struct {
	URL    string
	Header http.Header
	Body   any
}

func (s *Sender) notice(ctx context.Context, hook *records.Webhook) (Notice, error) {
	if hook.Push == 0 {
		event, address, err := s.event(ctx, hook)
		return Notice{address, http.Header{"Content-Type": {"application/json"}}, event}, err
	}
	pushes, err := s.store.Webhooks.Pushes(ctx, hook.Run)
	if err != nil {
		return Notice{}, err
	}
	i := slices.IndexFunc(pushes, func(p records.Push) bool { return p.N == hook.Push })
	if i < 0 {
		return Notice{}, errMoot
	}
	if hook.Wait != "" { // It may be that of a run beneath this one, whose end leaves this row alone.
		if asked, err := s.store.Waits.Get(ctx, hook.Wait); err != nil {
			return Notice{}, err
		} else if !asked.Open() {
			return Notice{}, errMoot
		}
	}
	return s.PushNotice(ctx, hook.Run, pushes[i])
}
