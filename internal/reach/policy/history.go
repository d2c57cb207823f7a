package policy

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/soukhq/souk/internal/run"
)

// Bounds on what an agent can make a tally hold. A sum that was crowded out is unknown, which holds the call.
const (
	maxSums    = 32
	maxSumName = 64
)

// History is what a run has done, with its session's earlier turns. It is stored as JSON.
type History struct {
	// Tallies are by the name of a tool, a connection or a scope.
	Tallies map[string]*tally `json:"tallies,omitempty"`
	// Private means that a private scope was used.
	Private bool `json:"private,omitempty"`
}

type tally struct {
	Calls  int64          `json:"calls"`
	Writes int64          `json:"writes,omitempty"`
	Sums   map[string]sum `json:"sums,omitempty"`
}

// sum adds up one argument, over the writes that had it.
type sum struct {
	Total  float64 `json:"total"`
	Writes int64   `json:"writes"`
}

func (c *Call) names() []string {
	if slices.Contains(c.Scopes, c.Tool) {
		return c.Scopes
	}
	return append(slices.Clip(c.Scopes), c.Tool)
}

// Add enters a call that is being sent.
func (h *History) Add(c *Call) {
	if h.Tallies == nil {
		h.Tallies = map[string]*tally{}
	}
	h.Private = h.Private || c.Private
	for _, name := range c.names() {
		if h.Tallies[name] == nil {
			h.Tallies[name] = &tally{}
		}
		h.Tallies[name].add(c)
	}
}

func (t *tally) add(c *Call) {
	if t.Calls++; c.Effect != run.Writes {
		return
	}
	t.Writes++
	for _, arg := range slices.Sorted(maps.Keys(c.Args.Values)) {
		so, known := t.Sums[arg]
		if amount, ok := c.amount(arg); ok && (known || len(t.Sums) < maxSums && len(arg) <= maxSumName) {
			if t.Sums == nil {
				t.Sums = map[string]sum{}
			}
			t.Sums[arg] = sum{so.Total + amount, so.Writes + 1}
		}
	}
}

// amount drops the sign: an upstream may refuse a negative amount, which must then not make room for more.
func (c *Call) amount(arg string) (float64, bool) {
	var text string
	switch value := c.Args.Values[arg].(type) {
	case json.Number:
		text = value.String()
	case string:
		text = value
	}
	amount, err := strconv.ParseFloat(text, 64)
	if err != nil || !(math.Abs(amount) < 1e100) {
		return 0, false
	}
	_, err = c.ruleArgs()
	return math.Abs(amount), err == nil
}

// past is a history as a rule sees it, at one call.
type past struct {
	history *History
	call    *Call
}

func (p past) tally(name string) tally {
	if t := p.history.Tallies[name]; t != nil {
		return *t
	}
	return tally{}
}

// count includes the call itself.
func (p past) count(name string) int64 {
	if slices.Contains(p.call.names(), name) {
		return p.tally(name).Calls + 1
	}
	return p.tally(name).Calls
}

// sum includes the call itself.
func (p past) sum(name, arg string) (float64, error) {
	t := p.tally(name)
	total := t.Sums[arg].Total
	if t.Sums[arg].Writes < t.Writes {
		return 0, fmt.Errorf("an earlier write of %s had no number for %s", name, arg)
	}
	if p.call.Effect == run.Writes && slices.Contains(p.call.names(), name) {
		amount, ok := p.call.amount(arg)
		if !ok {
			return 0, fmt.Errorf("the call has no single number for %s", arg)
		}
		total += amount
	}
	return math.Round(total*1e6) / 1e6, nil // 0.1 and 0.2 are not over 0.3
}
