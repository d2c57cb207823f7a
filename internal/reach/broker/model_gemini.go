package broker

import (
	"net/http"
	"slices"
	"strings"

	"github.com/soukhq/souk/internal/reach/broker/inference"
	"github.com/soukhq/souk/internal/reach/hostname"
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
		if named, _ := hostname.Canonical(strings.TrimSuffix(r.Host, ":443")); named != geminiHost {
			return refuse(ReasonHostMismatch, "This connection is to %s, and the request names another host.", geminiHost)
		}
		return s.serveModel(w, r, x)
	})
}
