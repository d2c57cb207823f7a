// Package mcpauth is the OAuth 2.1 authorization server through which an MCP client gets the use of /mcp, and of nothing else.
// A consent is an API key whose token nobody has. The console asks for it, and all that must be remembered is in the records.
package mcpauth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"

	"github.com/go-oauth2/oauth2/v4"
	oautherrors "github.com/go-oauth2/oauth2/v4/errors"
	"github.com/go-oauth2/oauth2/v4/server"
	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/throttle"
	"github.com/soukhq/souk/gateway/internal/vault"
	"github.com/soukhq/souk/internal/reach/netguard"
	souk "github.com/soukhq/souk/sdk/go"
)

const (
	// ResourcePath is all that a token is good for.
	ResourcePath = "/mcp"
	// AuthorizePath is the console's page of consent.
	AuthorizePath = "/console/mcp-clients/authorize"

	resourceMetadataPath = "/.well-known/oauth-protected-resource"
	tokenPath            = "/oauth/token"
	registerPath         = "/oauth/register"
	revokePath           = "/oauth/revoke"

	// scope is the only one, and is granted whatever is asked for.
	scope   = "invoke"
	maxBody = 16 << 10
)

var (
	grantTypes  = []oauth2.GrantType{oauth2.AuthorizationCode, oauth2.Refreshing}
	authMethods = []string{"none", "client_secret_post", "client_secret_basic"}

	errInvalidTarget = errors.New("invalid_target")
)

// Server issues and checks the tokens.
type Server struct {
	issuer   string
	clients  directory
	grants   *grants
	protocol *server.Server
	log      *slog.Logger
}

// New returns the server whose issuer is publicURL. It reads clients' documents only from addresses that the guard allows.
func New(publicURL string, store *records.Store, secrets *vault.Vault, guard *netguard.Guard, renewals *throttle.Limiter, log *slog.Logger) *Server {
	s := &Server{
		issuer: publicURL, clients: newDirectory(guard), log: log,
		grants: &grants{issuer: publicURL, keys: store.Keys, secrets: store.Secrets, vault: secrets, renewals: renewals},
	}
	s.protocol = server.NewServer(&server.Config{
		TokenType: "Bearer", AllowedResponseTypes: []oauth2.ResponseType{oauth2.Code}, AllowedGrantTypes: grantTypes,
		ForcePKCE: true, AllowedCodeChallengeMethods: []oauth2.CodeChallengeMethod{oauth2.CodeChallengeS256},
	}, s.grants)
	s.protocol.ClientInfoHandler, s.protocol.InternalErrorHandler = credentials, s.explain
	s.protocol.ResponseErrorHandler = func(_ context.Context, r *oautherrors.Response) {
		// The library says 401 for more than RFC 6749 does.
		if errors.Is(r.Error, oautherrors.ErrInvalidClient) {
			r.SetHeader("WWW-Authenticate", `Basic realm="souk"`)
		} else if r.StatusCode == http.StatusUnauthorized {
			r.StatusCode = http.StatusBadRequest
		}
	}
	return s
}

// Routes are by "METHOD path". They answer in OAuth's forms, and the metadata describes them.
func (s *Server) Routes() map[string]http.Handler {
	resource := auth.ProtectedResourceMetadataHandler(&oauthex.ProtectedResourceMetadata{
		Resource: s.issuer + ResourcePath, ResourceName: "Souk", AuthorizationServers: []string{s.issuer},
		ScopesSupported: []string{scope}, BearerMethodsSupported: []string{"header"},
	})
	return map[string]http.Handler{
		"GET " + resourceMetadataPath:                 resource,
		"GET " + resourceMetadataPath + ResourcePath:  resource,
		"GET /.well-known/oauth-authorization-server": http.HandlerFunc(s.describe),
		"POST " + registerPath:                        http.MaxBytesHandler(http.HandlerFunc(register), maxBody),
		"POST " + tokenPath:                           s.takingForm(s.token),
		"POST " + revokePath:                          s.takingForm(s.revoke),
	}
}

// Challenge is the WWW-Authenticate header that leads a client here.
func (s *Server) Challenge(hadToken bool) string {
	challenge := fmt.Sprintf("Bearer resource_metadata=%q, scope=%q", s.issuer+resourceMetadataPath+ResourcePath, scope)
	if hadToken {
		challenge += `, error="invalid_token"`
	}
	return challenge
}

