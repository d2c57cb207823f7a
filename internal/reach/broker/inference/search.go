package inference

import (
	"encoding/json"
	"errors"
	"slices"

	"github.com/soukhq/souk/internal/reach/broker/strictjson"
)

// searchResults is what one search is taken to add to the input, at most. No provider states a bound.
const searchResults = 20_000

func (r *Route) isSearch(kind any) bool {
	name, _ := kind.(string)
	switch r.API {
	case Anthropic:
		return matchesAny([]string{"web_search_2*"}, name)
	case Gemini:
		return name == "googleSearch" || name == "googleSearchRetrieval"
	}
	return r.items && matchesAny([]string{"web_search", "web_search_2*", "web_search_preview*"}, name)
}

// askedSearches is the agent's own cap on the provider's searches of the web, or zero if it asks for none.
func (r *Request) askedSearches() (most int64, err error) {
	if r.Route == chat && r.fields["web_search_options"] != nil {
		return 1, nil
	}
	var found []object
	for _, tool := range flattened(r.fields["tools"]) {
		for key := range tool {
			if r.Route == generate && r.Route.isSearch(camel(key)) || key == "type" && r.Route.isSearch(tool[key]) {
				found = append(found, tool)
			}
		}
	}
	switch {
	case len(found) == 0, r.Choices == 0:
		return 0, nil
	case len(found) > 1:
		return 0, errors.New("tools can hold only one web search")
	case r.Route == messages:
		most, err = count(found[0], "max_uses", maxCount)
	default:
		most, err = count(r.fields, "max_tool_calls", maxCount)
	}
	if most == 0 {
		most = maxCount
	}
	return most, err
}

// capSearches tells the provider of MaxSearches. Gemini takes no cap.
func (r *Request) capSearches(fields rawObject) {
	switch r.Route {
	case responses:
		fields["max_tool_calls"] = strictjson.Encode(r.MaxSearches)
	case messages:
		tools := inputItems(fields["tools"])
		for i, tool := range objects(r.fields["tools"]) {
			if r.Route.isSearch(tool["type"]) {
				tools[i] = edit(tools[i], func(members rawObject) { members["max_uses"] = strictjson.Encode(r.MaxSearches) })
			}
		}
		fields["tools"] = strictjson.Encode(tools)
	}
}

// searchesIn counts those among a response's items. To open a page that it found is one more.
func searchesIn(output []json.RawMessage) (searches int64) {
	for _, item := range output {
		if headOf(item).Type == "web_search_call" {
			searches++
		}
	}
	return searches
}

// grounding is what a candidate of Gemini's says that it searched for.
type grounding struct {
	Web    []string `json:"webSearchQueries"`
	Images []string `json:"imageSearchQueries"`
}

func (g grounding) queries() []string { return slices.Concat(g.Web, g.Images) }
