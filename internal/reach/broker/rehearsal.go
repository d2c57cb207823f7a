package broker

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"slices"

	"github.com/soukhq/souk/internal/reach/broker/inference"
	"github.com/soukhq/souk/internal/run"
)

// A Rehearsal is a publisher's own trial of one listing, in which canned replies stand in for some upstreams.
type Rehearsal struct {
	// Scopes are the listing's, and Keyed those of them for which the publisher gave a credential.
	Scopes, Keyed []string
	// Own are the names of the listing's connections. Keyed has those too.
	Own []string
	// Fallback answers for the upstreams that are not configured, and Forced even for those that are.
	Fallback, Forced Canned
}

// publicModels are where a key for the scope model:NAME is of use, unless the configuration says otherwise.
var publicModels = map[string]string{
	inference.OpenAI: "https://api.openai.com/v1", inference.Anthropic: "https://api.anthropic.com", inference.Gemini: "https://" + geminiHost,
}

// NewRehearsal is New for `souk run`.
func NewRehearsal(config Config, options Options, r Rehearsal) (*Broker, error) {
	config = config.withPublic(r.Keyed)
	canned := Canned{
		Scopes: r.Scopes,
		Tools:  overlay(r.Fallback.Tools, r.Forced.Tools), Connections: overlay(r.Fallback.Connections, r.Forced.Connections),
		Models: overlay(r.Fallback.Models, r.Forced.Models),
	}
	standIns := config.forSelftest(canned)
	// A reply for a style of API covers every provider of that style.
	forcedModels := map[string]json.RawMessage{}
	for name, m := range config.Models {
		if forcedModels[name] = r.Forced.Models[name]; forcedModels[name] == nil {
			forcedModels[name] = r.Forced.Models[cmp.Or(m.API, name)]
		}
	}
	route := &partlyCanned{canned: &cannedUpstream{Canned: canned, turns: map[string]int{}}, names: map[string][]string{
		run.ToolCall:       standIn(config.Tools, standIns.Tools, r.Forced.Tools),
		run.ConnectionCall: standIn(config.Connections, standIns.Connections, r.Forced.Connections),
		run.ModelCall:      standIn(config.Models, standIns.Models, forcedModels),
	}}
	for _, name := range r.Own {
		if !slices.Contains(r.Keyed, name) || r.Forced.Connections[name] != nil {
			route.names[run.ConnectionCall] = append(route.names[run.ConnectionCall], name)
		}
	}
	b, err := New(config, options)
	if err != nil {
		return nil, err
	}
	route.real = b.client.Transport
	b.client, b.rehearsing, b.listings = newClient(route), true, overlay(r.Fallback.Listings, r.Forced.Listings)
	return b, nil
}

// withPublic returns a copy that also has the well-known upstreams of these scopes.
func (c Config) withPublic(scopes []string) Config {
	models := map[string]Model{}
	for name, url := range publicModels {
		if slices.Contains(scopes, "model:"+name) {
			models[name] = Model{URL: url, WebSearch: &WebSearch{}}
		}
	}
	for _, configured := range c.Models {
		maps.DeleteFunc(models, func(name string, _ Model) bool { return configured.Scope == "model:"+name })
	}
	c.Tools, c.Connections, c.Models = overlay(nil, c.Tools), overlay(c.connectionsFor(scopes), c.Connections), overlay(models, c.Models)
	return c
}

// standIn adds to configured the stand-ins for what it lacks or is forced, and returns their names.
func standIn[T any](configured, standIns map[string]T, forced map[string]json.RawMessage) (names []string) {
	for name, replacement := range standIns {
		if _, real := configured[name]; !real || forced[name] != nil {
			configured[name], names = replacement, append(names, name)
		}
	}
	return names
}

func overlay[T any](under, over map[string]T) map[string]T {
	both := map[string]T{}
	maps.Copy(both, under)
	maps.Copy(both, over)
	return both
}

// partlyCanned sends each call to its upstream or to the canned replies.
type partlyCanned struct {
	real, canned http.RoundTripper
	names        map[string][]string
}

func (p *partlyCanned) RoundTrip(req *http.Request) (*http.Response, error) {
	if x, ok := req.Context().Value(exchangeKey{}).(*exchange); ok && slices.Contains(p.names[x.call.Kind], x.call.Tool) {
		return p.canned.RoundTrip(req)
	}
	return p.real.RoundTrip(req)
}
