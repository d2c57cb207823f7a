package api

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/soukhq/souk/manifests"
)

// Otherwise a listing could need a credential that no tenant can store.
func TestScopesAreSpeltAsInAManifest(t *testing.T) {
	var schema struct {
		Properties struct {
			Scopes struct{ Items struct{ Pattern string } }
		}
	}
	if err := json.Unmarshal([]byte(manifests.JSONSchema), &schema); err != nil {
		t.Fatal(err)
	}
	// A listing's scope has no credential.
	want, _, _ := strings.Cut(schema.Properties.Scopes.Items.Pattern, "|^listing:")
	if got := scopeName.String(); got != want {
		t.Errorf("the API takes %s, and a manifest %s", got, want)
	}
}
