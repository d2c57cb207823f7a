package policy

import (
	"slices"
	"strings"
	"testing"
)

func FuzzNoTextHidesALink(f *testing.F) {
	f.Add("see", "now")
	f.Add("<https://a.example|", "|label>")
	f.Add(`[a](%5Cu0025&amp;\`, "\xff\u202e) ada@example.com")
	f.Fuzz(func(t *testing.T, before, after string) {
		const link = "https://other.example/a"
		if links := appendLinks(nil, before+" "+link+" "+after); !slices.Contains(links, link) {
			t.Errorf("as a word: found %q", links)
		}
		links := appendLinks(nil, before+link+after)
		if !slices.ContainsFunc(links, func(found string) bool { return strings.Contains(found, link) }) {
			t.Errorf("within a word: found %q", links)
		}
	})
}
