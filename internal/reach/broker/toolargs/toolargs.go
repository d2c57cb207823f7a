// Package toolargs turns an agent's arguments into a request that can only be for its own tenant,
// at the operator's own endpoint. It sets the tenant field. Any other argument is sent whole, or refused by name.
package toolargs

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/soukhq/souk/internal/reach/broker/strictjson"
)

var (
	parameterPattern = regexp.MustCompile(`\{([A-Za-z_][A-Za-z0-9_-]*)\}`)
	// A value may hold nothing that any server treats as structure in a path, even after decoding it again.
	valuePattern = regexp.MustCompile(`^[\pL\pN\pM_.~@+=, -]{1,512}$`)
)

const (
	// Parsers silently drop parameters past their limit, often 1000, and the tenant field could be one.
	maxQueryValues = 500
	maxQueryKey    = 256
)

// Template is a tool's endpoint.
type Template struct {
	url         url.URL
	path        string
	parameters  []string
	tenantField string
	tenant      Field
	// fixed are the names that the URL settles, which an argument must not contradict.
	fixed  []Field
	schema *jsonschema.Schema
}

// Request is a call that is ready to be sent.
type Request struct {
	URL *url.URL
	// Given are the arguments as the agent gave them.
	Given map[string]any
	// Args are those that the URL's path did not take, with the tenant field unless the path has it.
	Args map[string]any
	// TenantReplaced means that the agent gave the tenant field another value.
	TenantReplaced bool
}

// NewTemplate checks an endpoint whose path may hold {parameters}. The schema may be nil.
func NewTemplate(endpoint *url.URL, tenantField string, schema *jsonschema.Schema) (*Template, error) {
	t := &Template{url: *endpoint, tenantField: tenantField, tenant: NewField(tenantField), schema: schema}
	if schema != nil && slices.Contains(schema.Required, tenantField) {
		return nil, fmt.Errorf("schema: must not require %s, which the broker adds after checking the agent's arguments", tenantField)
	}
	if schema != nil && (shape{}).with(schema.Properties[tenantField], nil).isData() {
		return nil, fmt.Errorf("schema: %s cannot be data, since the broker sets it; give the tool another tenant_field", tenantField)
	}
	if t.tenant == "" {
		return nil, fmt.Errorf("tenant_field: %q has no letter or digit", tenantField)
	}
	t.path = endpoint.RawPath
	if t.path == "" {
		t.path = endpoint.EscapedPath()
	}
	if strings.ContainsAny(parameterPattern.ReplaceAllString(t.path, "")+endpoint.RawQuery, "{}") {
		return nil, errors.New("url: braces may only enclose a parameter's name, in the path")
	}
	for _, match := range parameterPattern.FindAllStringSubmatch(t.path, -1) {
		t.parameters = append(t.parameters, match[1])
		t.fixed = append(t.fixed, NewField(match[1]))
	}
	for key := range endpoint.Query() {
		if NewField(key) == t.tenant {
			return nil, fmt.Errorf("url: the query sets %s, which is the broker's to set", key)
		}
		t.fixed = append(t.fixed, NewField(key))
	}
	return t, nil
}

// Parameters returns the path parameters that the agent must supply.
func (t *Template) Parameters() []string {
	return slices.DeleteFunc(slices.Clone(t.parameters), func(name string) bool { return NewField(name) == t.tenant })
}

// Bind makes a tenant's request of an agent's arguments. An empty body or null means no arguments.
func (t *Template) Bind(body []byte, tenant string) (Request, error) {
	r := Request{Args: map[string]any{}}
	var err error
	if text := strings.TrimSpace(string(body)); text != "" && text != "null" {
		if r.Args, err = strictjson.Exact(body); err != nil {
			return Request{}, fmt.Errorf("the arguments must be a JSON object: %w", err)
		}
	}
	r.Given = maps.Clone(r.Args)
	for _, name := range append([]string{t.tenantField}, t.parameters...) {
		if value, given := r.Args[name]; given && NewField(name) == t.tenant {
			r.TenantReplaced = r.TenantReplaced || value != tenant
			delete(r.Args, name)
		}
	}
	if err := t.check(r.Args); err != nil {
		return Request{}, err
	}
	r.URL, err = t.fill(r.Args, tenant)
	return r, err
}

