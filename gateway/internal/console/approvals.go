package console

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/soukhq/souk/internal/plumbing/text"
	souk "github.com/soukhq/souk/sdk/go"
)

const approvalsPerPage = 30

type approvalsPage struct {
	Held, Decided []souk.Approval
	More          bool
}

func (v *visit) approvals() (err error) {
	var p approvalsPage
	if p.Held, p.More, err = first(v.api.Approvals(v.ctx, nil), approvalsPerPage); err != nil {
		return err
	}
	if p.Decided, _, err = first(v.api.Approvals(v.ctx, &souk.ApprovalFilter{All: true}), approvalsPerPage); err != nil {
		return err
	}
	p.Decided = slices.DeleteFunc(p.Decided, func(a souk.Approval) bool { return a.Status == souk.WaitPending })
	return v.render("approvals", "Approvals", p)
}

// approvalPage cuts nothing from the request, since what is not shown would be approved unseen.
type approvalPage struct {
	*souk.Approval
	// SoFar is the run, for its timeline.
	SoFar runPage
}

func (v *visit) heldCall() (err error) {
	var p approvalPage
	if p.Approval, err = v.api.Approval(v.ctx, v.request.PathValue("id")); err != nil {
		return err
	}
	if p.SoFar.Run, err = v.api.Run(v.ctx, p.Run); err != nil {
		return err
	}
	if p.SoFar.Timeline, err = v.timeline(p.SoFar.Run); err != nil {
		return err
	}
	if p.SoFar.Input, err = v.api.Input(v.ctx, p.Run); err != nil && souk.ErrorCode(err) != souk.CodeNotFound {
		return err
	}
	return v.render("approval", "A call to "+p.Tool, p)
}

// Hides reports whether the request has characters that the page must spell out.
func (p approvalPage) Hides() bool {
	return strings.ContainsFunc(fmt.Sprint(string(p.Args), p.Request.URL, p.Request.Header, strings.ReplaceAll(p.Request.Body, "\r\n", "\n")), text.Hidden)
}

// Lookalike reports whether a value that is not vouched for might pass for another.
func (p approvalPage) Lookalike() bool {
	return strings.ContainsFunc(strings.Join(p.Unvouched, ""), func(r rune) bool { return r > unicode.MaxASCII })
}

// Arguments are the call's, each as a person would read it, if they are a small object.
func (p approvalPage) Arguments() map[string]string {
	var fields map[string]json.RawMessage
	if len(p.Args) > maxIndented || json.Unmarshal(p.Args, &fields) != nil {
		return nil
	}
	shown := map[string]string{}
	for name, value := range fields {
		shown[name] = plainValue(value)
	}
	return shown
}

// Dump is a body that is not text.
func (p approvalPage) Dump() string { return hex.Dump(p.Request.BinaryBody) }

// plainValue is a string's text, and any other value's JSON.
func plainValue(value json.RawMessage) string {
	var s string
	if json.Unmarshal(value, &s) != nil || s == "" {
		return showJSON(value)
	}
	return s
}

func (v *visit) decideCall() (err error) {
	id, notice := v.request.PathValue("id"), "call-approved"
	switch v.field("decision") {
	case "approve":
		_, err = v.api.ApproveCall(v.ctx, id, nil)
	case "vouch":
		_, err = v.api.ApproveCall(v.ctx, id, &souk.ApproveRequest{Vouch: true})
		notice = "call-vouched"
	case "deny":
		_, err = v.api.DenyCall(v.ctx, id, strings.TrimSpace(v.field("reason")))
		notice = "call-denied"
	default:
		err = invalid("the form names no decision")
	}
	if err != nil {
		return v.again(err, v.heldCall)
	}
	return v.done(root+"approvals", notice)
}

func (v *visit) answer() error {
	id, typed := v.request.PathValue("id"), strings.ReplaceAll(v.field("answer"), "\r\n", "\n")
	var answer any = typed
	if v.field("json") != "" {
		if err := text.CheckJSON([]byte(typed)); err != nil {
			return v.again(invalid("the answer is not JSON: %v", err), v.run)
		}
		answer = json.RawMessage(typed)
	}
	if _, err := v.api.Answer(v.ctx, id, v.field("question"), answer); err != nil {
		return v.again(err, v.run)
	}
	return v.done(root+"runs/"+url.PathEscape(id), "answered")
}
