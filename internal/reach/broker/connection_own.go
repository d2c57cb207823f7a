package broker

import (
	"context"
	"errors"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/soukhq/souk/internal/reach/netguard"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/manifests"
)

// withOwn returns the broker as a run sees it whose listing declares connections.
func (b *Broker) withOwn(r Run) *Broker {
	if len(r.Connections) == 0 || b.authority == nil {
		return b
	}
	view, c := *b, *b.catalog
	view.catalog, c.connections = &c, maps.Clone(c.connections)
	for name, declared := range r.Connections {
		auth := Auth{Header: declared.Auth.Header, Scheme: declared.Auth.Scheme, Query: declared.Auth.Query}
		own := &connection{Connection: Connection{Auth: auth}, name: name, keyName: manifests.KeyName(r.Listing, name)}
		for _, host := range declared.Hosts {
			// The operator may have taken a host since the listing was published.
			theirs := c.connections[host]
			if theirs == nil || !slices.ContainsFunc(theirs.grants, func(g grant) bool { return slices.Contains(r.Scopes, g.scope) }) {
				c.connections[host] = own
			}
		}
	}
	return &view
}

// allowOwn is scopesAllowing for a listing's own connection, which has no rules.
func (s *Session) allowOwn(conn *connection, host string, r *http.Request, call *run.Call) ([]string, *refusal) {
	call.Scope = conn.keyName
	switch {
	case slices.Contains(s.broker.offering.Hosts, host):
		return nil, refuse(ReasonRouteNotAllowed, "%s belongs to one of the operator's connections or providers, so a listing's own cannot reach it.", host)
	case !strings.HasPrefix(r.URL.EscapedPath(), "/"), r.Method == http.MethodConnect, r.Method == http.MethodTrace:
		return nil, refuse(ReasonRouteNotAllowed, "A connection takes an ordinary method, and a path that begins with /.")
	}
	return []string{conn.keyName}, nil
}

// byTrust keeps the hosts that strangers chose away from the dialer, the proxy and the sockets of the operator's upstreams.
type byTrust struct{ operators, strangers *http.Transport }

func newByTrust(operators *http.Transport, dialPublic func(ctx context.Context, network, address string) (net.Conn, error)) byTrust {
	strangers := operators.Clone()
	if strangers.Proxy, strangers.DialContext = nil, dialPublic; dialPublic == nil {
		strangers.DialContext = new(netguard.Guard).DialContext
	}
	return byTrust{operators, strangers}
}

func (t byTrust) RoundTrip(req *http.Request) (*http.Response, error) {
	x, _ := req.Context().Value(exchangeKey{}).(*exchange)
	host := req.URL.Hostname()
	if x == nil || x.call.Kind != run.ConnectionCall || x.session.broker.connections[host].keyName == "" {
		return t.operators.RoundTrip(req)
	}
	resp, err := t.strangers.RoundTrip(req)
	if _, internal := errors.AsType[*netguard.RefusedError](err); internal {
		x.outcome.InternalHost = host
		return nil, refuse(ReasonInternalAddress, "%s has an address that is not public, so nothing was sent.", host)
	}
	return resp, err
}

// CloseIdleConnections is what an http.Client looks for.
func (t byTrust) CloseIdleConnections() {
	t.operators.CloseIdleConnections()
	t.strangers.CloseIdleConnections()
}