// check refuses the first argument that breaks the schema, or that could stand in for what the broker settles.
func (t *Template) check(args map[string]any) error {
	if t.schema != nil {
		if err := t.schema.Validate(args); err != nil {
			return schemaError(err)
		}
	}
	const remedy = "If it is plain data, the operator can mark it " + DataKeyword + " in the tool's schema"
	schema := shape{}.with(t.schema, args)
	if path := t.tenant.find(args, schema, nil); path != "" {
		return fmt.Errorf("the argument %.300q could be read as %s, which the broker sets to the tenant. %s", path, t.tenantField, remedy)
	}
	query := t.url.Query()
	for _, key := range slices.Sorted(maps.Keys(args)) {
		switch {
		case IsMethodOverride(key):
			return fmt.Errorf("the argument %.300q could be read as the request's method", key)
		case slices.Contains(t.parameters, key):
		case query.Has(key):
			if !slices.Equal(query[key], []string{QueryValue(args[key])}) {
				return fmt.Errorf("the argument %q has a fixed value in this tool", key)
			}
		case len(t.fixed) > 0 && slices.Contains(t.fixed, NewField(key)) && !schema.isData() && !schema.property(key, args[key]).isData():
			return fmt.Errorf("the argument %.300q could be read as a parameter that the tool's URL already has. %s", key, remedy)
		}
	}
	return nil
}

// schemaError words the first few faults on one line, for a model to read and correct.
func schemaError(err error) error {
	invalid, ok := errors.AsType[*jsonschema.ValidationError](err)
	if !ok {
		return err
	}
	var faults []string
	for _, cause := range invalid.Causes[:min(len(invalid.Causes), 5)] {
		faults = append(faults, strings.Join(strings.Fields(cause.Error()), " "))
	}
	return errors.New("the arguments do not fit the tool's schema: " + strings.Join(faults, "; "))
}

// IsMethodOverride reports whether web frameworks would take a parameter of this name as the
// request's method. PHP reads a dot or a space in a name as an underscore.
func IsMethodOverride(name string) bool {
	name, _, _ = strings.Cut(strings.ToLower(name), "[")
	return slices.Contains([]string{"_method", ".method", " method", "$httpmethod"}, name)
}

// fill moves path parameters out of args, and into the URL that it returns.
// It sets the tenant field: in the path if the path names it, otherwise in args.
func (t *Template) fill(args map[string]any, tenant string) (*url.URL, error) {
	path, tenantInPath := t.path, false
	for _, name := range t.parameters {
		value := args[name]
		if NewField(name) == t.tenant {
			value, tenantInPath = tenant, true
		}
		segment, err := pathSegment(value)
		if err != nil {
			return nil, fmt.Errorf("the argument %s %w", name, err)
		}
		path = strings.ReplaceAll(path, "{"+name+"}", segment)
	}
	for _, name := range t.parameters {
		delete(args, name)
	}
	if !tenantInPath {
		args[t.tenantField] = tenant
	}
	endpoint := t.url
	var err error
	endpoint.RawPath = path
	endpoint.Path, err = url.PathUnescape(path)
	return &endpoint, err
}

func pathSegment(value any) (string, error) {
	var text string
	switch value := value.(type) {
	case string:
		text = value
	case json.Number:
		text = value.String()
	default:
		return "", errors.New("is required, as a string or a number")
	}
	if !valuePattern.MatchString(text) || strings.Trim(text, ". ") == "" {
		return "", errors.New("goes in a URL path, so it may hold only letters, digits, spaces and _.~@+=,- (up to 512, and not only dots)")
	}
	return url.PathEscape(text), nil
}

// MoveToQuery appends the arguments to the URL's query, and leaves none for a body. A list repeats
// its key, an object is sent as JSON, and an argument that is null counts as not given.
func (r *Request) MoveToQuery() error {
	query, fixed := url.Values{}, r.URL.Query()
	count := 0
	for _, key := range slices.Sorted(maps.Keys(r.Args)) {
		if r.Args[key] == nil || fixed.Has(key) {
			continue
		}
		items, isList := r.Args[key].([]any)
		if !isList {
			items = []any{r.Args[key]}
		}
		if count += len(items); count > maxQueryValues || len(key) > maxQueryKey {
			return fmt.Errorf("this tool takes at most %d values, with names of at most %d bytes", maxQueryValues, maxQueryKey)
		}
		// Left out, a filter that matches nothing would match everything.
		if len(items) == 0 || slices.Contains(items, nil) {
			return fmt.Errorf("the argument %q goes in a query, which cannot hold an empty list or a null in a list", key)
		}
		for _, item := range items {
			query.Add(key, QueryValue(item))
		}
	}
	r.URL.RawQuery, r.Args = strings.Trim(r.URL.RawQuery+"&"+query.Encode(), "&"), nil
	return nil
}

// QueryValue is how an argument is spelt in a URL.
func QueryValue(value any) string {
	if text, isText := value.(string); isText {
		return text
	}
	return string(strictjson.Encode(value))
}
