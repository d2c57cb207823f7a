package run

import "encoding/json"

// A tree is a run that a tenant invoked, its root, with all the runs that follow from its calls to other listings.
const (
	// MaxDepth is how many runs may stand above one, and MaxTreeRuns how many may stand beneath a root.
	MaxDepth    = 4
	MaxTreeRuns = 200
)

// ChildCall asks for a run of a listing.
type ChildCall struct {
	// Listing is "publisher/name".
	Listing string          `json:"listing"`
	Input   json.RawMessage `json:"input,omitempty"`
}

// Why a call to a listing has no result.
const (
	// ChildRefused means that an invoke of it would have been refused too.
	ChildRefused WaitRefusal = "child_refused"
	// ChildFailed means that it became a run, which did not succeed.
	ChildFailed WaitRefusal = "child_failed"
	// TreeTooLarge means that it would pass MaxDepth or MaxTreeRuns, and TreeOverspent that its price would pass a limits.spend.
	TreeTooLarge  WaitRefusal = "tree_too_large"
	TreeOverspent WaitRefusal = "budget_exhausted"
)

// Budget is an amount of limits.tool_calls and limits.model_tokens.
type Budget struct {
	Calls  int64 `json:"calls,omitempty"`
	Tokens int64 `json:"tokens,omitempty"`
}

// Plus adds two amounts.
func (b Budget) Plus(o Budget) Budget { return Budget{b.Calls + o.Calls, b.Tokens + o.Tokens} }

// Minus subtracts o.
func (b Budget) Minus(o Budget) Budget { return Budget{b.Calls - o.Calls, b.Tokens - o.Tokens} }

// Least takes the lower of each part.
func (b Budget) Least(o Budget) Budget { return Budget{min(b.Calls, o.Calls), min(b.Tokens, o.Tokens)} }

// Covers reports whether there is enough for an amount. A part that is overdrawn matters only if some of it is wanted.
func (b Budget) Covers(o Budget) bool {
	return o.Calls <= max(b.Calls, 0) && o.Tokens <= max(b.Tokens, 0)
}
