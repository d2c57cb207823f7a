package broker

import (
	"net/http"
	"slices"

	"github.com/soukhq/souk/internal/reach/broker/inference"
	"github.com/soukhq/souk/internal/run"
)

// geminiHost is served as the broker's own /gemini is, since some clients take no base URL from the environment.
const geminiHost = "generativelanguage.googleapis.com"

func (s *Session) servesGemini(host string) bool {
	return host == geminiHost && s.broker.authority != nil && !s.connects(host) &&
		slices.ContainsFunc(s.broker.providers, func(p *provider) bool { return p.API == inference.Gemini && s.granted(p.Scope) })
}

func (s *Session) serveGeminiHost(w http.ResponseWriter, r *http.Request) {
	call := run.Call{Kind: run.ModelCall, Tool: inference.Gemini, Method: r.Method, Path: inference.BasePath(inference.Gemini) + r.URL.EscapedPath()}
	s.serve(w, r, call, func(w http.ResponseWriter, r *http.Request, x *exchange) *refusal {
		if refused := checkHost(r, geminiHost); refused != nil {
			return refused
		}
		return s.serveModel(w, r, x)
	})
}
