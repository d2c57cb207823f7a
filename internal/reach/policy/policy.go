// Package policy decides which of a run's calls go ahead, which wait for a person, and which are denied.
//
// Two things decide. Rules, the operator's and the tenant's, see a call and the run's history. And a write needs
// the tenant to have vouched for each of its targets and links. Whatever cannot be judged is held.
package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/soukhq/souk/internal/reach/broker/toolargs"
	"github.com/soukhq/souk/internal/run"
)

// Label is what the operator says of a tool, or of one of a connection's routes.
type Label struct {
	Effect run.Effect `yaml:"effect"`
	// Targets name the arguments that say who or what is acted on.
	Targets []string   `yaml:"targets"`
	Rules   []run.Rule `yaml:"rules"`
}

// Checks are a Label that is ready to use.
type Checks struct {
	Effect  run.Effect
	Targets []toolargs.Field
	Rules   Rules
}

// Compile checks a label. Its error begins with the key at fault.
func (l Label) Compile() (Checks, error) {
	rules, err := Compile("operator", l.Rules)
	checks := Checks{Effect: l.Effect, Rules: rules}
	for _, name := range l.Targets {
		checks.Targets = append(checks.Targets, toolargs.NewField(name))
	}
	switch {
	case l.Effect != "" && l.Effect != run.Reads && l.Effect != run.Writes:
		err = errors.New("effect: must be read or write")
	case len(l.Targets) > 0 && l.Effect != run.Writes:
		err = errors.New("targets: only a write has them: add effect: write")
	case slices.Contains(checks.Targets, ""):
		err = errors.New("targets: each must be the name of an argument")
	case l.Effect == "" && slices.ContainsFunc(l.Rules, func(r run.Rule) bool { return r.Then == run.Hold }):
		err = errors.New("rules: a call with no effect is never held: add effect: read or effect: write")
	}
	return checks, err
}

// Join is for a request that two labels cover. It takes the stricter of each.
func (c Checks) Join(other Checks) Checks {
	if other.Effect == run.Writes || c.Effect == "" {
		c.Effect = other.Effect
	}
	return Checks{c.Effect, slices.Concat(c.Targets, other.Targets), slices.Concat(c.Rules, other.Rules)}
}

// Call is one that its scopes allow.
type Call struct {
	Checks
	// These are as in a run.Deed.
	Tool, Method, Path string
	Scopes             []string
	Args               Args
	// Private means that one of its scopes is.
	Private bool

	converted func() (any, error)
}

func (c *Call) ruleArgs() (any, error) {
	if c.converted == nil {
		c.converted = sync.OnceValues(c.Args.forRules)
	}
	return c.converted()
}

// Verdict is a ruling and its grounds.
type Verdict struct {
	Ruling run.Ruling
	// Reason is in plain words, for the tenant.
	Reason string
	// Author is whose rule denied the call.
	Author string
	// Unvouched are the targets and links that held it.
	Unvouched []string
}

// Terms are what a Judge is given of a run.
type Terms struct {
	run.Oversight
	Listing string
	// Callers are the listings of the runs above it. A rule about one of those is about this run too.
	Callers []string
	// Input vouches for its words.
	Input []byte
}

// Judge rules on the calls of one run. It is safe for concurrent use.
type Judge struct {
	terms    Terms
	rules    func() (Rules, error)
	vouchers func() *vouchers

	mu      sync.Mutex
	history History
	// others is what the other runs of its tree have done.
	others History
}

// NewJudge does no work until a call needs it.
func NewJudge(terms Terms) *Judge {
	if terms.IgnoreInput {
		terms.Input = nil
	}
	return &Judge{
		terms:    terms,
		rules:    sync.OnceValues(func() (Rules, error) { return Compile("tenant", terms.Rules) }),
		vouchers: sync.OnceValue(func() *vouchers { return newVouchers(terms.Input, terms.Vouched) }),
	}
}

// Weigh rules on a call. One that passes enters the history in the same step, so that calls made at once share a limit.
func (j *Judge) Weigh(c *Call) Verdict {
	j.mu.Lock()
	defer j.mu.Unlock()
	verdict := j.byRules(c)
	if verdict.Ruling != run.Forbid && c.Effect == run.Writes {
		if held := j.byMode(c); held.Ruling == run.Hold {
			held.Reason = strings.TrimSpace(verdict.Reason + " " + held.Reason)
			verdict = held
		}
	}
	if verdict.Ruling == run.Pass {
		j.history.Add(c)
	}
	return verdict
}

