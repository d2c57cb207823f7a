//go:build slow

package builder

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/dev/testenv/registry"
	"github.com/soukhq/souk/guest/node"
)

func TestNodeProjects(t *testing.T) {
	r := newRig(t, nil)
	t.Run("a TypeScript script with a build command and no lockfile", func(t *testing.T) {
		r.deploy(t, map[string]string{
			"souk.yaml":    nodeManifest + "entrypoint: agent.ts\nwarm: entrypoint\nbuild: npm run build\n",
			"package.json": `{"type": "module", "devDependencies": {"nanoid": "6"}, "scripts": {"prepare": "exit 1", "build": "nanoid >built.txt"}}`,
			"setup.ts":     `export const loaded: number = Math.random();`,
			"agent.ts": `import { readFileSync, writeFileSync } from "node:fs";
import { loaded } from "./setup.ts";
writeFileSync("out/result.json", JSON.stringify({ loaded: readFileSync("/app/built.txt", "utf8") + loaded, drawn: Math.random() }));`,
		}).expectUnique(t, nil, true)
	})
	t.Run("an ES module with a locked dependency", func(t *testing.T) {
		example := r.deploy(t, filesIn(t, "../manifests/examples/node-tickets"))
		input := map[string]string{"queue": "urgent"}
		first, second := string(example.call(t, input).Result), string(example.call(t, input).Result)
		if !strings.Contains(first, `"queue":"urgent","invoice":"inv-7"`) || first == second {
			t.Errorf("got %s and %s, want tickets with different ids", first, second)
		}
	})
	t.Run("an agent that draws a pool at import starts cold", func(t *testing.T) {
		r.deploy(t, map[string]string{
			"souk.yaml": nodeManifest + "entrypoint: agent.mjs:default\nwarm: entrypoint\n",
			"agent.mjs": `const pool = crypto.getRandomValues(new Uint32Array(64));
export default () => ({ loaded: pool[0], next: pool[1] });`,
		}).expectUnique(t, nil, false)
	})
	t.Run("a package inside the bundle is the bundle's code", func(t *testing.T) {
		r.deploy(t, map[string]string{
			"souk.yaml":        nodeManifest + "entrypoint: agent.js:handler\n",
			"package.json":     `{"dependencies": {"lib": "file:lib"}}`,
			"lib/package.json": `{"name": "lib", "version": "1.0.0"}`,
			"lib/index.js":     `exports.loaded = Math.random();`,
			"agent.js":         "const { loaded } = require('lib');\nconst own = Math.random();\nexports.handler = () => ({ loaded, own });",
		}).expectUnique(t, nil, false)
	})
	t.Run("a dependency that does not exist", func(t *testing.T) {
		expectFailure(t, r.build(t, r.job(t, map[string]string{
			"souk.yaml": nodeManifest + "entrypoint: agent.js\n", "agent.js": "", "package.json": `{"dependencies": {"nanoid": "999"}}`,
		})), "No matching version found for nanoid@999")
	})
}

func TestGoProjects(t *testing.T) {
	const manifest = "name: agent\nversion: 1.0.0\nruntime: go\nentrypoint: cmd/agent/main.go\n"
	r := newRig(t, nil)
	t.Run("a plain program with a dependency and no go.mod", func(t *testing.T) {
		r.deploy(t, map[string]string{"souk.yaml": manifest, "cmd/agent/main.go": `package main

import (
	"fmt"
	"io"
	"os"

	"github.com/google/uuid"
)

var loaded = uuid.NewString()

func main() {
	input, _ := io.ReadAll(os.Stdin)
	os.WriteFile("out/result.json", fmt.Appendf(nil, "{\"loaded\": %q, %s: %q}", loaded, input, uuid.NewString()), 0o644)
}`}).expectUnique(t, "drawn", false)
	})
	t.Run("a program that does not compile", func(t *testing.T) {
		result := r.build(t, r.job(t, map[string]string{"souk.yaml": manifest, "cmd/agent/main.go": "package main\n\nfunc main() { missing() }\n"}))
		expectFailure(t, result, "main.go:3:15: undefined: missing")
	})
}

// The image is a real Debian with Python and Node: Souk's own layers, as tars.
func TestAnArchivesOwnInterpretersAreKeptWarm(t *testing.T) {
	r := newRig(t, nil)
	toolchain, _, err := r.config.Base.Toolchain(t.Context(), node.Toolchain, nil)
	must(t, err)
	layers := [][]byte{asTar(t, r.config.Base.Root), asTar(t, toolchain)}
	archive := string(registry.NewImage(t, "amd64", ocispec.ImageConfig{Env: []string{"FROM=image"}}, layers...).Archive(t))

	for file, code := range map[string]string{
		"agent.py": `import os, random
assert os.environ["FROM"] == "image" and not os.path.exists("/app/image.tar")
loaded = random.random()
def handler(input): return {"loaded": loaded, "drawn": random.random()}`,
		"agent.js": `require("node:assert").equal(process.env.FROM, "image");
const loaded = Math.random();
exports.handler = () => ({ loaded, drawn: Math.random() });`,
	} {
		t.Run(strings.TrimPrefix(file, "agent."), func(t *testing.T) {
			manifest := "name: agent\nversion: 1.0.0\nimage: image.tar\nentrypoint: " + file + ":handler\nwarm: entrypoint\n"
			r.deploy(t, map[string]string{"souk.yaml": manifest, "image.tar": archive, file: code}).expectUnique(t, nil, true)
		})
	}
}

// asTar makes one of Souk's own layers into an image's.
func asTar(t *testing.T, file string) []byte {
	tree := filepath.Join(t.TempDir(), "tree")
	must(t, exec.Command(testenv.Program(t, "fsck.erofs"), "--extract="+tree, file).Run())
	layer, err := exec.Command("tar", "--create", "--exclude=./usr/local/bin/uv", "--directory", tree, ".").Output()
	must(t, err)
	return layer
}
