package broker

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/soukhq/souk/internal/reach/broker/inference"
	"github.com/soukhq/souk/internal/reach/egress/addr"
	"github.com/soukhq/souk/internal/reach/verdict"
	"github.com/soukhq/souk/manifests"
)

// GuestEnv is the environment that a listing needs before its imports. It holds no
// secret and nothing of any one run.
//
// An image outlives the configuration that it was built under. So the model URLs name a style of API
// rather than a provider, and a shipped connection has its placeholders even before it is turned on.
func (c Config) GuestEnv(manifest *manifests.Manifest) map[string]string {
	env, scopes := verdict.Quiet(), manifest.Scopes
	env["IS_SANDBOX"] = "1" // An agent is root in its guest, where Claude Code otherwise refuses to act unasked.
	connections := c.connectionsFor(scopes)
	for _, name := range slices.Sorted(maps.Keys(connections)) {
		maps.Copy(env, connections[name].Env)
	}
	maps.Copy(env, map[string]string{
		"OPENAI_BASE_URL":    addr.BrokerURL + inference.BasePath(inference.OpenAI),
		"OPENAI_API_KEY":     "sk-souk-placeholder",
		"ANTHROPIC_BASE_URL": addr.BrokerURL + inference.BasePath(inference.Anthropic),
		"ANTHROPIC_API_KEY":  "sk-ant-souk-placeholder",
	})
	// These only where they are of use, since they would turn away a client that has another way to Gemini.
	if slices.Contains(c.APIs(scopes), inference.Gemini) {
		url, key := addr.BrokerURL+inference.BasePath(inference.Gemini), placeholder("AIza", 35)
		maps.Copy(env, map[string]string{"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_BASE": url, "GEMINI_API_KEY": key, "GOOGLE_GENERATIVE_AI_API_KEY": key})
	}
	for _, own := range manifest.Connections {
		if own.Env != "" {
			env[own.Env] = placeholder("souk-", 32)
		}
		// A client with the listing's own key must go to its own host.
		if own.Env == "OPENAI_API_KEY" || own.Env == "ANTHROPIC_API_KEY" {
			delete(env, strings.TrimSuffix(own.Env, "API_KEY")+"BASE_URL")
		}
	}
	return env
}

// APIs lists the styles of model API that scopes give an agent.
func (c Config) APIs(scopes []string) []string {
	apis := []string{}
	for name, m := range c.forSelftest(Canned{}).Models {
		if slices.Contains(scopes, cmp.Or(m.Scope, "model:"+name)) {
			apis = append(apis, cmp.Or(m.API, name))
		}
	}
	slices.Sort(apis)
	return slices.Compact(apis)
}
