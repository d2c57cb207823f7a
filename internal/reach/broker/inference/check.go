package inference

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
)

var (
	urlPattern = regexp.MustCompile(`^[\s\x00-\x1f]*[A-Za-z][A-Za-z0-9+.-]*:[/\\]`)
	// Some servers match keys without regard to case, so only the documented spelling is accepted.
	keyPattern = regexp.MustCompile(`^[a-z0-9_]+$`)

	// proseKeys hold text for the model to read, which may well begin with a URL.
	proseKeys = strings.Fields(`text content input instructions system output arguments thinking reasoning
		reasoning_content refusal title context description stdout stderr diff`)
	// inertKeys hold what a model said earlier, in no fixed shape, and make a provider do nothing.
	inertKeys = []string{"annotations", "citations", "action", "parsed", "parsed_arguments", "parsed_output"}
)

// A Grant is what a run may ask of a provider besides plain inference.
type Grant struct {
	// Fields are further ones to pass on, named as in a FieldsError.
	Fields []string
	// Search allows the provider's search of the web.
	Search bool
}

type checker struct {
	*Request
	grant   Grant
	refused []string
}

// Check refuses a request that would have the provider fetch a URL, run a tool, or read what it has
// stored, which under a shared key may be another tenant's.
func (r *Request) Check(grant Grant) error {
	c := &checker{Request: r, grant: grant}
	for name, value := range r.fields {
		harmless := value == nil || name == "background" && value == false || r.Route == chat && name == "web_search_options" && grant.Search
		if !r.Route.knows(name) && !harmless {
			c.unknown(name)
		}
	}
	if err := c.content(); err != nil || len(c.refused) == 0 {
		return err
	}
	return &FieldsError{c.refused}
}

func (c *checker) content() error {
	if c.Route.API == Gemini {
		return c.gemini("", c.fields)
	}
	for _, name := range []string{"messages", "input", "system", "instructions", "prediction"} {
		if err := c.member("", name, c.fields[name]); err != nil {
			return err
		}
	}
	if c.fields["tools"] == nil {
		return nil
	}
	// A search is allowed only here, where it can be capped.
	return c.tools(c.fields["tools"], c.grant.Search)
}

// unknown notes a field that is refused, unless it is granted.
func (c *checker) unknown(field string) {
	if slices.Contains(c.grant.Fields, field) {
		return
	}
	field = fmt.Sprintf("%.100s", field)
	if i, found := slices.BinarySearch(c.refused, field); !found {
		c.refused = slices.Insert(c.refused, i, field)
		c.refused = c.refused[:min(len(c.refused), maxRefused)]
	}
}

// member checks one key of an object whose type is kind.
func (c *checker) member(kind, key string, value any) error {
	switch {
	case value == nil, slices.Contains(inertKeys, key), (kind == "tool_use" || kind == "server_tool_use") && key == "input":
		return nil
	case kind == "tool_search_call" && key == "arguments":
		return nil
	case c.grant.Search && (c.Route.API == Anthropic && kind == "web_search_result" && key == "url" || kind == "web_search_call" && key == "results"):
		return nil
	case kind == "browser_state" && (key == "tabs" || key == "state_changes"): // Where the agent's own browser has been.
		return nil
	case !keyPattern.MatchString(key):
		return fmt.Errorf("the key %.64q is not part of a message", key)
	case key == "tools":
		return c.tools(value, false)
	case key == "definition": // A message can define a tool in place.
		return c.tools([]any{value}, false)
	case key == "file_id", key == "file_ids", key == "container_id", key == "uuid": // vLLM finds any client's cached media by its uuid.
		return errors.New("files stored at the provider are not passed on; send the content inline")
	}
	switch value := value.(type) {
	case string:
		return checkText(kind, key, value)
	case []any:
		for _, item := range value {
			if err := c.member(kind, key, item); err != nil {
				return err
			}
		}
	case map[string]any:
		kind, _ := value["type"].(string)
		for key, item := range value {
			if err := c.member(kind, key, item); err != nil {
				return err
			}
		}
	}
	return nil
}

func checkText(kind, key, text string) error {
	prose := slices.Contains(proseKeys, key) || kind == "text" && key == "data" || kind == "search_result" && key == "source"
	if isURLKey(key) && !strings.HasPrefix(text, "data:") || !prose && urlPattern.MatchString(text) {
		return fmt.Errorf("%.64s would have the provider fetch a URL; fetch it from a declared host and send it inline", key)
	}
	return nil
}

func isURLKey(key string) bool {
	return key == "url" || strings.HasSuffix(key, "_url")
}

func (c *checker) tools(value any, search bool) error {
	tools, ok := value.([]any)
	if !ok {
		return errors.New("tools must be a list")
	}
	for _, item := range tools {
		tool, isObject := item.(map[string]any)
		kind, isText := tool["type"].(string)
		if !isObject || !isText && tool["type"] != nil {
			return errors.New("a tool must be an object, and its type a text")
		}
		if allowed := c.Route.runsOnClient(kind, tool) || search && c.Route.isSearch(kind); !allowed {
			c.unknown("tools." + kind)
		}
		for key := range tool {
			if !keyPattern.MatchString(key) {
				return fmt.Errorf("the key %.64q is not part of a tool", key)
			}
		}
		if err := c.member(kind, "tools", tool["tools"]); err != nil {
			return err
		}
	}
	return nil
}

// runsOnClient reports whether the agent runs a tool itself. Some of OpenAI's can run on either side.
func (r *Route) runsOnClient(kind string, tool object) bool {
	switch environment, _ := tool["environment"].(object); {
	case r.items && kind == "shell":
		return tool["environment"] == nil || environment["type"] == "local" && !slices.ContainsFunc(slices.Collect(maps.Keys(environment)), func(key string) bool {
			return key != "type" && key != "skills"
		})
	case r.items && (kind == "tool_search" || kind == "video_read"):
		return tool["execution"] == "client"
	}
	return matchesAny(r.clientTools, kind)
}

// Allows reports whether a model is among the operator's patterns, or there are none. One that browses
// must be allowed knowingly: gpt-4o* does not cover gpt-4o-search-preview, and *search* does.
func Allows(patterns []string, model string) bool {
	if browses(model) {
		return slices.ContainsFunc(patterns, func(pattern string) bool { return browses(pattern) && matchesAny([]string{pattern}, model) })
	}
	return len(patterns) == 0 || matchesAny(patterns, model)
}

// browses reports whether a model's name says that it searches the web unasked.
func browses(model string) bool {
	return matchesAny([]string{"*search*", "*:online*", "sonar*", "*/sonar*", "compound*", "*/compound*"}, strings.ToLower(model))
}

// matchesAny reports whether name matches one of the patterns, in which * stands for any text.
func matchesAny(patterns []string, name string) bool {
	// path.Match stops a * at a slash, and models have names like vendor/model.
	flatten := func(text string) string { return strings.ReplaceAll(text, "/", "\x00") }
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		ok, _ := path.Match(flatten(pattern), flatten(name))
		return ok
	})
}

// Best returns the value under the longest of the patterns that match a model's name.
func Best[T any](byPattern map[string]T, model string) (best T, found bool) {
	if best, found = byPattern[model]; found {
		return best, true
	}
	longestFirst := func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) }
	for _, pattern := range slices.SortedFunc(maps.Keys(byPattern), longestFirst) {
		if matchesAny([]string{pattern}, model) {
			return byPattern[pattern], true
		}
	}
	return best, false
}
