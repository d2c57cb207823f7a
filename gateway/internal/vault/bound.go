package vault

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/manifests"
	souk "github.com/soukhq/souk/sdk/go"
)

const boundFormat = 1

// A boundKey is the key for a listing's own connection. It is sealed together with where it may go, and how:
// a key sent as the text of a search would come back in a form that no scrubber knows.
type boundKey struct {
	Format int            `json:"format"`
	Key    string         `json:"key"`
	Hosts  []string       `json:"hosts"`
	Auth   manifests.Auth `json:"auth,omitzero"`
	// Earlier are a publisher's keys for the versions that this one does not serve, newest first.
	Earlier []boundKey `json:"earlier,omitempty"`
}

const maxEarlierKeys = 16

func (b boundKey) serves(hosts []string, auth manifests.Auth) bool {
	return b.Auth == auth && !slices.ContainsFunc(hosts, func(host string) bool { return !slices.Contains(b.Hosts, host) })
}

// all lists the key and the earlier ones.
func (b boundKey) all() []boundKey {
	earlier := b.Earlier
	b.Earlier = nil
	return append([]boundKey{b}, earlier...)
}

// hosts are all that any of them may go to.
func (b boundKey) hosts() (hosts []string) {
	for _, key := range b.all() {
		hosts = append(hosts, key.Hosts...)
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

// SetKey stores a key under a manifests.KeyName, for the connection as it is now.
func (v *Vault) SetKey(ctx context.Context, shelf Shelf, account, name, value string, c manifests.Connection) (souk.Secret, error) {
	bound := boundKey{Format: boundFormat, Key: value, Hosts: c.Hosts, Auth: c.Auth}
	if shelf == PublisherShelf { // Its tenants choose when to leave a version.
		sealed, err := v.store.Get(ctx, shelf.name(account, name))
		if err != nil && !errors.Is(err, records.ErrNotFound) {
			return souk.Secret{}, err
		} else if err == nil {
			if old, err := v.openKey(sealed); err == nil { // One that does not open is replaced.
				kept := slices.DeleteFunc(old.all(), func(key boundKey) bool { return bound.serves(key.Hosts, key.Auth) })
				bound.Earlier = kept[:min(len(kept), maxEarlierKeys)]
			}
		}
	}
	plain, err := json.Marshal(bound)
	if err != nil {
		return souk.Secret{}, err
	}
	secret, err := v.SetSecret(ctx, shelf, account, name, string(plain))
	secret.Hosts = bound.hosts()
	return secret, err
}

// Key returns the key for a listing's connection in one tenant's run. It returns
// records.ErrNotFound unless the key was stored for all of the connection's hosts, and for its auth.
func (v *Vault) Key(ctx context.Context, tenant, publisher, name string, c manifests.Connection) (string, error) {
	stored := TenantShelf.name(tenant, name)
	if c.KeyFrom == souk.KeyFromPublisher {
		stored = PublisherShelf.name(publisher, name)
	}
	sealed, err := v.store.Get(ctx, stored)
	if err != nil {
		return "", err
	}
	bound, err := v.openKey(sealed)
	if err != nil {
		return "", err
	}
	for _, key := range bound.all() {
		if key.serves(c.Hosts, c.Auth) {
			return key.Key, nil
		}
	}
	return "", records.ErrNotFound
}

func (v *Vault) openKey(sealed *records.Sealed) (bound boundKey, err error) {
	plain, err := v.Open(sealed)
	if err != nil {
		return bound, err
	}
	if json.Unmarshal(plain, &bound) != nil || bound.Format != boundFormat {
		return boundKey{}, fmt.Errorf("the key for %s is in a format that this release does not read", sealed.Name)
	}
	return bound, nil
}

// describeKey is describe, with the hosts of a key that is bound.
func (v *Vault) describeKey(sealed records.Sealed) souk.Secret {
	secret := describe(sealed)
	if _, _, isKey := manifests.ParseKeyName(sealed.Name); isKey {
		bound, _ := v.openKey(&sealed) // One that does not open is still listed, to be deleted.
		secret.Hosts = bound.hosts()
	}
	return secret
}
