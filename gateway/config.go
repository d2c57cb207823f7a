package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/oauth2"

	"github.com/soukhq/souk/gateway/internal/api"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/vault"
	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/image"
	"github.com/soukhq/souk/internal/image/blob"
	"github.com/soukhq/souk/internal/plumbing/text"
	"github.com/soukhq/souk/internal/reach/netguard"
	"github.com/soukhq/souk/internal/wire"
)

// Config is what a gateway is given. The first five fields are required.
type Config struct {
	// Listener carries the API, with TLS already applied if any is wanted. The gateway closes it.
	Listener net.Listener
	// Database is a SQLite file or a postgres:// URL.
	Database string
	// KeyRing is the file of keys that encrypt the vault. It is created along with a new database.
	KeyRing string
	// Bus must have the inbox wire.GatewayInbox.
	Bus   *bus.Conn
	Blobs blob.Store

	Settings Settings
	// Guard dials webhooks. Nil allows public addresses only.
	Guard *netguard.Guard
	// Metrics may be nil.
	Metrics prometheus.Registerer
	// Logger defaults to slog.Default.
	Logger *slog.Logger
	// GuestCA is the fingerprint of the guests' authority, for the records to remember. It may be empty.
	GuestCA string
	// Scratch is for records that will be thrown away, which are not tied to the object store.
	Scratch bool
}

// Settings are the operator's choices. Every gateway of a fleet should have the same. Zero means the default.
type Settings struct {
	// PublicURL is where browsers reach the API. OAuth needs it, unless that is http:// and the listener's address.
	PublicURL string `yaml:"public_url"`
	// MaxRunsPerTenant (256) and MaxRunsPerListing (512) cap the runs that are queued or running.
	MaxRunsPerTenant  int `yaml:"max_runs_per_tenant"`
	MaxRunsPerListing int `yaml:"max_runs_per_listing"`
	// DatabaseConnections is the most that each gateway opens to PostgreSQL. The default follows its cores, as far as the server has room.
	DatabaseConnections int `yaml:"database_connections"`
	// Lease (15s) is how long an invoker that hears from no gateway goes on serving
	// tool calls and egress. A third later, its runs are lost.
	Lease time.Duration `yaml:"lease"`
	// QueueTimeout (15m) is how long an accepted run may wait with no host holding it.
	QueueTimeout time.Duration `yaml:"queue_timeout"`
	// SessionPatience (1m) is how long a kind of host must be missing, while others run, before sessions leave their machines behind.
	SessionPatience time.Duration `yaml:"session_patience"`
	// GCInterval (24h) is the time between garbage collections. A negative one turns them off.
	GCInterval time.Duration `yaml:"gc_interval"`
	// GCGrace (24h) is how old an unused object must be before it is collected. No build may take longer.
	GCGrace time.Duration `yaml:"gc_grace"`
	// Review is wider, the default, to let a version pass if it widens nothing, or all.
	Review    string    `yaml:"review"`
	Billing   Billing   `yaml:"billing"`
	Retention Retention `yaml:"retention"`
	Signals   Signals   `yaml:"signals"`
	Limits    Limits    `yaml:"limits"`
	// OAuth holds the providers at which tenants can connect an account, by name.
	OAuth     map[string]OAuthProvider `yaml:"oauth"`
	Forensics Forensics                `yaml:"forensics"`
}

// OAuthProvider is an OAuth 2 authorization server at which Souk is a registered
// client, with the redirect URL PublicURL/v1/oauth/callback.
type OAuthProvider struct {
	AuthURL  string `yaml:"auth_url"`
	TokenURL string `yaml:"token_url"`
	// RevokeURL, if set, is the provider's RFC 7009 endpoint, at which a deleted end user's tokens are revoked.
	RevokeURL string `yaml:"revoke_url"`
	ClientID  string `yaml:"client_id"`
	// ClientSecretFile is left unset for a public client.
	ClientSecretFile string `yaml:"client_secret_file"`
	// AuthStyle is header or params. Unset, it is found when an account is connected.
	AuthStyle string `yaml:"auth_style"`
	// Scopes are the provider's own, asked of the tenant.
	Scopes []string `yaml:"scopes"`
	// AuthParams are added to the consent URL, such as access_type: offline.
	AuthParams map[string]string `yaml:"auth_params"`
	// Grants are the Souk scopes for which the access token becomes the tenant's credential.
	Grants []string `yaml:"grants"`
}

const minLease = 3 * wire.HeartbeatInterval / 2

