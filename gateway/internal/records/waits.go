package records

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

// Waits is what runs wait for, and how each wait ended. A wait changes only while its run is locked.
type Waits struct{ *database }

// Wait is a wait's row.
type Wait struct {
	ID, Run, Tenant string
	For             run.WaitKind
	// Key is the name that the run's hosts know it by.
	Key                          string
	OpenedAt, ExpiresAt, EndedAt time.Time
	WaitFacts
	// Listing is that of its run, if it was listed for a run above that.
	Listing string
	// n numbers its pieces among the run's.
	n int64
}

// WaitFacts are stored in the clear, and go into the run's record.
type WaitFacts struct {
	// Tool and Digest are an approval's, and Child is what a wait for a run is for.
	Tool   string `json:"tool,omitempty"`
	Digest string `json:"digest,omitempty"`
	Child  string `json:"child,omitempty"`
	// Result is empty while the wait is open.
	Result WaitResult `json:"result,omitempty"`
	// By and ByKey are the account that decided or answered, and the id of its key.
	By    string `json:"by,omitempty"`
	ByKey string `json:"by_key,omitempty"`
	// Message is a digest of the id of the A2A message that answered, by which a retry is known.
	Message string `json:"message,omitempty"`
}

// WaitResult is how a wait ended. The audit log holds these words.
type WaitResult string

// The results of a wait.
const (
	Approved  WaitResult = "approved"
	Denied    WaitResult = "denied"
	Answered  WaitResult = "answered"
	Failed    WaitResult = "failed" // of a child that did not succeed
	Expired   WaitResult = "expired"
	Abandoned WaitResult = "abandoned"
)

// Open reports whether the wait has yet to end.
func (w *Wait) Open() bool { return w.Result == "" }

// Waiting is the oldest of a run's open waits, as the run's row has it.
type Waiting struct {
	ID        string       `json:"id"`
	For       run.WaitKind `json:"for"`
	ExpiresAt time.Time    `json:"expires_at"`
}

const waitColumns = `id, run, n, tenant, kind, host_key, opened_at, expires_at, ended_at, facts`

func waitFields(w *Wait) []any {
	return []any{&w.ID, &w.Run, &w.n, &w.Tenant, &w.For, &w.Key, micros{&w.OpenedAt}, micros{&w.ExpiresAt}, micros{&w.EndedAt}, document{&w.WaitFacts}}
}

// waitsOf lists a run's waits, oldest first.
func waitsOf(ctx context.Context, q querier, r *Run) ([]Wait, error) {
	if r.Outcome.Waits == 0 {
		return nil, nil
	}
	return all(ctx, q, waitFields, `SELECT `+waitColumns+` FROM waits WHERE run = $1 ORDER BY n`, r.ID)
}

func stillOpen(waits []Wait) []Wait {
	return slices.DeleteFunc(slices.Clone(waits), func(w Wait) bool { return !w.Open() })
}

// Get finds a wait, and opens its content.
func (s Waits) Get(ctx context.Context, id string) (*Asked, error) {
	w, err := one(ctx, s.reader, waitFields, `SELECT `+waitColumns+` FROM waits WHERE id = $1`, id)
	if err != nil {
		return nil, err
	}
	return s.Read(ctx, w)
}

// WebhookURL is where a run's waits are to be told of.
func (s Waits) WebhookURL(ctx context.Context, run string) (string, error) {
	_, address, err := s.Content.value(ctx, s.reader, run, kindWaitingWebhook, 0)
	return string(address), err
}

// Asked is a wait with what it is for, and what was said to end it. Either is zero once it has been erased.
type Asked struct {
	Wait
	Request run.Wait
	Reply   Reply
}

// Reply is a person's part in the end of a wait.
type Reply struct {
	Answer json.RawMessage `json:"answer,omitempty"`
	Reason string          `json:"reason,omitempty"`
	// Vouched are the values that go on the tenant's list with an approval.
	Vouched []string `json:"vouched,omitempty"`
}

// Read opens a wait's content.
func (s Waits) Read(ctx context.Context, w *Wait) (*Asked, error) {
	asked := &Asked{Wait: *w}
	err := s.decode(ctx, w, kindWait, &asked.Request)
	if err == nil && !w.Open() {
		err = s.decode(ctx, w, kindWaitReply, &asked.Reply)
	}
	return asked, err
}

func (s Waits) decode(ctx context.Context, w *Wait, kind string, into any) error {
	_, data, err := s.Content.value(ctx, s.reader, w.Run, kind, w.n)
	if errors.Is(err, ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}

// State is a wait as its run's host is told of it.
func (s Waits) State(ctx context.Context, w *Wait) (wire.WaitState, error) {
	var reply Reply
	if w.By != "" {
		if err := s.decode(ctx, w, kindWaitReply, &reply); err != nil {
			return wire.WaitState{}, err
		}
	}
	state := wire.WaitState{ID: w.ID, Key: w.Key}
	switch w.Result {
	case Approved:
		state.Outcome = &run.WaitOutcome{Digest: w.Digest, Vouched: reply.Vouched}
	case Answered, Failed:
		if state.Outcome = (&run.WaitOutcome{Value: reply.Answer}); w.Child != "" {
			outcome, err := Trees(s).outcomeOf(ctx, w.Child)
			return wire.WaitState{ID: w.ID, Key: w.Key, Outcome: outcome}, err
		}
	case Denied:
		state.Outcome = &run.WaitOutcome{Refusal: run.ApprovalDenied, Detail: reply.Reason}
	case Expired:
		// Any other wait takes its run with it, and the agent must not go on meanwhile.
		if w.For == run.ForApproval {
			state.Outcome = &run.WaitOutcome{Refusal: run.ApprovalExpired, Detail: "nobody decided within the listing's limits.wait"}
		}
	case Abandoned:
		state.Outcome = &run.WaitOutcome{Refusal: run.WaitAbandoned}
	}
	return state, nil
}

// ApprovalFilter selects a tenant's approvals.
type ApprovalFilter struct {
	Tenant, Run, UserID string
	// Ended takes in those that are no longer held.
	Ended bool
}

// Approvals lists approvals, newest first. A page ends early once its requests are large.
func (s Waits) Approvals(ctx context.Context, f ApprovalFilter, p Paging) (souk.Page[Asked], error) {
	const room = 4 << 20
	var c conditions
	if !f.Ended {
		c.terms = []string{"ended_at = 0"}
	}
	if f.UserID == "" {
		c.add("tenant =", f.Tenant)
	} else {
		c.terms = append(c.terms, `run IN (SELECT id FROM runs WHERE end_user <> '' AND end_user = `+c.bind(f.UserID)+`)`)
	}
	c.add("run =", f.Run)
	c.add("kind =", string(run.ForApproval))
	c.add("id <", p.Cursor)
	query := `SELECT ` + waitColumns + ` FROM waits` + c.where() + ` ORDER BY id DESC LIMIT ` + c.bind(p.Limit+1)
	waits, err := all(ctx, s.reader, waitFields, query, c.args...)
	found, size := make([]Asked, len(waits)), 0
	for i := 0; i < min(len(waits), p.Limit) && err == nil; i++ {
		var asked *Asked
		asked, err = s.Read(ctx, &waits[i])
		if found[i] = *asked; asked.Request.Approval != nil {
			size += len(asked.Request.Approval.Args) + len(asked.Request.Approval.Request.Body)
		}
		if size > room {
			p.Limit = i + 1
		}
	}
	return page(found, p, func(a Asked) string { return a.ID }), err
}
