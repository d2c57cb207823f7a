package scaffold

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/soukhq/souk/manifests"
)

var (
	agentCore = regexp.MustCompile(`(?m)^(?:const +)?\w+ *= *(?:new +)?BedrockAgentCoreApp\(`)
	webApp    = regexp.MustCompile(`(?m)^(?:export +)?(?:const +)?(\w+) *(?::[^=\n]+)?= *(?:FastAPI|Starlette|Flask|Quart|express)\(`)
	listens   = regexp.MustCompile(`\.listen\(`)
	port      = regexp.MustCompile(`(?i)(?:\bport\b[^\n\d]{0,40}|\.listen\(\s*)(\d{2,5})\b`)
	promising = regexp.MustCompile(`invo|chat|agent|run|ask|query|generate`)
	healthy   = regexp.MustCompile(`\.(?:get|route)\(\s*["'](/(?:ping|health\w*|ready\w*))["']`)
)

// planServer reports whether the project is an HTTP server that takes a POST, and so needs no adapter.
func (p project) planServer(plan *plan, sources []*source) bool {
	for _, s := range sources {
		if plan.Serve = s.serving(plan); plan.Serve == nil {
			continue
		}
		plan.Runtime = s.runtime
		plan.notes = append(plan.notes, s.file+" is a server. Each run posts its input to "+plan.Serve.Path+": change serve.path for another route.")
		p.planNeeds(plan, frameworkOf(sources), sources)
		return true
	}
	return false
}

// serving sets the plan's entrypoint if s is a server.
func (s *source) serving(plan *plan) *manifests.Serve {
	if serve := s.servingA2A(plan); serve != nil {
		return serve
	}
	serve := manifests.DefaultServe()
	if agentCore.MatchString(s.code) {
		plan.Entrypoint, serve.Path, serve.Ready = s.file, "/invocations", "/ping"
		return &serve
	}
	app := webApp.FindStringSubmatch(s.code)
	if app == nil {
		return nil
	}
	var paths []string
	for _, match := range regexp.MustCompile(`\b`+app[1]+`\.(?:post\(\s*["'](/[\w/.-]*)["']|route\(\s*["'](/[\w/.-]*)["'][^)]*POST)`).FindAllStringSubmatch(s.text, -1) {
		paths = append(paths, match[1]+match[2])
	}
	if len(paths) == 0 {
		return nil
	}
	serve.Path = paths[max(0, slices.IndexFunc(paths, promising.MatchString))]
	if match := healthy.FindStringSubmatch(s.text); match != nil {
		serve.Ready = match[1]
	}
	switch {
	case s.runtime == manifests.RuntimeNode && listens.MatchString(s.code):
		plan.Entrypoint = s.file
		if match := port.FindStringSubmatch(s.text); match != nil {
			serve.Port, _ = strconv.Atoi(match[1]) // They are digits.
		}
	case s.runtime == manifests.RuntimeNode && !strings.HasPrefix(app[0], "export"):
		plan.Entrypoint = s.file + ":default"
	default:
		plan.Entrypoint = s.file + ":" + app[1]
	}
	return &serve
}
