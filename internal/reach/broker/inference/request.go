package inference

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"

	"github.com/soukhq/souk/internal/reach/broker/strictjson"
)

const (
	maxChoices = 128
	maxCount   = 1 << 40
	// leastOutput is the shortest reply worth asking for, and the least cap that the Responses API takes.
	leastOutput = 16
	// leastThinking is the smallest budget for thinking that Anthropic takes. The cap must be above it.
	leastThinking = 1024
)

// Request is an agent's request for inference.
type Request struct {
	Route  *Route
	Model  string
	Stream bool
	// Previous is the stored response that this request continues, if any.
	Previous string
	// Compared is the earlier reply whose prompt the provider is to compare with this one, if any.
	Compared string
	// MaxSearches caps the provider's searches of the web. It is zero if the request asks for none, and may be lowered.
	MaxSearches int64
	// LikelyInput estimates the input's tokens. MostInput bounds them.
	LikelyInput int64
	// Choices is how many replies are asked for: zero for embeddings, counts, a compaction, and a request that only fills a cache.
	Choices int64
	// MaxOutput is the agent's cap on each reply, or zero.
	MaxOutput int64

	body   []byte
	fields map[string]any
	prompt prompt
	// shared means that it goes under a key that other tenants use too.
	shared bool
}

// Parse reads a request's body. Check must pass before it is sent.
func (e *Endpoint) Parse(body []byte) (*Request, error) {
	if e.API != Gemini {
		return e.Route.Parse(body)
	}
	if _, err := strictjson.Object(body, strictjson.Refuse); err != nil {
		return nil, fmt.Errorf("the body must be a JSON object: %w", err)
	}
	return e.parseGemini(body)
}

// Parse is Endpoint.Parse for a route whose path says nothing more.
func (r *Route) Parse(body []byte) (*Request, error) {
	fields, err := strictjson.Object(body, strictjson.Refuse)
	if err != nil {
		return nil, fmt.Errorf("the body must be a JSON object: %w", err)
	}
	req := &Request{Route: r, body: body, fields: fields, prompt: measure(fields)}
	req.LikelyInput = req.prompt.likely()
	cacheOptions, _ := fields["prompt_cache_options"].(map[string]any)
	compared := "comparison_response_id"
	if r.API == Anthropic {
		cacheOptions, _ = fields["diagnostics"].(map[string]any)
		compared = "previous_message_id"
	}
	err = errors.Join(read(fields, "model", &req.Model), read(fields, "stream", &req.Stream),
		read(fields, "previous_response_id", &req.Previous), read(cacheOptions, compared, &req.Compared))
	if err != nil {
		return nil, err
	}
	if req.Model == "" {
		return nil, errors.New("model is required")
	}
	if r.outputCaps == nil || r == messages && fields["max_tokens"] == json.Number("0") {
		return req, nil
	}
	for _, name := range r.outputCaps {
		limit, err := count(fields, name, maxCount)
		if err != nil {
			return nil, err
		}
		req.MaxOutput = max(req.MaxOutput, limit)
	}
	if req.Choices, err = count(fields, "n", maxChoices); err != nil {
		return nil, err
	}
	req.Choices = max(req.Choices, 1)
	req.MaxSearches, err = req.askedSearches()
	return req, err
}

// LeastOutput is the lowest cap on each reply under which the request is worth sending.
func (r *Request) LeastOutput() int64 {
	if _, budget := r.thinking(); budget > 0 {
		return leastThinking + leastOutput
	}
	return leastOutput
}

// thinking returns a copy of Anthropic's settings for thinking, and their budget, or zero.
func (r *Request) thinking() (settings map[string]any, budget int64) {
	if r.Route == messages {
		settings, _ = r.fields["thinking"].(map[string]any)
		budget, _ = count(settings, "budget_tokens", maxCount) // The provider refuses a bad one.
	}
	return maps.Clone(settings), budget
}

// read insists on the type, because a lenient provider could take "true" or 1 as true where we did not.
func read[T any](fields map[string]any, name string, into *T) error {
	value, ok := fields[name].(T)
	if !ok && fields[name] != nil {
		return fmt.Errorf("%s must be a %T", name, value)
	}
	*into = value
	return nil
}

func count(fields map[string]any, name string, most int64) (int64, error) {
	if fields[name] == nil {
		return 0, nil
	}
	number, _ := fields[name].(json.Number)
	value, err := number.Int64()
	if err != nil || value < 1 || value > most {
		return 0, fmt.Errorf("%s must be a whole number from 1 to %d", name, most)
	}
	return value, nil
}

// hidesUsage reports whether the stream will end with a chunk that only the broker asked for. It has
// no choices, which breaks agents that do not expect it.
func (r *Request) hidesUsage() bool {
	asked, _ := r.streamOption("include_usage")
	return r.Route == chat && !asked
}

func (r *Request) streamOption(name string) (value, set bool) {
	options, _ := r.fields["stream_options"].(map[string]any)
	value, set = options[name].(bool)
	return value, set
}

// speaks reports whether the reply may be a sound, to which a later request can refer.
func (r *Request) speaks() bool { return r.fields["audio"] != nil }
