package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/dev/testenv"
	souk "github.com/soukhq/souk/sdk/go"
)

// hires gives the probe's code a way to have other probes run code, side by side. Each is given these lines too.
const hires = tries + `
from concurrent.futures import ThreadPoolExecutor
def hire(*codes):
    def one(code):
        try:
            return ctx.call_listing("dev/probe", {"code": input["lib"] + "result = " + code, "lib": input["lib"]})
        except ctx.ToolError as error:
            return error.reason
    return list(ThreadPoolExecutor().map(one, codes))
`

func TestListingsCallListings(t *testing.T) {
	s := withProbe(t)
	start := func(t *testing.T, code string) string {
		return startWith(t, s, "probe", map[string]string{"code": hires + "result = " + code, "lib": hires}, 0)
	}
	play := func(t *testing.T, code, want string) {
		t.Helper()
		if got := fmt.Sprint(harness.Result[any](t, wait(t, s, start(t, code)))); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	setPolicy := func(policy souk.Policy) {
		if _, err := s.SetPolicy(t.Context(), policy); err != nil {
			t.Fatal(err)
		}
	}
	defer setPolicy(souk.Policy{})

	t.Run("children side by side share five calls, and the sums of a rule", func(t *testing.T) {
		setPolicy(souk.Policy{Rules: []souk.Rule{{When: `history.sum("notes.send", "amount") > 500`, Then: "deny"}}})
		play(t, `sorted(hire(*['send("live", 300)'] * 2)) + sorted(sum(hire(*['[send("evil"[::-1]) for _ in range(3)]'] * 2), []))`,
			"[ok policy_denied budget_exhausted budget_exhausted ok ok ok ok]")
	})
	t.Run("a child's private read closes its parent's hosts, and the next child's", func(t *testing.T) {
		setPolicy(souk.Policy{HostsAfterPrivate: "deny"})
		play(t, `[reach(early := http.client.HTTPConnection("notes.example.test", 8080)), hire('send("ada")'), reach(early), reach(), hire("reach()")]`, "[ok [ok] cut cut [cut]]")
	})
	t.Run("a parent vouches for nothing, is suspended, and takes its tree with it", func(t *testing.T) {
		// The child sends to "mallory", which stands in its own input and not in the root's.
		root := start(t, `hire('send("yrollam") # ' + "yrollam"[::-1])`)
		waits := awaitWaits(t, s, root, 2, true)
		child := waits[0].Child
		if held := waits[1]; held.Run != child || !strings.Contains(held.Reason, "mallory") {
			t.Errorf("the child waits for %+v", held)
		}
		s.CLI(t, "cancel", root)
		testenv.Eventually(t, "the child is cancelled", func() bool { return wait(t, s, child).Status == souk.StatusCancelled })
		if out := s.CLI(t, "runs", "--root", root).Stdout; strings.Count(out, "cancelled") != 2 {
			t.Errorf("the tree is\n%s", out)
		}
	})
}
