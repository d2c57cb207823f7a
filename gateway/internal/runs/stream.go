package runs

import (
	"context"
	"time"

	"github.com/soukhq/souk/gateway/internal/inflight"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/watch"
	"github.com/soukhq/souk/internal/run"
)

// Stream gives send a run's events after a position, each once and in order, until the run or patience ends. It returns the run as it
// then stands. Events come straight from the host while none is missing, and otherwise from the records. send is also
// called with none, every few seconds. A send that blocks holds up nothing else.
func (f *Follower) Stream(ctx, patience context.Context, id string, after int64, send func([]run.StreamEvent) error) (*records.Run, error) {
	tail, leave := f.Hub.Tail(id)
	defer leave()
	stored, stop := f.Hub.Listen(id, watch.AnyProgress)
	defer stop()
	recheck := time.NewTicker(watch.Recheck)
	defer recheck.Stop()
	deliver := func(events []run.StreamEvent) error {
		if len(events) > 0 {
			after = events[len(events)-1].Seq
		}
		return send(events)
	}

	var r *records.Run
	for stale := true; ; {
		changed := tail.Changed()
		if stale {
			var err error
			// The run is read first: all of its earlier attempts, or all of it if it has ended, are then stored.
			if r, err = f.Runs.Get(ctx, id); err != nil {
				return nil, err
			}
			for more := true; more && after < r.Outcome.LastSeq; {
				if more, err = f.deliverStored(ctx, r, after, deliver); err != nil {
					return nil, err
				}
			}
			if r.Status.Done() || patience.Err() != nil {
				return r, nil
			}
		}
		events, moved := tail.After(r.Attempt, after)
		if err := deliver(events); err != nil {
			return nil, err
		}
		if moved && !stale {
			stale = true
			continue
		}
		select {
		case <-changed:
			stale = false
			continue
		case <-stored:
		case <-recheck.C:
		case <-patience.Done():
		}
		stale = true
	}
}

// deliverStored holds little enough to need no room, unless one event is large.
func (f *Follower) deliverStored(ctx context.Context, r *records.Run, after int64, deliver func([]run.StreamEvent) error) (found bool, err error) {
	batch, err := f.Transcripts.NextOfStream(ctx, r.ID, after, inflight.Small/2)
	if err != nil || batch.Bytes == 0 {
		return false, err
	}
	release, err := f.Replies.Reserve(ctx, r.Tenant, batch.Bytes)
	if err != nil {
		return false, err
	}
	defer release()
	events, err := f.Transcripts.ReadStream(ctx, batch)
	if err != nil {
		return false, err
	}
	return len(events) > 0, deliver(events)
}
