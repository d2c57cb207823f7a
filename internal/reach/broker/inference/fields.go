package inference

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// maxRefused bounds how many fields one refusal names.
const maxRefused = 8

// A FieldsError names what a request has that is not known to be safe: a field, such as top_k or
// generationConfig.topK, or a type of tool, such as tools.web_fetch_20250910.
type FieldsError struct{ Fields []string }

func (e *FieldsError) Error() string {
	var causes []string
	for _, name := range e.Fields {
		causes = append(causes, fmt.Sprintf("%q is not passed on: %s", name, hazardOr(name, "the broker does not know it")))
	}
	return strings.Join(causes, "; ")
}

const searching = "it searches the web, which needs the provider's search scope"

// hazards are the patterns of the fields that are left out on purpose, by why.
var hazards = [][2]string{
	{searching, `web_search_options tools.web_search* tools.googleSearch*`},
	{"it runs at the provider, outside this run's egress rules", `mcp_servers plugins container tools.mcp* tools.web_fetch* tools.urlContext
		tools.googleMaps tools.code* tools.shell tools.programmatic_tool_calling tools.video_read tools.enterpriseWebSearch tools.x_search`},
	{"it reads what the provider has stored, which may be another tenant's", `conversation prompt thread resumption cachedContent continuationToken
		storage_routing fallback_credit_token tools.file* tools.retrieval parts.fileData voiceConfig.voice`},
	{"its cost cannot be held or metered", `background background_options fallbacks models best_of billing_policy
		tools.advisor* tools.image_generation tools.tool_search*`},
}

func hazardOr(field, otherwise string) string {
	for _, hazard := range hazards {
		if matchesAny(strings.Fields(folded(hazard[1])), folded(field)) {
			return hazard[0]
		}
	}
	return otherwise
}

// folded is a name as the most lenient of servers reads it.
func folded(name string) string { return strings.ToLower(strings.ReplaceAll(name, "_", "")) }

var fieldPattern = regexp.MustCompile(`^([a-z][A-Za-z]{0,31}\.)?[a-z][A-Za-z0-9_]{0,63}$`)

// Allowable says why a refused field cannot be allowed short of a change to the configuration. Agents choose
// the names that an operator is shown, and must not be able to dress up a hazard as something new.
func Allowable(field string) error {
	if !fieldPattern.MatchString(field) {
		return errors.New("it is not the name of a field, such as top_k, or of a type of tool, such as tools.bash_20270101")
	}
	if hazard := hazardOr(field, ""); hazard != "" {
		return errors.New(hazard)
	}
	known := [][]string{{"cache_salt"}}
	for _, route := range routes {
		known = append(known, route.fields, route.outputCaps)
	}
	for shape, keys := range geminiShapes {
		for _, key := range keys {
			known = append(known, []string{shape + "." + key})
		}
	}
	all := slices.Concat(known...)
	if i := slices.IndexFunc(all, func(name string) bool { return folded(name) == folded(field) }); i >= 0 && !slices.Contains(all, field) {
		return fmt.Errorf("a server could take it for %s, which the broker checks", all[i])
	}
	return nil
}
