package vault

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/oauth2"

	"github.com/soukhq/souk/gateway/internal/keyring"
	"github.com/soukhq/souk/gateway/internal/records"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

var quiet = slog.New(slog.DiscardHandler)

// onKeys returns another gateway's vault on the same records, with a ring of these lines.
func onKeys(t *testing.T, store records.Secrets, lines ...string) *Vault {
	path := filepath.Join(t.TempDir(), "keyring")
	must(0, os.WriteFile(path, []byte(strings.Join(lines, "\n")), 0o600))
	books := Provider{Config: &oauth2.Config{Endpoint: oauth2.Endpoint{TokenURL: "http://books.test"}}, Grants: []string{"a:read", "b:read"}}
	v := New(store, must(keyring.Load(path, quiet)), OAuth{"books": books}, quiet)
	t.Cleanup(v.Close)
	return v
}

var firstKey = keyring.NewLine()

func open(t *testing.T) *Vault {
	store := must(records.Open(t.Context(), filepath.Join(t.TempDir(), "souk.db")))
	t.Cleanup(func() { must(0, store.Close()) })
	for _, name := range []string{"acme", "globex"} {
		must(store.Accounts.Create(t.Context(), records.Policy, name, nil))
	}
	return onKeys(t, store.Secrets, firstKey)
}

func TestACredentialOpensOnlyWhereItWasStored(t *testing.T) {
	v, ctx := open(t), t.Context()
	must(v.SetSecret(ctx, TenantShelf, "acme", "a:read", "canary"))
	equal(t, "the credential", must(v.Credential(ctx, TenantShelf, "acme", "a:read")), "canary")
	equal(t, "missing", fmt.Sprint(must(v.Missing(ctx, TenantShelf, "acme", []string{"a:read", "b:read"}))), "[b:read]")

	stored := must(v.store.Get(ctx, TenantShelf.name("acme", "a:read")))
	equal(t, "stored in the clear", strings.Contains(string(stored.Data), "canary"), false)
	for _, name := range []records.SealedName{TenantShelf.name("globex", "a:read"), TenantShelf.name("acme", "b:read"), PublisherShelf.name("acme", "a:read")} {
		_, err := v.Credential(ctx, Shelf(name.Kind), name.Owner, name.Name)
		equal(t, fmt.Sprint(name), err, records.ErrNotFound)
		must(0, v.store.Put(ctx, &records.Sealed{SealedName: name, Data: stored.Data}))
		if value, err := v.Credential(ctx, Shelf(name.Kind), name.Owner, name.Name); err == nil {
			t.Errorf("a row that was moved to %v opens as %q", name, value)
		}
	}
	must(0, v.DeleteSecret(ctx, TenantShelf, "acme", "a:read"))
	equal(t, "deleting it again", v.DeleteSecret(ctx, TenantShelf, "acme", "a:read"), records.ErrNotFound)
}

func TestResealingLetsAnOldKeyGoAndSparesWhatItCannotOpen(t *testing.T) {
	old, ctx, newKey := open(t), t.Context(), keyring.NewLine()
	stranger := onKeys(t, old.store, keyring.NewLine())
	must(old.SetSecret(ctx, TenantShelf, "acme", "a:read", "mine"))
	must(stranger.SetSecret(ctx, TenantShelf, "globex", "a:read", "theirs"))
	webhooks := must(old.WebhookSecret(ctx, "acme"))

	resealed, unreadable, err := onKeys(t, old.store, newKey, firstKey).Reseal(ctx)
	equal(t, "resealed and unreadable", fmt.Sprint(resealed, unreadable, err), "2 1 <nil>")
	next := onKeys(t, old.store, newKey)
	equal(t, "under the new key alone", must(next.Credential(ctx, TenantShelf, "acme", "a:read")), "mine")
	equal(t, "the webhook secret", string(must(next.WebhookSecret(ctx, "acme"))), string(webhooks))
	equal(t, "what it could not open", must(stranger.Credential(ctx, TenantShelf, "globex", "a:read")), "theirs")
}

// In the tests below, time.Sleep moves synctest's clock.

func TestASigningKeyIsAnnouncedBeforeItSignsAndRetiredAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const lease = time.Minute
		v, ctx := open(t), t.Context()
		signer, other := must(v.Signer(ctx, lease)), must(onKeys(t, v.store, firstKey).Signer(ctx, lease))
		old := must(signer.Key(ctx))
		state := func() string {
			must(0, other.Retire(ctx, records.Runs(v.store)))
			key, announced := must(other.Key(ctx)), must(other.PublicKeys(ctx))
			known := slices.ContainsFunc(announced, func(public ed25519.PublicKey) bool { return public.Equal(key.Public()) })
			return fmt.Sprintf("old signs %t, known %t, of %d", key.Equal(old), known, len(announced))
		}
		from := must(signer.Rotate(ctx))
		time.Sleep(time.Until(from) - lease)
		equal(t, "a lease before its time", state(), "old signs true, known true, of 2")
		time.Sleep(lease)
		equal(t, "at its time", state(), "old signs false, known true, of 2")
		time.Sleep(2 * lease)
		state()
		time.Sleep(lease)
		equal(t, "with no run of the old key left", state(), "old signs false, known true, of 1")

		_, err := onKeys(t, v.store, keyring.NewLine()).Signer(ctx, lease)
		equal(t, "another database's ring is refused", errors.Is(err, keyring.ErrUnknownKey), true)
	})
}

