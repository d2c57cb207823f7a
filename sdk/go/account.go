package souk

import "time"

// Role is what an account or a key may do.
type Role string

// The roles of an account.
const (
	// RoleOperator runs the marketplace and manages accounts.
	RoleOperator Role = "operator"
	// RolePublisher deploys listings.
	RolePublisher Role = "publisher"
	// RoleTenant invokes listings and stores credentials.
	RoleTenant Role = "tenant"
)

// RoleInvoke is for keys of a tenant, not for accounts. It runs what is installed and follows
// the runs. It cannot consent, share a run, store a credential or manage keys.
const RoleInvoke Role = "invoke"

// These roles are for keys of an operator that follow the audit log, and that can have no other role.
// Such a key is part of the URL that a client of c2sp.org/tlog-tiles is given: GATEWAY/v1/log/TOKEN.
const (
	// RoleWitness reads the log's checkpoints and hashes.
	RoleWitness Role = "witness"
	// RoleMonitor also reads its entries, which have each run's id and when it was logged.
	RoleMonitor Role = "monitor"
)

// Account is an operator, a publisher, a tenant, or several at once.
type Account struct {
	Name      string    `json:"name"`
	Roles     []Role    `json:"roles"`
	CreatedAt time.Time `json:"created_at,omitzero"`
	// DisabledAt is set while an operator has the account disabled.
	DisabledAt     time.Time `json:"disabled_at,omitzero"`
	DisabledReason string    `json:"disabled_reason,omitempty"`
}

// Key is an API key.
type Key struct {
	ID      string `json:"id"`
	Account string `json:"account"`
	Name    string `json:"name,omitempty"`
	Roles   []Role `json:"roles"`
	// Token is set only in the answer that creates the key. The gateway keeps a hash.
	Token     string    `json:"token,omitempty"`
	CreatedAt time.Time `json:"created_at"`
	// ExpiresAt is set once the key has been rotated, and on an MCP client's, which moves it with each refresh.
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	RevokedAt time.Time `json:"revoked_at,omitzero"`
	// MCPClient is set if the key stands for a consent to an MCP client, and so works only at /mcp. It is the client's host.
	MCPClient string `json:"mcp_client,omitempty"`
}

// RotateRequest is the body that replaces a key.
type RotateRequest struct {
	// OverlapSeconds is how long the old key goes on working: an hour if nil, and at most 30 days.
	OverlapSeconds *int64 `json:"overlap_seconds,omitempty"`
}

// KeyRequest describes a key to create.
type KeyRequest struct {
	// Name is a label for people.
	Name string `json:"name,omitempty"`
	// Roles narrows the key. Empty, the key has its account's roles.
	Roles []Role `json:"roles,omitempty"`
}

// The kinds of a Secret.
const (
	SecretStatic = "static"
	SecretOAuth  = "oauth"
)

// Secret describes a stored credential. No route returns its value.
type Secret struct {
	Scope string `json:"scope"`
	// Kind is SecretStatic or SecretOAuth.
	Kind string `json:"kind"`
	// Provider is where the account is connected, for SecretOAuth.
	Provider string `json:"provider,omitempty"`
	// Hosts are, for the key of a listing's connection, the only ones to which it is sent.
	Hosts     []string  `json:"hosts,omitempty"`
	UpdatedAt time.Time `json:"updated_at"`
}

// SecretRequest is the body that stores a credential.
type SecretRequest struct {
	Value string `json:"value"`
}

// Authorization is an OAuth 2 consent that waits for the tenant's browser.
type Authorization struct {
	Provider string `json:"provider"`
	// URL is the provider's consent page.
	URL       string    `json:"url"`
	ExpiresAt time.Time `json:"expires_at"`
}

// WebhookSecret is the key that signs an account's webhooks.
type WebhookSecret struct {
	// Secret is "whsec_" and the key in base64.
	Secret string `json:"secret"`
}

// The types of a WebhookEvent: a run has ended, or has begun to wait for an answer or an approval.
const (
	EventRunFinished = "run.finished"
	EventRunWaiting  = "run.waiting"
)

// WebhookEvent is the body of a webhook.
type WebhookEvent struct {
	Type      string    `json:"type"`
	Timestamp time.Time `json:"timestamp"`
	Data      Run       `json:"data"`
	// Approval is set if that is what Data.Waiting is for.
	Approval *Approval `json:"approval,omitempty"`
}
