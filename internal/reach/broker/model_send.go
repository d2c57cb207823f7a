package broker

import (
	"bytes"
	"cmp"
	"io"
	"net/http"
	"net/http/httptrace"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/soukhq/souk/internal/reach/broker/inference"
	"github.com/soukhq/souk/internal/run"
)

// Other headers could choose the key's organization or project, or reveal the operator's.
var (
	modelRequestHeaders  = []string{"Accept", "Anthropic-Version", "Anthropic-Beta", "User-Agent"}
	modelResponseHeaders = []string{"Content-Type", "Retry-After", "Retry-After-Ms", "Request-Id", "X-Request-Id", "X-Should-Retry"}
)

// A dialect is what a provider has shown of one model. Servers that speak OpenAI's API differ in the
// fields that they take, and nothing but their refusals tells them apart.
type dialect struct {
	// omit lists the broker's own fields that it refuses.
	omit []string
	// longest, if known, is more than the model writes with no cap.
	longest int64
}

// maxDialects bounds what a provider that answers to any model's name costs in memory.
const maxDialects = 1024

type dialects struct {
	mu      sync.Mutex
	byModel map[string]dialect
}

func (c *modelCall) dialectKey() string {
	return c.request.Route.Path + " " + clip(c.request.Model, maxRecordedTag)
}

func (c *modelCall) recallDialect() dialect {
	p := c.provider
	p.dialects.mu.Lock()
	defer p.dialects.mu.Unlock()
	known, found := p.dialects.byModel[c.dialectKey()]
	if host := "." + p.base.Hostname(); !found && (strings.HasSuffix(host, ".api.openai.com") || strings.HasSuffix(host, ".openai.azure.com")) {
		known.omit = []string{"cache_salt", "max_tokens"}
	}
	return known
}

func (c *modelCall) learnDialect(shown dialect) {
	known := &c.provider.dialects
	known.mu.Lock()
	defer known.mu.Unlock()
	if known.byModel == nil || len(known.byModel) >= maxDialects {
		known.byModel = map[string]dialect{}
	}
	known.byModel[c.dialectKey()] = shown
	c.session.broker.logger.Info("a model provider refuses some of what the broker adds, which is left out from now on",
		"provider", c.provider.name, "fields", shown.omit, "default_cap", shown.longest > 0)
}

// sendRequest sends the call with the cap that was granted. It goes without the broker's own cap
// only to a provider that has stated a lower limit.
func (c *modelCall) sendRequest(granted demand) (*http.Response, error) {
	terms := inference.Terms{MaxOutput: granted.reply, CacheKey: c.session.run.CacheKey, Mark: c.provider.MarkPrompts, Omit: c.dialect.omit}
	ourCap := c.request.MaxOutput == 0 && c.request.Choices > 0
	if ourCap && c.dialect.longest > 0 && granted.reply >= c.dialect.longest {
		terms.MaxOutput = 0
	}
	shown := c.dialect
	resp, omitted, err := c.negotiate(terms)
	if err == nil && ourCap && statesLimit(c.rejection(resp), terms.MaxOutput) {
		_ = resp.Body.Close()
		// What was left out on the way to a refusal proves nothing, so this starts afresh.
		terms.MaxOutput = 0
		resp, omitted, err = c.negotiate(terms)
		// The limit that was met may be on the input and the reply together.
		if both := granted.input + granted.reply; granted.input < granted.reply {
			shown.longest = min(both, cmp.Or(shown.longest, both))
		}
	}
	if shown.omit = omitted; err == nil && resp.StatusCode/100 == 2 && (len(omitted) > len(c.dialect.omit) || shown.longest != c.dialect.longest) {
		c.learnDialect(shown)
	}
	return resp, err
}

// quotedCount finds thousands, but not in a name such as gpt-4o-2024-08-06.
var quotedCount = regexp.MustCompile(`[^\w.-](\d{4,})\b`)

// statesLimit tells the refusal of a cap that is too high, which quotes it or the model's limit, from any other.
// OpenAI also gives 400 when a reply runs into its cap.
func statesLimit(failure []byte, limit int64) bool {
	return slices.ContainsFunc(quotedCount.FindAllSubmatch(failure, -1), func(match [][]byte) bool {
		stated, err := strconv.ParseInt(string(match[1]), 10, 64)
		return err == nil && stated > 0 && stated <= limit
	})
}

// negotiate sends the call again without each of the broker's own fields that the provider objects to.
func (c *modelCall) negotiate(terms inference.Terms) (resp *http.Response, omitted []string, err error) {
	for {
		body, optional := c.request.Rewrite(terms)
		path, query := c.request.Target()
		if resp, c.reached, err = c.post(path, query, body); err != nil {
			return nil, nil, err
		}
		objected := c.request.Objected(optional, c.rejection(resp))
		if len(objected) == 0 {
			return resp, terms.Omit, nil
		}
		_ = resp.Body.Close()
		terms.Omit = slices.Concat(terms.Omit, objected)
	}
}

// rejection returns what a provider said against a request, if anything, and leaves it to be read again.
func (c *modelCall) rejection(resp *http.Response) []byte {
	if c.offline() || resp.StatusCode != http.StatusBadRequest && resp.StatusCode != http.StatusUnprocessableEntity {
		return nil
	}
	failure, _ := io.ReadAll(io.LimitReader(resp.Body, 64<<10)) // An error comes again to whoever reads on.
	resp.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(failure), resp.Body), resp.Body}
	return failure
}

// offline reports whether a recording or a canned reply answers the call, and so answers it once.
func (c *modelCall) offline() bool {
	switch upstream := c.session.broker.client.Transport.(type) {
	case *Playback, *cannedUpstream:
		return true
	case *partlyCanned:
		return slices.Contains(upstream.names[run.ModelCall], c.provider.name)
	}
	return false
}

// countInput asks the provider for a bound on the input, which costs nothing. Not every provider can give one.
func (c *modelCall) countInput() (most int64, ok bool) {
	if c.offline() {
		return c.history + c.request.LikelyInput, true
	}
	path, body := c.request.Count()
	if body == nil {
		return 0, false
	}
	resp, _, err := c.post(path, "", body)
	if err != nil {
		return 0, false
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return 0, false
	}
	return c.request.Counted(resp.Body)
}

// post also reports whether the provider was reached, and so may have done work despite an error.
func (c *modelCall) post(path, query string, body []byte) (*http.Response, bool, error) {
	endpoint := c.provider.base.JoinPath(path)
	if c.request.Route.API == inference.Anthropic && c.incoming.URL.RawQuery == "beta=true" && endpoint.RawQuery == "" {
		endpoint.RawQuery = c.incoming.URL.RawQuery
	}
	if query != "" {
		endpoint.RawQuery = strings.TrimPrefix(endpoint.RawQuery+"&"+query, "&")
	}
	var reached atomic.Bool
	ctx := httptrace.WithClientTrace(c.ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { reached.Store(true) }})
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, endpoint.String(), bytes.NewReader(body))
	if err != nil {
		return nil, false, err
	}
	req.Header.Set("Content-Type", "application/json")
	for _, name := range modelRequestHeaders {
		req.Header[name] = c.incoming.Header[name]
	}
	resp, err := c.send(req)
	return resp, reached.Load(), err
}
