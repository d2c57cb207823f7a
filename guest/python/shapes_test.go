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

func TestAModuleNamedLikeAStandardOneIsTheBundlesOrIsRefusedByName(t *testing.T) {
	const agent = "import inspect, os, token\nfrom signal import LEVEL\ndef handler(input): return [token.PRICE, LEVEL, os.sep, inspect.getsource(handler)[:3]]"
	for _, folder := range []string{"", "app/"} {
		content := files{folder + "agent.py": agent, folder + "token.py": "PRICE = 3", folder + "signal.py": "from token import PRICE as LEVEL", folder + "os.py": ""}
		if got, output := run(t, manifests.Manifest{Entrypoint: folder + handler}, content); strings.ReplaceAll(got, " ", "") != `[3,3,"/","def"]` {
			t.Errorf("in %q: got %s, after %q", folder, got, output)
		}
	}
	got, output := run(t, manifests.Manifest{Entrypoint: handler}, files{"agent.py": "import json.mine", "json/__init__.py": "", "json/mine.py": ""})
	if !strings.Contains(got, "json/__init__.py has the name of Python's own module") || output == "parked" {
		t.Errorf("got %s, after %q", got, output)
	}
}
