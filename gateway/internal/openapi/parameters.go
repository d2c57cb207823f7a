package openapi

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Kind is what a parameter may hold: as a schema, as a check, and in words for a refusal.
type Kind struct {
	schema object
	// Allows is nil for a kind that the router leaves unchecked.
	Allows func(value string) bool
	MustBe string
}

// The kinds that take no argument.
var (
	Text    = Kind{schema: object{"type": "string"}}
	Texts   = Kind{schema: object{"type": "array", "items": Text.schema}}
	Boolean = Kind{object{"type": "boolean"}, OneOf("true", "false").Allows, "true or false"}
	Moment  = timeKind("date-time", time.RFC3339, "a time such as 2030-01-31T09:00:00Z")
	Day     = timeKind("date", time.DateOnly, "a day such as 2030-01-31")
)

func timeKind(format, layout, mustBe string) Kind {
	return Kind{object{"type": "string", "format": format}, func(value string) bool {
		_, err := time.Parse(layout, value)
		return err == nil
	}, mustBe}
}

// Between is a whole number from least to most.
func Between(least, most int64) Kind {
	return Kind{object{"type": "integer", "minimum": least, "maximum": most}, func(value string) bool {
		n, err := strconv.ParseInt(value, 10, 64)
		return err == nil && least <= n && n <= most
	}, fmt.Sprintf("a whole number from %d to %d", least, most)}
}

// OneOf is one of some words.
func OneOf[T ~string](values ...T) Kind {
	mustBe := fmt.Sprintf("one of %v", values)
	if len(values) == 2 {
		mustBe = fmt.Sprintf("%s or %s", values[0], values[1])
	}
	return Kind{object{"type": "string", "enum": values}, func(value string) bool { return slices.Contains(values, T(value)) }, mustBe}
}

// Enum is a value of one of the SDK's named strings.
func Enum[T ~string]() Kind {
	t := reflect.TypeFor[T]()
	kind := OneOf(enumerations[t].([]T)...)
	kind.schema = reference("schemas", t.Name())
	return kind
}

// Parameter is a part of a request other than its body.
type Parameter struct {
	Kind
	Name, In, description string
}

// Query returns a parameter of the query.
func (k Kind) Query(name, description string) Parameter {
	return Parameter{k, name, "query", description}
}

// Header returns a header that holds text.
func Header(name, description string, maxLength int) Parameter {
	fits := func(value string) bool { return len(value) <= maxLength }
	return Parameter{Kind{object{"type": "string", "maxLength": maxLength}, fits, fmt.Sprintf("text of at most %d bytes", maxLength)}, name, "header", description}
}

// inPath describes a parameter of a route's path.
func inPath(name, path string) Parameter {
	p := Parameter{Kind: Kind{schema: object{"type": "string", "minLength": 1}}, Name: name, In: "path"}
	switch {
	case strings.HasPrefix(path, "/v1/log/") && name == "key":
		p.description = "The token of a key with the role witness or monitor."
	case name == "tile":
		p.description = "A tile's path in c2sp.org/tlog-tiles, such as 0/x001/234 or entries/005.p/17."
	case strings.HasSuffix(path, "*"+name):
		p.description = "The file's path, as the run lists it."
	case name == "name" && strings.HasPrefix(path, "/v1/installs/"):
		p.description = "The listing's name."
	case name == "name":
		p.description = "The listing's name, or name@version."
	case name == "publisher", name == "account":
		p.description = "An account's name, or `-` for your own."
	case name == "scope":
		p.description = "A scope, such as invoices:read."
	case name == "provider":
		p.description = "One of the operator's OAuth providers."
	default:
		before, _, _ := strings.Cut(path, "s/:"+name)
		p.description = "The " + before[strings.LastIndex(before, "/")+1:] + "'s id."
	}
	return p
}
