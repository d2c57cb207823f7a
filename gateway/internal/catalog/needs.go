package catalog

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/vault"
	"github.com/soukhq/souk/manifests"
	souk "github.com/soukhq/souk/sdk/go"
)

// needs is what a tenant's run of a version would be given, and what it would lack.
type needs struct {
	version   *records.Version
	installed bool
	// unusable says of a setting why it has no value.
	settings, unusable map[string]string
	// These are the scopes that have no credential.
	ofTenant, ofUser, ofPublisher []string
}

// needsOf takes an install that may be nil.
func (c *Catalog) needsOf(ctx context.Context, o vault.Owner, v *records.Version, install *records.Install) (n needs, err error) {
	n.version, n.installed = v, install != nil
	n.settings, n.unusable = settingsFor(v.Manifest, install)
	if o.User == "" {
		n.ofTenant, err = c.missingCredentials(ctx, o.Account, v)
	} else {
		n.ofUser, err = c.missingOfUser(ctx, o, v, c.Brokers.needing(v.Manifest.TenantScopes()))
	}
	if err == nil {
		n.ofPublisher, err = c.missingOfPublisher(ctx, v)
	}
	return n, err
}

func (n needs) state() souk.InstallState {
	switch {
	case n.version.Revoked:
		return souk.InstallRevoked
	case len(n.unusable) > 0:
		return souk.InstallNeedsSetting
	case len(n.ofTenant)+len(n.ofUser) > 0:
		return souk.InstallNeedsCredential
	case len(n.ofPublisher) > 0:
		return souk.InstallNeedsPublisher
	}
	return souk.InstallReady
}

func (n needs) missingSettings() []string {
	return append([]string{}, slices.Sorted(maps.Keys(n.unusable))...)
}

// explain names each thing that is lacking, and if asked the command that gives it.
func (n needs) explain(withCommands bool) string {
	var lacks []string
	add := func(lack, command string) {
		if withCommands {
			lack += " (" + command + ")"
		}
		lacks = append(lacks, lack)
	}
	verb := "install"
	if n.installed {
		verb = "configure"
	}
	for _, name := range n.missingSettings() {
		add("the setting "+name+" "+n.unusable[name], fmt.Sprintf("souk %s %s --set %s=VALUE", verb, n.version.Listing, name))
	}
	for _, scope := range n.ofTenant {
		add("the credential for "+n.missing(scope), "souk secret set "+scope)
	}
	for _, scope := range n.ofUser {
		add("the user's credential for "+n.missing(scope), fmt.Sprintf("souk secret set %[1]s --user USER, or to let all users have yours, souk secret share %[1]s", scope))
	}
	for _, scope := range n.ofPublisher {
		add("the publisher's own credential for "+n.missing(scope), "as "+n.version.Publisher+": souk secret set --publisher "+scope)
	}
	return strings.Join(lacks, "; ")
}

// Provide returns a run's settings, or refuses the run and names each setting and credential that it lacks.
// install may be nil.
func (c *Catalog) Provide(ctx context.Context, o vault.Owner, v *records.Version, install *records.Install) (map[string]string, error) {
	n, err := c.needsOf(ctx, o, v, install)
	if err != nil {
		return nil, err
	}
	code := souk.CodeMissingCredential
	switch n.state() {
	case souk.InstallReady:
		return n.settings, nil
	case souk.InstallRevoked:
		return nil, c.Store.Versions.WhyRevoked(ctx, v)
	case souk.InstallNeedsSetting:
		code = souk.CodeMissingSetting
	}
	refusal := problem.New(code, "%s cannot run yet: %s", v, n.explain(true))
	refusal.Cause = fmt.Sprintf("%s cannot run yet: %s", v, n.explain(false))
	return nil, c.offerLink(refusal, o, n)
}

func (c *Catalog) missingCredentials(ctx context.Context, tenant string, v *records.Version) ([]string, error) {
	scopes, err := c.Vault.Missing(ctx, vault.TenantShelf, tenant, c.Brokers.needing(v.Manifest.TenantScopes()))
	keys, keysErr := c.missingKeys(ctx, tenant, v, souk.KeyFromTenant)
	return append(scopes, keys...), errors.Join(err, keysErr)
}

func (c *Catalog) missingOfPublisher(ctx context.Context, v *records.Version) ([]string, error) {
	scopes, err := c.Vault.Missing(ctx, vault.PublisherShelf, v.Publisher, v.Manifest.PublisherSecrets)
	keys, keysErr := c.missingKeys(ctx, "", v, souk.KeyFromPublisher)
	return append(scopes, keys...), errors.Join(err, keysErr)
}

// settingsFor gives each declared setting its value, or says why it has none. A
// value is checked again here, since it may have been given for another version.
func settingsFor(m *manifests.Manifest, install *records.Install) (values, unusable map[string]string) {
	if len(m.Settings) == 0 {
		return nil, nil
	}
	values, unusable = map[string]string{}, map[string]string{}
	for name, setting := range m.Settings {
		switch {
		case install != nil && install.Settings[name] != "":
			values[name] = install.Settings[name]
		case setting.Default != nil:
			values[name] = *setting.Default
		default:
			unusable[name] = "is missing"
			continue
		}
		if err := m.CheckSetting(name, values[name]); err != nil {
			unusable[name] = "needs a new value, since " + err.Error()
		}
	}
	if _, err := m.WithSettings(values); err != nil && len(unusable) == 0 {
		for name := range m.Settings {
			if m.InHost(name) {
				unusable[name] = "needs a new value, since " + err.Error()
			}
		}
	}
	return values, unusable
}

// applySettings changes an install's settings. An empty value removes one.
func applySettings(install *records.Install, m *manifests.Manifest, given map[string]string) error {
	if install.Settings == nil {
		install.Settings = map[string]string{}
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		_, declared := m.Settings[name]
		switch value := given[name]; {
		case value == "" && (declared || install.Settings[name] != ""):
			delete(install.Settings, name)
		case !declared && len(m.Settings) == 0:
			return problem.New(souk.CodeInvalidRequest, "%s@%s has no settings", install.Listing, m.Version)
		case !declared:
			return problem.New(souk.CodeInvalidRequest, "%s@%s has no setting %.80q: it has %s",
				install.Listing, m.Version, name, strings.Join(slices.Sorted(maps.Keys(m.Settings)), ", "))
		default:
			if err := m.CheckSetting(name, value); err != nil {
				return problem.New(souk.CodeInvalidRequest, "the setting %s cannot be %.80q: %v", name, value, err)
			}
			install.Settings[name] = value
		}
	}
	// The default that the tenant saw is kept. Otherwise a new one would move their runs to another host.
	for name, setting := range m.Settings {
		if install.Settings[name] == "" && setting.Default != nil && m.InHost(name) {
			install.Settings[name] = *setting.Default
		}
	}
	return nil
}
