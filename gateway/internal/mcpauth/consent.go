package mcpauth

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"unicode"

	oautherrors "github.com/go-oauth2/oauth2/v4/errors"
	"github.com/go-oauth2/oauth2/v4/server"

	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	souk "github.com/soukhq/souk/sdk/go"
)

// Request is a client's request for a person's consent, found to be in order.
type Request struct {
	// Name is the client's own word, and so proves nothing.
	Name string
	// Host is where the consent will be sent. If it is Local, any program on the person's computer could be asking.
	Host  string
	Local bool
	// DescribedBy is the host of the client's document, if it has one.
	DescribedBy string

	asked *server.AuthorizeRequest
}

// Read checks an authorization request. A refusal is for the person to read: a redirect would lead wherever a stranger chose.
func (s *Server) Read(r *http.Request) (*Request, error) {
	refuse := func(cause any) (*Request, error) {
		return nil, problem.New(souk.CodeInvalidRequest, "this MCP client cannot be connected: %v", cause)
	}
	asked, err := s.protocol.ValidationAuthorizeRequest(r)
	if err != nil {
		return refuse("it must send a client_id, the response_type code, and a code_challenge of the method S256")
	}
	if !s.isResource(r.Form["resource"]) {
		return refuse("it asks for another resource than " + s.issuer + ResourcePath)
	}
	c, err := s.clients.find(r.Context(), asked.ClientID)
	if err != nil {
		return refuse(err)
	}
	to, err := url.Parse(asked.RedirectURI)
	if err != nil || !c.redirectsTo(asked.RedirectURI) {
		return refuse("its redirect_uri must be one that it registered, and " + redirectRule)
	}
	name := strings.Join(strings.FieldsFunc(c.Name, func(r rune) bool { return !unicode.IsPrint(r) }), " ")
	request := &Request{Name: fmt.Sprintf("%.50s", cmp.Or(name, to.Hostname())), Host: to.Hostname(), Local: isLocal(to), asked: asked}
	if document, err := url.Parse(asked.ClientID); err == nil {
		request.DescribedBy = document.Hostname()
	}
	return request, nil
}

// Allow records a tenant's consent, and returns the address that takes it to the client.
func (s *Server) Allow(ctx context.Context, by records.Actor, r *Request) (string, error) {
	code, err := s.grants.begin(ctx, by, r)
	if err != nil {
		return "", err
	}
	return s.protocol.GetRedirectURI(r.asked, map[string]any{"code": code, "iss": s.issuer})
}

// Deny returns the address that tells the client of a refusal.
func (s *Server) Deny(r *Request) (string, error) {
	return s.protocol.GetRedirectURI(r.asked, map[string]any{"error": oautherrors.ErrAccessDenied, "iss": s.issuer})
}
