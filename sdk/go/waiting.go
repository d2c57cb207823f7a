package souk

import (
	"context"
	"encoding/json"
	"fmt"
	"time"
)

// WaitKind is what a run waits for.
type WaitKind string

// The kinds of wait.
const (
	WaitForApproval WaitKind = "approval"
	WaitForAnswer   WaitKind = "answer"
	WaitForRun      WaitKind = "run"
)

// Waiting is something that a running run waits for.
type Waiting struct {
	For WaitKind `json:"for"`
	// ID is also an approval's.
	ID string `json:"id"`
	// Suspended means that the run is stored, and holds nothing on any host.
	Suspended bool `json:"suspended"`
	// ExpiresAt is when the run will have used up its listing's limits.wait.
	ExpiresAt time.Time `json:"expires_at"`

	// Question is what the agent gave to ctx.ask: a stranger's text. Like the rest, it is left out of a list of runs.
	Question json.RawMessage `json:"question,omitempty"`
	// Tool and Reason are an approval's.
	Tool   string `json:"tool,omitempty"`
	Reason string `json:"reason,omitempty"`
	// Child is the run that is waited for.
	Child string `json:"child,omitempty"`
	// Run and Listing are set if the question or the held call is that of a run beneath this one. Either run takes the answer.
	Run     string `json:"run,omitempty"`
	Listing string `json:"listing,omitempty"`
}

// AnswerRequest is the body of an answer.
type AnswerRequest struct {
	// Input is any JSON value of up to 1 MiB, which ctx.ask returns.
	Input json.RawMessage `json:"input"`
	// ID is that of the question. It may be left out if the run has only one.
	ID string `json:"id,omitempty"`
}

// WaitResult is how a wait ended, if it has.
type WaitResult string

// The results of a wait. One for a child is answered if that succeeds, and otherwise has failed. One is abandoned when its run ends first.
const (
	WaitPending   WaitResult = "pending"
	WaitApproved  WaitResult = "approved"
	WaitDenied    WaitResult = "denied"
	WaitAnswered  WaitResult = "answered"
	WaitFailed    WaitResult = "failed"
	WaitExpired   WaitResult = "expired"
	WaitAbandoned WaitResult = "abandoned"
)

// WaitRecord is a wait in a run's record.
type WaitRecord struct {
	ID  string   `json:"id"`
	For WaitKind `json:"for"`
	// Tool and RequestDigest are an approval's: see HeldRequest.Sum.
	Tool          string     `json:"tool,omitempty"`
	RequestDigest string     `json:"request_digest,omitempty"`
	Child         string     `json:"child,omitempty"`
	OpenedAt      time.Time  `json:"opened_at"`
	EndedAt       time.Time  `json:"ended_at,omitzero"`
	Result        WaitResult `json:"result"`
	// By and Key are the account that decided or answered, and the id of the key that it used.
	By  string `json:"by,omitempty"`
	Key string `json:"key,omitempty"`
}

// Attempt is one host's turn at a run that was suspended.
type Attempt struct {
	Host      string    `json:"host"`
	Epoch     int64     `json:"epoch"`
	StartedAt time.Time `json:"started_at"`
	EndedAt   time.Time `json:"ended_at,omitzero"`
}

// Waits lists all that a run waits for, with the questions and held calls beneath it, oldest first. Run.Waiting has only one.
func (c *Client) Waits(ctx context.Context, run string) ([]Waiting, error) {
	page, err := fetch[Page[Waiting]](ctx, c, get("runs", run, "waits"))
	if err != nil {
		return nil, err
	}
	return page.Items, nil
}

// Answer gives a run what it asked for, as JSON, and returns the run as it stands; Wait gives its end.
// The question is a Waiting's ID, and may be empty if the run has only one.
func (c *Client) Answer(ctx context.Context, run, question string, answer any) (*Run, error) {
	input, err := encodeJSON(answer)
	if err != nil {
		return nil, fmt.Errorf("encode the answer: %w", err)
	}
	return fetch[Run](ctx, c, post("runs", run, "answer").sending(AnswerRequest{Input: input, ID: question}).once())
}

// An Attendant is called once for each question of a run and each of its held calls, in turn. It may answer or
// decide, or tell someone who will. An error from it ends the caller's wait.
type Attendant func(ctx context.Context, run string, waiting Waiting) error

// Attend is Wait, with an attendant.
func (c *Client) Attend(ctx context.Context, id string, attend Attendant) (*Run, error) {
	run, err := c.Run(ctx, id)
	if err != nil {
		return nil, err
	}
	return c.attend(ctx, run, attend)
}

// attend goes on from a run as it was last seen.
func (c *Client) attend(ctx context.Context, run *Run, attend Attendant) (_ *Run, err error) {
	for id, past := run.ID, ""; err == nil && !run.Status.Done(); {
		if w := run.Waiting; w != nil && w.For != WaitForRun && w.ID != past {
			if past = w.ID; attend != nil {
				if err := attend(ctx, id, *w); err != nil {
					return nil, err
				}
			}
		}
		r := get("runs", id).waiting().attended(attend).with("past", past)
		r.underWay = true
		run, err = fetch[Run](ctx, c, r)
	}
	return run, err
}

func (r request) attended(attend Attendant) request {
	if attend == nil {
		return r
	}
	return r.with("until", "waiting")
}

// attending calls an attendant after each event that is for one, and leaves its error, if any, in failed.
func attending(ctx context.Context, yield func(Event, error) bool, attend Attendant, failed *error) func(Event, error) bool {
	return func(event Event, err error) bool {
		more := yield(event, err)
		var waiting Waiting
		if more && attend != nil && event.Type == EventWaiting && json.Unmarshal(event.Data, &waiting) == nil && waiting.For != WaitForRun {
			*failed = attend(ctx, event.RunID, waiting)
		}
		return more && *failed == nil
	}
}
