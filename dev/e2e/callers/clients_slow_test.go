//go:build slow

package callers

import (
	"path/filepath"
	"testing"
)

func TestTheClientsFromAGitURL(t *testing.T) {
	s := withActor(t)
	// A repository of the checkout as it is, with what is not yet committed.
	repository, run := in(t, "CHECKOUT="+checkout(t, "."))
	run("sh", "-ec", `git -C "$CHECKOUT" ls-files -z --cached --others --exclude-standard | tar -c -C "$CHECKOUT" --null --ignore-failed-read -T - | tar -x
		git init -q && git add -A && git -c user.name=test -c user.email=test@example.test commit -qm all`)
	t.Run("Python", func(t *testing.T) {
		dir, run := in(t, gatewayEnv(t, s)...)
		run("python3", "-m", "venv", "venv")
		python := filepath.Join(dir, "venv/bin/python")
		run(python, "-m", "pip", "install", "git+file://"+repository+"#subdirectory=sdk/python")
		run(python, checkout(t, "sdk/python/tests/test_client.py"))
	})
	t.Run("TypeScript", func(t *testing.T) { testTypeScript(t, s, "git+file://"+repository) })
}
