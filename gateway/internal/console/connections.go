package console

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/soukhq/souk/gateway/internal/api"
	souk "github.com/soukhq/souk/sdk/go"
)

type connectionsPage struct {
	Providers []provider
	Secrets   []souk.Secret
	// Missing holds the scopes that have no credential, each with the installed listings that need one.
	Missing map[string][]string
}

type provider struct {
	souk.Provider
	Connected bool
}

// Wanted lists the scopes that are worth suggesting.
func (p connectionsPage) Wanted() []string { return slices.Sorted(maps.Keys(p.Missing)) }

func (v *visit) connections() (err error) {
	p := connectionsPage{Missing: map[string][]string{}}
	if p.Secrets, err = every(v.api.Secrets(v.ctx)); err != nil {
		return err
	}
	for offered, err := range v.api.Providers(v.ctx) {
		if err != nil {
			return err
		}
		connected := slices.ContainsFunc(p.Secrets, func(s souk.Secret) bool { return s.Provider == offered.Name })
		p.Providers = append(p.Providers, provider{offered, connected})
	}
	for install, err := range v.api.Installs(v.ctx) {
		if err != nil {
			return err
		}
		for _, scope := range install.MissingCredentials {
			p.Missing[scope] = append(p.Missing[scope], install.Listing)
		}
	}
	return v.render("connections", "Connected accounts", p)
}

// connect leaves by a refresh, because the policy lets no form be redirected to another site.
func (v *visit) connect() error {
	authorization, err := v.api.Authorize(v.ctx, v.request.PathValue("name"))
	if err != nil {
		return v.again(err, v.connections)
	}
	v.writer.Header().Set("Refresh", "0; url="+authorization.URL)
	return v.render("leaving", "Connecting "+authorization.Provider, authorization)
}

// connected has the API finish a consent, and brings the browser back. Being signed in confirms it, for this account only.
func (v *visit) connected() error {
	confirmed, query := v.request.Clone(v.ctx), v.request.URL.Query()
	query.Set("confirmed", api.Confirmation(query.Get("code"), v.key.Account))
	confirmed.URL.RawQuery = query.Encode()
	if a := capture(v.console.API, confirmed); a.status != http.StatusOK {
		return a.refusal()
	}
	return v.done(root+"connections", "connected")
}

// isScope allows one slash, since a connection's key is named after its listing.
func isScope(s string) bool { return isName(strings.Replace(s, "/", "", 1)) }

func (v *visit) storeCredential() error {
	scope := strings.TrimSpace(v.field("scope"))
	if !isScope(scope) {
		return v.again(invalid("%.200q is not a scope, such as invoices:read", scope), v.connections)
	}
	if _, err := v.api.SetSecret(v.ctx, scope, strings.TrimSpace(v.field("value"))); err != nil {
		return v.again(err, v.connections)
	}
	return v.done(root+"connections", "stored")
}

func (v *visit) confirmRemoval() error {
	scope := v.request.PathValue("scope")
	if !isScope(scope) {
		return errNoPage
	}
	effects := []string{"It cannot be shown or brought back. You would have to store it, or connect the account, again."}
	for install, err := range v.api.Installs(v.ctx) {
		if err != nil {
			return err
		}
		if slices.Contains(install.Runs.Scopes, scope) || strings.HasPrefix(scope, install.Listing+":") {
			effects = append(effects, install.Listing+" uses it.")
		}
	}
	return v.ask(question{Verb: "Remove", Subject: "the credential for " + scope, Back: root + "connections", Effects: effects})
}

func (v *visit) removeCredential() error {
	scope := v.request.PathValue("scope")
	if !isScope(scope) {
		return errNoPage
	}
	if err := v.api.DeleteSecret(v.ctx, scope); err != nil {
		return v.again(err, v.connections)
	}
	return v.done(root+"connections", "removed")
}
