package howto

import (
	"encoding/json"
	"os/exec"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/soukhq/souk/dev/testenv"
)

func TestTheExampleFollowsTheSchema(t *testing.T) {
	for schema, want := range map[string]string{
		``:                  `{}`,
		`true`:              `{}`,
		`{"type":"string"}`: `"text"`,
		`{"examples":[{"a":1.50}],"type":"object"}`: `{"a": 1.50}`,
		`{"required":["b","c"],"properties":{"a":{},"b":{"$ref":"#/$defs/b"},"c":{"enum":["x"]}},"$defs":{"b":{"type":"array","items":{"anyOf":[{"type":"integer","minimum":5}]}}}}`: `{"b": [5], "c": "x"}`,
		`{"$ref":"#"}`: `null`,
	} {
		if got := Call("acme/a", []byte(schema))[0].Code; got != "souk invoke acme/a --input '"+want+"'" {
			t.Errorf("%s: got %s, want %s", schema, got, want)
		}
	}
}

// Each snippet is given to its real interpreter, with a stand-in that prints the input.
func TestAStrangersExampleStaysTextInEverySnippet(t *testing.T) {
	const example = `{"'; echo no; '": ["$(echo no) ` + "`echo no`" + ` \\' \" \n \u001b[2J \u202e é 😀 true, :", true, null]}`
	var want any
	if err := json.Unmarshal([]byte(example), &want); err != nil {
		t.Fatal(err)
	}
	interpreters := map[string][]string{
		"CLI":        {"sh", "-c", `souk() { printf %s "$4"; }; `},
		"curl":       {"sh", "-c", `curl() { body=${7#*:}; printf %s "${body%?}"; }; `},
		"Python":     {"python3", "-c", "import json\nclass Souk:\n call = lambda self, listing, input: json.dumps(input)\n"},
		"TypeScript": {"node", "--input-type=module", "-e", "class Souk { call = (listing, input) => JSON.stringify(input) }\n"},
	}
	for _, way := range Call("acme/a", []byte(`{"examples": [`+example+`]}`)) {
		args := interpreters[way.Name]
		args[len(args)-1] += regexp.MustCompile(`^(from|import) .*`).ReplaceAllString(way.Code, "")
		output, err := exec.CommandContext(t.Context(), testenv.Program(t, args[0]), args[1:]...).CombinedOutput()
		var got any
		if err != nil || json.Unmarshal(output, &got) != nil || !reflect.DeepEqual(got, want) || unprintable.MatchString(strings.ReplaceAll(way.Code, "\n", "")) {
			t.Errorf("%s\ngave %s, %v", way.Code, output, err)
		}
	}
}
