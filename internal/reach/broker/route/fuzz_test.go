package route

import (
	"net/url"
	"path"
	"strings"
	"testing"

	"golang.org/x/text/unicode/norm"
)

// However a server decodes and cleans a path that was allowed, it stays under the rule.
func FuzzPath(f *testing.F) {
	for _, seed := range []string{"/repos/a/issues/1", "/repos/a%2Fb/issues", "/repos/%2e%2e/issues", "/repos/a/issues/%252e%252e", "/repos/a/issues/%EF%BC%8E%EF%BC%8E/x", "/repos/a/issues/..;/keys"} {
		f.Add(seed)
	}
	rule, err := Parse("GET /repos/{repo}/issues/**")
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, escaped string) {
		p, err := ParsePath(escaped)
		if err != nil || !rule.Allows("GET", p) {
			return
		}
		once, _ := url.PathUnescape(escaped)
		twice, _ := url.PathUnescape(norm.NFKC.String(once))
		for _, read := range []string{once, norm.NFKC.String(once), twice, strings.ReplaceAll(twice, `\`, "/")} {
			if parts := strings.Split(path.Clean(read), "/"); len(parts) < 4 || parts[1] != "repos" || parts[3] != "issues" {
				t.Errorf("it can be read as %q", read)
			}
		}
		if !rule.Describes("GET", p, url.Values{}) {
			t.Error("it is allowed, and escapes the rule's labels")
		}
	})
}
