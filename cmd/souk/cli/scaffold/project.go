package scaffold

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"github.com/soukhq/souk/internal/plumbing/text"
	"github.com/soukhq/souk/manifests"
)

const maxSourceSize = 1 << 20

// A project is a folder that may hold code already, or may not exist yet.
type project struct{ fs.FS }

func (p project) has(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		_, err := fs.Lstat(p.FS, name)
		return err == nil
	})
}

// read returns a text file, or nothing if it is not one.
func (p project) read(name string) string {
	if stat, err := fs.Stat(p.FS, name); err != nil || !stat.Mode().IsRegular() || stat.Size() > maxSourceSize {
		return ""
	}
	data, _ := fs.ReadFile(p.FS, name) // What cannot be read tells nothing.
	data, _ = text.Clean(data)
	return string(data)
}

func (p project) plan(options Options) (*plan, error) {
	plan := &plan{Options: options, Memory: "256MiB", files: map[string]string{}}
	if plan.Image != "" && plan.Runtime == "" && plan.Agent == "" {
		plan.notes = append(plan.notes, "The image's own command runs. It reads the input from standard input, and may write /run/out/result.json.")
		plan.Memory = "512MiB"
		return plan, nil
	}
	if plan.Agent != "" && plan.Runtime == manifests.RuntimeGo {
		return nil, errors.New("--agent adapts a Python or Node agent, so it does not go with --runtime go")
	}
	if planned, err := p.planExisting(plan); planned || err != nil {
		return plan, err
	}
	plan.Runtime = cmp.Or(plan.Runtime, p.runtime())
	switch plan.Runtime {
	case manifests.RuntimePython:
		return plan, p.planSource(plan, "agent.py")
	case manifests.RuntimeNode:
		return plan, p.planSource(plan, "agent.mjs")
	case manifests.RuntimeGo:
		p.planGo(plan)
	default:
		return nil, fmt.Errorf("the runtime %q is not one of %s: for another language, give --image", plan.Runtime, strings.Join(Runtimes, ", "))
	}
	return plan, nil
}

// planExisting reports whether the project has a handler, a server or a framework's agent.
func (p project) planExisting(plan *plan) (bool, error) {
	sources := p.sources(plan.Runtime)
	if plan.Agent == "" {
		if i := slices.IndexFunc(sources, (*source).hasHandler); i >= 0 {
			plan.Runtime, plan.Entrypoint = sources[i].runtime, sources[i].file+":handler"
			p.planNeeds(plan, frameworkOf(sources), sources)
			return true, nil
		}
		if !p.has("langgraph.json") && p.planServer(plan, sources) {
			return true, nil
		}
	}
	if len(sources) == 0 && plan.Runtime != "" && plan.Runtime != manifests.RuntimePython {
		return false, nil
	}
	agent, err := p.choose(plan.Agent, sources)
	if agent == nil {
		return false, err
	}
	sources = slices.DeleteFunc(sources, func(s *source) bool { return s.runtime != agent.framework.runtime() })
	return true, p.planAdapter(plan, agent, sources)
}

func (p project) runtime() string {
	switch {
	case p.has("requirements.txt", "pyproject.toml", "agent.py", "main.py"):
		return manifests.RuntimePython
	case p.has("go.mod"):
		return manifests.RuntimeGo
	case p.has("package.json"), len(p.sources(manifests.RuntimeNode)) > len(p.sources(manifests.RuntimePython)):
		return manifests.RuntimeNode
	}
	return manifests.RuntimePython
}

var (
	handler = regexp.MustCompile(`(?m)^((async +)?def +handler\(|(export +(async +function\*?|function\*?|const) +|(module\.)?exports\.)handler\b)`)
	goMain  = regexp.MustCompile(`(?m)^package main\b`)

	usualFiles = map[string][]string{
		manifests.RuntimePython: {"agent.py", "main.py", "app.py"},
		manifests.RuntimeNode:   {"agent.mjs", "agent.js", "agent.cjs", "agent.ts", "index.mjs", "index.js", "index.ts"},
	}
)

func (s *source) hasHandler() bool {
	return slices.Contains(usualFiles[s.runtime], s.file) && handler.MatchString(s.code)
}

// planSource takes one of the usual files, or the only one, as a script. It writes starter only where there is no code.
func (p project) planSource(plan *plan, starter string) error {
	sources := p.sources(plan.Runtime)
	if len(sources) == 0 {
		plan.Entrypoint, plan.Starter, plan.files[starter] = starter+":handler", true, starter
		return nil
	}
	usual := usualFiles[plan.Runtime]
	switch i := slices.IndexFunc(usual, func(file string) bool { return p.has(file) }); {
	case i >= 0:
		plan.Entrypoint = usual[i]
	case len(sources) == 1 && handler.MatchString(sources[0].code):
		plan.Entrypoint = sources[0].file + ":handler"
	case len(sources) == 1:
		plan.Entrypoint = sources[0].file
	default:
		return fmt.Errorf("there is code here, such as %s, but no agent or server that Souk knows: add %s, with a function handler(input) that calls yours", sources[0].file, starter)
	}
	if !strings.Contains(plan.Entrypoint, ":") {
		plan.notes = append(plan.notes, plan.Entrypoint+" has no handler, so it runs as a script: it reads the input from standard input, and may write /run/out/result.json.")
	}
	p.planNeeds(plan, frameworkOf(sources), sources)
	return nil
}

func (p project) planGo(plan *plan) {
	plan.Entrypoint, plan.files["go.mod"] = ".", "go.mod"
	top, _ := fs.Glob(p.FS, "*.go") // The pattern is valid.
	switch {
	case len(top) == 0:
		plan.Starter, plan.files["main.go"] = true, "main.go"
	case slices.ContainsFunc(top, func(file string) bool { return goMain.MatchString(p.read(file)) }):
		plan.notes = append(plan.notes, "The main package is the agent. To be kept warm, it calls agent.Serve, from github.com/soukhq/souk/sdk/go/agent.")
	default:
		plan.Entrypoint, plan.Starter, plan.files["cmd/agent/main.go"] = "./cmd/agent", !p.has("cmd/agent/main.go"), "main.go"
	}
}
