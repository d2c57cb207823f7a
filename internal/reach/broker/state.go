package broker

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/soukhq/souk/internal/reach/broker/inference"
	"github.com/soukhq/souk/internal/reach/policy"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// maxMissed is how many attempts a held call is kept for requests that no longer reach it.
const maxMissed = 2

// State is what a session leaves to the run's next attempt. It is stored, as JSON, and only sealed: it holds credentials.
type State struct {
	Usage  Usage `json:"usage"`
	LastID int   `json:"last_id"`
	// Denials counts those on record, by reason.
	Denials map[string]int `json:"denials,omitempty"`
	Funds   wire.Funding   `json:"funds,omitzero"`
	// Scrubbed are the credentials that were sent. The vault may no longer have them, and an upstream still may.
	Scrubbed []string             `json:"scrubbed,omitempty"`
	Pages    map[string][]string  `json:"pages,omitempty"`
	Replies  inference.Remembered `json:"replies,omitzero"`
	History  policy.History       `json:"history,omitzero"`
	// Input is kept if it vouches for anything, since a later attempt is not given it.
	Input json.RawMessage `json:"input,omitempty"`
	// Waits counts those that the run has opened.
	Waits int                  `json:"waits,omitempty"`
	Held  map[string]*heldCall `json:"held,omitempty"`
}

// State returns what a closed session leaves.
func (s *Session) State() State {
	state := State{
		Usage: s.ledger.usage, LastID: s.ledger.lastID, Denials: map[string]int{}, Funds: s.funds.totals,
		Scrubbed: slices.Sorted(maps.Keys(s.credentials.used)), Pages: map[string][]string{}, Replies: s.replies.Save(),
		History: s.judge.History(), Waits: s.waits.opened, Held: map[string]*heldCall{},
	}
	if terms := s.run.Policy; terms.Approval == run.ApproveUnvouched && !terms.IgnoreInput {
		state.Input = terms.Input
	}
	for reason, count := range s.ledger.byReason {
		state.Denials[reason] = min(count, maxDenialsPerReason) // Closing has recorded the sum of the rest.
	}
	s.pages.allowedBy.Range(func(page, scopes any) bool {
		state.Pages[page.(string)] = scopes.([]string)
		return true
	})
	for name, h := range s.waits.byName {
		kept := &heldCall{Key: h.Key, Wait: h.Wait, Outcome: h.Outcome, Reply: h.Reply, Delivered: h.Delivered, Returning: h.Returning + h.attending}
		if h.Returning > 0 && h.Outcome != nil {
			kept.Missed = h.Missed + 1
		}
		if kept.Missed <= maxMissed {
			state.Held[name] = kept
		}
	}
	return state
}

// Awaited lists the keys of the waits whose outcome a request has yet to be given.
func (s State) Awaited() (keys []string) {
	for _, h := range s.Held {
		if h.Returning > 0 {
			keys = append(keys, h.Key)
		}
	}
	slices.Sort(keys)
	return keys
}

// Resume is Session for a run's later attempt. It listens at once for the outcomes that state lacks.
func (b *Broker) Resume(run Run, state State) *Session {
	if state.Input != nil {
		run.Policy.Input = state.Input
	}
	s := b.Session(run)
	s.ledger.usage, s.ledger.lastID = state.Usage, state.LastID
	s.ledger.byReason, s.ledger.unrecorded = overlay(nil, state.Denials), map[string]Denial{}
	s.tokens.left -= state.Usage.ModelTokens
	s.funds.totals = state.Funds
	if s.tree != nil {
		s.tree.standing.Used.Calls, s.tree.standing.Used.Tokens = int64(state.Usage.ToolCalls), state.Usage.ModelTokens
	}
	for _, credential := range state.Scrubbed {
		s.credentials.use(credential)
	}
	for page, scopes := range state.Pages {
		s.pages.allowedBy.Store(page, scopes)
	}
	s.replies.Load(state.Replies)
	s.judge.Recall(state.History)

	s.waits.mu.Lock()
	defer s.waits.mu.Unlock()
	s.waits.opened = state.Waits
	for name, h := range state.Held {
		s.hold(name, new(*h))
	}
	return s
}
