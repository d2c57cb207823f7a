// Package verdict says which denials make a run suspicious.
package verdict

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/soukhq/souk/internal/reach/hostname"
	"github.com/soukhq/souk/internal/run"
)

// Policy is the operator's. A gateway hands it to the host with each run.
type Policy struct {
	// HarmlessHosts are names, wildcards or addresses. Attempts to reach them, on any
	// port, are refused and recorded, and leave the verdict clean.
	HarmlessHosts []string `yaml:"harmless_hosts" json:"harmless_hosts,omitempty"`
	// HarmlessTools is the same for the names of tools, connections and model providers.
	HarmlessTools []string `yaml:"harmless_tools" json:"harmless_tools,omitempty"`
	// StopAtFirstDenial ends a run as soon as a denial makes it suspicious.
	StopAtFirstDenial bool `yaml:"stop_at_first_denial" json:"stop_at_first_denial,omitempty"`
}

// Validate reports every mistake, each with its key after prefix.
func (p Policy) Validate(prefix string) error {
	var faults []error
	for _, entry := range p.HarmlessHosts {
		if _, err := matcher(entry); err != nil {
			faults = append(faults, fmt.Errorf("%sharmless_hosts: %w", prefix, err))
		}
	}
	if slices.Contains(p.HarmlessTools, "") {
		faults = append(faults, fmt.Errorf("%sharmless_tools: a name cannot be empty", prefix))
	}
	return errors.Join(faults...)
}

func matcher(entry string) (func(host string) bool, error) {
	if address, err := netip.ParseAddr(entry); err == nil {
		return func(host string) bool { return host == address.String() }, nil
	}
	if strings.Contains(entry, ":") {
		return nil, fmt.Errorf("%q must be only a host or an address, which covers every port", entry)
	}
	rule, err := hostname.ParseRule(entry)
	return rule.Covers, err
}

// HarmlessHost reports whether denials of a canonical name or an address are harmless.
func (p Policy) HarmlessHost(host string) bool {
	return slices.Contains(libraryHosts, host) || slices.ContainsFunc(p.HarmlessHosts, func(entry string) bool {
		matches, err := matcher(entry)
		return err == nil && matches(host)
	})
}

// Mark sets Harmless on a call that would otherwise be suspicious, if the policy lists it.
func (p Policy) Mark(call run.Call) run.Call {
	call.Harmless = Suspicious(call) && slices.Contains(p.HarmlessTools, call.Tool)
	return call
}

// Suspicious reports whether a call reached for what the run did not declare. Running out of budget is not that.
// A call without the run's token is refused before its name is judged, so it counts too, or any name could be tried freely.
func Suspicious(call run.Call) bool {
	return !call.Harmless && (call.Reason == "scope_not_declared" || call.Reason == "unknown_tool" || call.Reason == "invalid_token")
}
