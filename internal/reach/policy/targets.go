package policy

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/soukhq/souk/internal/reach/broker/toolargs"
)

// maxNesting bounds how often JSON is looked for inside a text that was itself found inside JSON.
const maxNesting = 3

// A search finds what a tenant must vouch for in a write's arguments.
type search struct {
	names          []toolargs.Field
	targets, links []string
}

// place is where a search stands.
type place struct {
	// inTarget means that all beneath is a target.
	inTarget bool
	// begun has, for each of the names, how much of it the enclosing keys have spelt.
	begun   [][]int
	nesting int
}

func findTargets(args map[string]any, names []toolargs.Field) (targets, links []string) {
	s := search{names: names}
	s.walk(args, place{begun: make([][]int, len(names))})
	return s.targets, s.links
}

func (s *search) walk(value any, at place) {
	switch value := value.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			s.walkKey(key, value[key], at)
		}
	case []any:
		for _, item := range value {
			s.walk(item, at)
		}
	case string:
		if at.inTarget && value != "" {
			s.targets = append(s.targets, value)
		}
		// Forms carry JSON as text, as in Slack's blocks.
		switch inner, isJSON := nestedJSON(value); {
		case inner != nil && at.nesting < maxNesting:
			at.nesting++
			s.walk(inner, at)
		case at.inTarget: // It is vouched for as a whole, with any links.
		case isJSON && len(s.names) > 0: // There is no telling which targets a server would find in it.
			s.targets = append(s.targets, value)
		default:
			s.links = appendLinks(s.links, value)
		}
	case json.Number, bool:
		if at.inTarget {
			s.targets = append(s.targets, fmt.Sprint(value))
		}
	}
}

// nestedJSON gives no value for JSON that has more than one reading.
func nestedJSON(text string) (value any, isJSON bool) {
	if text = strings.TrimSpace(text); !strings.HasPrefix(text, "{") && !strings.HasPrefix(text, "[") {
		return nil, false
	}
	if value, err := decodeJSON([]byte(text)); err == nil {
		return value, true
	}
	return nil, json.Valid([]byte(text))
}

// fieldName is a key that names a field, as in to[0][email], and so is not itself an address.
var fieldName = regexp.MustCompile(`^[A-Za-z_]+(\[[A-Za-z_]*\]|\[[0-9]{1,2}\])*$`)

func (s *search) walkKey(key string, value any, at place) {
	inner := place{inTarget: at.inTarget || len(s.names) > 0 && mixesScripts(key), begun: make([][]int, len(s.names)), nesting: at.nesting}
	for i, name := range s.names {
		var whole bool
		inner.begun[i], whole = name.Advance(at.begun[i], key)
		inner.inTarget = inner.inTarget || whole
	}
	found := len(s.targets)
	s.walk(value, inner)
	// The key may be the address: {"to": {"eve": null}}, or to[eve@example.com]=1.
	if at.inTarget && len(s.targets) == found || (at.inTarget || inner.inTarget && strings.Contains(key, "[")) && !fieldName.MatchString(key) {
		s.targets = append(s.targets, key)
	}
	if strings.ContainsAny(key, "/:") {
		s.links = appendLinks(s.links, key)
	}
}

// mixesScripts reports whether a key may be a lookalike of any name, as "recipient" is with a Cyrillic e.
func mixesScripts(key string) bool {
	return strings.ContainsFunc(key, func(r rune) bool { return r > unicode.MaxASCII && unicode.In(r, unicode.Cyrillic, unicode.Greek) }) &&
		strings.ContainsFunc(key, func(r rune) bool { return unicode.Is(unicode.Latin, r) })
}
