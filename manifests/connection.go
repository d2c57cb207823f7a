package manifests

import (
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/net/http/httpguts"

	"github.com/soukhq/souk/internal/reach/hostname"
	souk "github.com/soukhq/souk/sdk/go"
)

const maxConnections, maxConnectionHosts = 16, 16

// Connection is an API with a key, which the listing declares and the broker serves.
type Connection struct {
	// Hosts are canonical names, reached on port 443.
	Hosts []string `json:"hosts"`
	// Env, if set, is the variable in which the guest finds a placeholder for the key.
	Env string `json:"env,omitempty"`
	// KeyFrom is souk.KeyFromPublisher or souk.KeyFromTenant.
	KeyFrom string `json:"key_from"`
	Auth    Auth   `json:"auth,omitzero"`
}

// Auth says how a key is sent. The zero value means "Authorization: Bearer".
type Auth struct {
	Header string `json:"header,omitempty"`
	Scheme string `json:"scheme,omitempty"`
	Query  string `json:"query,omitempty"`
}

// String is as a person would write the request.
func (a Auth) String() string {
	switch {
	case a.Query != "":
		return "?" + a.Query + "=KEY"
	case a.Header == "" && a.Scheme == "":
		return "Authorization: Bearer KEY"
	case a.Header == "":
		return "Authorization: " + a.Scheme + " KEY"
	}
	return a.Header + ": " + strings.TrimPrefix(a.Scheme+" KEY", " ")
}

// KeyName is the name under which the key for a connection of "publisher/name" is stored. No scope has its form.
func KeyName(listing, connection string) string { return listing + ":" + connection }

// ParseKeyName is the reverse of KeyName.
func ParseKeyName(name string) (listing, connection string, ok bool) {
	listing, connection, ok = strings.Cut(name, ":")
	return listing, connection, ok && strings.Contains(listing, "/")
}

func (m *Manifest) describeConnections() (all []souk.Connection) {
	for _, name := range slices.Sorted(maps.Keys(m.Connections)) {
		c := m.Connections[name]
		all = append(all, souk.Connection{Name: name, Hosts: c.Hosts, KeyFrom: c.KeyFrom, Auth: c.Auth.String()})
	}
	return all
}

// connectionGrants has an entry for each host of each connection, with all that is agreed to about it.
func (m *Manifest) connectionGrants() (grants []string) {
	for _, c := range m.describeConnections() {
		for _, host := range c.Hosts {
			grants = append(grants, fmt.Sprintf("%s to %s, with the %s's key as %s", c.Name, host, c.KeyFrom, c.Auth))
		}
	}
	return grants
}

func (d *decoder) connections(node *yaml.Node) map[string]Connection {
	if node.Kind == yaml.SequenceNode {
		d.Fail(node, `connections is not a list: write "NAME: {hosts: [...], env: ..., key_from: publisher}" on each line`)
		return nil
	}
	connections := map[string]Connection{}
	d.Entries(node, "connections", func(key, value *yaml.Node) {
		var c Connection
		name := d.checked(key, "connections", checkConnectionName)
		section := "connections." + key.Value
		given := d.section(value, section, d.connectionFields(section, &c))
		if !given["key_from"] {
			d.Fail(key, `%s.key_from is missing: write "key_from: publisher" to bring your own key, or "key_from: tenant" to ask each customer for one`, section)
		}
		if hosts := find(value, "hosts"); !given["hosts"] || len(c.Hosts) > maxConnectionHosts || len(c.Hosts) == 0 && d.Err() == nil {
			d.Fail(hosts, `%s.hosts must list from 1 to %d hosts, as in "hosts: [api.example.com]"`, section, maxConnectionHosts)
		}
		connections[name] = c
	})
	if len(connections) > maxConnections {
		d.Fail(node, "connections has %d entries: the limit is %d", len(connections), maxConnections)
	}
	return connections
}

