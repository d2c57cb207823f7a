package scaffold

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/soukhq/souk/internal/bundle"
)

type files = map[string]string

const adapterFile = "souk_adapter.py"

func folder(t *testing.T, content files) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "My Agent_2")
	for name, text := range content {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

const (
	graph  = "import re\nfrom langgraph.graph import StateGraph\nWORD = re.compile('a')\ngraph = builder.compile()\n"
	agents = "from agents import Agent\nbilling = Agent(name='b')\ntriage: Agent = Agent[Ctx](\n    handoffs=[\n        billing],\n)\n"
)

func TestInitMakesAValidBundleAndChangesNoFile(t *testing.T) {
	for name, c := range map[string]struct {
		files   files
		options Options
		// want is text that each of these files holds afterwards.
		want files
	}{
		"nothing":          {want: files{"souk.yaml": "name: my-agent-2\n", "agent.py": "def handler", "souk.schema.json": "$schema"}},
		"Node":             {options: Options{Runtime: "node"}, want: files{"agent.mjs": "{{ name?: string }}"}},
		"Go":               {options: Options{Runtime: "go", Name: "007"}, want: files{"main.go": "agent.Serve", "go.mod": "module 007", "souk.yaml": `name: "007"`}},
		"an image":         {options: Options{Image: "registry.example.com/a/b:1"}, want: files{"souk.yaml": "0.1.0\nimage: registry.example.com/a/b:1\n#"}},
		"a script":         {files: files{"main.py": "print(1)", ".soukignore": "mine"}, want: files{"souk.yaml": "entrypoint: main.py\n"}},
		"a Node project":   {files: files{"package.json": "{}", "index.js": "exports.handler = f"}, want: files{"souk.yaml": "node\nentrypoint: index.js:handler"}},
		"a Go library":     {files: files{"go.mod": "module a", "a.go": "package a"}, want: files{"souk.yaml": "./cmd/agent", "cmd/agent/main.go": "package main"}},
		"a graph":          {files: files{"graph.py": "\ufeff" + strings.ReplaceAll(graph, "\n", "\r\n") + "'claude-x'", "tests/other.py": graph}, want: files{adapterFile: "from graph import graph as", "souk.yaml": "[model:anthropic]", "requirements.txt": "langchain[anthropic]"}},
		"a chained graph":  {files: files{"g.py": "import langgraph\napp = (\n    StateGraph(S)\n    .compile(name='a')\n)\n"}, want: files{adapterFile: "from g import app as"}},
		"a factory":        {files: files{"g.py": "import langgraph\ndef make():\n    pass"}, options: Options{Agent: "./g.py:make"}, want: files{adapterFile: "source()"}},
		"agents":           {files: files{"bot/__init__.py": "", "bot/team.py": agents}, want: files{adapterFile: "from bot.team import triage as", "souk.yaml": "[model:openai]"}},
		"one agent chosen": {files: files{"team.py": agents}, options: Options{Agent: "team.py:billing"}, want: files{adapterFile: "from team import billing as"}},
		"LangGraph's template": {
			files: files{"langgraph.json": `{"graphs": {"agent": {"path": "./src/agent/graph.py:graph"}}}`, "src/agent/__init__.py": "", "src/agent/graph.py": graph, "other.py": graph},
			want:  files{adapterFile: "from agent.graph import graph as"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := folder(t, c.files)
			if _, err := Init(dir, c.options); err != nil {
				t.Fatal(err)
			}
			if _, err := bundle.Pack(io.Discard, dir); err != nil {
				t.Error(err)
			}
			for file, want := range c.want {
				if got, _ := os.ReadFile(filepath.Join(dir, file)); !strings.Contains(string(got), want) {
					t.Errorf("%s lacks %q:\n%s", file, want, got)
				}
			}
			for file, want := range c.files {
				if got, _ := os.ReadFile(filepath.Join(dir, file)); string(got) != want {
					t.Errorf("%s changed to:\n%s", file, got)
				}
			}
		})
	}
}

func TestInitSaysWhatToDoAndWritesNothing(t *testing.T) {
	for want, c := range map[string]struct {
		files   files
		options Options
	}{
		"already has a souk.yaml":          {files: files{"souk.yaml": ""}},
		"for another language":             {options: Options{Runtime: "ruby"}},
		"write not-a-name":                 {options: Options{Name: "Not a\nname"}},
		"choose one, as in --agent a.py:g": {files: files{"a.py": graph, "b.py": graph}},
		"uses LangGraph, but no file":      {files: files{"a.py": "import langgraph"}},
		`nothing named "grpah"`:            {files: files{"a.py": graph}, options: Options{Agent: "a.py:grpah"}},
		"TypeScript file in this folder":   {files: files{"a.py": graph}, options: Options{Agent: "../a.py:graph"}},
		"no agent or server that Souk":     {files: files{"a.py": "", "b.py": ""}},
		"my-graph is no Python name":       {files: files{"my-graph.py": graph}},
	} {
		dir := folder(t, c.files)
		_, err := Init(dir, c.options)
		if entries, _ := os.ReadDir(dir); err == nil || !strings.Contains(err.Error(), want) || len(entries) != len(c.files) {
			t.Errorf("got %v and %v, want %q", err, entries, want)
		}
	}
}