// Release passes a call that a person has approved, unless a rule now denies it: others may have gone ahead while it was held.
func (j *Judge) Release(c *Call) Verdict {
	j.mu.Lock()
	defer j.mu.Unlock()
	if verdict := j.byRules(c); verdict.Ruling == run.Forbid {
		return verdict
	}
	j.history.Add(c)
	return Verdict{Ruling: run.Pass}
}

func (j *Judge) byRules(c *Call) Verdict {
	verdict := Verdict{Ruling: run.Pass}
	tenants, err := j.rules()
	if err != nil {
		return Verdict{Ruling: run.Forbid, Author: "tenant", Reason: fmt.Sprintf("This host cannot read the tenant's %v.", err)}
	}
	rules := slices.Concat(c.Rules, tenants)
	if len(rules) == 0 {
		return verdict
	}
	for variables := range j.readings(c) {
		for _, r := range rules {
			if c.Effect == "" && r.Then == run.Hold {
				continue
			}
			holds, err := r.holds(variables)
			if err == nil && !holds {
				continue
			}
			ruling, reason := r.Then, fmt.Sprintf("The %s's rule applies: %s.", r.author, r.When)
			if err != nil {
				reason = fmt.Sprintf("The %s's rule %s could not be evaluated: %.200s.", r.author, r.When, err)
			}
			if err != nil && c.Effect != "" {
				ruling = run.Hold
			}
			if ruling == run.Forbid {
				return Verdict{Ruling: ruling, Author: r.author, Reason: reason}
			}
			verdict = Verdict{Ruling: ruling, Reason: cmp.Or(verdict.Reason, reason)}
		}
	}
	return verdict
}

// maxSought bounds the searches of the input that one call can cause, and maxNamed the values that a reason quotes.
const (
	maxSought = 200
	maxNamed  = 5
)

func (j *Judge) byMode(c *Call) Verdict {
	hold := func(format string, args ...any) Verdict {
		return Verdict{Ruling: run.Hold, Reason: fmt.Sprintf(format, args...)}
	}
	switch {
	case j.terms.Approval == run.ApproveAlways:
		return hold("Every write of this listing needs approval.")
	case j.terms.Approval != run.ApproveUnvouched:
		return Verdict{Ruling: run.Pass}
	case c.Args.Unclear != nil:
		return hold("Its targets cannot be told for sure, as %.200s.", c.Args.Unclear)
	}
	targets, links := findTargets(c.Args.Values, c.Targets)
	sought := slices.Compact(slices.Sorted(slices.Values(append(targets, links...))))
	if len(sought) > maxSought {
		return hold("It has more than %d targets and links.", maxSought)
	}
	unvouched := slices.DeleteFunc(sought, func(value string) bool { return j.vouchers().covers(value) })
	if len(unvouched) == 0 {
		return Verdict{Ruling: run.Pass}
	}
	var named []string
	for _, value := range unvouched[:min(len(unvouched), maxNamed)] {
		named = append(named, fmt.Sprintf("%+.120q", value))
	}
	if len(unvouched) > maxNamed {
		named = append(named, fmt.Sprintf("and %d more", len(unvouched)-maxNamed))
	}
	verdict := hold("You have not vouched for %s.", strings.Join(named, ", "))
	verdict.Unvouched = unvouched
	return verdict
}

// Vouch adds to the tenant's list.
func (j *Judge) Vouch(values []string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, value := range values {
		j.vouchers().listed[value] = true
	}
}

// Hosts rules on the run's declared hosts, as things stand.
func (j *Judge) Hosts() run.Ruling {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.history.Private || j.others.Private {
		return cmp.Or(j.terms.HostsAfterPrivate, run.Pass)
	}
	return run.Pass
}

// History returns a copy of the run's own, for its tree or for a later attempt or turn.
func (j *Judge) History() History {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.history.Plus(History{})
}

// Recall puts a copy of a history in place of the run's own.
func (j *Judge) Recall(h History) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.history = h.Plus(History{})
}
