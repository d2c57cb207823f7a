package scaffold

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/soukhq/souk/manifests"
)

// An adapter is the entrypoint that calls a target. Its templates read its exported fields and methods.
type adapter struct {
	*target
	// Module is the file as it is imported. In Python, Root must be on the path, unless it is empty.
	Module, Root string
	// Script means that a plain import would not give the agent, or would run it.
	Script bool
	// Packages are the framework's, which a Node adapter imports itself so that a snapshot holds them.
	Packages []string
	// Beside is a file to load too.
	Beside string
	// Interrupts means that a graph stops to ask.
	Interrupts bool
}

func (a *adapter) Runs() string { return strings.ReplaceAll(a.framework.runs, "NAME", a.Name) }

func (a *adapter) IsCall() bool { return a.shape == call }

// IsData means that the agent is described in a file that is not code.
func (a *adapter) IsData() bool { return a.source == nil }

// Made is an expression for the agent, given what was imported as source.
func (a *adapter) Made() string {
	switch {
	case a.statement.function == "" || a.shape == local || a.shape == call:
		return "source"
	case a.shape == crewClass:
		return "source().crew()"
	case a.source.runtime == manifests.RuntimeNode:
		return "await source()"
	}
	made := "source()"
	if strings.HasPrefix(a.statement.parameters, "config") { // As LangGraph's server calls it.
		made = "source({})"
	}
	if a.IsAsync() {
		return "asyncio.run(" + made + ")"
	}
	return made
}

func (a *adapter) IsAsync() bool {
	return a.shape < function && strings.HasPrefix(a.statement.code, "async ")
}

func (a *adapter) TakesMessages() bool {
	return regexp.MustCompile(`^(messages|history)\b`).MatchString(a.statement.parameters)
}

// lazyModules are what a framework imports for a provider only once it calls it.
var lazyModules = map[string]string{
	"langgraph.py openai": "langchain_openai", "langgraph.py anthropic": "langchain_anthropic", "langgraph.py gemini": "langchain_google_genai",
	"crewai.py openai": "crewai.llms.providers.openai.completion", "crewai.py anthropic": "crewai.llms.providers.anthropic.completion",
}

// Lazy lists those that the adapter should import itself.
func (p *plan) Lazy() (modules []string) {
	for _, provider := range p.Providers {
		if module := lazyModules[p.Adapted.framework.adapter+" "+provider]; module != "" {
			modules = append(modules, module)
		}
	}
	return modules
}

func (p project) planAdapter(plan *plan, t *target, sources []*source) error {
	a, extension := &adapter{target: t, Module: t.file}, path.Ext(t.framework.adapter)
	all := joined(sources)
	switch {
	case t.source == nil:
	case extension == ".py":
		if err := p.locate(a); err != nil {
			return err
		}
		a.Interrupts = regexp.MustCompile(`\binterrupt(\(|_on\b)`).MatchString(all)
	default:
		a.Module = "./" + t.file
		a.Script = !strings.HasPrefix(t.statement.code, "export ") || strings.HasPrefix(t.statement.code, "export default")
		for _, match := range t.framework.imports().FindAllStringSubmatch(all, -1) {
			a.Packages = append(a.Packages, match[1])
		}
		a.Packages = slices.Compact(slices.Sorted(slices.Values(a.Packages)))
		if i := slices.IndexFunc(sources, func(s *source) bool { return strings.Contains(s.code, "new Mastra(") }); i >= 0 && sources[i].file != t.file {
			a.Beside = "./" + sources[i].file
		}
	}
	if t.shape >= local || t.source != nil && t.source.triesOut(a.Runs()) {
		a.Script = true
		plan.notes = append(plan.notes, t.file+" tries its agent out. The adapter loads it up to there, and runs the agent on each run's input instead.")
	}

	file := "souk_adapter" + extension
	if p.has(file) {
		plan.notes = append(plan.notes, file+" was there already, and is used as it is.")
	}
	plan.Adapted, plan.Runtime, plan.Entrypoint = a, t.framework.runtime(), file+":handler"
	plan.files[file], plan.files["souk_support"+extension] = t.framework.adapter, "souk_support"+extension
	if t.shape == function {
		plan.files[file] = "function" + extension
	}
	p.planNeeds(plan, t.framework, sources)
	p.planSelftest(plan, all)
	return nil
}

// planSelftest has the build run the adapter once, so that a broken one is not published.
func (p project) planSelftest(plan *plan, code string) {
	plan.Input, plan.Reply = map[string]string{"prompt": "Hello"}, "{sample: Hello}"
	if strings.Contains(plan.Adapted.statement.code, "CodeAgent(") {
		plan.Reply = `"<code>final_answer('Hello')</code>"`
	}
	if plan.Adapted.framework.adapter != "crewai.py" || plan.Adapted.IsData() {
		return
	}
	placeholders := map[string]string{}
	for _, match := range regexp.MustCompile(`\{([A-Za-z_]\w*)\}`).FindAllStringSubmatch(p.configuration()+formatted.ReplaceAllString(code, ""), -1) {
		placeholders[match[1]] = "Hello"
	}
	if len(placeholders) > 1 {
		plan.Input = placeholders
		plan.notes = append(plan.notes, "The crew's inputs are "+strings.Join(slices.Sorted(maps.Keys(placeholders)), ", ")+".")
	}
}

// formatted matches a Python f-string, whose braces are no crew's placeholders.
var formatted = regexp.MustCompile(`\bf(?:` + quoted + `)`)

// locate works out how a Python adapter imports its target.
func (p project) locate(a *adapter) error {
	root, names := path.Dir(a.file), []string{strings.TrimSuffix(path.Base(a.file), ".py")}
	// A folder is a package, even without __init__.py, if its files import each other as one.
	for relative := regexp.MustCompile(`(?m)^from +\.`).MatchString(a.source.code); root != "." && (relative || p.has(root+"/__init__.py")); relative = false {
		root, names = path.Dir(root), slices.Insert(names, 0, path.Base(root))
	}
	if len(names) > 1 && names[len(names)-1] == "__init__" {
		names = names[:len(names)-1]
	}
	if a.Module = strings.Join(names, "."); slices.ContainsFunc(names, func(name string) bool { return !identifier.MatchString(name) }) {
		return fmt.Errorf("%s cannot be imported, as %s is no Python name: rename it with only letters, digits and underscores", a.file, a.Module)
	}
	if root != "." && root != "src" { // Those two are on the path anyway.
		a.Root = root
	}
	return nil
}

func joined(sources []*source) string {
	var all strings.Builder
	for _, s := range sources {
		all.WriteString(s.text + "\n")
	}
	return all.String()
}
