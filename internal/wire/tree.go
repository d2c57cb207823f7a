package wire

import (
	"encoding/json"

	"github.com/soukhq/souk/internal/run"
)

// Shares go from an invoker to the gateways, before each call of a run that is in a tree. An error means that the call may not be sent.
var Shares = Call[Share, ShareReply]{Route: fromHost("share")}

// Tree is given with the claim of a run that has a parent, or may have children.
type Tree struct {
	// Callers are the listings of the runs above it, from the root down.
	Callers []string `json:"callers,omitempty"`
	// Input is the root's, which vouches in place of a child's own. Only a first attempt is given it.
	Input json.RawMessage `json:"input,omitempty"`
}

// Share is a run's part in what its tree has done, and may ask for more. Since it gives totals, it is harmless to repeat.
type Share struct {
	Run   string `json:"run"`
	Epoch int64  `json:"epoch,omitempty"`
	// Seq rises with each message of the attempt. One that was overtaken is ignored.
	Seq int64 `json:"seq"`
	Standing
	Ask run.Budget `json:"ask,omitzero"`
	// History is the run's own policy.History.
	History json.RawMessage `json:"history,omitempty"`
	// Seen, if set, is the Revision by which a call was judged. The share is stored only if that is still the latest.
	Seen *int64 `json:"seen,omitempty"`
}

// Standing is what a run has had of its tree's budget. A call is used once it is granted, and tokens are held until their call ends.
type Standing struct {
	Used       run.Budget `json:"used,omitzero"`
	HeldTokens int64      `json:"held_tokens,omitempty"`
}

// Grant adds what was asked for.
func (s *Standing) Grant(ask run.Budget) {
	s.Used.Calls, s.HeldTokens = s.Used.Calls+ask.Calls, s.HeldTokens+ask.Tokens
}

// ShareReply says whether the share is stored, with its Ask held, and what the tree's other runs have done.
type ShareReply struct {
	Stored bool `json:"stored,omitempty"`
	// Left is what the run could have if no call were in progress, in any run. An Ask within that can wait its turn.
	Left run.Budget `json:"left,omitzero"`
	// History sums the others'. Revision rises whenever it changes.
	History  json.RawMessage `json:"history,omitempty"`
	Revision int64           `json:"revision,omitempty"`
	// Stopped means that the run, or one above it, has ended or is being stopped.
	Stopped bool `json:"stopped,omitempty"`
	// Retry means that the gateway cannot reach its database.
	Retry bool `json:"retry,omitempty"`
}