func (d *decoder) connectionFields(name string, c *Connection) fields {
	return fields{
		"hosts":    func(n *yaml.Node) { c.Hosts = d.set(n, name+".hosts", checkConnectionHost) },
		"env":      func(n *yaml.Node) { c.Env = d.checked(n, name+".env", checkVariable) },
		"key_from": func(n *yaml.Node) { c.KeyFrom = d.checked(n, name+".key_from", checkKeyFrom) },
		"auth": func(n *yaml.Node) {
			a := &c.Auth
			d.section(n, name+".auth", fields{
				"header": func(n *yaml.Node) { a.Header = d.checked(n, name+".auth.header", checkKeyHeader) },
				"scheme": func(n *yaml.Node) { a.Scheme = d.checked(n, name+".auth.scheme", checkWord) },
				"query":  func(n *yaml.Node) { a.Query = d.checked(n, name+".auth.query", checkWord) },
				"none":   func(n *yaml.Node) { d.Fail(n, "%s takes no key: list its hosts under egress.allow instead", name) },
			})
			if a.Query != "" && *a != (Auth{Query: a.Query}) {
				d.Fail(n, "%s.auth: query cannot be combined with header or scheme", name)
			}
		},
	}
}

// crossCheckConnections sees to it that each host and variable has one owner.
func (d *decoder) crossCheckConnections(root *yaml.Node, m *Manifest) {
	takenBy := map[string]string{}
	for name := range m.Env {
		takenBy["$"+name] = "env"
	}
	for name, setting := range m.Settings {
		takenBy["$"+setting.Env] = "settings." + name
	}
	for _, name := range slices.Sorted(maps.Keys(m.Connections)) {
		c := m.Connections[name]
		taken := slices.Clone(c.Hosts)
		if c.Env != "" {
			taken = append(taken, "$"+c.Env)
		}
		for _, what := range taken {
			if other := takenBy[what]; other != "" {
				d.Fail(find(root, "connections", name), "connections.%s: %s is already in %s", name, what, other)
			}
			takenBy[what] = "connections." + name
		}
	}
}

var (
	connectionSyntax = regexp.MustCompile(`^[a-z][a-z0-9_-]{0,62}$`)
	wordSyntax       = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$`)
	// framingHeaders say where a request goes or ends, and are the broker's to write.
	framingHeaders = strings.Fields("Host Connection Content-Length Content-Type Content-Encoding Transfer-Encoding Accept-Encoding Upgrade Te Trailer Expect")
)

func checkConnectionName(name string) (string, error) {
	if !connectionSyntax.MatchString(name) {
		return "", fmt.Errorf("%.80q must be up to 63 lower-case letters, digits, hyphens and underscores, as in tavily", name)
	}
	return name, nil
}

func checkConnectionHost(entry string) (string, error) {
	if strings.ContainsAny(entry, "*$:/") {
		return "", fmt.Errorf("%.80q must be a plain host name, with no scheme, port, path, wildcard or setting, as in api.example.com", entry)
	}
	if _, err := checkHost(entry); err != nil {
		return "", err
	}
	return hostname.Canonical(entry)
}

func checkKeyFrom(from string) (string, error) {
	if from != souk.KeyFromPublisher && from != souk.KeyFromTenant {
		return "", fmt.Errorf("%.80q must be publisher or tenant", from)
	}
	return from, nil
}

func checkWord(word string) (string, error) {
	if !wordSyntax.MatchString(word) {
		return "", fmt.Errorf("%.80q must be one word of letters, digits and the signs _ . -", word)
	}
	return word, nil
}

func checkKeyHeader(name string) (string, error) {
	canonical := http.CanonicalHeaderKey(name)
	if !httpguts.ValidHeaderFieldName(name) || len(name) > 64 || slices.Contains(framingHeaders, canonical) || strings.HasPrefix(canonical, "Proxy-") {
		return "", fmt.Errorf("%.80q must be the name of a header that can carry a key, such as X-Api-Key", name)
	}
	return canonical, nil
}
