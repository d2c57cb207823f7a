//go:build slow

package callers

import (
	"context"
	"fmt"
	"testing"

	"github.com/soukhq/souk/dev/e2e/harness"
	souk "github.com/soukhq/souk/sdk/go"
)

// The root has two children at once, and the second begins a chain. Its last run asks the root's caller.
const hiring = `
from concurrent.futures import ThreadPoolExecutor

def handler(depth, ctx):
    if depth == 0:
        return "leaf"
    if depth == 1:
        return ctx.ask("Which flat?")
    below = [0, 4] if depth == 5 else [depth - 1]
    return [depth, *ThreadPoolExecutor().map(lambda d: ctx.call_listing("dev/chain", d), below)]
`

func TestATreeDeeperThanItsHostFinishes(t *testing.T) {
	s := harness.Up(t, "invoker: {slots: 1, queue: 1, suspend_after: 1s}")
	harness.Deploy(t, s.Client, harness.Files{
		"souk.yaml": "name: chain\nversion: 1.0.0\nruntime: python\nentrypoint: agent.py:handler\nscopes: [listing:dev/chain]\n" +
			"limits: {memory: 256MiB, timeout: 5m}\nselftest: {input: 0}",
		"agent.py": hiring,
	})
	root, err := s.Invoke(harness.Context(t), "chain", 5, &souk.InvokeOptions{OnWaiting: func(ctx context.Context, run string, waiting souk.Waiting) error {
		_, err := s.Answer(ctx, run, waiting.ID, "4b")
		return err
	}})
	if err != nil {
		t.Fatal(err)
	}
	if got, want := fmt.Sprint(harness.Result[any](t, root)), "[5 leaf [4 [3 [2 4b]]]]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
