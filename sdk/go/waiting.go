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

// The results of a wait. One is abandoned when its run ends first.
const (
	WaitPending   WaitResult = "pending"
	WaitApproved  WaitResult = "approved"
	WaitDenied    WaitResult = "denied"
	WaitAnswered  WaitResult = "answered"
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

// Waits lists all that a run waits for, oldest first. Run.Waiting has only the first.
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

// Next returns a run once it has ended, or waits for an answer or an approval. If ctx ends first, the run goes on.
func (c *Client) Next(ctx context.Context, id string) (*Run, error) {
	r := get("runs", id).waiting().with("until", "waiting")
	for ; ; r.underWay = true {
		run, err := fetch[Run](ctx, c, r)
		if err != nil || run.Status.Done() || run.Waiting != nil && run.Waiting.For != WaitForRun {
			return run, err
		}
	}
}
