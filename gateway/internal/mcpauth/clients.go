package mcpauth

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/soukhq/souk/internal/reach/netguard"
)

const (
	registeredPrefix = "mcp1."
	maxClientID      = 2048
	fetchTimeout     = 5 * time.Second
	redirectRule     = "https, or http at localhost, with no user or fragment"
)

// client is what an MCP client says of itself. Anyone may register anything, so nothing is stored or signed: a registered
// client's id is this, encoded. To change a part of it is to be another client, which no grant names.
type client struct {
	Name       string   `json:"n,omitempty"`
	Redirects  []string `json:"r"`
	SecretHash []byte   `json:"s,omitempty"`
}

func registered(id string) (c client, ok bool) {
	encoded, ok := strings.CutPrefix(id, registeredPrefix)
	data, err := base64.RawURLEncoding.DecodeString(encoded)
	ok = ok && len(id) <= maxClientID && err == nil && json.Unmarshal(data, &c) == nil
	return c, ok
}

func (c client) hasSecret(secret string) bool {
	sum := sha256.Sum256([]byte(secret))
	return c.SecretHash == nil || subtle.ConstantTimeCompare(sum[:], c.SecretHash) == 1
}

// redirectsTo compares exactly, but for the port of a program on the person's own computer, which takes any that is free.
func (c client) redirectsTo(uri string) bool {
	return isRedirect(uri) && slices.ContainsFunc(c.Redirects, func(own string) bool { return withoutLocalPort(own) == withoutLocalPort(uri) })
}

func withoutLocalPort(uri string) string {
	if u, err := url.Parse(uri); err == nil && isLocal(u) && u.Port() != "" {
		return strings.Replace(uri, ":"+u.Port(), "", 1)
	}
	return uri
}

func isLocal(u *url.URL) bool {
	return slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, u.Hostname())
}

// isRedirect wants ASCII, so that the host that a person is shown cannot pass for another.
func isRedirect(uri string) bool {
	u, err := url.Parse(uri)
	return err == nil && (u.Scheme == "https" || u.Scheme == "http" && isLocal(u)) && u.Hostname() != "" && u.User == nil &&
		!strings.ContainsFunc(uri+u.Host, func(r rune) bool { return r <= ' ' || r > '~' || r == '#' || r == '\\' })
}

// register is RFC 7591.
func register(w http.ResponseWriter, r *http.Request) {
	refuse := func(code, description string) {
		writeJSON(w, http.StatusBadRequest, &oauthex.ClientRegistrationError{ErrorCode: code, ErrorDescription: description})
	}
	var asked oauthex.ClientRegistrationMetadata
	if err := json.NewDecoder(r.Body).Decode(&asked); err != nil {
		refuse("invalid_client_metadata", fmt.Sprintf("the body must be the client's metadata, as JSON of at most %d bytes", maxBody))
		return
	}
	// A client may list an address of its own scheme beside one that can be used.
	c := client{Name: asked.ClientName, Redirects: slices.DeleteFunc(asked.RedirectURIs, func(uri string) bool { return !isRedirect(uri) })}
	if len(c.Redirects) == 0 {
		refuse("invalid_redirect_uri", "redirect_uris needs one that is "+redirectRule)
		return
	}
	given := &oauthex.ClientRegistrationResponse{ClientIDIssuedAt: time.Now(), ClientRegistrationMetadata: oauthex.ClientRegistrationMetadata{
		ClientName: c.Name, RedirectURIs: c.Redirects, TokenEndpointAuthMethod: cmp.Or(asked.TokenEndpointAuthMethod, "client_secret_basic"),
		GrantTypes: []string{"authorization_code", "refresh_token"}, ResponseTypes: []string{"code"}, Scope: scope,
	}}
	if !slices.Contains(authMethods, given.TokenEndpointAuthMethod) {
		refuse("invalid_client_metadata", "token_endpoint_auth_method must be one of "+strings.Join(authMethods, ", "))
		return
	}
	if given.TokenEndpointAuthMethod != "none" {
		given.ClientSecret, given.ClientSecretExpiresAt = rand.Text()+rand.Text(), given.ClientIDIssuedAt.AddDate(100, 0, 0)
		sum := sha256.Sum256([]byte(given.ClientSecret))
		c.SecretHash = sum[:]
	}
	data, _ := json.Marshal(c) // It is strings and bytes.
	if given.ClientID = registeredPrefix + base64.RawURLEncoding.EncodeToString(data); len(given.ClientID) > maxClientID {
		refuse("invalid_client_metadata", "client_name and redirect_uris are too long: together they may have about 1,400 bytes")
		return
	}
	writeJSON(w, http.StatusCreated, given)
}

// isDocument reports whether an id is the address of a client ID metadata document.
func isDocument(id string) bool {
	u, err := url.Parse(id)
	return err == nil && len(id) <= maxClientID && isRedirect(id) && u.Scheme == "https" && len(u.Path) > 1 && path.Clean(u.Path) == strings.TrimSuffix(u.Path, "/")
}

// directory finds clients by their ids.
type directory struct{ http *http.Client }

func newDirectory(guard *netguard.Guard) directory {
	return directory{&http.Client{
		Timeout:       fetchTimeout,
		Transport:     &http.Transport{DialContext: guard.DialContext, DisableKeepAlives: true, MaxResponseHeaderBytes: 64 << 10},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

func (d directory) find(ctx context.Context, id string) (client, error) {
	if c, ok := registered(id); ok {
		return c, nil
	}
	if !isDocument(id) {
		return client{}, errors.New("its client_id is neither one that was registered here nor the https address of a document")
	}
	var document struct {
		ID        string   `json:"client_id"`
		Name      string   `json:"client_name"`
		Redirects []string `json:"redirect_uris"`
		// A client may prefer one method, and list the others that it can use.
		Method  string   `json:"token_endpoint_auth_method"`
		Methods []string `json:"token_endpoint_auth_methods_supported"`
	}
	switch err := d.fetch(ctx, id, &document); {
	case err != nil:
		return client{}, fmt.Errorf("its document cannot be read: %w", err)
	case document.ID != id || document.Name == "":
		return client{}, errors.New("its document must have a client_name, and its own address as client_id")
	case cmp.Or(document.Method, "none") != "none" && !slices.Contains(document.Methods, "none"):
		return client{}, errors.New("its document must allow the token_endpoint_auth_method none")
	}
	return client{Name: document.Name, Redirects: document.Redirects}, nil
}

func (d directory) fetch(ctx context.Context, address string, into any) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Accept", "application/json")
	request.Header.Set("User-Agent", "souk")
	response, err := d.http.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("its server answered %d", response.StatusCode)
	}
	if json.NewDecoder(io.LimitReader(response.Body, maxBody)).Decode(into) != nil {
		return fmt.Errorf("it is not a client's metadata, as JSON of at most %d bytes", maxBody)
	}
	return nil
}
