package policy

import (
	"errors"
	"slices"

	"github.com/soukhq/souk/internal/run"
)

var errNotKept = errors.New("its arguments were not kept")

// Try rules on a recorded call. The history takes in the call whatever the ruling, since it was sent.
func (j *Judge) Try(deed run.Deed, private func(scope string) bool) Verdict {
	c := &Call{
		Checks: Checks{Effect: deed.Effect}, Tool: deed.Tool, Method: deed.Method, Path: deed.Path, Scopes: deed.Scopes,
		Args: ToolArgs(deed.Args), Private: slices.ContainsFunc(deed.Scopes, private),
	}
	if deed.Args == nil {
		c.Args.Unclear = errNotKept
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	defer j.history.Add(c)
	return j.byRules(c)
}
