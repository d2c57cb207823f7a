package bundle

import (
	"fmt"
	"io"
	"strings"
	"testing"
)

func TestADependencyOutsideTheBundleIsRefusedByItsPath(t *testing.T) {
	const node, python, golang = "runtime: node\nentrypoint: a.js", "runtime: python\nentrypoint: a.py", "runtime: go\nentrypoint: ."
	for _, c := range []struct{ settings, name, content string }{
		{node, "package.json", `{"dependencies": {"prices": "file:PLACE"}}`},
		{node, "package.json", `{"dependencies": {"prices": "PLACE"}, "devDependencies": {"linter": "file:../linter"}}`},
		{python, "requirements.txt", "six\n-e PLACE # ours\n"},
		{python, "requirements.txt", "prices @ file:PLACE"},
		{python, "pyproject.toml", "project.dependencies = ['Prices>=1']\n[tool.uv.sources]\nprices.path = 'PLACE'\nlinter.path = '../linter'"},
		{python, "pyproject.toml", "tool.poetry.dependencies.prices.path = 'PLACE'"},
		{golang, "go.mod", "module a\nrequire (\nprices v0.0.0\ngithub.com/soukhq/souk/sdk/go v0.0.0\n)\nreplace prices => PLACE\nreplace github.com/soukhq/souk/sdk/go => ../sdk\n"},
	} {
		for place, refused := range map[string]bool{"../prices": true, "/home/ada/prices": true, "./libs/../prices": false} {
			folder := project(t, c.settings, file("a.js", ""), file("a.py", ""), file("a.go", ""), file(c.name, strings.Replace(c.content, "PLACE", place, 1)))
			if _, err := Pack(io.Discard, folder); (err != nil) != refused || refused && !strings.Contains(err.Error(), fmt.Sprintf("%q, which is outside", place)) {
				t.Errorf("%s with %s: got %v", c.content, place, err)
			}
		}
	}
}

func TestAPoetryLockFromNotepadReadsLikeACleanOne(t *testing.T) {
	const lock = "[[package]]\nname = 'a'\nversion = '1'\n[metadata]\nlock-version = '2.1'\npython-versions = '~3.13'\n"
	info, _ := packed(t, project(t, "runtime: python\nentrypoint: a.py", file("a.py", ""),
		file("pyproject.toml", "tool.poetry.dependencies.a = '*'"), file("poetry.lock", fromNotepad(lock))))
	if info.Poetry == nil || string(info.Poetry.Lists["poetry-locked.txt"]) != "a==1" || info.Manifest.Python != "3.13" {
		t.Errorf("got %+v", info)
	}
}
