package api

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"html/template"
	"net/http"

	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/vault"
	souk "github.com/soukhq/souk/sdk/go"
)

// CallbackPath is where an OAuth provider sends the tenant's browser.
const CallbackPath = "/v1/oauth/callback"

// Any tenant can send their consent link to someone else, whose provider may not even ask.
// So nothing is connected until the browser's user has seen to which account.
var confirmationPage = template.Must(template.New("").Parse(`<!doctype html>
<html lang="en"><meta charset="utf-8"><title>Connect {{.provider}}</title>
<h1>Connect your {{.provider}} account to {{.whom}}?</h1>
{{with .user}}<p>The agents that {{$.tenant}} runs for {{.}} will be able to use it. If you are not {{.}}, or this link did not come from {{$.tenant}}, close this page.</p>
{{else}}<p>The agents that {{.tenant}} runs will be able to use it. If that is not you, or someone sent you this link, close this page.</p>{{end}}
<form>
<input type="hidden" name="state" value="{{.state}}">
<input type="hidden" name="code" value="{{.code}}">
<button name="confirmed" value="{{.confirmation}}">Connect to {{or .user .tenant}}</button>
</form>
`))

// Confirmation is the callback's parameter "confirmed": it says that whoever holds the
// code means it for the account. Whoever made the link never sees the code.
func Confirmation(code, account string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(account+" "+code)))
}

func (h credentialRoutes) authorize(c *call) (*souk.Authorization, error) {
	owner, err := c.owner()
	if err != nil {
		return nil, err
	}
	authorization, err := h.vault.Authorize(c.ctx, owner, c.Param("provider"), "")
	if errors.Is(err, vault.ErrUnknownProvider) {
		return nil, problem.New(souk.CodeNotFound, "the operator has configured no OAuth provider %s", c.Param("provider"))
	}
	return authorization, err
}

func (h credentialRoutes) oauthCallback(c *call) error {
	var refused *vault.ProviderError
	err := h.connect(c, c.Query("state"), c.Query("code"))
	if errors.Is(err, vault.ErrUnknownConsent) || errors.Is(err, vault.ErrUnknownProvider) || errors.Is(err, records.ErrUserDeleted) || errors.As(err, &refused) {
		return invalid("nothing was connected: %v", err)
	}
	return err
}

func (h credentialRoutes) connect(c *call, state, code string) error {
	owner, provider, err := h.vault.Pending(c.ctx, state)
	if err != nil {
		return err
	}
	user, err := c.users.Name(c.ctx, owner.User)
	if err != nil {
		return err
	}
	tenant, whom, confirmation := owner.Account, "the Souk account "+owner.Account, Confirmation(code, owner.ID())
	if user != "" {
		whom = "the user " + user + " at " + tenant
	}
	switch confirmed := c.Query("confirmed"); {
	case code == "", confirmed == confirmation:
	case confirmed == "":
		return askToConfirm(c, map[string]string{"provider": provider, "tenant": tenant, "user": user, "whom": whom, "state": state, "code": code, "confirmation": confirmation})
	default:
		return invalid("nothing was connected: this link was made for %s. If that is yours too, sign out and open it again", whom)
	}
	if err := h.vault.Connect(c.ctx, state, code); err != nil {
		return err
	}
	c.log.Info("account connected", "tenant", tenant, "provider", provider)
	c.String(http.StatusOK, "Your %s account is now connected to %s. You can close this page.\n", provider, whom)
	return nil
}

func askToConfirm(c *call, values map[string]string) error {
	var page bytes.Buffer
	if err := confirmationPage.Execute(&page, values); err != nil {
		return err
	}
	c.Header("Content-Security-Policy", "default-src 'none'; form-action 'self'; frame-ancestors 'none'")
	c.Header("Referrer-Policy", "no-referrer")
	send(c.Context, http.StatusOK, "text/html; charset=utf-8", page.Bytes())
	return nil
}
