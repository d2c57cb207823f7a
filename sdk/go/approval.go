package souk

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"
)

// Approval is a call that is held, or was, for a person to decide on. The agent chose its arguments and
// its request: escape them before showing them, bidirectional and invisible characters too.
type Approval struct {
	ID  string `json:"id"`
	Run string `json:"run"`
	// User is the end user that the run is for.
	User string `json:"user,omitempty"`
	// Listing is "publisher/name".
	Listing        string `json:"listing"`
	ListingVersion string `json:"listing_version"`
	// Tool names the tool or the connection.
	Tool string          `json:"tool"`
	Args json.RawMessage `json:"args"`
	// Reason says why the call is held.
	Reason string `json:"reason"`
	// Request is absent, like Args and Reason, once the run's content has been erased.
	Request       *HeldRequest `json:"request,omitempty"`
	RequestDigest string       `json:"request_digest"`
	// Unvouched are the values that approving with Vouch adds to the tenant's list, or to User's.
	Unvouched []string `json:"unvouched,omitempty"`

	Status    WaitResult `json:"status"`
	CreatedAt time.Time  `json:"created_at"`
	ExpiresAt time.Time  `json:"expires_at"`
	DecidedAt time.Time  `json:"decided_at,omitzero"`
	// DecidedBy is an account, and DecidedWith the id of its key.
	DecidedBy    string `json:"decided_by,omitempty"`
	DecidedWith  string `json:"decided_with,omitempty"`
	DenialReason string `json:"denial_reason,omitempty"`
}

// HeldRequest is a request as it will be sent, less its credential.
type HeldRequest struct {
	Method string            `json:"method"`
	URL    string            `json:"url"`
	Header map[string]string `json:"header,omitempty"`
	// Body is empty if it is not UTF-8. BinaryBody then has it.
	Body       string `json:"body"`
	BinaryBody []byte `json:"body_base64,omitempty"`
}

// Sum is the digest under which a receipt names the request: the SHA-256 of its method, URL and body,
// and then each header's name and value in order of name, every one as a netstring.
func (r *HeldRequest) Sum() string {
	fields := []string{r.Method, r.URL, r.Body + string(r.BinaryBody)}
	for _, name := range slices.Sorted(maps.Keys(r.Header)) {
		fields = append(fields, name, r.Header[name])
	}
	var all []byte
	for _, field := range fields {
		all = fmt.Appendf(all, "%d:%s,", len(field), field)
	}
	return fmt.Sprintf("sha256:%x", sha256.Sum256(all))
}

// ApprovalFilter selects approvals.
type ApprovalFilter struct {
	Run string
	// All takes in those that are no longer held.
	All bool
}

// ApproveRequest is the body of an approval.
type ApproveRequest struct {
	// Vouch also adds the approval's Unvouched values to the tenant's list.
	Vouch bool `json:"vouch,omitempty"`
}

// DenyRequest is the body of a denial.
type DenyRequest struct {
	// Reason is given to the agent. It is at most 1000 bytes.
	Reason string `json:"reason,omitempty"`
}

// Approvals yields the calls that are held for the caller's account, newest first.
func (c *Client) Approvals(ctx context.Context, filter *ApprovalFilter) iter.Seq2[Approval, error] {
	f := orZero(filter)
	r := get("approvals").with("run", f.Run)
	if f.All {
		r = r.with("all", "true")
	}
	return pages[Approval](ctx, c, r)
}

// Approval returns one, decided or not.
func (c *Client) Approval(ctx context.Context, id string) (*Approval, error) {
	return fetch[Approval](ctx, c, get("approvals", id))
}

// ApproveCall has a held call sent. It needs the role tenant. If the call is no longer held, the error's code is CodeWrongState.
func (c *Client) ApproveCall(ctx context.Context, id string, request *ApproveRequest) (*Approval, error) {
	return fetch[Approval](ctx, c, post("approvals", id, "approve").sending(orZero(request)).once())
}

// DenyCall refuses a held call, as ApproveCall allows one. The agent is given the reason, and goes on.
func (c *Client) DenyCall(ctx context.Context, id, reason string) (*Approval, error) {
	return fetch[Approval](ctx, c, post("approvals", id, "deny").sending(DenyRequest{Reason: reason}).once())
}
