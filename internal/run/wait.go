package run

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
)

// WaitKind is what a run waits for.
type WaitKind string

// The kinds of wait.
const (
	ForApproval WaitKind = "approval"
	ForAnswer   WaitKind = "answer"
	ForRun      WaitKind = "run"
)

// Limits on a run's waits, so that it cannot flood its tenant.
const (
	// MaxOpenWaits is how many it may have at once, and MaxWaits how many in all.
	MaxOpenWaits = 8
	MaxWaits     = 200
	// MaxDenials is how many of its calls a person must deny before it may ask for no more approvals.
	MaxDenials = 10
	// MaxQuestionBytes bounds a question's JSON, and MaxAnswerBytes an answer's.
	MaxQuestionBytes = 64 << 10
	MaxAnswerBytes   = 1 << 20
	// MaxApprovalBytes bounds the body of a held request.
	MaxApprovalBytes = 1 << 20
)

// A Wait is what a call to the broker is held for. For says which of the other fields is set.
type Wait struct {
	For WaitKind `json:"for"`
	// Question is any JSON value.
	Question json.RawMessage `json:"question,omitempty"`
	Approval *Approval       `json:"approval,omitempty"`
	Call     *ChildCall      `json:"call,omitempty"`
}

// Approval is a call that a person is to decide on.
type Approval struct {
	// Tool names the tool or the connection.
	Tool string          `json:"tool"`
	Args json.RawMessage `json:"args,omitempty"`
	// Reason says, in plain words, why the call is held.
	Reason  string      `json:"reason"`
	Request HeldRequest `json:"request"`
	// Unvouched are the values that "approve and vouch" adds to the tenant's list.
	Unvouched []string `json:"unvouched,omitempty"`
}

// HeldRequest is a request as it will be sent, less its credential.
type HeldRequest struct {
	Method string `json:"method"`
	URL    string `json:"url"`
	// Header has one entry for each name.
	Header map[string]string `json:"header,omitempty"`
	Body   []byte            `json:"body,omitempty"`
}

// Digest is the SHA-256 of the method, the URL, the body, and then each header's name and value in order of name,
// every one as a netstring. Receipts hold it, so it must not change.
func (r HeldRequest) Digest() string {
	fields := []string{r.Method, r.URL, string(r.Body)}
	for _, name := range slices.Sorted(maps.Keys(r.Header)) {
		fields = append(fields, name, r.Header[name])
	}
	sum := sha256.New()
	for _, field := range fields {
		_, _ = fmt.Fprintf(sum, "%d:%s,", len(field), field) // A hash takes anything.
	}
	return "sha256:" + hex.EncodeToString(sum.Sum(nil))
}

// WaitRefusal is why a wait ended without what it was for. It is the reason that the agent is given.
type WaitRefusal string

// The refusals.
const (
	ApprovalDenied  WaitRefusal = "approval_denied"
	ApprovalExpired WaitRefusal = "approval_expired"
	// TooManyWaits means that the run, or its tenant, is at a limit. Nobody was asked.
	TooManyWaits WaitRefusal = "too_many_waits"
	// WaitTooLarge means that it is more than a person could be shown. Nobody was asked.
	WaitTooLarge WaitRefusal = "request_too_large"
	// WaitAbandoned means that the run has ended, or is being stopped.
	WaitAbandoned WaitRefusal = "run_ended"
)

// WaitOutcome is how a wait ended. A wait has only one.
type WaitOutcome struct {
	// Refusal is empty if the call was approved, the question answered or the child has succeeded.
	Refusal WaitRefusal `json:"refusal,omitempty"`
	// Detail goes with a refusal, for the agent: a person's reason, or the limit.
	Detail string `json:"detail,omitempty"`
	// Value is the answer, or the child's result.
	Value json.RawMessage `json:"value,omitempty"`
	// Digest is that of the request which was approved. The broker sends no other.
	Digest string `json:"digest,omitempty"`
	// Vouched are the values that the person vouched for in approving. They hold for the rest of the attempt too.
	Vouched []string `json:"vouched,omitempty"`
}
