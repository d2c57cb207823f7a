package catalog

import (
	"fmt"
	"slices"
	"strings"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/manifests"
)

// exposure is the worst that any host says of a scope.
func (b *Brokers) exposure(scope string) (e run.Exposure) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, h := range b.hosts {
		said := h.exposures[scope]
		e = run.Exposure{Private: e.Private || said.Private, Untrusted: e.Untrusted || said.Untrusted, Outward: e.Outward || said.Outward}
	}
	return e
}

// IsPrivate reports whether the operator has marked a scope as private.
func (b *Brokers) IsPrivate(scope string) bool { return b.exposure(scope).Private }

// caution says so if the versions of a tree have, between them, all three things that an injection needs to steal data.
func (b *Brokers) caution(tree []*manifests.Manifest) string {
	var private, untrusted, outward []string
	add := func(list *[]string, applies bool, name string) {
		if applies && !slices.Contains(*list, name) {
			*list = append(*list, name)
		}
	}
	for _, m := range tree {
		permissions := m.Permissions()
		open := slices.Concat(m.Egress.Allow, permissions.SearchScopes())
		for _, c := range permissions.Connections {
			open = append(open, c.Hosts...)
		}
		for _, name := range open {
			add(&untrusted, true, name)
			add(&outward, true, name)
		}
		for _, scope := range m.Scopes {
			e := b.exposure(scope)
			add(&private, e.Private, scope)
			add(&untrusted, e.Untrusted, scope)
			add(&outward, e.Outward || slices.Contains(m.PublisherSecrets, scope), scope)
		}
	}
	if len(private) == 0 || len(untrusted) == 0 || len(outward) == 0 {
		return ""
	}
	return fmt.Sprintf("It can read private data (%s), read text that others wrote (%s), and send outward (%s). "+
		"With all three, whoever wrote that text can try to make it leak the data.",
		strings.Join(private, ", "), strings.Join(untrusted, ", "), strings.Join(outward, ", "))
}
