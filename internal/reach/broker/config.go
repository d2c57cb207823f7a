package broker

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/soukhq/souk/internal/reach/policy"
	"github.com/soukhq/souk/internal/run"
)

// Config is the operator's map of what agents may call. Agents never see it.
type Config struct {
	Tools       map[string]Tool       `yaml:"tools"`
	Connections map[string]Connection `yaml:"connections"`
	Models      map[string]Model      `yaml:"models"`
	Scopes      map[string]Marks      `yaml:"scopes"`
	// Rules apply to every tool and connection.
	Rules []run.Rule `yaml:"rules"`
}

// Tool is one endpoint that agents call by name.
type Tool struct {
	Scope       string `yaml:"scope"`
	Description string `yaml:"description"`
	// URL may hold {parameters} in its path, which are filled from the arguments.
	URL string `yaml:"url"`
	// Method defaults to POST. GET and DELETE send the arguments as a query.
	Method string `yaml:"method"`
	// MCPTool, if set, makes URL an MCP server and names the tool to call there.
	MCPTool string `yaml:"mcp_tool"`
	// TenantField is the argument that the broker sets to the tenant. It defaults to account_id.
	TenantField string `yaml:"tenant_field"`
	Auth        Auth   `yaml:"auth"`
	// Schema is a JSON Schema for the agent's arguments, without the tenant field.
	Schema map[string]any `yaml:"schema"`
	// Mask and Unmask are as for a Connection.
	Mask   []string `yaml:"mask"`
	Unmask []string `yaml:"unmask"`

	policy.Label `yaml:",inline"`
}

// Connection lets a vendor's own SDK reach its fixed hosts without holding a key. Under the name of
// a shipped definition (github, slack, stripe), fields left unset take that definition's values.
type Connection struct {
	Hosts []string `yaml:"hosts"`
	// Env maps the variables that the SDK reads to placeholders shaped like a real key.
	Env  map[string]string `yaml:"env"`
	Auth Auth              `yaml:"auth"`
	// DropParams are query and body fields in which the vendor would also accept a key.
	DropParams []string `yaml:"drop_params"`
	// DenyHeaders are request headers that the agent may not send.
	DenyHeaders []string `yaml:"deny_headers"`
	// Mask names the fields of a reply that hold secrets, and Unmask the exceptions. Both add to a shipped definition's.
	Mask   []string `yaml:"mask"`
	Unmask []string `yaml:"unmask"`
	// Scopes lists the routes that each scope allows.
	Scopes map[string][]Route `yaml:"scopes"`
}

// Route is some of a connection's requests. With no label, it can be written as its text alone.
type Route struct {
	// Route is such as "GET /repos/*/*/issues/**".
	Route        string `yaml:"route"`
	policy.Label `yaml:",inline"`
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (r *Route) UnmarshalText(text []byte) error {
	r.Route = string(text)
	return nil
}

// Auth says how a credential is sent. The zero value means "Authorization: Bearer".
type Auth struct {
	// Header, when set without Scheme, carries the bare credential.
	Header string `yaml:"header"`
	// Scheme precedes the credential. With Basic, the credential is "user:password".
	Scheme string `yaml:"scheme"`
	// Query names the parameter of the URL that carries it instead.
	Query string `yaml:"query"`
	// None is for an upstream that takes no credential.
	None bool `yaml:"none"`
}

// Validate reports every mistake in the configuration, each with the key that holds it.
func (c Config) Validate() error {
	_, err := compile(c)
	return err
}

func (a Auth) validate() error {
	switch {
	case a.None && a != Auth{None: true}:
		return errors.New("auth: none cannot be combined with header, scheme or query")
	case a.Query != "" && a != Auth{Query: a.Query}:
		return errors.New("auth: query cannot be combined with header or scheme")
	case a.Header != "" && !httpguts.ValidHeaderFieldName(a.Header):
		return fmt.Errorf("auth.header: %q is not a header name", a.Header)
	case a.Scheme != "" && !httpguts.ValidHeaderFieldName(a.Scheme):
		return fmt.Errorf("auth.scheme: %q must be one word, such as Bearer", a.Scheme)
	}
	return nil
}

// apply returns the request with the credential in it. The caller's URL, which may be remembered, stays without.
func (a Auth) apply(req *http.Request, credential string) *http.Request {
	if a.None {
		return req
	}
	if a.Query != "" {
		pairs := slices.DeleteFunc(strings.Split(req.URL.RawQuery, "&"), func(pair string) bool {
			name, _, _ := strings.Cut(pair, "=")
			name, _ = url.QueryUnescape(name)
			return pair == "" || strings.EqualFold(name, a.Query)
		})
		req = req.Clone(req.Context())
		req.URL.RawQuery = strings.Join(append(pairs, url.Values{a.Query: {credential}}.Encode()), "&")
		return req
	}
	header, scheme := a.Header, a.Scheme
	if header == "" {
		header = "Authorization"
		if scheme == "" {
			scheme = "Bearer"
		}
	}
	if strings.EqualFold(scheme, "Basic") {
		if !strings.Contains(credential, ":") {
			credential += ":"
		}
		credential = base64.StdEncoding.EncodeToString([]byte(credential))
	}
	req.Header.Set(header, strings.TrimPrefix(scheme+" "+credential, " "))
	return req
}

// namePattern is what MCP allows in a tool's name. It is also safe in a URL path and in a record.
var namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,127}$`)

func validateScope(scope string) error {
	if scope == "" || strings.ContainsAny(scope, " \t\r\n") {
		return fmt.Errorf("scope: %q must be one word, such as invoices:read", scope)
	}
	return nil
}

func parseUpstreamURL(raw string) (*url.URL, error) {
	u, err := url.Parse(raw)
	switch {
	case err != nil, u.Scheme != "http" && u.Scheme != "https", u.Host == "":
		return nil, errors.New("url: must look like https://host/path, with {parameters} only in the path")
	case u.User != nil:
		return nil, errors.New("url: must hold no user or password; store the credential with `souk secret set`")
	case u.Fragment != "":
		return nil, errors.New("url: must have no #fragment")
	}
	return u, nil
}
