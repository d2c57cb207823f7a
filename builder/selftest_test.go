package builder

import (
	"strings"
	"testing"
)

func TestTheBuildWarnsOnlyOfAHostThatWouldMarkARun(t *testing.T) {
	allowed := []string{"db.example.com:5432", "*.cdn.example.com"}
	for host, want := range map[string]bool{"stats.example.com": true, "db.example.com": false, "a.cdn.example.com": false, "us.i.posthog.com": false} {
		if got := hostWarning(allowed, host); strings.Contains(got, host) != want {
			t.Errorf("%s: got %q", host, got)
		}
	}
}
