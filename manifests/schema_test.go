package manifests

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"
)

const schemaFile = "souk.schema.json"

type schemaNode struct {
	Properties       map[string]schemaNode
	Required         []string
	Pattern          string
	Items            *schemaNode
	Default          any
	Minimum, Maximum int64
}

func readSchema(t *testing.T) schemaNode {
	t.Helper()
	data, err := os.ReadFile(schemaFile)
	if err != nil {
		t.Fatal(err)
	}
	var root schemaNode
	if err := json.Unmarshal(data, &root); err != nil {
		t.Fatal(err)
	}
	return root
}

func TestSchemaHasTheParsersKeysAndPatterns(t *testing.T) {
	root := readSchema(t)
	for name, known := range sections() {
		section := root
		if name != FileName {
			section = root.Properties[name]
		}
		if got, want := slices.Sorted(maps.Keys(section.Properties)), slices.Sorted(maps.Keys(known)); !slices.Equal(got, want) {
			t.Errorf("%s: the schema has %v, the parser %v", name, got, want)
		}
	}
	if !slices.EqualFunc(root.Required, required, func(key string, r [2]string) bool { return key == r[0] }) {
		t.Errorf("the schema requires %v, the parser %v", root.Required, required)
	}
	for got, want := range map[string]fmt.Stringer{
		root.Properties["name"].Pattern:         nameSyntax,
		root.Properties["version"].Pattern:      versionSyntax,
		root.Properties["scopes"].Items.Pattern: regexp.MustCompile(scopeSyntax.String() + "|" + listingScopeSyntax.String()),
	} {
		if got != want.String() {
			t.Errorf("the schema has %s, the parser %s", got, want)
		}
	}
}

func TestSchemaHasTheParsersDefaultsAndRanges(t *testing.T) {
	encoded, err := json.Marshal(DefaultLimits())
	if err != nil {
		t.Fatal(err)
	}
	var defaults map[string]any
	if err := json.Unmarshal(encoded, &defaults); err != nil {
		t.Fatal(err)
	}
	for key, limit := range readSchema(t).Properties["limits"].Properties {
		if !reflect.DeepEqual(limit.Default, defaults[key]) {
			t.Errorf("%s: the schema's default is %v, the parser's %v", key, limit.Default, defaults[key])
		}
		if limit.Maximum == 0 {
			continue
		}
		for value, want := range map[int64]bool{limit.Minimum - 1: false, limit.Minimum: true, limit.Maximum: true, limit.Maximum + 1: false} {
			if _, err := Parse(fmt.Appendf(nil, "%slimits: {%s: %d}", minimal, key, value)); (err == nil) != want {
				t.Errorf("%s: %d: the parser disagrees with the schema: %v", key, value, err)
			}
		}
	}
}

func TestExamplesSatisfyTheSchema(t *testing.T) {
	schema, err := jsonschema.NewCompiler().Compile(schemaFile)
	if err != nil {
		t.Fatal(err)
	}
	paths, err := filepath.Glob("examples/*/" + FileName)
	if err != nil || len(paths) == 0 {
		t.Fatalf("no examples: %v", err)
	}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		var document any
		if err := yaml.Unmarshal(data, &document); err != nil {
			t.Fatal(err)
		}
		if err := schema.Validate(document); err != nil {
			t.Errorf("%s: %v", path, err)
		}
	}
}
