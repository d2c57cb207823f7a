package broker

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/soukhq/souk/internal/reach/broker/route"
	"github.com/soukhq/souk/internal/reach/carry"
	"github.com/soukhq/souk/internal/reach/hostname"
	"github.com/soukhq/souk/internal/run"
)

// Intercepts reports whether TLS connections to a canonical host, on port 443, belong to ServeConn:
// whether it is the host of a connection, or of Gemini, for which the run has a scope.
func (s *Session) Intercepts(host string) bool { return s.connects(host) || s.servesGemini(host) }

func (s *Session) connects(host string) bool {
	conn := s.broker.connections[host]
	return conn != nil && (conn.keyName != "" || slices.ContainsFunc(conn.grants, func(g grant) bool { return s.granted(g.scope) }))
}

// ServeConn ends TLS on conn, from which nothing must have been consumed, serves it and closes it.
func (s *Session) ServeConn(guest net.Conn, host string) {
	conn := carry.Of(guest)
	defer conn.Close()
	if !s.Intercepts(host) || !s.enter() {
		return
	}
	defer s.active.Done()
	defer onDone(s.ctx, func() { _ = conn.Close() })()

	if err := conn.Secure(&tls.Config{
		MinVersion:     tls.VersionTLS12,
		NextProtos:     []string{"http/1.1"},
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s.broker.authority.Leaf(host) },
	}); err != nil {
		s.broker.logger.Debug("a guest's TLS handshake failed", "run", s.run.ID, "host", host, "error", err)
		return
	}
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if s.servesGemini(host) {
				s.serveGeminiHost(w, r)
				return
			}
			call := run.Call{Kind: run.ConnectionCall, Tool: s.broker.connections[host].name, Method: r.Method, Path: r.URL.EscapedPath()}
			s.serve(w, r, call, func(w http.ResponseWriter, r *http.Request, x *exchange) *refusal {
				return s.serveConnection(w, r, x, host)
			})
		}),
		// A guest must not be able to fill the host's log with broken requests.
		ErrorLog: slog.NewLogLogger(s.broker.logger.Handler(), slog.LevelDebug),
	}
	_ = conn.Serve(context.Background(), server) // The session's end closes conn, and waits for its handler.
}

// checkHost refuses a request that names another host than its connection is to.
func checkHost(r *http.Request, host string) *refusal {
	if named, _ := hostname.Canonical(strings.TrimSuffix(r.Host, ":443")); named != host {
		return refuse(ReasonHostMismatch, "This connection is to %s, and the request names another host.", host)
	}
	return nil
}

func (s *Session) serveConnection(w http.ResponseWriter, r *http.Request, x *exchange, host string) *refusal {
	conn := s.broker.connections[host]
	if refused := checkHost(r, host); refused != nil {
		return refused
	}
	scopes, refused := s.scopesAllowing(host, r, &x.call)
	if refused != nil {
		return refused
	}
	body, refused := readBody(r, x.bounds.request)
	if refused != nil {
		return refused
	}
	header, headerErr := conn.cleanHeader(r.Header)
	query, queryErr := conn.cleanForm(r.URL.RawQuery)
	body, bodyErr := conn.cleanBody(header.Get("Content-Type"), body)
	if err := errors.Join(headerErr, queryErr, bodyErr); errors.Is(err, errNotAllowed) {
		return refuse(ReasonRouteNotAllowed, "%v", err)
	} else if err != nil {
		return refuse(ReasonInvalidRequest, "%v", err)
	}

	if conn.keyName != "" {
		if refused := x.mayReach(host); refused != nil {
			return refused
		}
	}
	target := r.URL.EscapedPath()
	if query != "" {
		target += "?" + query
	}
	request := fmt.Appendf(nil, "%s\n%s", target, body)
	approved, refused := x.oversee(s.describe(conn, r, scopes[0], query, header.Get("Content-Type"), body), request, func() run.HeldRequest {
		return run.HeldRequest{Method: r.Method, URL: "https://" + host + target, Header: heldHeader(header), Body: body}
	})
	if refused != nil {
		return refused
	}
	if approved != nil { // A repeat has the same target and body, but its own headers.
		if approved.URL != "https://"+host+target {
			return refuse(ReasonInvalidRequest, "The same request to another host is being held.")
		}
		clear(header)
		for name, value := range approved.Header {
			header[name] = []string{value}
		}
	}
	if refused := x.admit(scopes, conn.Auth, request); refused != nil {
		return refused
	}
	req, err := http.NewRequestWithContext(x.ctx, r.Method, "https://"+host+target, bytes.NewReader(body))
	if err != nil {
		return x.failure(err)
	}
	req.Header = header
	resp, err := x.send(req)
	if err != nil {
		return x.failure(err)
	}
	defer resp.Body.Close()
	// A redirect goes back to the SDK. If it follows, that is a new request under the same rules.
	headers := slices.DeleteFunc(slices.Collect(maps.Keys(resp.Header)), func(name string) bool {
		return isHopByHop(resp.Header, name) || name == "Set-Cookie" || name == "Alt-Svc"
	})
	if r.Method == http.MethodGet && resp.StatusCode/100 == 2 {
		s.pages.note(req.URL, resp.Header, scopes)
	}
	return x.stream(w, resp, headers, func(to io.Writer, from io.Reader) error {
		return conn.mask.Copy(to, from, resp.Header.Get("Content-Type"))
	})
}

// scopesAllowing returns the run's scopes that cover a request, and notes one of them in call.
func (s *Session) scopesAllowing(host string, r *http.Request, call *run.Call) ([]string, *refusal) {
	conn := s.broker.connections[host]
	if conn.keyName != "" {
		return s.allowOwn(conn, host, r, call)
	}
	path, err := route.ParsePath(r.URL.EscapedPath())
	if err != nil {
		return nil, refuse(ReasonRouteNotAllowed, "%v", err)
	}
	var scopes []string
	for _, g := range conn.grants {
		if !g.rule.Allows(r.Method, path) {
			continue
		}
		call.Scope = g.scope
		if s.granted(g.scope) && !slices.Contains(scopes, g.scope) {
			scopes = append(scopes, g.scope)
		}
	}
	if len(scopes) == 0 && r.Method == http.MethodGet {
		scopes = s.pages.scopes(host, r.URL)
	}
	switch {
	case len(scopes) > 0:
		call.Scope = scopes[0]
		return scopes, nil
	case call.Scope != "":
		return nil, scopeNotDeclared(call.Scope)
	}
	return nil, refuse(ReasonRouteNotAllowed, "No scope of the connection %s allows this method and path.", conn.name)
}
