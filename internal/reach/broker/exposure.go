package broker

import (
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/soukhq/souk/internal/run"
)

// Marks are what the operator says of the data under a scope.
type Marks struct {
	// Private means the tenant's own data. Unset, it is true only of the shipped connections' scopes.
	Private *bool `yaml:"private"`
	// Trusted means that no reply holds text that others wrote.
	Trusted bool `yaml:"trusted"`
}

// Exposures says of each tool's and connection's scope what it lets an agent do with its tenant's data.
func (b *Broker) Exposures() map[string]run.Exposure { return b.exposures }

func (c *catalog) isPrivate(scope string) bool { return c.exposures[scope].Private }

// expose assumes the worse of whatever has no effect.
func (c *catalog) expose(marks map[string]Marks) error {
	c.exposures = map[string]run.Exposure{}
	note := func(scope string, private, reads, writes bool) {
		if marked := marks[scope].Private; marked != nil {
			private = *marked
		}
		e := c.exposures[scope]
		c.exposures[scope] = run.Exposure{Private: e.Private || private, Untrusted: e.Untrusted || reads && !marks[scope].Trusted, Outward: e.Outward || writes}
	}
	for _, t := range c.tools {
		note(t.Scope, false, t.Effect != run.Writes, t.Effect == run.Writes || t.Effect == "" && t.Method != http.MethodGet)
	}
	for _, conn := range c.connections {
		for _, g := range conn.grants {
			effect := g.checks.Effect
			if effect == "" && slices.ContainsFunc(conn.labels, func(l grant) bool { return l.checks.Effect == run.Reads && g.rule.Repeats(l.rule) }) {
				effect = run.Reads
			}
			note(g.scope, len(conn.labels) > 0, effect != run.Writes, effect == run.Writes || effect == "" && !g.rule.OnlyGets())
		}
	}
	for _, scope := range slices.Sorted(maps.Keys(marks)) {
		if _, known := c.exposures[scope]; !known {
			return fmt.Errorf("scopes.%s: no tool or connection has this scope", scope)
		}
	}
	return nil
}
