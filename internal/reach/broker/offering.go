package broker

import (
	"slices"

	"github.com/soukhq/souk/internal/reach/broker/inference"
	"github.com/soukhq/souk/internal/reach/hostname"
	"github.com/soukhq/souk/internal/run"
)

// Offering is nil for a rehearsal, in which any scope can have a canned reply.
func (b *Broker) Offering() *run.Offering {
	if b.rehearsing {
		return nil
	}
	return b.offering
}

func (c *catalog) offer() *run.Offering {
	o := &run.Offering{Scopes: map[string]run.OfferedScope{}}
	add := func(scope string, more run.OfferedScope) {
		s := o.Scopes[scope]
		for _, list := range [][2]*[]string{{&s.Tools, &more.Tools}, {&s.Hosts, &more.Hosts}, {&s.APIs, &more.APIs}, {&s.Models, &more.Models}} {
			*list[0] = slices.Compact(slices.Sorted(slices.Values(slices.Concat(*list[0], *list[1]))))
		}
		s.SearchWith = more.SearchWith
		o.Scopes[scope] = s
	}
	for name, t := range c.tools {
		add(t.Scope, run.OfferedScope{Tools: []string{name}})
	}
	for host, conn := range c.connections {
		o.Hosts = append(o.Hosts, host)
		for scope := range conn.Scopes {
			add(scope, run.OfferedScope{Hosts: []string{host}})
		}
	}
	for _, p := range c.providers {
		models := p.Allow
		if len(models) == 0 {
			models = []string{"*"}
		}
		if add(p.Scope, run.OfferedScope{APIs: []string{p.API}, Models: models}); p.WebSearch != nil {
			add(p.searchScope(), run.OfferedScope{SearchWith: p.Scope})
		}
		if host, err := hostname.Canonical(p.base.Hostname()); err == nil { // A listing cannot name an address.
			o.Hosts = append(o.Hosts, host)
		}
		if o.Providers = append(o.Providers, p.name); p.API == inference.Gemini {
			o.Hosts = append(o.Hosts, geminiHost)
		}
	}
	return o
}
