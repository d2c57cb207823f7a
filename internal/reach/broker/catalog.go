package broker

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/soukhq/souk/internal/reach/broker/inference"
	"github.com/soukhq/souk/internal/reach/broker/mask"
	"github.com/soukhq/souk/internal/reach/broker/route"
	"github.com/soukhq/souk/internal/reach/broker/strictjson"
	"github.com/soukhq/souk/internal/reach/broker/toolargs"
	"github.com/soukhq/souk/internal/reach/hostname"
	"github.com/soukhq/souk/internal/reach/policy"
	"github.com/soukhq/souk/internal/run"
)

// catalog is a Config that has been checked, given its defaults and made ready to use.
type catalog struct {
	tools map[string]*tool
	// connections is keyed by canonical host.
	connections map[string]*connection
	// providers is in order of name.
	providers []*provider
	rules     policy.Rules
	exposures map[string]run.Exposure
	offering  *run.Offering
}

type tool struct {
	Tool
	template *toolargs.Template
	checks   policy.Checks
	mask     mask.Rules
}

type connection struct {
	Connection
	name string
	// keyName is set for a listing's own connection, which has it in place of scopes and rules.
	keyName string
	// grants is in order of scope.
	grants []grant
	// labels are the shipped ones, which belong to no scope.
	labels []grant
	mask   mask.Rules
}

type grant struct {
	scope  string
	rule   route.Rule
	checks policy.Checks
}

func compileRoutes(scope string, routes []Route) (grants []grant, err error) {
	for _, r := range routes {
		g := grant{scope: scope}
		if g.rule, err = route.Parse(r.Route); err != nil {
			return nil, err
		}
		if g.checks, err = r.Compile(); err != nil {
			return nil, fmt.Errorf("%q: %w", r.Route, err)
		}
		grants = append(grants, g)
	}
	return grants, nil
}

type provider struct {
	Model
	name string
	base *url.URL
	key  string

	dialects dialects
}

func compile(config Config) (*catalog, error) {
	c := &catalog{tools: map[string]*tool{}, connections: map[string]*connection{}}
	var rulesErr error
	c.rules, rulesErr = policy.Compile("operator", config.Rules)
	err := errors.Join(
		addEach("tools", config.Tools, c.addTool),
		addEach("connections", config.Connections, c.addConnection),
		addEach("models", config.Models, c.addProvider),
		rulesErr,
	)
	if err != nil {
		return nil, err
	}
	c.offering = c.offer()
	return c, c.expose(config.Scopes)
}

func addEach[T any](section string, entries map[string]T, add func(string, T) error) error {
	var problems []error
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		if !namePattern.MatchString(name) {
			problems = append(problems, fmt.Errorf("%s: the name %q may hold only letters, digits and _.- (up to 128)", section, name))
		} else if err := add(name, entries[name]); err != nil {
			problems = append(problems, fmt.Errorf("%s.%s.%w", section, name, err))
		}
	}
	return errors.Join(problems...)
}

func (c *catalog) addTool(name string, config Tool) error {
	t := &tool{Tool: config}
	t.Method = strings.ToUpper(cmp.Or(t.Method, http.MethodPost))
	endpoint, err := parseUpstreamURL(t.URL)
	if err := cmp.Or(validateScope(t.Scope), err, t.Auth.validate()); err != nil {
		return err
	}
	if !slices.Contains([]string{"GET", "POST", "PUT", "PATCH", "DELETE"}, t.Method) {
		return fmt.Errorf("method: %q is not GET, POST, PUT, PATCH or DELETE", config.Method)
	}
	if t.MCPTool != "" && t.Method != http.MethodPost {
		return errors.New("method: does not apply to a tool on an MCP server")
	}
	t.TenantField = cmp.Or(t.TenantField, "account_id")
	schema, err := compileSchema(t.Schema)
	if err != nil {
		return fmt.Errorf("schema: %w", err)
	}
	if t.template, err = toolargs.NewTemplate(endpoint, t.TenantField, schema); err != nil {
		return err
	}
	if t.mask, err = mask.New(t.Mask, t.Unmask); err != nil {
		return err
	}
	if t.checks, err = t.Compile(); err != nil {
		return err
	}
	// A misspelt target would be no target at all.
	if properties, _ := t.Schema["properties"].(map[string]any); len(properties) > 0 {
		for _, target := range t.Targets {
			if last := target[strings.LastIndex(target, ".")+1:]; !bytes.Contains(strictjson.Encode(t.Schema), strictjson.Encode(last)) && !slices.Contains(t.template.Parameters(), target) {
				return fmt.Errorf("targets: the schema has no argument %q", target)
			}
		}
	}
	c.tools[name] = t
	return nil
}

