package show

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	souk "github.com/soukhq/souk/sdk/go"
)

func reachRows(t Table, indent string, p souk.Permissions) {
	t.Row(indent+"Scopes", Join(p.Scopes))
	if len(p.PublisherScopes) > 0 {
		t.Row(indent+"With the publisher's key", Join(p.PublisherScopes))
	}
	if scopes := p.SearchScopes(); len(scopes) > 0 {
		t.Row(indent+"Web search", Join(scopes)+": it can have its model provider take what it reads to any site")
	}
	for _, c := range p.Connections {
		t.Row(indent+"Connection "+c.Name, fmt.Sprintf("%s, with the %s's key as %s", Join(c.Hosts), c.KeyFrom, c.Auth))
	}
	t.Row(indent+"Hosts", Join(p.Egress))
}

func calledRows(t Table, root string, c souk.CalledListing) {
	if c.Permissions == nil {
		t.Row("Calls", c.Listing+", which is not in the catalog")
		return
	}
	said := c.Listing + "@" + c.Version
	if c.CalledBy != root {
		said += ", through " + c.CalledBy
	}
	if c.Permissions.Price > 0 {
		said += ", at " + c.Permissions.Price.String() + " for each run"
	}
	if c.NotInstalled {
		said += ", once you install it"
	}
	t.Row("Calls", said)
	reachRows(t, "  ", *c.Permissions)
}

func PermissionRows(t Table, p *souk.Listing) {
	reachRows(t, "", p.Permissions)
	usesModels := p.UsesModels()
	for _, c := range p.Calls {
		calledRows(t, p.Name, c)
		usesModels = usesModels || c.Permissions != nil && c.Permissions.UsesModels()
	}
	if p.Caution != "" {
		t.Row("Caution", p.Caution)
	}
	t.Row("Limits", Pairs(p.Limits))
	if p.Price > 0 {
		t.Row("Price", p.Price.String()+" for each run")
	}
	if usesModels {
		t.Row("Models", "charged on top, at the operator's prices, unless you store a key of your own")
	}
}

func SettingRows(t Table, settings []souk.Setting) {
	for _, s := range settings {
		terms := "required"
		if s.Default != nil {
			terms = fmt.Sprintf("default %q", *s.Default)
		}
		if len(s.Choices) > 0 {
			terms += "; one of " + Join(s.Choices)
		}
		t.Row("Setting "+s.Name, strings.TrimSpace(fmt.Sprintf("(%s) %s", terms, OneLine(s.Description))))
	}
}

func Pairs(values map[string]string) string {
	var all []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		all = append(all, name+"="+values[name])
	}
	return strings.Join(all, " ")
}

// Diff prints nothing for a first version, all of whose permissions are new.
func Diff(w io.Writer, diff souk.Diff) {
	switch {
	case diff.From == "":
		return
	case len(diff.Changes) == 0:
		fmt.Fprintf(w, "\nIt asks for the same as %s.\n", diff.From)
		return
	}
	fmt.Fprintf(w, "\nSince %s:\n", diff.From)
	t := NewTable(w)
	for _, change := range diff.Changes {
		effect := "within"
		if change.Widens {
			effect = "WIDER"
		}
		t.Row("  "+effect, change.Action, DescribeChange(change))
	}
	t.End()
}

func DescribeChange(change souk.Change) string {
	switch change.Kind {
	case souk.ChangePublisherScope:
		return "scope " + change.Name + ", with the publisher's key"
	case souk.ChangeLimit, souk.ChangePrice:
		return fmt.Sprintf("%s from %s to %s", change.Name, change.From, change.To)
	}
	return change.Kind + " " + change.Name
}
