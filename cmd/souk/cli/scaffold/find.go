package scaffold

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
)

// A shape is how a project has its agent. Of several, the first here is taken.
type shape int

const (
	// declared is in a file of the framework's own, such as langgraph.json.
	declared shape = iota
	// flow is a CrewAI flow's class, which runs the project's crews.
	flow
	crewClass
	variable
	// factory is a function that returns it.
	factory
	// function takes the prompt, and does the rest itself.
	function
	// local is a variable of a function, such as main.
	local
	// call is a script's call of the framework, whose arguments are all the agent that there is.
	call
)

// A target is the agent that an adapter calls.
type target struct {
	framework *framework
	source    *source
	statement statement
	shape     shape
	file      string
	Name      string
}

func (t *target) String() string { return strings.TrimSuffix(t.file+":"+t.Name, ":") }

var (
	identifier  = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	takesPrompt = regexp.MustCompile(`^(?:user_?)?(?i:prompt|messages?|history|question|query|input|text|task|topic)\b[^,]*(?:,[^,]*=[^,]*)*,?$`)
	takesNone   = regexp.MustCompile(`^(?:[^,]*=[^,]*,?)*$`)
	givesAnswer = regexp.MustCompile(`\b(return|yield) +\S`)
	notAnAgent  = regexp.MustCompile(`\b(re|regex|torch|jinja2)\.compile\(`)
)

// agents lists all that a file has.
func (s *source) agents() (found []*target) {
	f := s.framework()
	if f == nil {
		return nil
	}
	// The second form of a call ends a chain of them, which may take several lines.
	makes := `(?:new +|await +)?(?:[\w.]+\.|(?:\(\s*)?\w+\([^=\n]*(?:=.*)?(?:\n[ \t]+\..*)*\s*\.)?(?:` + cmp.Or(f.makes, `\b\B`) + `)(?:\[.*\]|<.*>)?\(`
	assigns := compiled(`(?m)^([ \t]*)(?:export +)?(?:(?:const|let|var) +)?([A-Za-z_]\w*)(?: *:[^=\n]+= *| += *|=)` + makes)
	for _, statement := range s.statements {
		add := func(shape shape, name string) {
			found = append(found, &target{f, s, statement, shape, s.file, name})
		}
		code := notAnAgent.ReplaceAllString(statement.code, "")
		assigned, called := assigns.FindStringSubmatch(code), compiled(`(?:^|[^\w.]|\b(?:`+f.modules+`)\.)(`+cmp.Or(f.calls, `\b\B`)+`)\(`).FindStringSubmatch(code)
		returns := compiled(`\breturn +` + makes).MatchString(code)
		if assigned != nil {
			returns = returns || regexp.MustCompile(`(?m)\breturn +`+assigned[2]+`;?\s*$`).MatchString(code)
		}
		switch {
		case f.adapter == "crewai.py" && compiled(`(?m)^class +\w+\(Flow\b`).MatchString(code):
			add(flow, statement.function)
		case strings.HasPrefix(code, "@CrewBase"):
			add(crewClass, statement.function)
		case strings.HasPrefix(code, "@"), strings.HasPrefix(code, "class "): // A tool's own agent.
		case assigned != nil && assigned[1] == "":
			add(variable, assigned[2])
		case statement.function != "" && returns && takesNone.MatchString(statement.parameters):
			add(factory, statement.function)
		case (assigned != nil || called != nil) && takesPrompt.MatchString(statement.parameters) && givesAnswer.MatchString(code):
			add(function, statement.function)
		case called != nil:
			add(call, called[1])
		case assigned != nil:
			for _, each := range assigns.FindAllStringSubmatch(code, -1) {
				add(local, each[2])
			}
		}
	}
	return found
}

// choose returns nil and no error if the project uses no framework.
func (p project) choose(chosen string, sources []*source) (*target, error) {
	var used *framework
	found, err := p.declaredAgents()
	if err != nil && chosen == "" {
		return nil, err
	}
	for _, s := range sources {
		used = cmp.Or(used, s.framework())
		found = append(found, s.agents()...)
	}
	if chosen != "" {
		return p.named(chosen, found, used)
	}
	if len(found) == 0 && used != nil {
		return nil, fmt.Errorf("this project uses %s, but no file makes an agent in a way that can be seen: name it, or a function that returns it, with --agent FILE:NAME", used.name)
	}
	switch found = likeliest(found, sources); len(found) {
	case 0:
		return nil, nil
	case 1:
		return found[0], nil
	}
	return nil, fmt.Errorf("there are several agents, %v: choose one, as in --agent %s", found, found[0])
}

