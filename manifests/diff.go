package manifests

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/soukhq/souk/internal/reach/hostname"
	souk "github.com/soukhq/souk/sdk/go"
)

// Permissions returns all that the manifest asks for.
func (m *Manifest) Permissions() souk.Permissions {
	p := souk.Permissions{
		Scopes: m.TenantScopes(), PublisherScopes: append([]string{}, m.PublisherSecrets...),
		Egress: append([]string{}, m.Egress.Allow...), Limits: map[string]string{}, Price: m.Price,
		Connections: m.describeConnections(),
	}
	for _, limit := range m.Limits.list() {
		p.Limits[limit.name] = limit.text
	}
	if m.Limits.Spend == 0 && len(CalledListings(m.Scopes)) == 0 {
		delete(p.Limits, "spend")
	}
	return p
}

// TenantScopes are those for which the broker uses the tenant's credential.
func (m *Manifest) TenantScopes() []string {
	return slices.DeleteFunc(append([]string{}, m.Scopes...), func(scope string) bool { return slices.Contains(m.PublisherSecrets, scope) })
}

// Diff compares the permissions of two versions. With a nil from, everything is new.
//
// A scope that moves between the tenant's credential and the publisher's widens
// either way: it opens the tenant's account, or sends their data to the publisher's.
func Diff(from, to *Manifest) souk.Diff {
	diff := souk.Diff{To: to.Version, Widens: from == nil}
	if from == nil {
		from = &Manifest{}
	}
	diff.From = from.Version
	same := func(a, b string) bool { return a == b }
	within := func(a, b string) bool { return hostname.Template(a).Within(hostname.Template(b)) }
	diff.Changes = append([]souk.Change{}, slices.Concat(
		diffSets(souk.ChangeScope, from.TenantScopes(), to.TenantScopes(), same),
		diffSets(souk.ChangePublisherScope, from.PublisherSecrets, to.PublisherSecrets, same),
		diffSets(souk.ChangeConnection, from.connectionGrants(), to.connectionGrants(), same),
		diffSets(souk.ChangeHost, from.Egress.Allow, to.Egress.Allow, within),
		diffAmounts(souk.ChangeLimit, from.Limits.list(), to.Limits.list(), diff.Widens),
		diffAmounts(souk.ChangePrice, from.price(), to.price(), diff.Widens),
	)...)
	diff.Widens = diff.Widens || slices.ContainsFunc(diff.Changes, func(c souk.Change) bool { return c.Widens })
	return diff
}

func diffSets(kind string, from, to []string, within func(entry, other string) bool) []souk.Change {
	var changes []souk.Change
	for _, entry := range to {
		if !slices.Contains(from, entry) {
			allowed := slices.ContainsFunc(from, func(old string) bool { return within(entry, old) })
			changes = append(changes, souk.Change{Kind: kind, Action: souk.ChangeAdded, Name: entry, Widens: !allowed})
		}
	}
	for _, entry := range from {
		if !slices.Contains(to, entry) {
			changes = append(changes, souk.Change{Kind: kind, Action: souk.ChangeRemoved, Name: entry})
		}
	}
	return changes
}

// An amount is a permission of which more is wider.
type amount struct {
	name, text string
	value      int64
}

func diffAmounts(kind string, from, to []amount, first bool) []souk.Change {
	var changes []souk.Change
	for i, now := range to {
		change := souk.Change{Kind: kind, Name: now.name, From: from[i].text, To: now.text, Widens: now.value > from[i].value}
		switch {
		case now.value == from[i].value:
			continue
		case first:
			change.Action, change.From = souk.ChangeAdded, ""
		case change.Widens:
			change.Action = souk.ChangeRaised
		default:
			change.Action = souk.ChangeLowered
		}
		changes = append(changes, change)
	}
	return changes
}

// list goes by reflection so that a new limit cannot be left out of review and consent.
func (l Limits) list() []amount {
	var amounts []amount
	for field, value := range reflect.ValueOf(l).Fields() {
		amounts = append(amounts, amount{strings.TrimSuffix(field.Tag.Get("json"), "_micros,omitempty"), fmt.Sprint(value), value.Int()})
	}
	return amounts
}
