package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/e2e/harness"
	souk "github.com/soukhq/souk/sdk/go"
)

// spender calls a model until it is refused, or so many times, and then ends as it is told to.
var spender = harness.Files{
	"souk.yaml": "name: spender\nversion: 1.0.0\nruntime: python\nentrypoint: agent.py:handler\nscopes: [model:openai]\nlimits: {memory: 256MiB, timeout: 5m}\n",
	"agent.py": `import json, os, urllib.error, urllib.request

def handler(input, ctx):
    for _ in range(input["calls"]):
        body = json.dumps({"model": input["model"], "max_tokens": 1000, "messages": []}).encode()
        try:
            urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body).read()
        except urllib.error.HTTPError as refusal:
            return json.load(refusal)["reason"]
    if input["fail"]:
        raise ValueError("as told")
    return "done"
`,
}

// meteredProvider writes all that it is allowed to. Its model "stuck" never answers, and "together" only once two calls have met.
type meteredProvider struct {
	written, stuck, met atomic.Int64
	cacheKeys           sync.Map
	together            chan struct{}
}

func (p *meteredProvider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Model    string `json:"model"`
		Cap      int64  `json:"max_tokens"`
		CacheKey string `json:"prompt_cache_key"`
	}
	_ = json.NewDecoder(r.Body).Decode(&request)
	p.cacheKeys.Store(request.CacheKey, true)
	switch request.Model {
	case "stuck":
		p.stuck.Add(1)
		<-r.Context().Done()
		return
	case "together":
		if p.met.Add(1) == 2 {
			close(p.together)
		}
		select {
		case <-p.together:
		case <-r.Context().Done():
		}
	}
	p.written.Add(request.Cap)
	fmt.Fprintf(w, `{"usage":{"prompt_tokens":0,"completion_tokens":%d}}`, request.Cap)
}

func TestTheOperatorsModelKeyIsChargedAndRationed(t *testing.T) {
	provider := &meteredProvider{together: make(chan struct{})}
	server := httptest.NewServer(provider)
	t.Cleanup(server.Close)
	// A token of output costs a millionth.
	s := harness.Up(t, fmt.Sprintf("models:\n  openai: {url: %q, key_env: MODEL_KEY, prices: {'*': {input: 0, output: 1}}}\n", server.URL), "MODEL_KEY=operators-key")
	harness.Deploy(t, s.Client, spender)
	harness.WithinOneMonth(t)
	start := func(model string, calls int, fail bool) string {
		t.Helper()
		run, err := s.Client.Start(harness.Context(t), "spender", map[string]any{"model": model, "calls": calls, "fail": fail}, nil)
		if err != nil {
			t.Fatal(err)
		}
		return run.ID
	}
	want := func(id, ending string, charge souk.Micros) {
		t.Helper()
		if run := wait(t, s, id); !strings.HasPrefix(string(run.Status)+string(run.Result), ending) || run.Charge.Amount != charge || run.Charge.Models != charge {
			t.Fatalf("got %s %s %s, charged %+v; want %s, charged %s", run.Status, run.Result, run.Error, run.Charge, ending, charge)
		}
	}
	stick := func() string {
		before, id := provider.stuck.Load(), start("stuck", 1, false)
		harness.Eventually(t, time.Minute, func() error {
			if provider.stuck.Load() == before {
				return fmt.Errorf("%s has not called", id)
			}
			return nil
		})
		return id
	}

	s.CLI(t, "cap", "0")
	want(start("gpt", 1, false), `succeeded"spending_cap_reached"`, 0)

	s.CLI(t, "cap", "0.0105")
	var charged souk.Micros
	for _, id := range []string{start("together", 50, false), start("together", 50, false), start("together", 50, false)} {
		charged += wait(t, s, id).Charge.Models
	}
	if written := provider.written.Load(); charged != 10_500 || written != 10_500 {
		t.Fatalf("under a cap of 10500, runs at once were charged %d for %d tokens", charged, written)
	}

	s.CLI(t, "cap", "none")
	want(start("gpt", 2, true), "failed", 2000)
	cancelled := stick()
	s.CLI(t, "cancel", cancelled)
	want(cancelled, "cancelled", 1000)
	lost := stick()
	s.Kill(t)
	s.Start(t)
	want(lost, "lost", 1000)

	s.CLI(t, "quota", "dev", "18000")
	if run := wait(t, s, start("gpt", 50, false)); string(run.Result) != `"quota_exhausted"` {
		t.Errorf("past the quota: %s %s", run.Status, run.Result)
	}
	if quota, err := s.Quota(t.Context(), "-"); err != nil || quota.Used > 18_000 || quota.Used < 17_000 {
		t.Errorf("the quota is %+v (%v)", quota, err)
	}
	if shown := fmt.Sprint(s.CLI(t, "quota"), s.CLI(t, "usage"), s.CLI(t, "audit", lost)); !strings.Contains(shown, "18,000 tokens") ||
		!strings.Contains(shown, "MODELS") || !strings.Contains(shown, "of which 0.001 is for") {
		t.Errorf("the CLI shows %s", shown)
	}
	keys := 0
	for range provider.cacheKeys.Range {
		keys++
	}
	if keys != 1 {
		t.Errorf("one tenant's runs had %d cache keys", keys)
	}
}
