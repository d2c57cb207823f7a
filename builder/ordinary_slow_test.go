//go:build slow

package builder

import (
	"strings"
	"testing"

	"github.com/soukhq/souk/guest/python"
)

func TestPythonHasAnOrdinaryMachine(t *testing.T) {
	t.Run("handler", func(t *testing.T) {
		ordinaryListing(t, manifest, "agent.py", runsAnyPython).expectOrdinary(t, "python", python.Interpreter)
	})
	t.Run("script", func(t *testing.T) {
		ordinaryListing(t, strings.Replace(manifest, ":handler", "", 1), "agent.py", `import json, sys
if __name__ == "__main__":
    exec(open(json.load(sys.stdin)).read())`).expectOrdinary(t, "python", python.Interpreter)
	})
}

func TestNodeHasAnOrdinaryMachine(t *testing.T) {
	for entrypoint, code := range map[string]string{
		"agent.mjs:default": `export default async (path) => { await import(path); };`,
		"agent.mjs":         `import fs from "node:fs"; await import(JSON.parse(fs.readFileSync(0)));`,
	} {
		t.Run(entrypoint, func(t *testing.T) {
			ordinaryListing(t, nodeManifest+"entrypoint: "+entrypoint, "agent.mjs", code).expectOrdinary(t, "node", "node")
		})
	}
}
