package callers

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/dev/testenv"
)

// checkout is where the clients' source and tests are.
func checkout(t *testing.T, path string) string {
	absolute, err := filepath.Abs(filepath.Join("../../..", path))
	if err != nil {
		t.Fatal(err)
	}
	return absolute
}

// in returns a function that runs a command in a new folder, and requires it to succeed.
func in(t *testing.T, env ...string) (dir string, run func(args ...string)) {
	dir = t.TempDir()
	return dir, func(args ...string) {
		t.Helper()
		cmd := exec.CommandContext(harness.Context(t), testenv.Program(t, args[0]), args[1:]...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
		if output := harness.Run(t, cmd); output.Code != 0 {
			t.Fatalf("%s: exit code %d\n%s\n%s", strings.Join(args, " "), output.Code, output.Stdout, output.Stderr)
		}
	}
}

// gatewayEnv is what the clients' own tests read.
func gatewayEnv(t *testing.T, s *harness.Souk) []string {
	return append(s.Env(), "FLAKY_URL="+flaky(t, s.URL), "HOOKS_URL="+upstream().URL, "HOOKS_NAME=http://hooks.example.test:8080", "PYTHONDONTWRITEBYTECODE=1")
}

func testTypeScript(t *testing.T, s *harness.Souk, source string) {
	_, run := in(t, gatewayEnv(t, s)...)
	run("npm", "install", "--prefix", ".", "--prefer-offline", "--no-audit", "--no-fund", source)
	run("cp", checkout(t, "sdk/typescript/test/client.test.mjs"), checkout(t, "sdk/typescript/test/types.mts"), ".")
	run("node", "--test", "client.test.mjs")
	if strings.HasPrefix(source, "git+") {
		run(os.Getenv("SOUK_TOOLS")+"/javascript/node_modules/.bin/tsc", "--strict", "--noEmit", "--module", "nodenext", "--target", "es2022", "types.mts")
	}
}

func TestTheClientsFromTheirPackages(t *testing.T) {
	s, python := withActor(t), testenv.Program(t, os.Getenv("SOUK_TOOLS")+"/clients/bin/python")
	packages, run := in(t)
	run(checkout(t, "scripts/clients"), "pack", packages)
	t.Run("Python", func(t *testing.T) {
		t.Parallel()
		_, run := in(t, append(gatewayEnv(t, s), "PYTHONPATH=site")...)
		run(python, "-m", "pip", "install", "--no-index", "--no-deps", "--find-links", packages, "--target", "site", "souk")
		run(python, checkout(t, "sdk/python/tests/test_client.py"))
	})
	t.Run("TypeScript", func(t *testing.T) {
		t.Parallel()
		built, _ := filepath.Glob(filepath.Join(packages, "*.tgz"))
		testTypeScript(t, s, strings.Join(built, ""))
	})
}
