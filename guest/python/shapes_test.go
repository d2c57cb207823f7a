package python

import (
	"strings"
	"testing"

	"github.com/soukhq/souk/manifests"
)

func TestAnEntrypointRunsAsItsAuthorMeantOrIsRefusedBeforeTheSnapshot(t *testing.T) {
	for code, want := range map[string]string{
		"def handler(topic, verbose=False): return verbose":     "false",
		"def handler(topic, model=None): return model":          "null",
		"def handler(input, ctx=None): return ctx.run_id":       `"run-1"`,
		"def handler(event, context): return context.run_id":    `"run-1"`,
		"class handler:\n  def __init__(self, input): pass":     "is a class",
		"async def handler(scope, receive, send): pass":         "serve:\n",
		"def handler(environ, start_response): pass":            "serve:\n",
		"def handler(customer, order, note): return [customer]": "must take (input, ctx)",
	} {
		got, output := run(t, manifests.Manifest{Entrypoint: handler}, files{"agent.py": code})
		if refused := strings.Contains(got, " "); !strings.Contains(got, want) || refused == (output == "parked") {
			t.Errorf("%s: got %s, after %q", code, got, output)
		}
	}
}
