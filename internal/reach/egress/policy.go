package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"

	"github.com/soukhq/souk/internal/reach/hostname"
	"github.com/soukhq/souk/internal/reach/netguard"
	"github.com/soukhq/souk/internal/run"
)

const (
	httpPort  = 80
	httpsPort = 443
)

// Policy is what one run may reach. The zero Policy refuses and records everything.
type Policy struct {
	// Allow is the manifest's egress.allow.
	Allow hostname.Rules
	// Guard dials upstreams, and holds the operator's egress.hosts. Nil has none.
	Guard *netguard.Guard
	// MaxConnections and MaxBytes cap the session's total to hosts, intercepted
	// ones included, counting both directions. Zero allows none.
	MaxConnections int
	MaxBytes       int64

	// Broker serves addr.BrokerURL. With nil, that port is refused.
	Broker http.Handler
	// Intercept, if set, takes port 443 of some hosts, in Allow or not.
	Intercept Interceptor

	// Gate, if set, is asked before each connection and each relayed buffer, so
	// it must be quick. While it returns an error, nothing is relayed. The
	// Broker's requests are its own to refuse.
	Gate func() error
	// MayReach, if set, is asked before a declared host is dialled, and may wait for a person. Any error but its context's is a denial.
	MayReach func(ctx context.Context, host string) error
	// OnDenial, if set, is called on the first attempt of each denial that the
	// Totals will list. It must be quick, and must not wait for Session.Close.
	OnDenial func(run.Denial)
	// Harmless, if set, says which hosts' denials are marked as harmless.
	Harmless func(host string) bool
	// Offline refuses every connection that would be relayed, and dials nothing.
	Offline bool

	// build is set by BuildPolicy.
	build bool
	// indexes maps what a build's guest dials to what the host then dials, unvetted.
	indexes map[destination]*url.URL
}

// An Interceptor ends connections to some hosts in place of the relay.
type Interceptor interface {
	// Intercepts reports whether the canonical host is one of them.
	Intercepts(host string) bool
	// ServeConn serves conn from its first byte, and returns when done with it.
	// The ClientHello, still to be read, names host.
	ServeConn(conn net.Conn, host string)
}

// BuildPolicy lets a build VM reach port 443 of any public host, and the hosts
// of the given URLs on whatever address and port they have. Those are the
// package index, and any second host from which it serves its files. The guest
// must be given GuestURL of each.
func BuildPolicy(guard *netguard.Guard, indexURLs ...string) (Policy, error) {
	p := Policy{
		Guard: guard, MaxConnections: 20_000, MaxBytes: 16 << 30,
		build: true, indexes: map[destination]*url.URL{},
	}
	for _, raw := range indexURLs {
		u, dest, err := parseIndex(raw)
		if err != nil {
			return Policy{}, err
		}
		p.indexes[dest] = u
	}
	return p, nil
}

// GuestURL returns an index's URL as a build's guest must use it. A guest
// reaches hosts only by name, and has a localhost of its own, so an index given
// by address gets a name. Any other URL is returned unchanged.
func GuestURL(indexURL string) string {
	u, dest, err := parseIndex(indexURL)
	if err != nil || alias(u.Hostname()) == "" {
		return indexURL
	}
	u.Host = dest.String()
	return u.String()
}

func parseIndex(raw string) (*url.URL, destination, error) {
	u, err := url.Parse(raw)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" {
		// The URL may hold a password, so it is left out.
		return nil, destination{}, errors.New("the package index is not an http or https URL")
	}
	dest := destination{alias(u.Hostname()), httpsPort}
	if u.Scheme == "http" {
		dest.port = httpPort
	}
	if u.Port() != "" {
		port, err := strconv.ParseUint(u.Port(), 10, 16)
		if err != nil {
			return nil, dest, fmt.Errorf("the package index has the port %s", u.Port())
		}
		dest.port = uint16(port)
	}
	if dest.host == "" {
		if dest.host, err = hostname.Canonical(u.Hostname()); err != nil {
			return nil, dest, fmt.Errorf("the package index: %w", err)
		}
	} else if u.Scheme == "https" {
		return nil, dest, fmt.Errorf("the package index at %s needs a name that its certificate holds: give it one in DNS or /etc/hosts", u.Host)
	}
	return u, dest, nil
}

// alias names a host that a guest cannot reach under its own name.
func alias(host string) string {
	if host == "localhost" {
		return "index-localhost.souk.internal"
	}
	if ip, err := netip.ParseAddr(host); err == nil {
		return fmt.Sprintf("index-%x.souk.internal", ip.AsSlice())
	}
	return ""
}

// resolves reports whether the stub answers for the canonical host.
func (p *Policy) resolves(host string) bool {
	return p.build || p.Allow.Covers(host) || p.intercepts(destination{host, httpsPort})
}

func (p *Policy) allows(dest destination) bool {
	if p.build {
		return dest.port == httpsPort || p.indexes[dest] != nil
	}
	return p.Allow.Allows(dest.host, dest.port) || p.intercepts(dest)
}

func (p *Policy) intercepts(dest destination) bool {
	return p.Intercept != nil && dest.port == httpsPort && p.Intercept.Intercepts(dest.host)
}
