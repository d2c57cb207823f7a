package api

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/soukhq/souk/gateway/internal/inflight"
	"github.com/soukhq/souk/gateway/internal/openapi"
	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/public"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/runs"
	"github.com/soukhq/souk/internal/run"
	souk "github.com/soukhq/souk/sdk/go"
)

// waitRoutes show what runs wait for, and take a tenant's answers and decisions. An operator reads runs, but speaks for no tenant.
type waitRoutes struct {
	runFinder
	waits    records.Waits
	waiter   *runs.Waiter
	arriving *inflight.Budget
}

const maxDenialReason = 1000

var (
	until = openapi.OneOf("end", "waiting").Query("until", "With `waiting`, the wait also ends once the run, or one beneath it, waits for an answer or an approval.")
	past  = openapi.Text.Query("past", "With `until=waiting`, the id of a wait that you know of already.")
)

func awaitAsAsked(c *call, patience context.Context, follower *runs.Follower, r *records.Run) (*records.Transcript, error) {
	if r.Status.Done() {
		return follower.Read(c.ctx, r)
	}
	// A shared run's publisher is not told of the waits beneath it.
	if c.Query("until") == "waiting" && (c.who.sight(r) == control || !r.InTree()) {
		return follower.AwaitPerson(c.ctx, patience, r.ID, c.Query("past"))
	}
	return follower.Await(c.ctx, patience, r.ID)
}

func (h waitRoutes) routes() []route {
	const once = "A call is decided once: any later decision is refused with `wrong_state`."
	filters := []openapi.Parameter{
		openapi.Text.Query("run", "Only this run's."), ofUser,
		openapi.Boolean.Query("all", "If true, also those that are no longer held."),
	}
	return []route{
		{"GET /v1/runs/:id/waits", keyRoles, gives(h.listWaits), "listWaits", "List all that a run waits for, oldest first"},
		{"POST /v1/runs/:id/answer", invoking, gives(h.answer).reading(souk.AnswerRequest{}), "answer", "Answer a run's question"},
		{"GET /v1/approvals", invoking, lists(h.listApprovals, filters...), "listApprovals", "List the calls that are held for you, newest first"},
		{"GET /v1/approvals/:id", invoking, gives(h.getApproval).only(ofUser), "getApproval", "Read a held call"},
		{"POST /v1/approvals/:id/approve", tenant, takes(h.approve).only(ofUser).noting(once), "approveCall", "Have a held call sent"},
		{"POST /v1/approvals/:id/deny", tenant, takes(h.deny).only(ofUser).noting(once), "denyCall", "Refuse a held call"},
	}
}

func (h waitRoutes) listWaits(c *call) (souk.Page[souk.Waiting], error) {
	r, err := h.readableRun(c)
	if err != nil {
		return souk.Page[souk.Waiting]{}, err
	}
	open, err := h.waits.OpenOf(c.ctx, r)
	if err != nil {
		return souk.Page[souk.Waiting]{}, err
	}
	if c.who.sight(r) != control {
		open = slices.DeleteFunc(open, func(w records.Wait) bool { return w.Beneath() })
	}
	return describePage(c.ctx, souk.Page[records.Wait]{Items: open}, func(ctx context.Context, w *records.Wait) (*souk.Waiting, error) {
		asked, err := h.waits.Read(ctx, w)
		return public.Waiting(r, asked), err
	})
}

func (h waitRoutes) answer(c *call) (souk.Run, error) {
	r, err := h.visibleRun(c)
	if err != nil {
		return souk.Run{}, err
	}
	if r.Tenant != c.who.Account {
		return souk.Run{}, problem.New(souk.CodeForbidden, "only its tenant, %s, can answer %s", r.Tenant, r.ID)
	}
	// The body has room for white space, which the limit does not count.
	const maxBody = 2 * run.MaxAnswerBytes
	release, err := h.arriving.Reserve(c.ctx, r.Tenant, int64(min(uint64(c.Request.ContentLength), maxBody)))
	if err != nil {
		return souk.Run{}, err
	}
	defer release()
	request, err := readJSONUpTo[souk.AnswerRequest](c, maxBody)
	if err != nil {
		return souk.Run{}, err
	}
	var answer bytes.Buffer
	if err := json.Compact(&answer, request.Input); err != nil {
		return souk.Run{}, invalid("input is required: it is the answer, as any JSON value")
	}
	if answer.Len() > run.MaxAnswerBytes {
		return souk.Run{}, problem.New(souk.CodeTooLarge, "the answer is %d bytes, and the limit is %d MiB", answer.Len(), run.MaxAnswerBytes>>20)
	}
	question, err := h.question(c.ctx, r, request.ID)
	if err != nil {
		return souk.Run{}, err
	}
	settled, err := h.settle(c, question, records.Settlement{Result: records.Answered, Reply: records.Reply{Answer: answer.Bytes()}})
	if err != nil {
		return souk.Run{}, err
	}
	if settled.Run.ID == r.ID {
		r = settled.Run
	}
	whole, err := h.transcripts.WithOutput(c.ctx, r)
	if err != nil {
		return public.Run(r), nil //nolint:nilerr // The answer is stored, and an error would say that it is not.
	}
	return public.Whole(whole), nil
}

