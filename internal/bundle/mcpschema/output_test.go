package mcpschema_test

import (
	"encoding/json"
	"testing"

	"github.com/soukhq/souk/internal/bundle/mcpschema"
)

func TestAnOutputSchemaIsOneThatClientsCompile(t *testing.T) {
	const plain = `{"properties":{"format":{"const":{"id":1}},"id":{"pattern":"^[A-Z_-]{2,}\\.\\d+$"}},"type":"object"}`
	for given, want := range map[string]string{
		plain: plain,
		`{"$id":"urn:a","type":"object","properties":{"at":{"format":"date"}}}`: `{"properties":{"at":{}},"type":"object"}`,
		`{"$ref":"#/$defs/a","$defs":{"a":{"items":{"$ref":"#"}}}}`: `{"properties":{"result":{"$defs":{"a":{"items":{"$ref":"#/properties/result"}}},` +
			`"$ref":"#/properties/result/$defs/a"}},"required":["result"],"type":"object"}`,

		`{"pattern":"(?i)a"}`:                                   "null",
		`{"anyOf":[{"pattern":"a\\z"}]}`:                        "null",
		`{"patternProperties":{"[\\w-.]":{}}}`:                  "null",
		`{"items":{"$id":"urn:a"}}`:                             "null",
		`{"enum":[]}`:                                           "null",
		`{"$schema":"http://json-schema.org/draft-04/schema#"}`: "null",
	} {
		var schema map[string]any
		if err := json.Unmarshal([]byte(given), &schema); err != nil {
			t.Fatal(err)
		}
		fitted, _ := mcpschema.Output(schema)
		if got, _ := json.Marshal(fitted); string(got) != want {
			t.Errorf("%s: got %s, want %s", given, got, want)
		}
	}
}
