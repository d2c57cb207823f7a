package scaffold

import (
	"cmp"
	"regexp"
	"strconv"

	"github.com/soukhq/souk/manifests"
)

var (
	// a2aRoute is where each of the official SDKs is given its JSON-RPC route.
	a2aRoute = regexp.MustCompile(`\bcreate_jsonrpc_routes\((?:[^()]*?["'](/[\w/.-]*)["'])?|\.use\(\s*(?:["'](/[\w/.-]*)["']\s*,\s*)?jsonRpcHandler\(`)
	runsApp  = regexp.MustCompile(`\buvicorn\.(?:run|Config)\(|\.listen\(`)
	// listenPort is a port that is given where the server starts.
	listenPort = regexp.MustCompile(`(?:\buvicorn\.(?:run|Config)\([^\n]*?\bport\b|\.listen\()[^\n\d]{0,40}(\d{2,5})\b`)
)

// servingA2A sets the plan's entrypoint if s is an A2A server.
func (s *source) servingA2A(plan *plan) *manifests.Serve {
	route, app := a2aRoute.FindStringSubmatch(s.text), webApp.FindStringSubmatch(s.code)
	if route == nil {
		return nil
	}
	serve := manifests.DefaultServe()
	serve.Protocol, serve.Path = manifests.ProtocolA2A, cmp.Or(route[1], route[2], serve.Path)
	switch {
	case app != nil && s.runtime == manifests.RuntimePython:
		plan.Entrypoint = s.file + ":" + app[1]
	case runsApp.MatchString(s.code):
		plan.Entrypoint = s.file
		for _, pattern := range []*regexp.Regexp{port, listenPort} {
			if match := pattern.FindStringSubmatch(s.text); match != nil {
				serve.Port, _ = strconv.Atoi(match[1]) // They are digits.
			}
		}
	default:
		return nil
	}
	return &serve
}
