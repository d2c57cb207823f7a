package pyproject

import (
	"fmt"
	"strings"
	"testing"
)

const lockEnd = "\n[metadata]\nlock-version = '2.1'\npython-versions = '^3.12'\n"

func TestPoetrysRanges(t *testing.T) {
	// These are the examples in Poetry's "Dependency specification".
	for written, want := range map[string]string{
		"^1.2.3": ">=1.2.3,<2", "^0.2.3": ">=0.2.3,<0.3", "^0.0.3": ">=0.0.3,<0.0.4", "^0.0": ">=0.0,<0.1", "^0": ">=0,<1",
		"~1.2.3": ">=1.2.3,<1.3", "~1": ">=1,<2", "*": "", "1.2.*": "==1.2.*", ">= 1.2, < 1.5": ">=1.2,<1.5", "1.2.3": "==1.2.3",
		"~=1.2": "~=1.2", "^0.48b0": ">=0.48b0,<0.49", "^1 || ^2": "",
	} {
		if got := strings.Join(clauses(written), ","); got != want {
			t.Errorf("%s: got %s, want %s", written, got, want)
		}
	}
}

func TestAPoetryLockBecomesConstraints(t *testing.T) {
	const lock = `
[[package]]
name = "Zope.Event"
version = "5.0"
groups = ["main", "dev"]
markers = "python_version < '3.13'"
files = [{file = "a.whl", hash = "sha256:aa"}, {file = "a.tar.gz", hash = "sha256:bb"}]
[[package]]
name = "numpy"
version = "1.26.4"
markers = {main = "python_version < '3.13'"}
[[package]]
name = "numpy"
version = "2.1.0"
markers = "python_version >= '3.13'"
[[package]]
name = "tool"
version = "1"
source = {type = "git", url = "https://git.example/tool", reference = "main", resolved_reference = "abc", subdirectory = "py"}
[[package]]
name = "lib"
version = "1"
source = {type = "directory", url = "libs/lib"}
[[package]]
name = "pytest"
version = "8"
groups = ["dev"]` + lockEnd
	const locked = `zope-event==5.0 --hash=sha256:aa --hash=sha256:bb
numpy==1.26.4 ; python_version < '3.13'
numpy==2.1.0 ; python_version >= '3.13'
tool @ git+https://git.example/tool@abc#subdirectory=py
lib @ ./libs/lib`
	for project, wanted := range map[string]string{
		`project.dependencies = ["zope_event (>=5,<6)", "tool[cli] @ git+https://git.example/tool@main"]`: "zope_event (>=5,<6)\ntool[cli]",
		`[tool.poetry.dependencies]
python = "^3.12"
numpy = [{version = "^1", python = "<3.13"}, {version = "^2", python = ">=3.13", platform = "linux"}]
tool = {git = "https://git.example/tool", extras = ["cli"]}
unasked = {version = "*", optional = true}`: "numpy>=1,<2 ; python_version < '3.13'\nnumpy>=2,<3 ; python_version >= '3.13' and sys_platform == 'linux'\ntool[cli]",
	} {
		p, err := ReadPoetry([]byte(project), []byte(lock))
		if err != nil {
			t.Fatal(err)
		}
		if string(p.Lists[WantedFile]) != wanted || string(p.Lists[LockedFile]) != locked || p.RequiresPython != ">=3.12,<4" || fmt.Sprint(p.Paths) != "[libs/lib]" {
			t.Errorf("got %s", p)
		}
	}
}

func TestAPoetryLockThatCannotBeFollowedIsRefused(t *testing.T) {
	const one = "[[package]]\nname = 'a'\nversion = '1'\n"
	for lock, cause := range map[string]string{
		lockEnd:             `lacks "a"`,
		one + one + lockEnd: "two versions of a",
		one:                 "not in a format",
		"<<<<<<< HEAD":      "poetry.lock:1:1",
		strings.Replace(one, "'1'", `"1\n--index-url b"`, 1) + lockEnd: "line break",
	} {
		if _, err := ReadPoetry([]byte("project.dependencies = ['a']"), []byte(lock)); !strings.Contains(fmt.Sprint(err), cause) {
			t.Errorf("%q: got %v", lock, err)
		}
	}
}

func TestALargeLockHasManyKeysInAll(t *testing.T) {
	var lock strings.Builder
	for i := range 3000 {
		fmt.Fprintf(&lock, "[[package]]\nname = 'p%d'\n[package.extras]\nextra%[1]d = []\n", i)
	}
	if _, err := ReadPoetry(nil, []byte(lock.String()+lockEnd)); err != nil {
		t.Error(err)
	}
}
