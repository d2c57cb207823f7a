package mcpschema

import (
	"regexp"
	"slices"
	"strings"
)

var (
	dialects = []string{"https://json-schema.org/draft/2020-12/schema", "http://json-schema.org/draft-07/schema"}
	// fragileKeywords are those that the TypeScript client's validator refuses in some uses, or keeps across tools.
	fragileKeywords = []string{"$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$dynamicRef", "$recursiveAnchor", "$recursiveRef", "$async", "nullable"}

	// A pattern is made of plainPattern's parts, with none of foreignPattern's, if JavaScript reads it as Go does.
	plainPattern   = regexp.MustCompile(`^(?:[^\\\[\]{}]|\\[dDwWsSbnt^$\\.*+?()\[\]{}|/]|\{\d+(?:,\d*)?\}|\[(?:[^\\\[\]]|\\[dwsnt^$\\.*+?()\[\]{}|/-])+\])*$`)
	foreignPattern = regexp.MustCompile(`\(\?[^:]|\\[dws]-[^\]]`)
)

// Output returns a result's schema as a tool's, which is always of an object: any other is wrapped as {"result": …}.
// It returns nil for one that a client might not compile, since that client would then refuse all of its tools.
func Output(schema map[string]any) (fitted map[string]any, wrapped bool) {
	if schema == nil {
		return nil, false
	}
	fitted, wrapped = Fit(schema), schema["type"] != "object"
	dialect, _ := fitted["$schema"].(string)
	delete(fitted, "$schema")
	delete(fitted, "$id")
	root := "#"
	if wrapped {
		root = "#/properties/result"
	}
	if !makePortable(fitted, root) || dialect != "" && !slices.Contains(dialects, strings.TrimSuffix(dialect, "#")) {
		return nil, false
	}
	if wrapped {
		fitted = map[string]any{"type": "object", "properties": map[string]any{"result": fitted}, "required": []string{"result"}}
	}
	if dialect != "" {
		fitted["$schema"] = dialect
	}
	return fitted, wrapped
}

// makePortable points references at the schema's new root, and reports whether any client can compile it.
func makePortable(value any, root string) bool {
	if items, ok := value.([]any); ok {
		return !slices.ContainsFunc(items, func(item any) bool { return !makePortable(item, root) })
	}
	schema, _ := value.(map[string]any)
	delete(schema, "format") // It is only a note, but clients would refuse a result for it.
	for key, item := range schema {
		text, _ := item.(string)
		list, _ := item.([]any)
		switch {
		case slices.Contains(fragileKeywords, key), key == "enum" && len(list) == 0, key == "pattern" && !isPortablePattern(text):
			return false
		case key == "$ref":
			if text != "#" && !strings.HasPrefix(text, "#/") {
				return false
			}
			schema[key] = root + text[1:]
		case slices.Contains(namingKeywords, key):
			named, _ := item.(map[string]any)
			for name, inner := range named {
				if key == "patternProperties" && !isPortablePattern(name) || !makePortable(inner, root) {
					return false
				}
			}
		case !slices.Contains(valueKeywords, key) && !makePortable(item, root):
			return false
		}
	}
	return true
}

func isPortablePattern(pattern string) bool {
	return plainPattern.MatchString(pattern) && !foreignPattern.MatchString(pattern)
}
