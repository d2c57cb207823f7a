package catalog

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/internal/plumbing/text"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/manifests"
	souk "github.com/soukhq/souk/sdk/go"
)

// Offering is all that any host offers, or nil if none has said.
func (b *Brokers) Offering() (all *run.Offering) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, host := range slices.Sorted(maps.Keys(b.hosts)) {
		offered := b.hosts[host].offering
		if offered == nil {
			continue
		}
		if all == nil {
			all = &run.Offering{Scopes: map[string]run.OfferedScope{}}
		}
		maps.Copy(all.Scopes, offered.Scopes)
		all.Hosts, all.Providers = append(all.Hosts, offered.Hosts...), append(all.Providers, offered.Providers...)
	}
	return all
}

// Scopes lists what the marketplace offers, by name.
func (b *Brokers) Scopes() []souk.Scope {
	offering := cmp.Or(b.Offering(), &run.Offering{})
	names, scopes := slices.Sorted(maps.Keys(offering.Scopes)), []souk.Scope{}
	needed := b.needing(names)
	for _, name := range names {
		s := offering.Scopes[name]
		scopes = append(scopes, souk.Scope{
			Name: name, Tools: s.Tools, Hosts: s.Hosts, APIs: s.APIs, Models: s.Models, SearchWith: s.SearchWith, NeedsCredential: slices.Contains(needed, name),
		})
	}
	return scopes
}

// checkOffered refuses a manifest that asks for what no run of it could be given.
func (b *Brokers) checkOffered(m *manifests.Manifest) error {
	offering := b.Offering()
	if offering == nil {
		return nil
	}
	var faults []string
	for _, scope := range m.Scopes {
		_, callsListing := manifests.CalledListing(scope)
		switch offered, found := offering.Scopes[scope]; {
		case callsListing: // Whether there is such a listing is for each tenant's run to find.
		case !found:
			faults = append(faults, fmt.Sprintf("this marketplace has no scope %s (%s)", scope, likelyFix(scope, offering)))
		case offered.SearchWith != "" && !slices.Contains(m.Scopes, offered.SearchWith):
			faults = append(faults, fmt.Sprintf("the scope %s needs %s too", scope, offered.SearchWith))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(m.Connections)) {
		for _, host := range m.Connections[name].Hosts {
			if slices.Contains(offering.Hosts, host) {
				faults = append(faults, fmt.Sprintf("connections.%s names %s, which belongs to a connection or provider of the operator's: "+
					"declare its scope instead, and list that under publisher_secrets to bring your own key", name, host))
			}
		}
	}
	if len(faults) == 0 {
		return nil
	}
	return problem.Advise(problem.New(souk.CodeInvalidBundle, "%s: %s", manifests.FileName, strings.Join(faults, "; ")), "`souk scopes` lists what it offers")
}

func likelyFix(scope string, offering *run.Offering) string {
	names := slices.Sorted(maps.Keys(offering.Scopes))
	family, rest, _ := strings.Cut(scope, ":")
	if provider, search := strings.CutSuffix(rest, ":search"); family == "model" && search && slices.Contains(offering.Providers, provider) {
		return "the operator has not turned on models." + provider + ".web_search"
	}
	// Scopes of one family are alike in their first part, which says nothing of what was meant.
	var kin []string
	for _, name := range names {
		if after, related := strings.CutPrefix(name, family+":"); related {
			kin = append(kin, after)
		}
	}
	switch meant := text.Closest(scope, names); {
	case len(kin) > 0 && text.Closest(rest, kin) != "":
		return "did you mean " + family + ":" + text.Closest(rest, kin) + "?"
	case len(kin) > 0:
		return "it has " + family + ":" + strings.Join(kin[:min(len(kin), 8)], ", "+family+":")
	case meant != "":
		return "did you mean " + meant + "?"
	case family == "model":
		return "the operator adds a provider under models in its configuration"
	}
	return "ask the operator to add it, or declare an API with a key under connections"
}