var providerName = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,62}$`)

// Validate reports every mistake, each with the key that holds it.
func (s Settings) Validate() error {
	var faults []error
	check := func(ok bool, format string, args ...any) {
		if !ok {
			faults = append(faults, fmt.Errorf(format, args...))
		}
	}
	check(s.PublicURL == "" || isHTTP(s.PublicURL), "public_url: must be an http or https URL")
	check(s.DatabaseConnections == 0 || s.DatabaseConnections >= records.MinConnections, "database_connections: must be at least %d", records.MinConnections)
	check(s.MaxRunsPerTenant >= 0, "max_runs_per_tenant: must be positive")
	check(s.MaxRunsPerListing >= 0, "max_runs_per_listing: must be positive")
	check(s.Lease == 0 || s.Lease >= minLease, "lease: must be at least %s, to outlast the time between heartbeats", minLease)
	check(s.QueueTimeout >= 0, "queue_timeout: must be positive")
	check(s.SessionPatience >= 0, "session_patience: must be positive")
	check(s.GCGrace == 0 || s.GCGrace >= time.Hour, "gc_grace: must be at least 1h, to outlast any build")
	check(slices.Contains([]records.ReviewPolicy{"", records.ReviewWider, records.ReviewAll}, records.ReviewPolicy(s.Review)), "review: must be wider or all")
	s.validateLedger(check)
	s.Limits.validate(check)
	faults = append(faults, s.Forensics.Validate("forensics."))
	check(s.Forensics.Retention >= 0, "forensics.retention: must be positive")
	check(s.Forensics.MaxRunsPerListing >= 0, "forensics.max_runs_per_listing: must be positive")
	for _, name := range slices.Sorted(maps.Keys(s.OAuth)) {
		p := s.OAuth[name]
		check(providerName.MatchString(name), "oauth: the name %q must be lower-case letters, digits, hyphens or underscores", name)
		check(isHTTP(p.AuthURL), "oauth.%s.auth_url: must be an http or https URL", name)
		check(isHTTP(p.TokenURL), "oauth.%s.token_url: must be an http or https URL", name)
		check(p.RevokeURL == "" || isHTTP(p.RevokeURL), "oauth.%s.revoke_url: must be an http or https URL", name)
		check(p.ClientID != "", "oauth.%s.client_id: is required", name)
		check(slices.Contains([]vault.AuthStyle{"", vault.StyleHeader, vault.StyleParams}, vault.AuthStyle(p.AuthStyle)), "oauth.%s.auth_style: must be header or params", name)
		check(len(p.Grants) > 0, "oauth.%s.grants: must list the Souk scopes that the token is for", name)
		for _, scope := range p.Grants {
			err := api.CheckScope(scope)
			check(err == nil, "oauth.%s.grants: %w", name, err)
		}
	}
	return errors.Join(faults...)
}

func isHTTP(raw string) bool {
	u, err := url.Parse(raw)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != ""
}

func (c Config) withDefaults() (Config, error) {
	if c.Listener == nil || c.Database == "" || c.KeyRing == "" || c.Bus == nil || c.Blobs == nil {
		return c, errors.New("a gateway needs a listener, a database, a key ring, a bus and an image store")
	}
	s := &c.Settings
	if err := s.Validate(); err != nil {
		return c, err
	}
	c.Logger, c.Guard = cmp.Or(c.Logger, slog.Default()), cmp.Or(c.Guard, &netguard.Guard{})
	s.PublicURL = strings.TrimSuffix(cmp.Or(s.PublicURL, "http://"+c.Listener.Addr().String()), "/")
	s.MaxRunsPerTenant, s.MaxRunsPerListing = cmp.Or(s.MaxRunsPerTenant, 256), cmp.Or(s.MaxRunsPerListing, 512)
	s.Lease, s.QueueTimeout = cmp.Or(s.Lease, 15*time.Second), cmp.Or(s.QueueTimeout, 15*time.Minute)
	s.SessionPatience = cmp.Or(s.SessionPatience, time.Minute)
	s.GCInterval, s.GCGrace = cmp.Or(s.GCInterval, 24*time.Hour), cmp.Or(s.GCGrace, image.DefaultGrace)
	s.Review = cmp.Or(s.Review, string(records.ReviewWider))
	s.Billing.Currency = cmp.Or(s.Billing.Currency, "USD")
	return c, nil
}

func (s Settings) providers() (vault.OAuth, error) {
	providers := vault.OAuth{}
	for name, p := range s.OAuth {
		var secret []byte
		if p.ClientSecretFile != "" {
			var err error
			if secret, err = os.ReadFile(p.ClientSecretFile); err == nil {
				secret, err = text.Clean(secret)
			}
			if err != nil {
				return nil, fmt.Errorf("oauth.%s.client_secret_file: %w", name, err)
			}
		}
		providers[name] = vault.Provider{AuthStyle: vault.AuthStyle(p.AuthStyle), RevokeURL: p.RevokeURL, AuthParams: p.AuthParams, Grants: p.Grants, Config: &oauth2.Config{
			ClientID: p.ClientID, ClientSecret: strings.TrimSpace(string(secret)), Scopes: p.Scopes,
			Endpoint: oauth2.Endpoint{AuthURL: p.AuthURL, TokenURL: p.TokenURL}, RedirectURL: s.PublicURL + api.CallbackPath,
		}}
	}
	return providers, nil
}
