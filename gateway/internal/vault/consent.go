package vault

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/oauth2"

	"github.com/soukhq/souk/gateway/internal/records"
	souk "github.com/soukhq/souk/sdk/go"
)

const (
	consentLifetime = 10 * time.Minute
	providerTimeout = 15 * time.Second
)

var (
	// ErrUnknownProvider means that the operator has configured no provider of that name.
	ErrUnknownProvider = errors.New("no such OAuth provider is configured")
	// ErrUnknownConsent means that a callback's state was never issued, was used, or is too old.
	ErrUnknownConsent = errors.New("this authorization link has expired or was already used")
)

// OAuth is the operator's providers, by name.
type OAuth map[string]Provider

// Provider is an OAuth 2 authorization server.
type Provider struct {
	Config *oauth2.Config
	// AuthStyle, if empty, is found when an account is connected.
	AuthStyle AuthStyle
	// RevokeURL, if set, is where a deleted user's tokens are revoked.
	RevokeURL string
	// AuthParams are added to the consent URL.
	AuthParams map[string]string
	// Grants are the Souk scopes for which the access token is the credential.
	Grants []string
}

// ProviderError is a provider's failure, told without its response, which might hold a token.
type ProviderError struct{ Provider, Cause string }

func (e *ProviderError) Error() string {
	return fmt.Sprintf("the OAuth provider %s %s", e.Provider, e.Cause)
}

// consent is an authorization that waits for its callback.
type consent struct {
	Tenant   string `json:"tenant"`
	Provider string `json:"provider"`
	Verifier string `json:"verifier"`
	User     string `json:"user,omitempty"`
	OnlyFor  string `json:"only_for,omitempty"`
}

func (c consent) owner() Owner { return Owner{c.Tenant, c.User} }

// Authorize begins an authorization code flow with PKCE. Any gateway can finish it. If onlyFor names
// a scope, the flow is void once that has a credential, and leaves alone those that were stored by hand.
func (v *Vault) Authorize(ctx context.Context, o Owner, providerName, onlyFor string) (*souk.Authorization, error) {
	provider, ok := v.oauth[providerName]
	if !ok {
		return nil, ErrUnknownProvider
	}
	state, verifier := rand.Text(), oauth2.GenerateVerifier()
	pending, err := v.sealJSON(consentName(state), consent{o.Account, providerName, verifier, o.User, onlyFor})
	if err != nil {
		return nil, err
	}
	pending.ExpiresAt = time.Now().UTC().Add(consentLifetime).Truncate(time.Second)
	if err := v.store.Put(ctx, pending); err != nil {
		return nil, err
	}
	var options []oauth2.AuthCodeOption
	for key, value := range provider.AuthParams {
		options = append(options, oauth2.SetAuthURLParam(key, value))
	}
	url := provider.Config.AuthCodeURL(state, append(options, oauth2.S256ChallengeOption(verifier))...)
	return &souk.Authorization{Provider: providerName, URL: url, ExpiresAt: pending.ExpiresAt}, nil
}

// Connect finishes a flow: it spends the state, exchanges the code and stores the grant.
func (v *Vault) Connect(ctx context.Context, state, code string) error {
	// The code can be spent only once, so a closed browser must not interrupt this.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*providerTimeout)
	defer cancel()
	pending, err := v.openConsent(v.store.Take(ctx, consentName(state)))
	if err != nil {
		return err
	}
	provider, ok := v.oauth[pending.Provider]
	if !ok {
		return ErrUnknownProvider
	}
	if code == "" {
		return &ProviderError{pending.Provider, "did not grant access"}
	}
	owner, scopes := pending.owner().ID(), provider.Grants
	if pending.OnlyFor != "" {
		if scopes, err = v.Missing(ctx, TenantShelf, owner, scopes); err != nil || !slices.Contains(scopes, pending.OnlyFor) {
			return cmp.Or(err, ErrUnknownConsent)
		}
	}
	granted, err := provider.exchange(ctx, code, pending.Verifier)
	if err != nil {
		return providerError(pending.Provider, err)
	}
	sealed, err := v.sealJSON(grantName(owner, pending.Provider), granted)
	if err != nil {
		return err
	}
	values := []*records.Sealed{sealed}
	for _, scope := range scopes {
		secret := v.Seal(TenantShelf.name(owner, scope), []byte(pending.Provider))
		secret.Label = pending.Provider
		values = append(values, secret)
	}
	if err := v.store.Put(ctx, values...); errors.Is(err, records.ErrUserDeleted) {
		provider.revoke(ctx, granted) // If that fails, still nobody has them.
		return err
	} else if err != nil {
		return err
	}
	return v.dropUnusedGrants(ctx, owner)
}

// Pending says whose flow a state belongs to, and does not spend it.
func (v *Vault) Pending(ctx context.Context, state string) (o Owner, providerName string, err error) {
	pending, err := v.openConsent(v.store.Get(ctx, consentName(state)))
	return pending.owner(), pending.Provider, err
}

func (v *Vault) openConsent(sealed *records.Sealed, readErr error) (pending consent, err error) {
	if errors.Is(readErr, records.ErrNotFound) || readErr == nil && time.Now().After(sealed.ExpiresAt) {
		return pending, ErrUnknownConsent
	}
	if readErr != nil {
		return pending, readErr
	}
	err = v.openJSON(sealed, &pending)
	return pending, err
}

// dropUnusedGrants forgets the tokens that no scope of the tenant draws on any more.
func (v *Vault) dropUnusedGrants(ctx context.Context, tenant string) error {
	grants, err := v.store.Of(ctx, kindGrant, tenant, records.Paging{Limit: 1000})
	for _, grant := range grants.Items {
		err = errors.Join(err, v.store.DropUnlabelled(ctx, grant.SealedName, kindSecret))
	}
	return err
}

func (v *Vault) sealJSON(name records.SealedName, value any) (*records.Sealed, error) {
	plain, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	return v.Seal(name, plain), nil
}

func (v *Vault) openJSON(sealed *records.Sealed, value any) error {
	plain, err := v.Open(sealed)
	if err != nil {
		return err
	}
	return json.Unmarshal(plain, value)
}

func consentName(state string) records.SealedName {
	sum := sha256.Sum256([]byte(state))
	return records.SealedName{Kind: kindConsent, Name: hex.EncodeToString(sum[:])}
}
