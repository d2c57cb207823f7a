// Package broker is the only way from an agent to its tenant's tools, connections and models.
//
// It holds the credentials, so that the guest never does. Every call takes the same steps, in
// exchange.go: it is checked against the run's scopes and budget, recorded, sent with the credential
// added, and answered with the credential scrubbed out.
package broker

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/soukhq/souk/internal/reach/broker/ca"
	"github.com/soukhq/souk/internal/run"
)

// bounds limit one call.
type bounds struct {
	request, response int64
	timeout           time.Duration
}

func defaultBounds() map[string]bounds {
	return map[string]bounds{
		run.ToolCall:       {request: 1 << 20, response: 4 << 20, timeout: 20 * time.Second},
		run.AskCall:        {request: 1 << 20},
		run.ListingCall:    {request: 4 << 20},
		run.ConnectionCall: {request: 16 << 20, response: 64 << 20, timeout: time.Minute},
		run.ModelCall:      {request: 16 << 20, response: 64 << 20, timeout: 10 * time.Minute},
	}
}

// Options are a Broker's surroundings.
type Options struct {
	// CA signs the certificates that guests see on connections. It is needed if any is configured.
	CA *ca.Authority
	// Dial reaches the operator's upstreams, which may be internal. It should honour the operator's
	// egress.hosts. Nil means an ordinary dialer.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// DialPublic reaches the hosts of listings' own connections, as it would a declared host. Nil means public addresses only.
	DialPublic func(ctx context.Context, network, address string) (net.Conn, error)
	// Proxy is as in http.Transport.
	Proxy func(*http.Request) (*url.URL, error)
	// RootCAs verifies upstreams. Nil means the host's trust store.
	RootCAs *x509.CertPool
	// Logger gets the causes of upstream failures, which agents are not told. Nil means slog.Default.
	Logger *slog.Logger
}

// Broker serves all of one host's runs.
type Broker struct {
	*catalog
	authority *ca.Authority
	// client follows no redirect and keeps no cookie, so runs share nothing through it but sockets.
	client *http.Client
	bounds map[string]bounds
	logger *slog.Logger
	// allowed is shared with the copies that serve a replay or a listing's own connections.
	allowed *atomic.Pointer[run.ModelFields]
	// rehearsing grants every run the scope of the tools that have only a canned reply.
	rehearsing bool
	// unjudged passes every call, in a self-test: none has an effect, and there is nobody to ask.
	unjudged bool
	// listings, unless it is nil, has the results that stand in for other listings' runs.
	listings map[string]json.RawMessage
}

// New checks the configuration and reads the operator's model keys.
func New(config Config, options Options) (*Broker, error) {
	catalog, err := compile(config)
	if err != nil {
		return nil, err
	}
	if len(catalog.connections) > 0 && options.CA == nil {
		return nil, errors.New("connections need the guests' CA, and none was given")
	}
	for _, provider := range catalog.providers {
		if err := provider.loadKey(); err != nil {
			return nil, fmt.Errorf("models.%s.%w", provider.name, err)
		}
	}
	if options.Logger == nil {
		options.Logger = slog.Default()
	}
	for _, provider := range catalog.providers {
		if provider.key != "" && len(provider.Prices) == 0 {
			options.Logger.Warn("a model provider has the operator's key and no prices: tenants use it for nothing, up to their quotas", "provider", provider.name)
		}
	}
	transport := &http.Transport{
		Proxy:                  options.Proxy,
		DialContext:            options.Dial,
		TLSClientConfig:        &tls.Config{RootCAs: options.RootCAs, MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout:    10 * time.Second,
		ForceAttemptHTTP2:      true,
		HTTP2:                  &http.HTTP2Config{SendPingTimeout: 30 * time.Second},
		DisableCompression:     true,
		MaxIdleConnsPerHost:    128,
		IdleConnTimeout:        30 * time.Second,
		MaxResponseHeaderBytes: 64 << 10,
	}
	return &Broker{
		catalog: catalog, authority: options.CA, client: newClient(newByTrust(transport, options.DialPublic)), bounds: defaultBounds(), logger: options.Logger,
		allowed: new(atomic.Pointer[run.ModelFields]),
	}, nil
}

// Close drops idle connections to upstreams.
func (b *Broker) Close() {
	b.client.CloseIdleConnections()
}

func newClient(transport http.RoundTripper) *http.Client {
	return &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}