// declaredAgents are a crew in JSON, and the graphs of langgraph.json, where each is a path or an object that has one.
func (p project) declaredAgents() (found []*target, err error) {
	for _, file := range []string{"crew.jsonc", "crew.json"} {
		if p.has(file) {
			return []*target{{framework: adaptedBy("crewai.py"), file: file}}, nil
		}
	}
	var config struct{ Graphs map[string]any }
	_ = json.Unmarshal([]byte(p.read("langgraph.json")), &config) // Without it, the source is searched.
	for _, key := range slices.Sorted(maps.Keys(config.Graphs)) {
		entry := config.Graphs[key]
		if object, ok := entry.(map[string]any); ok {
			entry = object["path"]
		}
		graph, err := p.named(fmt.Sprint(entry), nil, adaptedBy("langgraph.py"))
		if err != nil {
			return nil, fmt.Errorf("langgraph.json: %w", err)
		}
		graph.shape = declared
		found = append(found, graph)
	}
	return found, nil
}

func (p project) named(agent string, found []*target, used *framework) (*target, error) {
	file, name, ok := strings.Cut(agent, ":")
	if !ok {
		return nil, fmt.Errorf("--agent takes FILE:NAME, such as src/graph.py:graph, not %q", agent)
	}
	file = path.Clean(strings.ReplaceAll(file, `\`, "/"))
	if runtimeOf[path.Ext(file)] == "" || !p.has(file) {
		return nil, fmt.Errorf("%s is not a Python, JavaScript or TypeScript file in this folder: name the agent with --agent FILE:NAME", file)
	}
	if i := slices.IndexFunc(found, func(t *target) bool { return t.file == file && t.Name == name }); i >= 0 {
		return found[i], nil
	}
	s := p.source(file)
	if !identifier.MatchString(name) || !regexp.MustCompile(`\b`+name+`\b`).MatchString(s.code) {
		return nil, fmt.Errorf("%s has nothing named %q: name the agent with --agent FILE:NAME", file, name)
	}
	t := &target{framework: cmp.Or(s.framework(), used), source: s, shape: variable, file: file, Name: name}
	if t.framework == nil || t.framework.runtime() != s.runtime {
		return nil, fmt.Errorf("no file like %s imports a framework that Souk has an adapter for: leave out --agent, and call %s from the handler", file, name)
	}
	if i := slices.IndexFunc(s.statements, func(each statement) bool { return each.function == name }); i >= 0 {
		if t.statement, t.shape = s.statements[i], factory; takesPrompt.MatchString(t.statement.parameters) {
			t.shape = function
		}
	}
	return t, nil
}

// likeliest narrows found down by each rule in turn that leaves any.
func likeliest(found []*target, sources []*source) []*target {
	all := slices.Clone(found)
	for _, rule := range []func(*target) bool{
		func(t *target) bool { return t.shape == declared },
		func(t *target) bool { return !t.isPartOf(all, sources) },
		func(t *target) bool {
			return !slices.ContainsFunc(found, func(other *target) bool { return other.shape < t.shape })
		},
		func(t *target) bool { return t.Name == "root_agent" },
		func(t *target) bool { return strings.Contains(t.statement.code, "Crew(") },
		// Of one script's calls, the first is taken.
		func(t *target) bool { return t == found[0] || t.shape != call || t.file != found[0].file },
	} {
		if kept := slices.DeleteFunc(slices.Clone(found), func(t *target) bool { return !rule(t) }); len(kept) > 0 && len(found) > 1 {
			found = kept
		}
	}
	return found
}

// isPartOf reports whether another agent hands off to t, or has it as a tool or a node.
func (t *target) isPartOf(all []*target, sources []*source) bool {
	if t.shape != variable && t.shape != local {
		return false
	}
	inList := regexp.MustCompile(`(?:\w *[=:] *[\[{][^\]}]*|add_node\([^)]*|\bagent *= *)\b` + t.Name + `\b *[^=: (]|\b` + t.Name + `\.as_tool\(`)
	inTool := regexp.MustCompile(`^@(?s:.*?)\bdef (?s:.*)\b` + t.Name + `\b`)
	return slices.ContainsFunc(all, func(other *target) bool {
		return (other.file != t.file || other.Name != t.Name) && (other.shape == variable || other.shape == local) && inList.MatchString(other.statement.code)
	}) || slices.ContainsFunc(sources, func(s *source) bool {
		return slices.ContainsFunc(s.statements, func(each statement) bool {
			return inTool.MatchString(each.code) || strings.Contains(each.code, "add_node(") && inList.MatchString(each.code)
		})
	})
}
