package a2a

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/runs"
	"github.com/soukhq/souk/gateway/internal/watch"
	"github.com/soukhq/souk/internal/bundle/runfile"
	"github.com/soukhq/souk/internal/run"
	souk "github.com/soukhq/souk/sdk/go"
)

// vouchKey, in a call's metadata, is the invoke's vouch.
const vouchKey = "souk/vouch"

func (c *call) SendMessage(ctx context.Context, request *a2a.SendMessageRequest) (_ a2a.SendMessageResult, err error) {
	defer c.explain(&err)
	r, err := c.take(ctx, request)
	if err != nil {
		return nil, err
	}
	if !request.Config.ReturnImmediately {
		err = c.Follower.Hub.Until(c.Patience, r.ID, watch.AnyProgress, func() (bool, error) {
			latest, err := c.Store.Runs.Get(ctx, r.ID)
			if err != nil {
				return false, err
			}
			r = latest
			wait, err := c.awaited(ctx, r)
			return r.Status.Done() || wait != nil, err
		})
	}
	if err != nil {
		return nil, err
	}
	return c.reply(ctx, r.ID)
}

// take makes a message a new run, or the answer to a run's question. It does either only once for one messageId.
func (c *call) take(ctx context.Context, request *a2a.SendMessageRequest) (r *records.Run, err error) {
	defer c.Taken()
	parts, err := readParts(c.parts)
	c.parts, request.Config = nil, cmp.Or(request.Config, &a2a.SendMessageConfig{})
	switch {
	case request.Message == nil || request.Message.ID == "":
		return nil, refuse(a2a.ErrInvalidParams, "a message is required, with a messageId of its own")
	case err != nil:
		return nil, err
	}
	push := request.Config.PushConfig
	if push != nil {
		if err := c.vetPush(ctx, push); err != nil {
			return nil, err
		}
	}
	if request.Message.TaskID == "" {
		r, err = c.start(ctx, request, parts)
	} else {
		r, err = c.answer(ctx, request.Message, parts)
	}
	if err == nil && push != nil {
		err = c.setPush(ctx, r, push)
	}
	return r, err
}

// digest names some values without showing them.
func digest(values ...string) string {
	return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%q", values)))
}

func (c *call) start(ctx context.Context, sent *a2a.SendMessageRequest, parts said) (_ *records.Run, err error) {
	if c.Refusal != nil {
		return nil, c.Refusal
	}
	// A retry must be given the same context.
	session := cmp.Or(sent.Message.ContextID, "a2a-"+digest(c.User, sent.Message.ID))
	if err := runs.CheckSessionName(session); err != nil {
		return nil, refuse(a2a.ErrInvalidParams, "contextId: %v", err)
	}
	request := runs.Request{
		Tenant: c.Account, User: c.User, Listing: c.Listing, Version: c.Version, Session: session,
		IdempotencyKey: "a2a-" + digest(c.Listing, c.User, session, sent.Message.ID), Async: sent.Config.ReturnImmediately,
	}
	if request.Vouch, err = vouched(sent.Metadata); err != nil {
		return nil, err
	}
	version, err := c.versionFor(ctx, request)
	if err != nil {
		return nil, err
	}
	if sent.Message.ContextID == "" && !version.KeepsSessions {
		request.Session = ""
	}
	if request.Input, err = parts.input(version); err != nil {
		return nil, err
	}
	upload := c.Store.Content.NewUpload()
	defer func() { c.Store.Content.Release(ctx, upload.Objects, err) }()
	files := parts.files()
	if len(files) > runfile.MaxCount {
		return nil, problem.New(souk.CodeTooLarge, "a message may have %d files", runfile.MaxCount)
	}
	for _, p := range files {
		file, err := upload.Add(ctx, bytes.NewReader(p.Raw))
		if err != nil {
			return nil, err
		}
		file.Name = p.Filename
		request.Files = append(request.Files, file)
	}
	r, err := c.Admission.Submit(ctx, request)
	if souk.ErrorCode(err) == souk.CodeIdempotencyMismatch {
		return nil, refuse(a2a.ErrInvalidParams, "this messageId was used for another message, or one that has been erased")
	}
	return r, err
}

func vouched(metadata map[string]any) (values []string, err error) {
	given, _ := json.Marshal(metadata[vouchKey]) // It was decoded from JSON.
	if json.Unmarshal(given, &values) != nil {
		return nil, refuse(a2a.ErrInvalidParams, "the metadata %s must be a list of strings", vouchKey)
	}
	return values, nil
}

