//go:build slow

package builder

import (
	"fmt"
	"strings"
	"testing"
)

func TestWarmingThatGoesWrongLeavesAWorkingImage(t *testing.T) {
	r := newRig(t, nil)
	const provided = "scopes: [invoices:read, model:openai]\nselftest: {input: {}, tools: {invoices.list: {}}}\n"
	for name, test := range map[string]struct{ keys, library, provider, logged, value string }{
		"a late import reads a setting": {
			keys:    selftested + "warm: entrypoint\nsettings: {mode: {env: MODE, default: live}}\n",
			library: "import os\nvalue = os.environ.get('MODE')", logged: "keeping the first snapshot", value: "dryrun",
		},
		"a late import draws an id":       {keys: selftested, library: "import uuid\nvalue = str(uuid.uuid4())", logged: "two of its forks share"},
		"a provider crashes":              {keys: provided, provider: "import os\nos.abort()", logged: "trying again with no library warmed"},
		"a provider breaks the self-test": {keys: provided, provider: "import os\nos.listdir = None", logged: "no library warmed: the self-test failed"},
	} {
		t.Run(name, func(t *testing.T) {
			files := map[string]string{"souk.yaml": manifest + test.keys, "agent.py": lateAgent, "own.py": ""}
			a := r.deploy(t, withLibrary(withLibrary(files, "library", test.library), "openai", test.provider))
			a.settings = map[string]string{"MODE": "dryrun"}
			got := a.call(t, nil).values(t)
			if log := r.takeLog(); fmt.Sprint(got["loaded"]) != "[]" || test.value != "" && got["value"] != test.value || !strings.Contains(log, test.logged) {
				t.Errorf("got %v", got)
			}
		})
	}
}

func TestLateImportsOfServersAndOfNode(t *testing.T) {
	r := newRig(t, nil)
	const test = "name: agent\nversion: 1.0.0\nlimits: {memory: 256MiB}\nscopes: [invoices:read]\nselftest: {input: {}}\n"
	packages := func(files map[string]string) map[string]string {
		files["lib/modules/library/index.js"] = "globalThis.loaded = true; // " + strings.Repeat("x", 200<<10)
		return files
	}
	for name, files := range map[string]map[string]string{
		"a Python server": withLibrary(map[string]string{"souk.yaml": test + "runtime: python\nentrypoint: app.py:app\n" + served, "app.py": `import json, sys
def app(environ, start):
    loaded = "library" in sys.modules
    import library
    start("200 OK", [("Content-Type", "application/json")])
    return [json.dumps({"loaded": loaded}).encode()]`}, "library", ""),
		"a Node handler": packages(map[string]string{
			"souk.yaml":     test + "runtime: node\nentrypoint: lib/agent.mjs:handler\nbuild: mv lib/modules lib/node_modules\n",
			"lib/agent.mjs": `export const handler = async () => ({ loaded: !!globalThis.loaded, now: !!(await import("library")) });`,
		}),
	} {
		t.Run(name, func(t *testing.T) {
			if got := r.deploy(t, files).call(t, map[string]any{}).values(t); got["loaded"] != true {
				t.Errorf("got %v", got)
			}
		})
	}
}