func compileSchema(schema map[string]any) (*jsonschema.Schema, error) {
	if schema == nil {
		return nil, nil
	}
	if kind, ok := schema["type"]; ok && kind != "object" {
		return nil, errors.New("its type must be object, as arguments always are")
	}
	encoded, err := json.Marshal(schema)
	if err != nil {
		return nil, err
	}
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(encoded))
	if err != nil {
		return nil, err
	}
	const location = "souk:arguments"
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(jsonschema.SchemeURLLoader{}) // The schema is shown to agents, so it must stand alone.
	compiler.AssertFormat()
	toolargs.Teach(compiler)
	if err := compiler.AddResource(location, document); err != nil {
		return nil, err
	}
	return compiler.Compile(location)
}

var variablePattern = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

func (c *catalog) addConnection(name string, config Connection) error {
	conn := &connection{Connection: config.withShipped(name), name: name}
	if len(conn.Hosts) == 0 {
		return fmt.Errorf("hosts: is required, except for %s", strings.Join(slices.Sorted(maps.Keys(shipped)), ", "))
	}
	if len(conn.Scopes) == 0 {
		return errors.New("scopes: is required")
	}
	for variable, placeholder := range conn.Env {
		if !variablePattern.MatchString(variable) || strings.ContainsAny(placeholder, "\x00\n") {
			return fmt.Errorf("env: %q must be a variable's name, with a placeholder of one line", variable)
		}
	}
	for _, scope := range slices.Sorted(maps.Keys(conn.Scopes)) {
		if err := validateScope(scope); err != nil {
			return err
		}
		grants, err := compileRoutes(scope, conn.Scopes[scope])
		if err != nil {
			return fmt.Errorf("scopes.%s: %w", scope, err)
		}
		conn.grants = append(conn.grants, grants...)
	}
	for _, written := range conn.Hosts {
		host, err := hostname.Canonical(written)
		if err != nil {
			return fmt.Errorf("hosts: %q must be a plain host name: %w", written, err)
		}
		if other := c.connections[host]; other != nil {
			return fmt.Errorf("hosts: %s already belongs to the connection %s", host, other.name)
		}
		c.connections[host] = conn
	}
	var err error
	if conn.labels, err = compileRoutes("", shippedLabels[name]); err != nil {
		return err
	}
	conn.mask, err = mask.New(conn.Mask, conn.Unmask)
	return cmp.Or(err, conn.Auth.validate())
}

func (c *catalog) addProvider(name string, config Model) error {
	p := &provider{Model: config, name: name}
	p.API = cmp.Or(p.API, name)
	p.Scope = cmp.Or(p.Scope, "model:"+name)
	p.MaxOutputTokens, p.MaxInputTokens = cmp.Or(p.MaxOutputTokens, defaultMaxOutput), cmp.Or(p.MaxInputTokens, defaultMaxInput)
	if p.Auth == (Auth{}) {
		p.Auth.Header = map[string]string{inference.Anthropic: "X-Api-Key", inference.Gemini: "X-Goog-Api-Key"}[p.API]
	}
	switch {
	case !slices.Contains(inference.APIs, p.API):
		return errors.New("api: must be openai, anthropic or gemini")
	case p.KeyEnv != "" && p.KeyFile != "":
		return errors.New("key_env: cannot be combined with key_file")
	case p.KeyEnv != "" && !variablePattern.MatchString(p.KeyEnv):
		return errors.New("key_env: must be the name of an environment variable, not the key")
	}
	var err error
	p.base, err = parseUpstreamURL(p.URL)
	c.providers = append(c.providers, p)
	return cmp.Or(err, validateScope(p.Scope), p.Auth.validate(), p.validateLimits())
}

func (p *provider) loadKey() error {
	switch {
	case p.KeyEnv != "":
		if p.key = strings.TrimSpace(os.Getenv(p.KeyEnv)); p.key == "" {
			return errors.New("key_env: the variable that it names is not set")
		}
	case p.KeyFile != "":
		data, err := os.ReadFile(p.KeyFile)
		if err != nil {
			return fmt.Errorf("key_file: %w", err)
		}
		if p.key = strings.Trim(string(data), "\ufeff \t\r\n"); p.key == "" {
			return fmt.Errorf("key_file: %s is empty", p.KeyFile)
		}
	}
	return nil
}
