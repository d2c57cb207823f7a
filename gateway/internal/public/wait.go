package public

import (
	"cmp"
	"unicode/utf8"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/run"
	souk "github.com/soukhq/souk/sdk/go"
)

// status shows a run that is stored as running, so that released programs go on waiting for it.
func status(r *records.Run) souk.Status {
	if r.Status.Stored() {
		return souk.StatusRunning
	}
	return souk.Status(r.Status)
}

func waiting(r *records.Run) *souk.Waiting {
	w := r.Outcome.Waiting
	if w == nil {
		return nil
	}
	return &souk.Waiting{For: souk.WaitKind(w.For), ID: w.ID, Suspended: r.Status.Stored(), ExpiresAt: w.ExpiresAt}
}

// Waiting is one of a run's open waits, or one beneath it, with what it asks.
func Waiting(r *records.Run, w *records.Asked) *souk.Waiting {
	shown := &souk.Waiting{
		For: souk.WaitKind(w.For), ID: w.ID, Suspended: r.Status.Stored(), ExpiresAt: w.ExpiresAt, Question: w.Request.Question, Tool: w.Tool, Child: w.Child,
	}
	if approval := w.Request.Approval; approval != nil {
		shown.Reason = approval.Reason
	}
	if w.Beneath() {
		shown.Run, shown.Listing = w.Run, w.Listing
	}
	return shown
}

// Approval is a run's held call.
func Approval(r *records.Run, w *records.Asked) *souk.Approval {
	shown := &souk.Approval{
		ID: w.ID, Run: w.Run, User: r.User, Listing: r.Listing, ListingVersion: r.Version, Tool: w.Tool, RequestDigest: w.Digest,
		Status: result(w.Wait), CreatedAt: w.OpenedAt, ExpiresAt: w.ExpiresAt,
		DecidedAt: w.EndedAt, DecidedBy: w.By, DecidedWith: w.ByKey, DenialReason: w.Reply.Reason,
	}
	if held := w.Request.Approval; held != nil {
		shown.Args, shown.Reason, shown.Request, shown.Unvouched = held.Args, held.Reason, heldRequest(held.Request), held.Unvouched
	}
	return shown
}

func heldRequest(r run.HeldRequest) *souk.HeldRequest {
	shown := &souk.HeldRequest{Method: r.Method, URL: r.URL, Header: r.Header}
	if utf8.Valid(r.Body) {
		shown.Body = string(r.Body)
	} else {
		shown.BinaryBody = r.Body
	}
	return shown
}

func result(w records.Wait) souk.WaitResult {
	return cmp.Or(souk.WaitResult(w.Result), souk.WaitPending)
}

func waitRecord(w records.Wait) souk.WaitRecord {
	return souk.WaitRecord{
		ID: w.ID, For: souk.WaitKind(w.For), Tool: w.Tool, RequestDigest: w.Digest, Child: w.Child,
		OpenedAt: w.OpenedAt, EndedAt: w.EndedAt, Result: result(w), By: w.By, Key: w.ByKey,
	}
}

func attempt(a records.AttemptRecord) souk.Attempt { return souk.Attempt(a) }
