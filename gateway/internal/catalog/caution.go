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

// caution says so if a version has all three things that an injection needs to steal data.
func (b *Brokers) caution(m *manifests.Manifest) string {
	var private []string
	permissions := m.Permissions()
	open := slices.Concat(m.Egress.Allow, permissions.SearchScopes())
	for _, c := range permissions.Connections {
		open = append(open, c.Hosts...)
	}
	untrusted, outward := open, slices.Clone(open)
	for _, scope := range m.Scopes {
		e := b.exposure(scope)
		if e.Private {
			private = append(private, scope)
		}
		if e.Untrusted {
			untrusted = append(untrusted, scope)
		}
		if e.Outward || slices.Contains(m.PublisherSecrets, scope) {
			outward = append(outward, scope)
		}
	}
	if len(private) == 0 || len(untrusted) == 0 || len(outward) == 0 {
		return ""
	}
	return fmt.Sprintf("It can read private data (%s), read text that others wrote (%s), and send outward (%s). "+
		"With all three, whoever wrote that text can try to make it leak the data.",
		strings.Join(private, ", "), strings.Join(untrusted, ", "), strings.Join(outward, ", "))
}