// versionFor returns the version whose schema a message is fitted to: that of its earlier try, or its session's, or the current one.
func (c *call) versionFor(ctx context.Context, request runs.Request) (*records.Version, error) {
	if earlier, err := c.Store.Runs.Retried(ctx, c.Account, request.IdempotencyKey); err == nil {
		return c.Store.Versions.Get(ctx, earlier.Listing, earlier.Version)
	} else if !errors.Is(err, records.ErrNotFound) {
		return nil, err
	}
	user, err := c.Store.Users.Find(ctx, c.Account, c.User)
	if err != nil {
		return nil, err
	}
	session := records.SessionName{Tenant: c.Account, Listing: c.Listing, User: user, Name: request.Session}
	if err := c.checkUnasked(ctx, session); err != nil {
		return nil, err
	}
	course, err := c.Store.Sessions.Course(ctx, session)
	if err != nil {
		return nil, err
	}
	version, _, err := c.Catalog.Resolve(ctx, c.Account, c.Listing, cmp.Or(c.Version, course.Version))
	if course.Version != "" && (err != nil || version.Revoked) {
		version, _, err = c.Catalog.Resolve(ctx, c.Account, c.Listing, c.Version)
	}
	return version, err
}

// checkUnasked refuses a message that would lie in line, unseen, behind a question to its own sender.
func (c *call) checkUnasked(ctx context.Context, session records.SessionName) error {
	turn, err := c.Store.Sessions.Current(ctx, session)
	if errors.Is(err, records.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	if wait, err := c.awaited(ctx, turn); wait == nil || wait.For != run.ForAnswer {
		return err
	}
	return refuse(a2a.ErrInvalidParams, "the task %s of this context waits for an answer: send the message with that taskId, or cancel the task", turn.ID)
}

// answer settles the question that the task shows. No message decides a held call, whatever its key may do.
func (c *call) answer(ctx context.Context, message *a2a.Message, parts said) (*records.Run, error) {
	r, err := c.find(ctx, message.TaskID)
	if err != nil {
		return nil, err
	}
	if message.ContextID != "" && message.ContextID != contextOf(r) {
		return nil, refuse(a2a.ErrInvalidParams, "the task %s is of the context %s", r.ID, contextOf(r))
	}
	// In this order, a retry cannot miss its first try and yet meet the question that follows from it.
	question, err := c.awaited(ctx, r)
	if err != nil {
		return nil, err
	}
	asked, err := c.Store.Waits.Questions(ctx, r)
	id := digest(r.ID, message.ID)
	switch {
	case err != nil, slices.ContainsFunc(asked, func(w records.Wait) bool { return w.Message == id }):
		return r, err
	case r.Status.Done():
		return nil, refuse(a2a.ErrUnsupportedOperation, "the task %s has ended: leave taskId out to start another in its context", r.ID)
	case question == nil:
		return nil, refuse(a2a.ErrUnsupportedOperation, "the task %s has asked nothing", r.ID)
	case question.For != run.ForAnswer:
		return nil, refuse(a2a.ErrUnsupportedOperation, "the task %s waits for an approval, which no message can give: see `souk approvals %s`", r.ID, question.ID)
	}
	asker, err := c.Store.Runs.Get(ctx, question.Run)
	if err != nil {
		return nil, err
	}
	version, err := c.Store.Versions.Get(ctx, asker.Listing, asker.Version)
	if err != nil {
		return nil, err
	}
	value, err := parts.answer(version)
	var answer bytes.Buffer
	if err == nil {
		err = json.Compact(&answer, value)
	}
	if err != nil {
		return nil, err
	} else if answer.Len() > run.MaxAnswerBytes {
		return nil, problem.New(souk.CodeTooLarge, "the answer is %d bytes, and the limit is %d MiB", answer.Len(), run.MaxAnswerBytes>>20)
	}
	_, err = c.Waiter.Settle(ctx, question, records.Settlement{By: c.Actor, Result: records.Answered, Message: id, Reply: records.Reply{Answer: answer.Bytes()}})
	if over, ok := errors.AsType[*records.WaitOverError](err); ok && over.Message != id {
		return nil, refuse(a2a.ErrUnsupportedOperation, "%v", over)
	} else if ok {
		err = nil
	}
	return r, err
}
