package policy

import (
	"iter"
	"maps"
	"slices"
)

// Plus returns the history of two runs together. It shares nothing with either.
func (h History) Plus(other History) History {
	both := History{Private: h.Private || other.Private}
	for _, tallies := range []map[string]*tally{h.Tallies, other.Tallies} {
		for name, t := range tallies {
			if both.Tallies == nil {
				both.Tallies = map[string]*tally{}
			}
			if both.Tallies[name] == nil {
				both.Tallies[name] = &tally{}
			}
			both.Tallies[name].merge(t)
		}
	}
	return both
}

func (t *tally) merge(other *tally) {
	t.Calls, t.Writes = t.Calls+other.Calls, t.Writes+other.Writes
	for _, arg := range slices.Sorted(maps.Keys(other.Sums)) {
		if so, known := t.Sums[arg]; known || len(t.Sums) < maxSums {
			if t.Sums == nil {
				t.Sums = map[string]sum{}
			}
			t.Sums[arg] = sum{so.Total + other.Sums[arg].Total, so.Writes + other.Sums[arg].Writes}
		}
	}
}

// Learn gives the judge what the other runs of its tree have done, in place of what it knew of them.
func (j *Judge) Learn(others History) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.others = others
}

// HasRules reports whether the history could bear on a call.
func (j *Judge) HasRules(c *Call) bool { return len(c.Rules)+len(j.terms.Rules) > 0 }

// readings yields what a rule sees of a call: under each of its scopes, and as a call of each listing from the root down. It needs j.mu.
func (j *Judge) readings(c *Call) iter.Seq[map[string]any] {
	known := past{&j.history, c}
	if j.others.Tallies != nil {
		known.history = new(j.history.Plus(j.others))
	}
	return func(yield func(map[string]any) bool) {
		for _, listing := range append(slices.Clip(j.terms.Callers), j.terms.Listing) {
			for _, scope := range c.Scopes {
				if !yield(known.variables(listing, scope)) {
					return
				}
			}
		}
	}
}