// question finds the one that an answer is meant for, which may be beneath the run. It never guesses among several.
func (h waitRoutes) question(ctx context.Context, r *records.Run, id string) (*records.Wait, error) {
	if id != "" {
		asked, err := h.waits.Questions(ctx, r)
		if i := slices.IndexFunc(asked, func(w records.Wait) bool { return w.ID == id }); i >= 0 {
			return &asked[i], err
		}
		return nil, orNotFound(cmp.Or(err, records.ErrNotFound), "%s has asked no question %.100s", r.ID, id)
	}
	r, err := h.runs.Get(ctx, r.ID)
	if err != nil {
		return nil, err
	}
	all, err := h.waits.OpenOf(ctx, r)
	held := slices.IndexFunc(all, func(w records.Wait) bool { return w.For == run.ForApproval })
	switch open := slices.DeleteFunc(slices.Clone(all), func(w records.Wait) bool { return w.For != run.ForAnswer }); {
	case err != nil:
		return nil, err
	case len(open) == 1:
		return &open[0], nil
	case len(open) > 1:
		ids := records.Each(open, func(w records.Wait) string { return w.ID })
		return nil, invalid("%s has %d questions open, so the answer needs the id of one: %s", r.ID, len(open), strings.Join(ids, ", "))
	case r.Status.Done():
		return nil, problem.New(souk.CodeWrongState, "%s has ended as %s, and waits for no answer", r.ID, r.Status)
	case held >= 0:
		return nil, problem.Advise(problem.New(souk.CodeWrongState, "%s waits for an approval, not an answer", r.ID), "see `souk approvals %s`", all[held].ID)
	}
	return nil, problem.New(souk.CodeWrongState, "%s is not waiting for an answer", r.ID)
}

func (h waitRoutes) settle(c *call, w *records.Wait, said records.Settlement) (records.Settled, error) {
	said.By = c.who.actor()
	settled, err := h.waiter.Settle(c.ctx, w, said)
	if over, ok := errors.AsType[*records.WaitOverError](err); ok {
		err = problem.New(souk.CodeWrongState, "%v", over)
	} else if errors.Is(err, records.ErrVouchedFull) {
		err = problem.New(souk.CodeTooLarge, "nothing was approved or vouched for: %v", err)
	}
	return settled, err
}

func (h waitRoutes) listApprovals(c *call, p records.Paging) (souk.Page[souk.Approval], error) {
	user, err := c.user()
	if err != nil {
		return souk.Page[souk.Approval]{}, err
	}
	found, err := h.waits.Approvals(c.ctx, records.ApprovalFilter{Tenant: c.who.Account, UserID: user, Run: c.Query("run"), Ended: c.Query("all") == "true"}, p)
	if err != nil {
		return souk.Page[souk.Approval]{}, err
	}
	return describePage(c.ctx, found, h.describe)
}

func (h waitRoutes) describe(ctx context.Context, asked *records.Asked) (*souk.Approval, error) {
	r, err := h.runs.Get(ctx, asked.Run)
	if err == nil {
		r, err = h.transcripts.Content.Explained(ctx, r)
	}
	if err != nil {
		return nil, err
	}
	return public.Approval(r, asked), nil
}

// approval finds the one in the path. Another account's is answered like one that does not exist.
func (h waitRoutes) approval(c *call) (*records.Asked, error) {
	w, err := h.waits.Get(c.ctx, c.Param("id"))
	if err == nil && c.Query("user") != "" {
		var r *records.Run
		if r, err = h.runs.Get(c.ctx, w.Run); err == nil {
			err = c.mayName(r.UserID)
		}
	}
	if err != nil || w.Tenant != c.who.Account || w.For != run.ForApproval {
		return nil, orNotFound(cmp.Or(err, records.ErrNotFound), "there is no approval %s", c.Param("id"))
	}
	return w, nil
}

func (h waitRoutes) getApproval(c *call) (*souk.Approval, error) {
	asked, err := h.approval(c)
	if err != nil {
		return nil, err
	}
	return h.describe(c.ctx, asked)
}

func (h waitRoutes) approve(c *call, request souk.ApproveRequest) (*souk.Approval, error) {
	return h.decide(c, records.Settlement{Result: records.Approved}, request.Vouch)
}

func (h waitRoutes) deny(c *call, request souk.DenyRequest) (*souk.Approval, error) {
	if len(request.Reason) > maxDenialReason {
		return nil, invalid("reason must be at most %d bytes", maxDenialReason)
	}
	return h.decide(c, records.Settlement{Result: records.Denied, Reply: records.Reply{Reason: request.Reason}}, false)
}

func (h waitRoutes) decide(c *call, said records.Settlement, vouch bool) (*souk.Approval, error) {
	asked, err := h.approval(c)
	if err != nil {
		return nil, err
	}
	if held := asked.Request.Approval; vouch && held != nil {
		said.Vouched = held.Unvouched
	}
	settled, err := h.settle(c, &asked.Wait, said)
	if err != nil {
		return nil, err
	}
	asked.Wait, asked.Reply = settled.Waits[0], said.Reply
	settled.Run.User, _ = c.users.Name(c.ctx, settled.Run.UserID) // The decision is stored, and an error would say that it is not.
	return public.Approval(settled.Run, asked), nil
}
