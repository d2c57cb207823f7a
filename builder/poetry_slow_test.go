//go:build slow

package builder

import (
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/soukhq/souk/dev/testenv/testbase"
)

func TestAPoetryLockIsEnforced(t *testing.T) {
	testbase.Get(t) // before the host's index changes
	downloads := privateIndex(t)
	r := newRig(t, nil)
	project := func(wanted string, wheel []byte) map[string]string {
		return map[string]string{
			"pyproject.toml": "[tool.poetry.dependencies]\npython = '^3.11'\ngreeting = '" + wanted + "'\n[tool.poetry.group.dev.dependencies]\nlinter = '*'\n",
			"poetry.lock": fmt.Sprintf(`[[package]]
name = "greeting"
version = "1.0"
files = [{file = "greeting-1.0-py3-none-any.whl", hash = "sha256:%x"}]
[[package]]
name = "linter"
version = "1.0"
[metadata]
lock-version = "2.0"`, sha256.Sum256(wheel)),
			"agent.py": "import greeting\ndef handler(input): return greeting.TEXT",
		}
	}
	files := project("^1", greetingWheel(t))
	r.deploy(t, files)
	installed := downloads.Load()
	files["agent.py"] += " + '!'"
	if got := r.deploy(t, files).call(t, nil); string(got.Result) != `"hello!"` || downloads.Load() != installed {
		t.Errorf("got %+v after %d downloads", got, downloads.Load())
	}
	expectFailure(t, r.build(t, r.job(t, project("^1", nil))), "Hash mismatch")
	expectFailure(t, r.build(t, r.job(t, project("^2", greetingWheel(t)))), `run "poetry lock"`)
}