// Authenticate finds the working key that an access token stands for, or returns records.ErrNotFound.
func (s *Server) Authenticate(ctx context.Context, token string) (*souk.Key, error) {
	held, err := s.grants.verify(ctx, token, forAccess)
	if err != nil {
		return nil, err
	}
	return held.key, nil
}

// The MCP library's type for this always has a jwks_uri, and clients refuse an empty one.
func (s *Server) describe(w http.ResponseWriter, _ *http.Request) {
	writeJSON(w, http.StatusOK, map[string]any{
		"issuer": s.issuer, "authorization_endpoint": s.issuer + AuthorizePath, "token_endpoint": s.issuer + tokenPath,
		"registration_endpoint": s.issuer + registerPath, "revocation_endpoint": s.issuer + revokePath,
		"scopes_supported": []string{scope}, "response_types_supported": []string{"code"}, "response_modes_supported": []string{"query"},
		"grant_types_supported": grantTypes, "code_challenge_methods_supported": []string{"S256"},
		"token_endpoint_auth_methods_supported": authMethods, "revocation_endpoint_auth_methods_supported": authMethods,
		"client_id_metadata_document_supported": true, "authorization_response_iss_parameter_supported": true,
	})
}

func (s *Server) takingForm(serve func(http.ResponseWriter, *http.Request) error) http.Handler {
	return http.MaxBytesHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		err := oautherrors.ErrInvalidRequest
		if r.ParseForm() == nil {
			r.Form = r.PostForm // What is in a URL ends up in logs.
			err = serve(w, r)
		}
		if err != nil {
			body, status, _ := s.protocol.GetErrorData(r.Context(), err)
			writeJSON(w, status, body)
		}
	}), maxBody)
}

func (s *Server) token(w http.ResponseWriter, r *http.Request) error {
	if !s.isResource(r.Form["resource"]) {
		return errInvalidTarget
	}
	_ = s.protocol.HandleTokenRequest(w, r) // It fails only if the client has left.
	return nil
}

// revoke is RFC 7009, by which a token that does not work is no error.
func (s *Server) revoke(_ http.ResponseWriter, r *http.Request) error {
	client, _, err := credentials(r)
	if err != nil {
		return err
	}
	held, err := s.grants.verify(r.Context(), r.Form.Get("token"), forAccess, forRefresh)
	switch {
	case errors.Is(err, records.ErrNotFound):
		return nil
	case err != nil:
		return err
	case held.Client != client:
		return oautherrors.ErrInvalidGrant
	}
	return s.grants.end(r.Context(), held)
}

// isResource takes none to mean /mcp, since clients of the protocol's revision 2025-03-26 name none.
func (s *Server) isResource(named []string) bool {
	for _, resource := range named {
		if !strings.EqualFold(strings.TrimSuffix(resource, "/"), s.issuer+ResourcePath) {
			return false
		}
	}
	return true
}

// explain is for the errors that the library does not know. None is invalid_grant, on which a client throws its tokens away.
func (s *Server) explain(ctx context.Context, err error) *oautherrors.Response {
	if errors.Is(err, errInvalidTarget) {
		return &oautherrors.Response{Error: err, StatusCode: http.StatusBadRequest, Description: "tokens are only for " + s.issuer + ResourcePath}
	}
	if refusal, ok := errors.AsType[*souk.Problem](err); ok {
		return &oautherrors.Response{Error: oautherrors.ErrTemporarilyUnavailable, StatusCode: refusal.Status, Description: refusal.Detail}
	}
	if ctx.Err() == nil {
		s.log.Error("an MCP client's token request failed", "error", err)
	}
	return nil
}

// credentials returns the id of the client that sent a form, once its secret, if it has one, is found right.
func credentials(r *http.Request) (id, secret string, err error) {
	id, secret = r.Form.Get("client_id"), r.Form.Get("client_secret")
	if user, password, ok := r.BasicAuth(); ok {
		id, _ = url.QueryUnescape(user) // What cannot be read is no client's.
		secret, _ = url.QueryUnescape(password)
	}
	if client, ok := registered(id); !isDocument(id) && (!ok || !client.hasSecret(secret)) {
		return "", "", oautherrors.ErrInvalidClient
	}
	return id, secret, nil
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // A client that has left cannot be told.
}
