package run

import "encoding/json"

// ApprovalMode says when a tenant wants a write held for a person.
type ApprovalMode string

// The modes.
const (
	ApproveAlways    ApprovalMode = "always"
	ApproveUnvouched ApprovalMode = "unvouched"
	ApproveNever     ApprovalMode = "never"
)

// Effect says whether a call changes anything. A call with none is never held.
type Effect string

// The effects.
const (
	Reads  Effect = "read"
	Writes Effect = "write"
)

// Ruling is what becomes of a call.
type Ruling string

// The rulings.
const (
	Pass   Ruling = "allow"
	Hold   Ruling = "ask"
	Forbid Ruling = "deny"
)

// A Rule holds or denies the calls of which a CEL expression is true.
type Rule struct {
	When string `json:"when" yaml:"when"`
	Then Ruling `json:"then" yaml:"then"`
}

// Policy is what a tenant wants of all its runs. It is stored in this form.
type Policy struct {
	Rules []Rule `json:"rules,omitempty"`
	// HostsAfterPrivate rules on a listing's declared hosts once a run has read private data. Empty lets them be.
	HostsAfterPrivate Ruling `json:"hosts_after_private,omitempty"`
}

// Oversight is all that a tenant has said of how one run's calls are to be judged. The zero value holds none.
type Oversight struct {
	Policy
	Approval ApprovalMode `json:"approval,omitempty"`
	// Vouched is the tenant's own list, and the invoke's. An invoke that gives one has IgnoreInput.
	Vouched     []string `json:"vouched,omitempty"`
	IgnoreInput bool     `json:"ignore_input,omitempty"`
}

// A Deed is a call as rules see it. Those with an effect are stored in this form, to try new rules on.
type Deed struct {
	// Tool names the tool or the connection.
	Tool string `json:"tool"`
	// Scopes are all that cover the call, so that no rule can be dodged by way of another scope.
	Scopes []string `json:"scopes"`
	Effect Effect   `json:"effect,omitempty"`
	Method string   `json:"method,omitempty"`
	Path   string   `json:"path,omitempty"`
	// Args is absent if the arguments were too long to keep, or could be read in more than one way.
	Args json.RawMessage `json:"args,omitempty"`
}

// Exposure is what a scope lets an agent do with its tenant's data.
type Exposure struct {
	// Private and Untrusted say what its replies may hold: the tenant's private data, and others' text.
	Private   bool `json:"private,omitempty"`
	Untrusted bool `json:"untrusted,omitempty"`
	// Outward means that it can carry what the agent says to someone else.
	Outward bool `json:"outward,omitempty"`
}
