package howto

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

const (
	// maxVisits ends a schema that refers to itself, or is vast.
	maxVisits = 60
	// maxValue is the most JSON that is taken from the schema for one value.
	maxValue = 1000
)

// example makes an input from a schema's own examples, and otherwise from its types.
func example(schema []byte) any {
	decoder := json.NewDecoder(bytes.NewReader(schema))
	decoder.UseNumber()
	var root map[string]any
	if decoder.Decode(&root) != nil {
		return map[string]any{}
	}
	return (&walk{root: root}).value(root)
}

type walk struct {
	root   map[string]any
	visits int
}

func (w *walk) value(schema any) any {
	s, _ := schema.(map[string]any)
	if w.visits++; w.visits > maxVisits {
		return nil
	}
	for _, given := range []any{first(s["examples"]), s["const"], s["default"], first(s["enum"])} {
		if encoded, _ := json.Marshal(given); given != nil && len(encoded) <= maxValue {
			return given
		}
	}
	if ref, ok := s["$ref"].(string); ok {
		return w.value(w.find(ref))
	}
	for _, key := range []string{"anyOf", "oneOf", "allOf"} {
		if choice := first(s[key]); choice != nil && s["type"] == nil {
			return w.value(choice)
		}
	}
	kind, _ := s["type"].(string)
	if listed, ok := first(s["type"]).(string); ok {
		kind = listed
	}
	switch kind {
	case "string":
		return "text"
	case "integer", "number":
		if least, ok := s["minimum"].(json.Number); ok && len(least) <= maxValue {
			return least
		}
		return 1
	case "boolean":
		return true
	case "null":
		return nil
	case "array":
		return []any{w.value(s["items"])}
	}
	return w.object(s)
}

// object has the properties that are required, or all if none is.
func (w *walk) object(s map[string]any) map[string]any {
	properties, _ := s["properties"].(map[string]any)
	required, _ := s["required"].([]any)
	object := map[string]any{}
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		if w.visits < maxVisits && len(name) <= maxValue && (len(required) == 0 || slices.Contains(required, any(name))) {
			object[name] = w.value(properties[name])
		}
	}
	return object
}

func (w *walk) find(ref string) (found any) {
	found = w.root
	for _, name := range strings.Split(ref, "/")[1:] {
		object, _ := found.(map[string]any)
		found = object[name]
	}
	return found
}

func first(list any) any {
	if items, _ := list.([]any); len(items) > 0 {
		return items[0]
	}
	return nil
}
