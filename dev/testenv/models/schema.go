package models

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/soukhq/souk/dev/testenv"
)

// schemas reads what scripts/install made with schemas.py. Each is compiled when it is first needed.
var schemas = sync.OnceValues(func() (map[string]func() (*jsonschema.Schema, error), error) {
	data, err := os.ReadFile(filepath.Join(os.Getenv("SOUK_TOOLS"), "model-schemas", "schemas.json"))
	if err != nil {
		return nil, err
	}
	all, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
	documents, _ := all.(object)
	byRoute := map[string]func() (*jsonschema.Schema, error){}
	for route, document := range documents {
		byRoute[route] = sync.OnceValues(func() (*jsonschema.Schema, error) {
			compiler := jsonschema.NewCompiler()
			if err := compiler.AddResource("models:request", document); err != nil {
				return nil, err
			}
			return compiler.Compile("models:request")
		})
	}
	return byRoute, err
})

func requireSchemas(t testing.TB) {
	t.Helper()
	testenv.Heavy(t)
	if _, err := schemas(); err != nil {
		testenv.Missing(t, "this test needs the providers' schemas: run `make test`, which installs them: %v", err)
	}
}

func validate(route string, fields object) error {
	byRoute, _ := schemas() // Start has checked.
	schema, err := byRoute[route]()
	if err != nil {
		return err
	}
	request := withoutNulls(fields).(object)
	if request["stream"] == true { // The schemas are those of a request for a whole reply.
		request["stream"] = false
	}
	err = schema.Validate(request)
	if invalid, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
		return fmt.Errorf("it does not fit the schema: %s", strings.Join(likeliest(invalid), "; "))
	}
	return err
}

// withoutNulls is a copy in which null is absence, as providers take it.
func withoutNulls(value any) any {
	switch value := value.(type) {
	case object:
		kept := object{}
		for name, member := range value {
			if member != nil {
				kept[name] = withoutNulls(member)
			}
		}
		return kept
	case []any:
		kept := make([]any, len(value))
		for i, item := range value {
			kept[i] = withoutNulls(item)
		}
		return kept
	}
	return value
}

// likeliest lists an error's causes. Of a union's dozens of alternatives, it takes the one that came closest.
func likeliest(e *jsonschema.ValidationError) (causes []string) {
	if len(e.Causes) == 0 {
		return []string{e.Error()}
	}
	union := slices.Equal(e.ErrorKind.KeywordPath(), []string{"anyOf"})
	distance := func(causes []string) int {
		all := strings.Join(causes, "")
		return len(causes) + 10*(strings.Count(all, "value must be")+strings.Count(all, ", want "))
	}
	for _, cause := range e.Causes {
		if found := likeliest(cause); !union {
			causes = append(causes, found...)
		} else if causes == nil || distance(found) < distance(causes) {
			causes = found
		}
	}
	return causes
}