// books is a provider in memory, which takes a second to answer. Its tokens last an hour, and each refresh token works once.
type books struct {
	mu            sync.Mutex
	asked, issued int
	down          bool
}

func (b *books) RoundTrip(r *http.Request) (*http.Response, error) {
	time.Sleep(time.Second)
	b.mu.Lock()
	defer b.mu.Unlock()
	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", "application/json")
	if b.asked++; b.down || r.FormValue("code") == "" && r.FormValue("refresh_token") != fmt.Sprint("r", b.issued) {
		w.WriteHeader(http.StatusInternalServerError)
	} else {
		b.issued++
		fmt.Fprintf(w, `{"access_token": "a%d", "refresh_token": "r%[1]d", "expires_in": 3600}`, b.issued)
	}
	return w.Result(), nil
}

func authorize(t *testing.T, v *Vault) (state string) {
	return must(url.Parse(must(v.Authorize(t.Context(), Owner{Account: "acme"}, "books", "")).URL)).Query().Get("state")
}

func withConnectedAccount(t *testing.T, test func(*testing.T, *Vault, *books)) {
	provider, transport := new(books), providerClient.Transport
	providerClient.Transport = provider
	defer func() { providerClient.Transport = transport }()
	synctest.Test(t, func(t *testing.T) {
		v := open(t)
		must(0, v.Connect(t.Context(), authorize(t, v), "code"))
		test(t, v, provider)
	})
}

func TestGatewaysRefreshAGrantOnceAndAheadOfItsEnd(t *testing.T) {
	withConnectedAccount(t, func(t *testing.T, v *Vault, provider *books) {
		gateways := []*Vault{v, onKeys(t, v.store, firstKey)}
		for _, step := range []struct {
			after time.Duration
			want  string
		}{{58 * time.Minute, "a1"}, {90 * time.Second, "a2"}, {2 * time.Hour, "a3"}} {
			time.Sleep(step.after)
			var calls sync.WaitGroup
			for i := range 4 {
				calls.Go(func() {
					equal(t, "the token", must(gateways[i%2].Credential(t.Context(), TenantShelf, "acme", "a:read")), step.want)
				})
			}
			calls.Wait()
		}
		equal(t, "requests to the provider", provider.asked, 3)
	})
}

func TestAFailedRefreshKeepsTheTokenUntilItEnds(t *testing.T) {
	withConnectedAccount(t, func(t *testing.T, v *Vault, provider *books) {
		credential := func() string { return fmt.Sprint(v.Credential(t.Context(), TenantShelf, "acme", "a:read")) }
		provider.down = true
		time.Sleep(time.Hour - 50*time.Second)
		equal(t, "as the refresh fails", credential(), "a1<nil>")
		time.Sleep(30 * time.Second)
		equal(t, "later", credential(), "a1<nil>")
		equal(t, "requests, while a second might cost the token", provider.asked, 2)
		time.Sleep(time.Minute)
		equal(t, "after its end", credential(), "the OAuth provider books refused the request with HTTP 500")
		provider.down = false
		time.Sleep(failureHold)
		equal(t, "with the provider back", credential(), "a2<nil>")
	})
}

func TestAConsentLinkWorksOnceAndNotForLong(t *testing.T) {
	withConnectedAccount(t, func(t *testing.T, v *Vault, _ *books) {
		used, late := authorize(t, v), authorize(t, v)
		must(0, v.Connect(t.Context(), used, "code"))
		equal(t, "a second use", v.Connect(t.Context(), used, "code"), ErrUnknownConsent)
		time.Sleep(consentLifetime)
		equal(t, "a late one", v.Connect(t.Context(), late, "code"), ErrUnknownConsent)
	})
}

func TestAGrantGoesWithItsLastScope(t *testing.T) {
	withConnectedAccount(t, func(t *testing.T, v *Vault, _ *books) {
		ctx := t.Context()
		must(v.SetSecret(ctx, TenantShelf, "acme", "a:read", "static"))
		equal(t, "the other scope", must(v.Credential(ctx, TenantShelf, "acme", "b:read")), "a1")
		must(0, v.DeleteSecret(ctx, TenantShelf, "acme", "b:read"))
		_, err := v.store.Get(ctx, grantName("acme", "books"))
		equal(t, "the grant", err, records.ErrNotFound)
	})
}
