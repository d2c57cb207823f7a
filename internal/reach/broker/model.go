package broker

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/soukhq/souk/internal/reach/broker/inference"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

const (
	// A reply that broke off is taken to have had ordinaryReply tokens, and fastestReply more for each second, up to its cap.
	ordinaryReply, fastestReply = 16_384, 500
	// worthCounting is how much a count must stand to free, for the provider to be asked for one.
	worthCounting = 2000
)

// modelCall is an exchange with a provider of inference.
type modelCall struct {
	*exchange
	incoming *http.Request
	provider *provider
	request  *inference.Request
	// history is the tokens of the stored response that the request continues.
	history int64
	// recalled is what the call has of the session's.
	recalled int64
	// funded means that the call is the operator's to pay for, and so is charged to the tenant by the tariff.
	funded  bool
	tariff  tariff
	dialect dialect
	// counted means that the provider has counted the input, and reached that it may have worked on the call.
	counted, reached bool
	// searches is what the call holds of the run's tool calls.
	searches int64
}

func endpointOf(call run.Call) *inference.Endpoint {
	path, _ := url.PathUnescape(call.Path) // The server escaped it.
	return inference.Find(path)
}

func (s *Session) serveModel(w http.ResponseWriter, r *http.Request, x *exchange) *refusal {
	if r.Method == http.MethodHead { // Claude Code warms its connection so at each start. Nothing is sent or recorded.
		return nil
	}
	route := endpointOf(x.call)
	if route == nil || r.Method != http.MethodPost {
		return refuse(ReasonRouteNotAllowed, "Only inference is passed on: chat completions, responses, messages, generateContent, embeddings, and counts of tokens.")
	}
	body, refused := readBody(r, x.bounds.request)
	if refused != nil {
		return refused
	}
	request, err := route.Parse(body)
	if err != nil {
		return refuse(ReasonInvalidRequest, "%v", err)
	}
	if route.API == inference.Gemini && request.Stream && r.URL.Query().Get("alt") != "sse" {
		return refuse(ReasonInvalidRequest, "A stream is passed on only as server-sent events: add ?alt=sse.")
	}
	c := &modelCall{exchange: x, incoming: r}
	defer func() { s.recalled.Release(c.recalled) }()
	if refused := c.prepare(request); refused != nil {
		return refused
	}
	if refused := c.holdSearches(); refused != nil {
		return refused
	}
	var used inference.Tokens
	defer func() { c.settleSearches(used) }()
	held, refused := c.reserve(body)
	if refused != nil {
		return refused
	}
	defer func() { c.settle(held, used) }()

	meter, started := c.request.NewMeter(&s.replies), time.Now()
	resp, err := c.sendRequest(held.demand)
	if err != nil {
		if c.reached {
			used = meter.Tokens(c.guess(held.demand, time.Since(started)))
		}
		return x.failure(err)
	}
	defer resp.Body.Close()
	copyBody := meter.Copy
	if strings.HasPrefix(resp.Header.Get("Content-Type"), "text/event-stream") {
		copyBody = meter.CopyEvents
	}
	refused = x.stream(w, resp, modelResponseHeaders, copyBody)
	if resp.StatusCode/100 == 2 {
		used = meter.Tokens(c.guess(held.demand, time.Since(started)))
	}
	return refused
}

// prepare finds the provider, whose key is used and at what price, and makes every check on the request.
func (c *modelCall) prepare(request *inference.Request) (refused *refusal) {
	s := c.session
	if c.provider, refused = s.findProvider(request, &c.call); refused != nil {
		return refused
	}
	p := c.provider
	if refused := c.check(request); refused != nil {
		return refused
	}
	publishers := slices.Contains(s.run.PublisherScopes, p.Scope)
	operatorKey := p.key
	if publishers { // Its tenants agreed to a listing whose publisher pays.
		operatorKey = ""
	}
	if !p.Auth.None {
		if refused := c.findCredential([]string{p.Scope}, operatorKey); refused != nil {
			return refused
		}
	}
	operators := p.Auth.None || c.credential == operatorKey
	c.funded = operators && s.run.Fund != nil && !c.offline() && !request.Route.Counts
	if c.tariff, refused = p.tariff(request, c.incoming.Header["Anthropic-Beta"], c.funded); refused != nil {
		return refused
	}
	return c.resolve(request, operators || publishers || s.run.ForUser)
}

// resolve waits for room in memory, if the request grows by what it refers to.
func (c *modelCall) resolve(request *inference.Request, shared bool) *refusal {
	s := c.session
	var err error
	c.request, c.history, err = s.replies.Resolve(request, shared, 0)
	if growth, grows := errors.AsType[inference.GrowthError](err); grows {
		if growth > inference.MaxRemembered || s.recalled.Acquire(c.incoming.Context(), int64(growth)) != nil {
			return refuse(ReasonRequestTooLarge, "The earlier items that a request refers to can be at most %d MiB.", inference.MaxRemembered>>20)
		}
		c.recalled = int64(growth)
		c.request, c.history, err = s.replies.Resolve(request, shared, c.recalled)
	}
	if err != nil {
		return refuse(ReasonFeatureNotAllowed, "%v", err)
	}
	c.dialect = c.recallDialect()
	return nil
}

