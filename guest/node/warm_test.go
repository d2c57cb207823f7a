package node

import (
	"strings"
	"testing"

	"github.com/soukhq/souk/guest/guesttest"
	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/manifests"
)

func TestWarmingIsUnseenByTheAgent(t *testing.T) {
	for _, setUp := range []string{
		`require("node:diagnostics_channel").subscribe("undici:request:create", () => seen++);`,
		`const http = require("node:http"), { request } = http; http.request = (...args) => (seen++, request(...args));`,
		`globalThis[Symbol.for("undici.globalDispatcher.1")] = { dispatch() { seen++; throw new Error(); } };`,
	} {
		t.Run(setUp, func(t *testing.T) {
			t.Parallel()
			agent := manifest("agent.cjs:handler")
			agent.Scopes = []string{"model:openai"}
			if got := onHost.Run(t, agent, guesttest.Files{"agent.cjs": "let seen = 0;\n" + setUp + "\nexports.handler = () => seen;"}); got.Result != "0" {
				t.Errorf("got %+v", got)
			}
		})
	}
}

func TestWhatIsImportedEarly(t *testing.T) {
	for code, want := range map[string]string{
		`Date.now(), process.env.OTHER`:    "library parked",
		`process.env.MODE`:                 "reads MODE",
		`Object.keys(process.env)`:         "reads MODE",
		`process.env.SOUK_RUN_TOKEN`:       "reads SOUK_RUN_TOKEN",
		`require("node:net").connect("/")`: "opens a connection",
	} {
		t.Run(code, func(t *testing.T) {
			t.Parallel()
			libraries := guesttest.Folder(t, guesttest.Files{"node_modules/library/index.js": code + `; console.log("library");`, "own.cjs": `console.log("own");`})
			runtime := onHost
			runtime.Launch = func(manifest *manifests.Manifest) guestlink.Launch {
				launch := Launch(manifest)
				launch.Env["SOUK_WARMING"] = strings.ReplaceAll(`{"settings": ["MODE"], "late": ["require:%/a.js:./own.cjs", "junk", "import:%/a.js:library"]}`, "%", libraries)
				return launch
			}
			agent := manifest("agent.cjs:handler")
			agent.Warm = manifests.WarmEntrypoint
			got := runtime.Run(t, agent, guesttest.Files{"agent.cjs": "exports.handler = () => 1;"})
			if got.Output != want && (got.Output != "" || !strings.Contains(got.Errors, want)) {
				t.Errorf("got %+v", got)
			}
		})
	}
}
