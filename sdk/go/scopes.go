package souk

import (
	"context"
	"iter"
	"slices"
	"strings"
	"time"
)

// Whose key a Connection uses.
const (
	KeyFromPublisher = "publisher"
	KeyFromTenant    = "tenant"
)

// Connection is an API with a key that a listing declares. The key is stored under "PUBLISHER/LISTING:NAME".
type Connection struct {
	Name string `json:"name"`
	// Hosts are where the key goes, and whatever the agent sends with it.
	Hosts []string `json:"hosts"`
	// KeyFrom is KeyFromPublisher or KeyFromTenant.
	KeyFrom string `json:"key_from"`
	// Auth shows how the key is sent, as in "Authorization: Bearer KEY".
	Auth string `json:"auth"`
}

// SearchScopes are those of the permissions under which a model provider searches the web.
func (p Permissions) SearchScopes() []string {
	return slices.DeleteFunc(slices.Concat(p.Scopes, p.PublisherScopes), func(scope string) bool {
		provider, isModel := strings.CutPrefix(scope, "model:")
		return !isModel || !strings.HasSuffix(provider, ":search")
	})
}

// Scope is one that a marketplace offers to listings.
type Scope struct {
	Name string `json:"name"`
	// Tools are those that it allows, and Hosts those of its connections.
	Tools []string `json:"tools,omitempty"`
	Hosts []string `json:"hosts,omitempty"`
	// APIs are the styles of its model providers: openai, anthropic or gemini. Models are patterns for what they serve.
	APIs   []string `json:"apis,omitempty"`
	Models []string `json:"models,omitempty"`
	// SearchWith, if set, means that it allows a provider's web search, and names that provider's scope, which it needs too.
	SearchWith string `json:"search_with,omitempty"`
	// NeedsCredential means that a tenant must store one, unless the listing brings its own.
	NeedsCredential bool `json:"needs_credential"`
}

// Scopes yields the scopes that a listing can declare, by name.
func (c *Client) Scopes(ctx context.Context) iter.Seq2[Scope, error] {
	return pages[Scope](ctx, c, get("scopes"))
}

// ModelField is a field of requests to a model provider that the broker has refused, or that the operator has allowed.
type ModelField struct {
	Provider string `json:"provider"`
	// Field was chosen by an agent. A type of tool is "tools.TYPE".
	Field   string `json:"field"`
	Allowed bool   `json:"allowed"`
	// Hazard, if set, says why it can be allowed only in the configuration.
	Hazard string `json:"hazard,omitempty"`
	// Calls were refused for it, in so many Runs of so many Listings.
	Calls    int64 `json:"calls"`
	Runs     int64 `json:"runs"`
	Listings int64 `json:"listings"`
	// Run is a recent one of those.
	Run      string    `json:"run,omitempty"`
	LastSeen time.Time `json:"last_seen,omitzero"`
}

// ModelFields yields the fields that are allowed, and then the 200 that were refused most widely. It is for operators.
func (c *Client) ModelFields(ctx context.Context) iter.Seq2[ModelField, error] {
	return pages[ModelField](ctx, c, get("model-fields"))
}

// AllowModelField has every broker pass a field on to a provider, within a few seconds.
func (c *Client) AllowModelField(ctx context.Context, provider, field string) error {
	return c.perform(ctx, put("model-fields", provider, field))
}

// RefuseModelField undoes AllowModelField.
func (c *Client) RefuseModelField(ctx context.Context, provider, field string) error {
	return c.perform(ctx, remove("model-fields", provider, field))
}
