// Package vault keeps tenants' credentials and the gateway's own keys, encrypted in the records.
// Each value is bound to its kind, owner and name, so a row moved to another tenant does not open.
package vault

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/soukhq/souk/gateway/internal/keyring"
	"github.com/soukhq/souk/gateway/internal/records"
	souk "github.com/soukhq/souk/sdk/go"
)

const (
	// kindSecret is named by scope. Its label, if any, is the provider whose grant supplies the credential.
	kindSecret        = "secret"
	kindGrant         = "oauth-grant"
	kindConsent       = "oauth-consent"
	kindWebhookSecret = "webhook-secret"
	kindSigningKeys   = "signing-keys"
)

// Vault is safe for concurrent use, and for use by many gateways on one database.
type Vault struct {
	store records.Secrets
	ring  *keyring.Ring
	oauth OAuth
	log   *slog.Logger

	closing   chan struct{}
	refreshes sync.WaitGroup
}

// New returns a vault. Close it before the store.
func New(store records.Secrets, ring *keyring.Ring, oauth OAuth, log *slog.Logger) *Vault {
	return &Vault{store: store, ring: ring, oauth: oauth, log: log, closing: make(chan struct{})}
}

// Close waits until the tokens of refreshes under way are stored.
func (v *Vault) Close() {
	close(v.closing)
	v.refreshes.Wait()
}

// Seal encrypts a value for storing under a name.
func (v *Vault) Seal(name records.SealedName, plain []byte) *records.Sealed {
	return &records.Sealed{SealedName: name, Data: v.ring.Seal(plain, name.Kind, name.Owner, name.Name)}
}

// Open decrypts a stored value.
func (v *Vault) Open(sealed *records.Sealed) ([]byte, error) {
	plain, err := v.ring.Open(sealed.Data, sealed.Kind, sealed.Owner, sealed.Name)
	if err != nil {
		return nil, fmt.Errorf("decrypt a stored %s: %w", sealed.Kind, err)
	}
	return plain, nil
}

// SetSecret stores an account's credential for a scope, in place of any other.
func (v *Vault) SetSecret(ctx context.Context, shelf Shelf, account, scope, value string) (souk.Secret, error) {
	sealed := v.Seal(shelf.name(account, scope), []byte(value))
	if err := v.store.PutSecret(ctx, sealed); err != nil {
		return souk.Secret{}, err
	}
	return describe(*sealed), v.dropUnusedGrants(ctx, account)
}

// DeleteSecret forgets a credential, or returns records.ErrNotFound.
func (v *Vault) DeleteSecret(ctx context.Context, shelf Shelf, account, scope string) error {
	if _, err := v.store.Take(ctx, shelf.name(account, scope)); err != nil {
		return err
	}
	return v.dropUnusedGrants(ctx, account)
}

// Secrets describes an account's credentials.
func (v *Vault) Secrets(ctx context.Context, shelf Shelf, account string, p records.Paging) (souk.Page[souk.Secret], error) {
	stored, err := v.store.Of(ctx, string(shelf), account, p)
	return souk.Page[souk.Secret]{Items: records.Each(stored.Items, v.describeKey), Next: stored.Next}, err
}

// Credential returns an account's credential for a scope, or records.ErrNotFound.
func (v *Vault) Credential(ctx context.Context, shelf Shelf, account, scope string) (string, error) {
	sealed, err := v.store.Get(ctx, shelf.name(account, scope))
	if err != nil {
		return "", err
	}
	value, err := v.Open(sealed)
	if err != nil || sealed.Label == "" {
		return string(value), err
	}
	return v.accessToken(ctx, account, string(value))
}

// WebhookSecret returns the key that signs an account's webhooks, making it on first use.
func (v *Vault) WebhookSecret(ctx context.Context, account string) ([]byte, error) {
	name := records.SealedName{Kind: kindWebhookSecret, Owner: account}
	sealed, err := v.store.Get(ctx, name)
	if errors.Is(err, records.ErrNotFound) {
		secret := make([]byte, 32)
		rand.Read(secret)
		sealed, err = v.store.Ensure(ctx, v.Seal(name, secret))
	}
	if err != nil {
		return nil, err
	}
	return v.Open(sealed)
}

// Reseal encrypts every value under the ring's first key. It counts those that it
// changed, and those that no key of the ring opens, which it leaves as they are.
func (v *Vault) Reseal(ctx context.Context) (resealed, unreadable int, err error) {
	resealed, err = v.store.Rewrite(ctx, func(sealed records.Sealed) []byte {
		data, err := v.ring.Reseal(sealed.Data, sealed.Kind, sealed.Owner, sealed.Name)
		if err != nil {
			unreadable++
			v.log.Error("a stored value cannot be decrypted", "kind", sealed.Kind, "owner", sealed.Owner, "name", sealed.Name, "error", err)
		}
		return data
	})
	return resealed, unreadable, err
}

func describe(sealed records.Sealed) souk.Secret {
	secret := souk.Secret{Scope: sealed.Name, Kind: souk.SecretStatic, UpdatedAt: sealed.UpdatedAt}
	if sealed.Label != "" {
		secret.Kind, secret.Provider = souk.SecretOAuth, sealed.Label
	}
	return secret
}