// findProvider returns the first provider, by name, that the run may use and that offers the model.
func (s *Session) findProvider(request *inference.Request, call *run.Call) (*provider, *refusal) {
	refused := refuse(ReasonNotConfigured, "The operator has configured no %s-style model provider.", request.Route.API)
	for _, p := range s.broker.providers {
		switch {
		case p.API != request.Route.API:
		case s.granted(p.Scope):
			call.Tool, call.Scope = p.name, p.Scope
			if inference.Allows(p.Allow, request.Model) {
				return p, nil
			}
			refused = refuse(ReasonModelNotAllowed, "The operator does not allow the model %.128q.", request.Model)
		case call.Scope == "":
			call.Tool, call.Scope = p.name, p.Scope
			refused = scopeNotDeclared(p.Scope)
		}
	}
	return nil, refused
}

// A reservation is a demand that is held against the run's budget and, if need be, its tenant's funds.
type reservation struct {
	demand
	tokens int64
	shared run.Budget
	funds  wire.Hold
}

// reserve holds the most that the call could cost, and admits it.
func (c *modelCall) reserve(body []byte) (reservation, *refusal) {
	p, request := c.provider, c.request
	admit := func() *refusal { return c.admit([]string{p.Scope}, p.Auth, body) }
	if request.Route.Counts { // It costs nothing, but is of no use to a run that could not go on to send it.
		if c.session.tokens.spent() {
			return reservation{}, refuse(ReasonBudgetExhausted, "The run has no model tokens left (limits.model_tokens).")
		}
		return reservation{}, admit()
	}
	wanted := demand{request: request, input: c.history + request.MostInput(p.MaxInputTokens), summary: p.MaxOutputTokens}
	if wanted.reply = cmp.Or(request.MaxOutput, p.MaxOutputTokens); request.MaxOutput == 0 && c.dialect.longest > 0 && c.dialect.longest < 2*wanted.reply {
		wanted.reply = c.dialect.longest
	}
	likely := wanted
	likely.input = c.history + request.LikelyInput

	// A bound that rests on MaxInputTokens is only what the operator believes of the models, so it is never tried first.
	if loose := wanted.input-likely.input > worthCounting; !loose || wanted.input < p.MaxInputTokens {
		held, refused := c.hold(wanted)
		switch {
		case refused == nil && (held.reply == wanted.reply || !loose):
			if refused = admit(); refused != nil {
				c.settle(held, inference.Tokens{})
			}
			return held, refused
		case refused == nil:
			c.settle(held, inference.Tokens{})
		case !loose || refused.reason == ReasonUnavailable:
			return held, refused
		}
	}

	// A count sends the input too, so it is only for a call that is likely to fit, and is on record.
	likely.reply = min(likely.reply, request.LeastOutput())
	held, refused := c.hold(likely)
	if refused != nil {
		return held, refused
	}
	c.settle(held, inference.Tokens{})
	if refused := admit(); refused != nil {
		return held, refused
	}
	if most, ok := c.countInput(); ok {
		wanted.input, c.counted = most, true
	}
	return c.hold(wanted)
}

func (c *modelCall) holdExactly(d demand) (held reservation, refused *refusal) {
	ctx := c.incoming.Context()
	if held.demand, refused = c.session.tokens.reserve(ctx, d); refused != nil {
		return held, refused
	}
	held.tokens = held.worst().Total()
	if held.demand, held.shared, refused = c.session.tree.holdTokens(ctx, held.demand); refused == nil && c.funded {
		held.demand, held.funds, refused = c.fund(ctx, held.demand)
	}
	if refused != nil {
		c.session.tree.settle(held.shared, run.Budget{})
		c.session.tokens.settle(held.tokens, 0)
	}
	return held, refused
}

func (c *modelCall) settle(held reservation, used inference.Tokens) {
	if c.outcome.Tokens = cmp.Or(c.recordedTokens, used.Total()); c.outcome.Tokens > held.tokens && !c.offline() {
		c.session.broker.logger.Warn("a model call cost more than its bound: the provider ignored the cap, or reads more than max_input_tokens",
			"run", c.session.run.ID, "provider", c.provider.name, "tokens", c.outcome.Tokens, "bound", held.tokens)
	}
	if c.funded {
		c.session.pay(held.funds, c.tariff.cost(used))
	}
	c.session.tree.settle(held.shared, run.Budget{Tokens: c.outcome.Tokens})
	c.session.tokens.settle(held.tokens, c.outcome.Tokens)
}

// guess is the charge for a call whose provider gave no count. It errs high, so that breaking one off does not pay.
func (c *modelCall) guess(d demand, elapsed time.Duration) inference.Tokens {
	input := d.input
	if !c.counted && !c.request.Opaque() {
		input = min(input, c.history+c.request.LikelyInput)
	}
	written := ordinaryReply + int64(elapsed.Seconds()*fastestReply)
	guess := inference.Tokens{Input: input, Output: c.request.Choices * min(d.reply, written), Searches: c.request.MaxSearches}
	if guess.Searches > 0 {
		guess.Input = c.request.Worst(input, 0, 0).Input
	}
	if c.request.Summarizes() {
		guess.Output = max(guess.Output, min(d.summary, written))
	}
	return guess
}
