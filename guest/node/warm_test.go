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
			runtime := planned(strings.ReplaceAll(`{"settings": ["MODE"], "late": ["require:%/a.js:./own.cjs", "junk", "import:%/a.js:library"]}`, "%", libraries))
			agent := manifest("agent.cjs:handler")
			agent.Warm = manifests.WarmEntrypoint
			got := runtime.Run(t, agent, guesttest.Files{"agent.cjs": "exports.handler = () => 1;"})
			if got.Output != want && (got.Output != "" || !strings.Contains(got.Errors, want)) {
				t.Errorf("got %+v", got)
			}
		})
	}
}

func planned(plan string) guesttest.Runtime {
	runtime := onHost
	runtime.Launch = func(manifest *manifests.Manifest) guestlink.Launch {
		launch := Launch(manifest)
		launch.Env["SOUK_WARMING"] = plan
		return launch
	}
	return runtime
}

// client stands for openai. It says which form is loaded, and counts the replies that it gets.
const client = `console.log("%");
class Completions {
  constructor(options) { this.options = options; }
  async create() {
    const reply = await this.options.fetch(this.options.baseURL, { method: "POST" });
    globalThis.replies += reply.ok;
    return [await reply.json()];
  }
}
class OpenAI {
  static Completions = Completions;
  constructor(options) { this.mode = process.env.MODE; this.chat = { completions: new Completions(options) }; }
}
`

func TestAProviderIsWarmedInTheFormThatTheAgentUses(t *testing.T) {
	const imported, own = `import { OpenAI } from "openai";`, "const own = OpenAI.Completions.prototype, { create } = own;\n"
	for name, test := range map[string]struct{ code, helper, want string }{
		"imported":           {imported, "", "esm parked 2"},
		"imported in a run":  {`import "./helper.cjs";`, `() => import("openai");`, "esm parked 2"},
		"required in a run":  {`import "./helper.cjs";`, `/** @type {import("openai")} */ () => require("openai");`, "cjs parked 2"},
		"not named":          {`import fs from "node:fs";`, "", "esm parked 2"},
		"by a package":       {`import fs from "node:fs"; import "framework";`, "", "cjs parked 2"},
		"patched":            {imported + own + `own.create = function () { replies++; return create.call(this); };`, "", "esm parked 0"},
		"behind a proxy":     {imported + own + `own.create = new Proxy(create, {});`, "", "esm parked 0"},
		"with OpenTelemetry": {imported + `globalThis[Symbol.for("opentelemetry.js.api.1")] = {};`, "", "esm parked 0"},
		"with its own fetch": {imported + `globalThis.fetch = () => {};`, "", "esm parked 0"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			agent := manifest("agent.mjs:handler")
			agent.Scopes = []string{"model:openai"}
			got := planned(`{"settings": ["MODE"], "late": [], "apis": ["openai", "gemini", "other"]}`).Run(t, agent, guesttest.Files{
				"node_modules/openai/package.json":        `{"exports": {"require": "./index.js", "default": "./index.mjs"}}`,
				"node_modules/openai/index.js":            strings.Replace(client, "%", "cjs", 1) + "exports.OpenAI = OpenAI;",
				"node_modules/openai/index.mjs":           strings.Replace(client, "%", "esm", 1) + "export { OpenAI };",
				"node_modules/@anthropic-ai/sdk/index.js": `console.log("no scope");`,
				"node_modules/framework/index.js":         `require("openai");`,
				"helper.cjs":                              test.helper,
				"agent.mjs":                               test.code + "\nglobalThis.replies = 0;\nexport const handler = () => replies;",
			})
			if got.Output+" "+got.Result != test.want || got.Warm != "" {
				t.Errorf("got %+v", got)
			}
		})
	}
}
