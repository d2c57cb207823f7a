package manifests

import (
	"strings"
	"testing"
)

func TestCallingListingsIsAgreedToWithItsSpend(t *testing.T) {
	parse := func(lines string) (*Manifest, error) { return Parse([]byte(minimal + lines)) }
	free, err := parse("scopes: [listing:acme/translate]")
	if err != nil {
		t.Fatal(err)
	}
	paying, err := parse("scopes: [listing:acme/translate]\nlimits: {spend: 0.25}")
	if err != nil {
		t.Fatal(err)
	}
	if diff := Diff(free, paying); !diff.Widens || diff.Changes[0].Name != "spend" || paying.Permissions().Limits["spend"] != "0.25" {
		t.Errorf("got %+v, with the limits %v", diff, paying.Permissions().Limits)
	}
	for _, scope := range []string{"listing:acme/translate@1.0.0", "listing:Acme/translate", "listing:a/b/c", "listing:/b"} {
		if _, err := parse("scopes: ['" + scope + "']"); err == nil || !strings.Contains(err.Error(), "as in listing:acme/translate") {
			t.Errorf("%s: got %v", scope, err)
		}
	}
}
