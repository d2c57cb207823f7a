package runs

import (
	"context"
	"encoding/json"

	"github.com/soukhq/souk/gateway/internal/inflight"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/watch"
	"github.com/soukhq/souk/internal/run"
	souk "github.com/soukhq/souk/sdk/go"
)

// Follower serves those who wait on a run, or read it.
type Follower struct {
	Runs        records.Runs
	Transcripts records.Transcripts
	Hub         *watch.Hub
	// Replies is the room for the large inputs and results that are on their way to callers.
	Replies *inflight.Budget
}

// Expect listens for the run that a request is about to become, so that it need not be read until something has happened to it.
// wait returns once something may have. Call stop in any case.
func (f *Follower) Expect(request *Request, interest watch.Interest) (wait func(patience context.Context), stop func()) {
	var news <-chan struct{}
	unlisten := func() {}
	request.stored = func(id string) { news, unlisten = f.Hub.Listen(id, interest) }
	return func(patience context.Context) {
		if news != nil {
			watch.Pause(patience, news)
		}
	}, func() { unlisten() }
}

// Await returns a run once it has ended, or as it stands when patience ends.
func (f *Follower) Await(ctx, patience context.Context, id string) (*records.Transcript, error) {
	return f.await(ctx, patience, id, watch.TheEnd, func(*records.Run) (bool, error) { return false, nil })
}

// AwaitPerson is like Await, and also returns once the run, or one beneath it, waits for an answer or an approval other than the one that is past.
func (f *Follower) AwaitPerson(ctx, patience context.Context, id, past string) (*records.Transcript, error) {
	return f.await(ctx, patience, id, watch.AnyProgress, func(r *records.Run) (bool, error) {
		waits, err := records.Waits(f.Runs).ForPeople(ctx, r)
		return len(waits) > 0 && waits[0].ID != past, err
	})
}

func (f *Follower) await(ctx, patience context.Context, id string, interest watch.Interest, sooner func(*records.Run) (bool, error)) (*records.Transcript, error) {
	var run *records.Run
	err := f.Hub.Until(patience, id, interest, func() (done bool, err error) {
		if run, err = f.Transcripts.GetWithEnd(ctx, id); err != nil || run.Status.Done() {
			return true, err
		}
		return sooner(run)
	})
	if err != nil {
		return nil, err
	}
	return f.Read(ctx, run)
}

// Read adds its output to a run that was just read.
func (f *Follower) Read(ctx context.Context, run *records.Run) (*records.Transcript, error) {
	if err := f.holdReply(ctx, run, run.Outcome.ResultBytes); err != nil {
		return nil, err
	}
	return f.Transcripts.WithOutput(ctx, run)
}

// Input returns what a run was invoked with.
func (f *Follower) Input(ctx context.Context, run *records.Run) (json.RawMessage, error) {
	if err := f.holdReply(ctx, run, run.Terms.InputBytes); err != nil {
		return nil, err
	}
	return f.Transcripts.Input(ctx, run.ID)
}

// holdReply takes room until the request, whose context this is, has been answered.
func (f *Follower) holdReply(ctx context.Context, run *records.Run, bytes int64) error {
	release, err := f.Replies.Reserve(ctx, run.Tenant, bytes)
	if err == nil {
		context.AfterFunc(ctx, release)
	}
	return err
}

// Logs returns the output after a position, waiting for some until patience ends.
func (f *Follower) Logs(ctx, patience context.Context, id string, after int64) (souk.Feed[run.LogEntry], error) {
	return watch.Follow(ctx, patience, f.Hub, id, after, f.hasEnded, f.Transcripts.Logs)
}

// Timeline is like Logs, with the run's calls and denials in their places.
func (f *Follower) Timeline(ctx, patience context.Context, id string, after int64) (souk.Feed[records.TimelineEntry], error) {
	return watch.Follow(ctx, patience, f.Hub, id, after, f.hasEnded, f.Transcripts.Timeline)
}

func (f *Follower) hasEnded(ctx context.Context, id string) (bool, error) {
	run, err := f.Runs.Get(ctx, id)
	return err == nil && run.Status.Done(), err
}
