package invoker

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/soukhq/souk/internal/run"
)

func TestARevocationDropsOnlyItsTargetsReadyForks(t *testing.T) {
	for target, want := range map[string]string{"acme/a@1": "2 3 4", "acme/a": "3 4", "acme": "4", "stranger": "1 2 3 4", "": ""} {
		r := &readyForks{stocks: map[string]*stock{}}
		for digest, of := range map[string]run.Identity{
			"1": {Publisher: "acme", Listing: "acme/a", Version: "1"}, "2": {Publisher: "acme", Listing: "acme/a", Version: "2"},
			"3": {Publisher: "acme", Listing: "acme/b", Version: "1"}, "4": {Publisher: "acme2", Listing: "acme2/a", Version: "1"},
		} {
			r.take(digest, 1, of)
		}
		r.forget(target)
		if got := strings.Join(slices.Sorted(maps.Keys(r.stocks)), " "); got != want {
			t.Errorf("revoking %q left %q, want %q", target, got, want)
		}
	}
}

func TestAnImageWhoseReadyForksHangGoesWithout(t *testing.T) {
	r, now := &readyForks{}, time.Now()
	st := &stock{forks: []*readyFork{{cancel: func() {}}}}
	for _, woke := range []bool{false, true, false} {
		if r.tried(st, woke, now); len(st.forks) == 0 || st.notBefore.After(now) {
			t.Fatal("one fork that hung stopped the others")
		}
	}
	for _, want := range []time.Duration{16, 64, 256, 256} {
		if r.tried(st, false, now); len(st.forks) > 0 || st.notBefore.Sub(now) != want*time.Second {
			t.Errorf("%d hangs left %d forks, and a wait of %s", st.hangs, len(st.forks), st.notBefore.Sub(now))
		}
	}
}
