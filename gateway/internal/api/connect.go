package api

import (
	"bytes"
	"errors"
	"html/template"
	"net/http"
	"slices"
	"strings"

	"github.com/soukhq/souk/gateway/internal/openapi"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/vault"
	"github.com/soukhq/souk/manifests"
	souk "github.com/soukhq/souk/sdk/go"
)

// ConnectPath is where an end user, who has no key, gives the credentials that a run was refused for.
const ConnectPath = "/v1/connect"

// linkRoutes serve the link in such a refusal. It shows no credential and replaces none, and opening it changes nothing.
type linkRoutes struct {
	credentialRoutes
	accounts records.Accounts
}

func (h linkRoutes) routes() []route {
	link := openapi.Text.Query("link", "From a refusal's `connect_url`. It stands for the key, for 15 minutes.")
	page := openapi.Answer{Status: http.StatusOK, Body: openapi.Media("text/html")}
	submit := writes(h.give).with(link).reading(openapi.Media("application/x-www-form-urlencoded")).
		answering(page, openapi.Answer{Status: http.StatusSeeOther, Description: "The provider's consent page."})
	return []route{
		{"GET " + ConnectPath, anyone, writes(h.show).with(link).answering(page), "showConnect", "Show an end user the credentials that it lacks"},
		{"POST " + ConnectPath, anyone, submit, "connect", "Take that page's form"},
	}
}

var linkPage = template.Must(template.New("").Parse(`<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1"><title>Connect your accounts</title>
{{if .Lacks}}
<h1>Connect your accounts for {{.User}} at {{.Account}}</h1>
<p>{{.Listing}} needs them. The agents that {{.Account}} runs for {{.User}} will be able to use them, but not to see them.
If you are not {{.User}}, or this link did not come from {{.Account}}, close this page.</p>
{{range .Lacks}}
<form method="post"><input type="hidden" name="scope" value="{{.Scope}}">
<h2>{{.Scope}}</h2>
{{with .Provider}}<button>Connect your {{.}} account</button>{{else}}
{{with .Hosts}}<p>It is sent to {{range .}}<code>{{.}}</code> {{end}}</p>{{end}}
<label>API key or token <input type="password" name="value" autocomplete="off" required></label> <button>Store</button>{{end}}
</form>
{{end}}
{{else}}
<h1>All is connected</h1>
<p>You can close this page, and try again.</p>
{{end}}
`))

// invitation is what a link is good for now.
type invitation struct {
	link                   vault.Link
	Account, User, Listing string
	Lacks                  []lack
}

// lack is a credential that is connected at Provider, or else typed in.
type lack struct {
	Scope, Provider string
	Hosts           []string
}

func (h linkRoutes) open(c *call) (in invitation, err error) {
	if in.link, err = h.vault.OpenLink(c.Query("link")); err != nil {
		return in, invalid("%v: go back to where you got it, and try again", err)
	}
	in.Account, in.Listing = in.link.Account, in.link.Listing
	account, err := h.accounts.Get(c.ctx, in.Account)
	if err != nil {
		return in, err
	}
	if in.User, err = c.users.Name(c.ctx, in.link.User); errors.Is(err, records.ErrUserDeleted) || !account.DisabledAt.IsZero() {
		return in, invalid("this link no longer works")
	} else if err != nil {
		return in, err
	}
	scopes, version, err := h.catalog.Lacking(c.ctx, in.link)
	providers := h.vault.Providers()
	for _, scope := range scopes {
		l := lack{Scope: scope}
		if _, connection, isKey := manifests.ParseKeyName(scope); isKey {
			l.Hosts = version.Manifest.Connections[connection].Hosts
		} else if i := slices.IndexFunc(providers, func(p souk.Provider) bool { return slices.Contains(p.Scopes, scope) }); i >= 0 {
			l.Provider = providers[i].Name
		}
		in.Lacks = append(in.Lacks, l)
	}
	return in, err
}

func (h linkRoutes) show(c *call) error {
	in, err := h.open(c)
	if err != nil {
		return err
	}
	var page bytes.Buffer
	if err := linkPage.Execute(&page, in); err != nil {
		return err
	}
	// A form-action would stop the redirect to the provider.
	c.Header("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'")
	c.Header("Referrer-Policy", "no-referrer")
	send(c.Context, http.StatusOK, "text/html; charset=utf-8", page.Bytes())
	return nil
}

func (h linkRoutes) give(c *call) error {
	in, err := h.open(c)
	if err != nil {
		return err
	}
	c.Request.Body = http.MaxBytesReader(c.Writer, c.Request.Body, 4*maxSecretBytes)
	if c.Request.ParseForm() != nil {
		return invalid("the form cannot be read, or the credential is over %d KiB", maxSecretBytes>>10)
	}
	form := c.Request.PostForm
	i := slices.IndexFunc(in.Lacks, func(l lack) bool { return l.Scope == form.Get("scope") })
	if i < 0 {
		return invalid("nothing was stored: %.200q is connected already, or this link is not for it", form.Get("scope"))
	}
	wanted := in.Lacks[i]
	if wanted.Provider != "" {
		authorization, err := h.vault.Authorize(c.ctx, in.link.Owner, wanted.Provider, wanted.Scope)
		if err == nil {
			c.Header("Location", authorization.URL)
			c.Status(http.StatusSeeOther)
		}
		return err
	}
	if _, err := (shelfRoutes{h.credentialRoutes, vault.TenantShelf}).store(c, in.link.Owner, wanted.Scope, strings.TrimSpace(form.Get("value"))); err != nil {
		return err
	}
	return h.show(c)
}
