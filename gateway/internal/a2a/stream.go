package a2a

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/run"
)

// markPatience is how long a wait is kept back for the output that came before it, which takes another way from its host.
const markPatience = 2 * time.Second

// errOver ends a stream with no error: its reader has left, or has a question to answer.
var errOver = errors.New("the stream is over")

// stream is one caller's. It begins with the task, and goes on with each change.
type stream struct {
	*call
	yield func(a2a.Event, error) bool
	// untilAsked ends it at a question, whose answer opens the next.
	untilAsked bool

	task a2a.TaskInfo
	// These are as its reader knows them.
	state     a2a.TaskState
	waitID    string
	hasOutput bool
	// marked are the waits whose place in the output it has passed.
	marked []string
}

func (c *call) SendStreamingMessage(ctx context.Context, request *a2a.SendMessageRequest) iter.Seq2[a2a.Event, error] {
	return c.events(func(s *stream) error {
		s.untilAsked = true
		if request.Message != nil && request.Message.TaskID != "" {
			return s.answer(ctx, request)
		}
		r, err := c.take(ctx, request)
		if err != nil {
			return err
		}
		accepted := a2a.TaskStatus{State: a2a.TaskStateSubmitted, Timestamp: &r.CreatedAt}
		if err := s.begin(&view{Task: &a2a.Task{ID: a2a.TaskID(r.ID), ContextID: contextOf(r), Status: accepted}}); err != nil {
			return err
		}
		return s.follow(ctx, 0)
	})
}

func (c *call) SubscribeToTask(ctx context.Context, request *a2a.SubscribeToTaskRequest) iter.Seq2[a2a.Event, error] {
	return c.events(func(s *stream) error {
		r, err := c.find(ctx, request.ID)
		if err != nil {
			return err
		} else if r.Status.Done() {
			return refuse(a2a.ErrUnsupportedOperation, "the task %s has ended: GetTask has it", r.ID)
		}
		return s.resume(ctx, r.ID, func(*view) error { return nil })
	})
}

func (c *call) events(serve func(*stream) error) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		if err := serve(&stream{call: c, yield: yield}); err != nil && !errors.Is(err, errOver) {
			c.explain(&err)
			yield(nil, err)
		}
	}
}

// answer reads the task first, so that all that the answer leads to comes as changes.
func (s *stream) answer(ctx context.Context, request *a2a.SendMessageRequest) error {
	r, err := s.find(ctx, request.Message.TaskID)
	if err != nil {
		return err
	}
	return s.resume(ctx, r.ID, func(v *view) error {
		if !v.run.Status.Done() {
			v.Status, v.wait = stateOf(v.run, nil), nil
		}
		_, err := s.take(ctx, request)
		return err
	})
}

// resume sends a task as it stands, once first has passed it, and follows it from there.
func (s *stream) resume(ctx context.Context, id string, first func(*view) error) error {
	v, release, err := s.view(ctx, id)
	if err != nil {
		return err
	}
	if err = first(v); err == nil {
		err = s.begin(v)
	}
	if release(); err != nil || v.run.Status.Done() {
		return err
	}
	return s.follow(ctx, v.position)
}

func (s *stream) begin(v *view) error {
	s.task, s.state, s.hasOutput = v.TaskInfo(), v.Status.State, len(v.Artifacts) > 0
	if v.wait != nil {
		s.waitID = v.wait.ID
	}
	return s.send(v.Task)
}

func (s *stream) send(event a2a.Event) error {
	if !s.yield(event, nil) {
		return errOver
	}
	return nil
}

func (s *stream) sendArtifact(artifact *a2a.Artifact, appends, last bool) error {
	return s.send(&a2a.TaskArtifactUpdateEvent{TaskID: s.task.TaskID, ContextID: s.task.ContextID, Artifact: artifact, Append: appends, LastChunk: last})
}

func (s *stream) sendStatus(task *a2a.Task) error {
	s.state = task.Status.State
	return s.send(&a2a.TaskStatusUpdateEvent{TaskID: task.ID, ContextID: task.ContextID, Status: task.Status, Metadata: task.Metadata})
}

// follow returns early if the gateway closes, and its reader then subscribes at another.
func (s *stream) follow(ctx context.Context, after int64) error {
	id := string(s.task.TaskID)
	r, err := s.Follower.Stream(ctx, s.Patience, id, after, func(events []run.StreamEvent) error { return s.relay(ctx, events) })
	if err != nil || !r.Status.Done() {
		return err
	}
	v, release, err := s.view(ctx, id)
	if err != nil {
		return err
	}
	defer release()
	for _, artifact := range v.Artifacts {
		if artifact.ID == outputArtifact {
			continue
		}
		if err := s.sendArtifact(artifact, false, true); err != nil {
			return err
		}
	}
	return s.sendStatus(v.Task)
}

func (s *stream) relay(ctx context.Context, events []run.StreamEvent) error {
	marks := len(s.marked)
	for _, event := range events {
		if event.Kind == run.Waiting {
			s.marked = append(s.marked, string(event.Data))
		}
	}
	if parts := partsOf(events); len(parts) > 0 {
		if err := s.sendArtifact(&a2a.Artifact{ID: outputArtifact, Name: outputArtifact, Parts: parts}, s.hasOutput, false); err != nil {
			return err
		}
		if s.hasOutput = true; s.state == a2a.TaskStateWorking && len(s.marked) == marks {
			return nil
		}
	}
	return s.refresh(ctx, len(events) == 0)
}

// refresh tells of a change of state, other than the end. caughtUp means that no event is on its way from the records.
func (s *stream) refresh(ctx context.Context, caughtUp bool) error {
	r, err := s.Store.Runs.Get(ctx, string(s.task.TaskID))
	if err != nil || r.Status.Done() {
		return err
	}
	wait, err := s.awaited(ctx, r)
	if err != nil {
		return err
	}
	if wait != nil && wait.ID != s.waitID && !slices.Contains(s.marked, wait.ID) && (!caughtUp || !wait.Beneath() && time.Since(wait.OpenedAt) < markPatience) {
		wait = nil
	}
	return s.show(ctx, r, wait)
}

func (s *stream) show(ctx context.Context, r *records.Run, wait *records.Wait) error {
	if stateOf(r, wait).State == s.state && (wait == nil || wait.ID == s.waitID) {
		return nil
	}
	task, err := s.outline(ctx, r, wait)
	if err != nil {
		return err
	}
	if wait != nil {
		s.waitID = wait.ID
	}
	if err = s.sendStatus(task); err == nil && s.untilAsked && s.state == a2a.TaskStateInputRequired {
		return errOver
	}
	return err
}
