package api

import (
	"encoding/base64"
	"regexp"
	"strings"

	"github.com/soukhq/souk/gateway/internal/catalog"
	"github.com/soukhq/souk/gateway/internal/openapi"
	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/vault"
	"github.com/soukhq/souk/manifests"
	souk "github.com/soukhq/souk/sdk/go"
)

// credentialRoutes fill the vault.
type credentialRoutes struct {
	vault   *vault.Vault
	catalog *catalog.Catalog
}

// shelfRoutes are for a tenant's credentials, or for a publisher's.
type shelfRoutes struct {
	credentialRoutes
	shelf vault.Shelf
}

func (h credentialRoutes) routes() []route {
	own, brought := shelfRoutes{h, vault.TenantShelf}, shelfRoutes{h, vault.PublisherShelf}
	callback := writes(h.oauthCallback, openapi.Media("text/html"), openapi.Media("text/plain")).with(
		openapi.Text.Query("state", "It stands for the key."), openapi.Text.Query("code", "The provider's authorization code."),
		openapi.Text.Query("error", "The provider's refusal."), openapi.Text.Query("confirmed", "From that page's form."),
	).noting("The provider sends the browser here. A page first names the tenant and asks, and its form comes back with `confirmed`.")
	return []route{
		{"GET /v1/secrets", tenant, lists(own.listSecrets, forUser), "listSecrets", "List the scopes that have a credential"},
		{"PUT /v1/secrets/*scope", tenant, takes(own.setSecret).only(forUser), "setSecret", "Store a scope's credential"},
		{"DELETE /v1/secrets/*scope", tenant, does(own.deleteSecret).only(forUser), "deleteSecret", "Forget a scope's credential"},
		{"GET /v1/publisher-secrets", publisher, lists(brought.listSecrets), "listPublisherSecrets", "List the credentials that your listings bring"},
		{"PUT /v1/publisher-secrets/*scope", publisher, takes(brought.setSecret).only(), "setPublisherSecret", "Store a credential for your listings, whoever runs them"},
		{"DELETE /v1/publisher-secrets/*scope", publisher, does(brought.deleteSecret).only(), "deletePublisherSecret", "Forget a credential of your listings"},
		{"GET /v1/webhook-secret", tenant, gives(h.webhookSecret), "getWebhookSecret", "Read the key that signs your webhooks"},
		{"GET /v1/oauth/providers", tenant, gives(h.listProviders), "listProviders", "List where an account can be connected"},
		{"POST /v1/oauth/:provider/authorize", tenant, gives(h.authorize).only(forUser).noting("The URL is good once, for ten minutes."), "authorize", "Begin to connect an account"},
		// A browser has no key. The state that authorize issued, good once, stands for it.
		{"GET " + CallbackPath, anyone, callback, "oauthCallback", "Finish connecting an account"},
	}
}

const maxSecretBytes = 16 << 10

var scopeName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.:-]{0,127}$`)

// CheckScope refuses a scope that no manifest could declare.
func CheckScope(scope string) error {
	if !scopeName.MatchString(scope) {
		return invalid("%.200q is not a scope, such as invoices:read", scope)
	}
	return nil
}

func (h shelfRoutes) setSecret(c *call, request souk.SecretRequest) (souk.Secret, error) {
	owner, err := c.owner()
	if err != nil {
		return souk.Secret{}, err
	}
	return h.store(c, owner, scopeParam(c), request.Value)
}

func (h shelfRoutes) store(c *call, owner vault.Owner, scope, value string) (souk.Secret, error) {
	_, _, isKey := manifests.ParseKeyName(scope)
	if err := CheckScope(scope); err != nil && !isKey {
		return souk.Secret{}, err
	}
	switch {
	case value == "":
		return souk.Secret{}, invalid("the credential is empty")
	case len(value) > maxSecretBytes:
		return souk.Secret{}, problem.New(souk.CodeTooLarge, "the credential is over the limit of %d KiB", maxSecretBytes>>10)
	case !printable(value):
		return souk.Secret{}, invalid("the credential has a line break or another control character, which no HTTP header can carry")
	case isKey:
		return h.catalog.SetKey(c.ctx, h.shelf, owner, scope, value)
	}
	return h.vault.SetSecret(c.ctx, h.shelf, owner.ID(), scope, value)
}

// scopeParam is the rest of the path, since the name of a connection's key has a slash.
func scopeParam(c *call) string { return strings.TrimPrefix(c.Param("scope"), "/") }

func (h shelfRoutes) deleteSecret(c *call) error {
	owner, err := c.knownOwner()
	if err == nil {
		err = h.vault.DeleteSecret(c.ctx, h.shelf, owner.ID(), scopeParam(c))
	}
	return orNotFound(err, "no credential is stored for %s", scopeParam(c))
}

func (h shelfRoutes) listSecrets(c *call, p records.Paging) (souk.Page[souk.Secret], error) {
	owner, err := c.knownOwner()
	if err != nil {
		return souk.Page[souk.Secret]{}, err
	}
	return h.vault.Secrets(c.ctx, h.shelf, owner.ID(), p)
}

func (h credentialRoutes) webhookSecret(c *call) (souk.WebhookSecret, error) {
	secret, err := h.vault.WebhookSecret(c.ctx, c.who.Account)
	if err != nil {
		return souk.WebhookSecret{}, err
	}
	return souk.WebhookSecret{Secret: "whsec_" + base64.StdEncoding.EncodeToString(secret)}, nil
}

func (h credentialRoutes) listProviders(c *call) (souk.Page[souk.Provider], error) {
	return souk.Page[souk.Provider]{Items: h.vault.Providers()}, nil
}
