package souk

import (
	"context"
	"encoding/json"
)

// ApprovalMode says when an install's writes are held for a person.
type ApprovalMode string

// The modes. Rules can hold a call in any of them.
const (
	ApproveAlways ApprovalMode = "always"
	// ApproveUnvouched, the default, holds a write unless the tenant vouches for each of its targets and links.
	ApproveUnvouched ApprovalMode = "unvouched"
	ApproveNever     ApprovalMode = "never"
)

// Ruling is what becomes of a call.
type Ruling string

// The rulings.
const (
	RulingAllow Ruling = "allow"
	RulingAsk   Ruling = "ask"
	RulingDeny  Ruling = "deny"
)

// Rule holds or denies the calls of which a CEL expression is true.
type Rule struct {
	When string `json:"when"`
	// Then is RulingAsk or RulingDeny.
	Then Ruling `json:"then"`
}

// Policy is what a tenant wants of all its runs.
type Policy struct {
	Rules []Rule `json:"rules"`
	// HostsAfterPrivate rules on a listing's declared hosts once a run has read private data. Empty is RulingAllow.
	HostsAfterPrivate Ruling `json:"hosts_after_private,omitempty"`
}

// PolicyTest is the body that tries rules on recorded runs.
type PolicyTest struct {
	// Policy is the one to try. Absent, it is the stored one.
	Policy *Policy `json:"policy,omitempty"`
	// Runs are ids. Without any, it is the newest 100 runs, of Listing if that is given.
	Runs    []string `json:"runs,omitempty"`
	Listing string   `json:"listing,omitempty"`
}

// PolicyTrial is what rules would have done.
type PolicyTrial struct {
	Runs  int `json:"runs"`
	Calls int `json:"calls"`
	// Caught counts the calls that would not have gone ahead, and Catches are the first 200.
	Caught  int     `json:"caught"`
	Catches []Catch `json:"catches"`
}

// Catch is a recorded call that a rule would hold or deny.
type Catch struct {
	Run    string          `json:"run"`
	Tool   string          `json:"tool"`
	Args   json.RawMessage `json:"args,omitempty"`
	Ruling Ruling          `json:"ruling"`
	Reason string          `json:"reason"`
}

// Vouched is a tenant's own list of what agents may write to unasked.
type Vouched struct {
	Values []string `json:"values"`
}

// VouchChange is the body that changes the list.
type VouchChange struct {
	Add    []string `json:"add,omitempty"`
	Remove []string `json:"remove,omitempty"`
}

// Policy returns the caller's policy.
func (c *Client) Policy(ctx context.Context) (*Policy, error) {
	return fetch[Policy](ctx, c, get("policy"))
}

// SetPolicy replaces the caller's policy, for the runs that start or resume from now on.
func (c *Client) SetPolicy(ctx context.Context, policy Policy) (*Policy, error) {
	return fetch[Policy](ctx, c, put("policy").sending(policy))
}

// TestPolicy tries rules on recorded runs, and changes nothing.
func (c *Client) TestPolicy(ctx context.Context, test PolicyTest) (*PolicyTrial, error) {
	return fetch[PolicyTrial](ctx, c, post("policy", "test").sending(test))
}

// Vouched returns the caller's list.
func (c *Client) Vouched(ctx context.Context) (*Vouched, error) {
	return fetch[Vouched](ctx, c, get("vouched"))
}

// ChangeVouched adds to the caller's list and takes from it, and returns it.
func (c *Client) ChangeVouched(ctx context.Context, change VouchChange) (*Vouched, error) {
	return fetch[Vouched](ctx, c, patch("vouched").sending(change))
}
