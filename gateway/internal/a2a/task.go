package a2a

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/watch"
	"github.com/soukhq/souk/internal/run"
)

// cancelWait lets the answer to a cancel show, as a rule, the task's end.
const cancelWait = 3 * time.Second

func (c *call) GetTask(ctx context.Context, request *a2a.GetTaskRequest) (_ *a2a.Task, err error) {
	defer c.explain(&err)
	r, err := c.find(ctx, request.ID)
	if err != nil {
		return nil, err
	}
	return c.reply(ctx, r.ID)
}

func (c *call) CancelTask(ctx context.Context, request *a2a.CancelTaskRequest) (_ *a2a.Task, err error) {
	defer c.explain(&err)
	r, err := c.find(ctx, request.ID)
	if err != nil {
		return nil, err
	}
	if r.Status.Done() && r.Status != run.Cancelled {
		return nil, refuse(a2a.ErrTaskNotCancelable, "the task %s has ended as %s", r.ID, r.Status)
	}
	if err := c.Stopper.Cancel(ctx, r.ID); err != nil {
		return nil, err
	}
	patience, cancel := context.WithTimeout(ctx, cancelWait)
	defer cancel()
	err = c.Follower.Hub.Until(patience, r.ID, watch.TheEnd, func() (bool, error) {
		latest, err := c.Store.Runs.Get(ctx, r.ID)
		return err == nil && latest.Status.Done(), err
	})
	if err != nil {
		return nil, err
	}
	return c.reply(ctx, r.ID)
}

// reply reads a task, and holds room for it until ctx ends.
func (a *Agents) reply(ctx context.Context, id string) (*a2a.Task, error) {
	v, release, err := a.view(ctx, id)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, release)
	return v.Task, nil
}

// contextOf gives a run that is in no session a context of its own.
func contextOf(r *records.Run) string { return cmp.Or(r.SessionName(), r.ID) }

// awaited returns the wait that a task shows, if any: the oldest question, which the caller can answer, or else the oldest held call.
func (a *Agents) awaited(ctx context.Context, r *records.Run) (*records.Wait, error) {
	waits, err := a.Store.Waits.ForPeople(ctx, r)
	if err != nil || len(waits) == 0 {
		return nil, err
	}
	return &waits[max(0, slices.IndexFunc(waits, func(w records.Wait) bool { return w.For == run.ForAnswer }))], nil
}

// stateOf has no message.
func stateOf(r *records.Run, wait *records.Wait) a2a.TaskStatus {
	state, since := a2a.TaskStateWorking, cmp.Or(r.MovedAt, r.CreatedAt)
	switch {
	case r.Status == run.Succeeded:
		state, since = a2a.TaskStateCompleted, r.EndedAt
	case r.Status == run.Cancelled:
		state, since = a2a.TaskStateCanceled, r.EndedAt
	case r.Status.Done():
		state, since = a2a.TaskStateFailed, r.EndedAt
	case r.Status == run.Queued:
		state = a2a.TaskStateSubmitted
	case wait != nil && wait.For == run.ForAnswer:
		state, since = a2a.TaskStateInputRequired, wait.OpenedAt
	case wait != nil:
		state, since = a2a.TaskStateAuthRequired, wait.OpenedAt
	}
	return a2a.TaskStatus{State: state, Timestamp: &since}
}

// outline is a task without its artifacts. A run that has ended must be explained.
func (a *Agents) outline(ctx context.Context, r *records.Run, wait *records.Wait) (*a2a.Task, error) {
	task := &a2a.Task{ID: a2a.TaskID(r.ID), ContextID: contextOf(r), Status: stateOf(r, wait)}
	say := func(id string, parts ...*a2a.Part) {
		task.Status.Message = &a2a.Message{ID: id, Role: a2a.MessageRoleAgent, TaskID: task.ID, ContextID: task.ContextID, Parts: parts}
	}
	switch {
	case r.Status.Done() && r.Status != run.Succeeded:
		say(r.ID, a2a.NewTextPart(strings.TrimSuffix(fmt.Sprintf("The run ended as %s: %s", r.Status, r.Outcome.Error), ": ")))
	case len(r.Outcome.Notes) > 0 && r.Status.Done():
		task.SetMeta("souk/notes", r.Outcome.Notes)
	case wait != nil && !r.Status.Done():
		asked, err := a.Store.Waits.Read(ctx, wait)
		if err != nil {
			return nil, err
		}
		if held := asked.Request.Approval; held != nil {
			say(wait.ID, a2a.NewTextPart(fmt.Sprintf("A call of %s is held for approval: %s. No message can approve it. The account's owner decides in the console, or with `souk approvals %s`.",
				wait.Tool, held.Reason, wait.ID)))
		} else {
			say(wait.ID, cmp.Or(partOf(asked.Request.Question), a2a.NewTextPart("")))
		}
		if wait.Beneath() {
			task.Status.Message.SetMeta("souk/listing", wait.Listing)
		}
	}
	return task, nil
}

// partOf makes a string text, and any other value data. Null is nothing, since the Go client cannot read it.
func partOf(value json.RawMessage) *a2a.Part {
	var words string
	switch {
	case len(value) == 0, string(value) == "null":
		return nil
	case json.Unmarshal(value, &words) == nil:
		return a2a.NewTextPart(words)
	}
	return a2a.NewDataPart(value)
}
