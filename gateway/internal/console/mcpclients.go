package console

import (
	"errors"
	"slices"
	"time"

	"github.com/soukhq/souk/gateway/internal/mcpauth"
	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	souk "github.com/soukhq/souk/sdk/go"
)

type mcpClientsPage struct {
	Address string
	Keys    []souk.Key
}

func (v *visit) mcpClients() error {
	keys, err := every(v.api.Keys(v.ctx, ""))
	if err != nil {
		return err
	}
	keys = slices.DeleteFunc(keys, func(k souk.Key) bool {
		return k.MCPClient == "" || !k.RevokedAt.IsZero() || k.ExpiresAt.Before(time.Now())
	})
	return v.render("mcp-clients", "MCP clients", mcpClientsPage{v.console.PublicURL + mcpauth.ResourcePath, keys})
}

func (v *visit) revokeMCPClient() error {
	if err := v.api.RevokeKey(v.ctx, "", v.request.PathValue("id")); err != nil {
		return v.again(err, v.mcpClients)
	}
	return v.done(root+"mcp-clients", "client-revoked")
}

// mcpRequest checks the visitor's role itself, as the API does for a new key, since the API has no route for a consent.
func (v *visit) mcpRequest() (*mcpauth.Request, error) {
	if !v.can(souk.RoleTenant) {
		return nil, problem.New(souk.CodeForbidden, "only a key with the role tenant can connect an MCP client: sign in with one")
	}
	if err := v.console.Limiters.Sessions.Allow(v.key.ID); err != nil {
		return nil, err
	}
	return v.console.MCPAuth.Read(v.request)
}

func (v *visit) askForMCPClient() error {
	request, err := v.mcpRequest()
	if err != nil {
		return err
	}
	return v.render("mcp-consent", "Connect an MCP client", request)
}

// decideOnMCPClient leaves by a refresh, because the policy lets no form be redirected to another site.
func (v *visit) decideOnMCPClient() error {
	request, err := v.mcpRequest()
	if err != nil {
		return err
	}
	back := link{Label: request.Host}
	if v.field("decision") == "allow" {
		back.URL, err = v.console.MCPAuth.Allow(v.ctx, records.Actor{Account: v.key.Account, Key: v.key.ID}, request)
	} else {
		back.URL, err = v.console.MCPAuth.Deny(request)
	}
	if full, ok := errors.AsType[*records.FullError](err); ok {
		return problem.New(souk.CodeLimitReached, "%v", full)
	} else if err != nil {
		return err
	}
	v.writer.Header().Set("Refresh", "0; url="+back.URL)
	return v.render("mcp-return", "Back to "+request.Host, back)
}
