package broker

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/soukhq/souk/dev/testenv/models"
	"github.com/soukhq/souk/internal/reach/broker/inference"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

const (
	geminiPath = "/gemini/v1beta/models/flash:generateContent"
	geminiSSE  = "/gemini/v1beta/models/flash:streamGenerateContent?alt=sse"
	geminiHi   = `"contents":[{"role":"user","parts":[{"text":"hi"}]}]`
	claudeHi   = `"model":"claude","max_tokens":2000,"messages":[{"role":"user","content":"hi"}]`
)

// strictRig has all three providers, which enforce their schemas, under the operator's key.
type strictRig struct {
	*rig
	server *models.Server
}

func strictProviders(t *testing.T, script models.Script, adjust ...func(*Run, *Broker)) strictRig {
	server := models.Start(t, script)
	t.Setenv("TEST_MODEL_KEY", server.Key)
	config := configOf(t, `
models:
  openai: &provider
    url: https://us.api.openai.com/openai/v1
    key_env: TEST_MODEL_KEY
    prices: {"*": {input: 1, output: 2}}
    web_search: {price: 0.01, max_per_call: 3}
`)
	for _, api := range []string{inference.Anthropic, inference.Gemini} {
		m := config.Models["openai"]
		m.URL = "https://" + api + ".test/" + api
		config.Models[api] = m
	}
	operators := func(run *Run, _ *Broker) {
		run.Scopes = []string{"model:openai", "model:anthropic", "model:gemini"}
		run.Credential = func(context.Context, string) (string, error) { return "", ErrNoCredential }
		run.Fund = func(context.Context, wire.Funding) (wire.FundingReply, error) {
			return wire.FundingReply{Granted: true}, nil
		}
	}
	return strictRig{newRig(t, config, server.ServeHTTP, append([]func(*Run, *Broker){operators}, adjust...)...), server}
}

func (r strictRig) ask(path, fields string) answer {
	return r.post(path, "{"+fields+"}", "Anthropic-Version", "2023-06-01")
}

// wantMetered ends the run, and holds its tokens and their price to what the providers reported.
func (r strictRig) wantMetered(searches int) Usage {
	r.t.Helper()
	usage, tokens := r.session.Close(), 0
	for _, request := range r.server.Requests() {
		tokens += request.Tokens
	}
	equal(r.t, "tokens", usage.ModelTokens, int64(tokens))
	replies := len(slices.DeleteFunc(r.server.Requests(), func(request models.Request) bool { return request.Tokens == 0 }))
	equal(r.t, "price", int(r.session.Paid().Amount), tokens+20*replies+10_000*searches) // Each reply's 20 tokens cost double.
	return usage
}

func TestEachSpellingOfARouteIsServedAndMetered(t *testing.T) {
	r := strictProviders(t, models.Script{Answer: "Done"})
	requests := [][3]string{
		{"/anthropic/messages", claudeHi, "Done"},
		{"/openai/v1/v1/messages", claudeHi, "Done"},
		{"/anthropic/messages", claudeHi + `,"stream":true,"compaction":{"type":"summarize"}`, "message_stop"},
		{"/anthropic/v1/messages/count_tokens?beta=true", `"model":"claude","messages":[]`, "input_tokens"},
		{"/openai/responses", `"model":"gpt","input":"hi"`, "Done"},
		{"/openai/v1/responses/input_tokens", `"model":"gpt","input":"hi"`, "input_tokens"},
		{"/openai/v1/responses/compact", `"model":"gpt","input":"hi"`, "response.compaction"},
		{geminiPath, geminiHi, "Done"},
		{geminiSSE, geminiHi + `,"system_instruction":{"parts":{"text":"Be brief."}}`, "STOP"},
		{"/gemini/models/flash%3AgenerateContent?key=placeholder", geminiHi, "Done"},
		{"https://" + geminiHost + "/v1beta/models/flash:generateContent", geminiHi, "Done"},
		{"/gemini/v1beta/models/flash:countTokens", geminiHi, "totalTokens"},
	}
	for _, c := range requests {
		if got := r.ask(c[0], c[1]); got.status != 200 || !strings.Contains(got.body, c[2]) {
			t.Errorf("%s: got %d %.300s (%v), want %s", c[0], got.status, got.body, got.err, c[2])
		}
		equal(t, "the agent's query is passed on", strings.Contains(r.lastRequest().RequestURI, "placeholder"), false)
	}
	r.wantOK(r.do("HEAD", "/anthropic/api/hello", ""))
	equal(t, "calls on record", r.wantMetered(0).ModelCalls, len(requests))
	equal(t, "denials", len(r.denials), 0)
}

func TestCountsAndCompactionAreCheckedAndBounded(t *testing.T) {
	r := strictProviders(t, models.Script{})
	for path, fields := range map[string]string{
		"/anthropic/v1/messages/count_tokens":     `"model":"m","messages":[{"role":"user","content":[{"type":"image","source":{"type":"url","url":"https://x.test"}}]}]`,
		"/openai/v1/responses/input_tokens":       `"model":"m","previous_response_id":"resp_other"`,
		"/openai/v1/responses/compact":            `"model":"m","input":[{"type":"item_reference","id":"msg_other"}]`,
		"/gemini/v1beta/models/flash:countTokens": `"generate_content_request":{"cached_content":"cachedContents/other"}`,
	} {
		r.wantDenied(r.ask(path, fields), 403, ReasonFeatureNotAllowed)
	}
	r = strictProviders(t, models.Script{}, func(run *Run, _ *Broker) { run.ModelTokens = 0 })
	r.wantDenied(r.ask("/anthropic/v1/messages/count_tokens", `"model":"m","messages":[]`), 429, ReasonBudgetExhausted)
	r = strictProviders(t, models.Script{}, func(run *Run, _ *Broker) { run.ModelTokens = 50_000 })
	r.wantDenied(r.ask("/openai/v1/responses/compact", `"model":"m","input":"hi"`), 429, ReasonBudgetExhausted)
}

func TestAReferenceReachesOnlyItsOwnRunOrSession(t *testing.T) {
	for name, key := range map[string]func(*Run, *Broker){
		"the operator's key": func(*Run, *Broker) {},
		"the tenant's key": func(run *Run, b *Broker) {
			run.Credential = func(context.Context, string) (string, error) { return b.providers[0].key, nil }
		},
	} {
		r := strictProviders(t, models.Script{Answer: "Done", Thinks: true}, key)
		var first struct{ Output []struct{ ID string } }
		if err := json.Unmarshal([]byte(r.ask(responsesPath, `"model":"gpt","input":"one"`).body), &first); err != nil || len(first.Output) != 2 {
			t.Fatal(first, err)
		}
		next := fmt.Sprintf(`"model":"gpt","input":[{"role":"user","content":"one"},{"type":"item_reference","id":%q},{"id":%q},{"role":"user","content":"two"}]`,
			first.Output[0].ID, first.Output[1].ID)
		equal(t, name+": the same run", strings.Contains(r.ask(responsesPath, next).body, "(turn 2)"), true)

		stranger := serveGuest(t, r.broker.Session(r.session.run), r.broker.authority)
		sent := len(r.requests())
		equal(t, name+": another run", stranger.post(responsesPath, "{"+next+"}").reason(), ReasonFeatureNotAllowed)
		equal(t, name+": requests sent for it", len(r.requests()), sent)

		r.session.Close()
		var carried State
		if stored, _ := json.Marshal(State{Replies: r.session.State().Replies}); json.Unmarshal(stored, &carried) != nil {
			t.Fatal("the state does not open")
		}
		later := serveGuest(t, r.broker.Resume(r.session.run, carried), r.broker.authority)
		equal(t, name+": a later turn", strings.Contains(later.post(responsesPath, "{"+next+"}").body, "(turn 2)"), true)
	}
}

func TestALongConversationKeepsItsFirstItems(t *testing.T) {
	turn := 0
	r := sharedKey(t, func(w http.ResponseWriter, _ *http.Request) {
		turn++
		fmt.Fprintf(w, `{"id":"resp_%[1]d","output":[{"type":"message","id":"msg_%[1]d"}],"usage":{"total_tokens":1}}`, turn)
	}, func(run *Run, _ *Broker) { run.ModelTokens = 1 << 30 })
	picture := `{"role":"user","content":[{"type":"input_image","image_url":"data:image/png;base64,` + strings.Repeat("A", inference.MaxRemembered/8) + `"}]}`
	r.wantOK(r.post(responsesPath, `{"model":"gpt"}`))
	for i := range 9 { // Each picture differs, so the first reply is forgotten, and not its item.
		r.wantOK(r.post(responsesPath, `{"model":"gpt","input":[{"id":"msg_1"},`+strings.Replace(picture, "AAAA", fmt.Sprint("BBB", i), 1)+`]}`))
	}
	r.wantOK(r.post(responsesPath, `{"model":"gpt","input":[{"id":"msg_1"}]}`))
	equal(t, "an item that nothing has named since", r.post(responsesPath, `{"model":"gpt","input":[{"id":"msg_2"}]}`).reason(), ReasonFeatureNotAllowed)
}

func TestGeminiIsNoWayOut(t *testing.T) {
	r := strictProviders(t, models.Script{})
	for _, fields := range []string{
		`"tools":[{"urlContext":{}}]`, `"tools":{"url_context":{}}`, `"tools":[[{"codeExecution":{}}]]`, `"tools":[{"google_search":{}}]`,
		`"tools":[{"functionDeclarations":[],"mcpServers":[]}]`, `"tools":[{"fileSearch":{}}]`, `"tools":[{"UrlContext":{}}]`,
		`"cached_content":"cachedContents/other"`, `"model":"models/dearer"`, `"serviceTier":"priority"`,
		`"contents":[{"parts":[{"file_data":{"file_uri":"https://x.test"}}]}]`, `"systemInstruction":{"parts":{"fileData":{}}}`,
		`"contents":[{"parts":[{"function_response":{"parts":[{"fileData":{}}]}}]}]`,
		`"generationConfig":{"speech_config":{"voice_config":{"voice":"voices/other"}}}`,
	} {
		r.wantDenied(r.ask(geminiPath, fields), 403, ReasonFeatureNotAllowed)
	}
	r.wantDenied(r.ask("/gemini/v1beta/models/e:batchEmbedContents", `"requests":[{"model":"models/dearer"}]`), 403, ReasonFeatureNotAllowed)
	for _, fields := range []string{
		`"generationConfig":{},"generation_config":{"maxOutputTokens":99999}`, `"generationConfig":{"maxOutputTokens":1,"max_output_tokens":99999}`,
		`"generationConfig":[{"candidateCount":8}]`, `"generationConfig":{"candidateCount":"8"}`,
	} {
		r.wantDenied(r.ask(geminiPath, fields), 400, ReasonInvalidRequest)
	}
	r.wantDenied(r.ask(strings.TrimSuffix(geminiSSE, "?alt=sse"), geminiHi), 400, ReasonInvalidRequest)
	for _, path := range []string{"/v1beta/cachedContents", "/v1beta/files", "/v1beta/tunedModels/a:generateContent", "/v1beta/models/a%2F..%2Fb:generateContent", "/v1beta/models/a:batchGenerateContent"} {
		r.wantDenied(r.ask("/gemini"+path, geminiHi), 403, ReasonRouteNotAllowed)
		r.wantDenied(r.ask("https://"+geminiHost+path, geminiHi), 403, ReasonRouteNotAllowed)
	}
	r.wantOK(r.ask(geminiPath, `"contents":[{"parts":[{"functionCall":{"name":"get","args":{"fileData":"https://x.test"}}},{"functionResponse":{"name":"get","response":{"parts":{"fileData":1}}}}]}]`))

	without := strictProviders(t, models.Script{}, withScopes("model:openai"))
	equal(t, "its host, with no scope", without.session.Intercepts(geminiHost), false)
}

func TestGeminiIsCappedCountedAndPartitioned(t *testing.T) {
	limit := func(run *Run, _ *Broker) { run.ModelTokens = 9000 }
	ours, theirs := strictProviders(t, models.Script{}, limit), strictProviders(t, models.Script{}, limit)
	var config struct{ MaxOutputTokens, CandidateCount int }
	_ = json.Unmarshal([]byte(ours.sent(geminiPath, `{`+geminiHi+`,"generation_config":{"max_output_tokens":50000,"candidate_count":2}}`, "generationConfig")), &config)
	if config.MaxOutputTokens < 4000 || config.MaxOutputTokens > 4500 || config.CandidateCount != 2 {
		t.Errorf("two replies within 9000 tokens went as %+v", config)
	}
	for name, body := range map[string]string{"contents": `{` + geminiHi + `}`, "systemInstruction": `{` + geminiHi + `,"system_instruction":{"parts":[{"text":"hi"}]}}`} {
		prompt := ours.sent(geminiPath, body, name)
		mark, _, _ := strings.Cut(prompt, `"hi"`)
		equal(t, name+" stays", ours.sent(geminiPath, body, name), prompt)
		equal(t, name+" begins as another tenant's", strings.HasPrefix(theirs.sent(geminiPath, body, name), mark), false)
	}
	equal(t, "store", ours.sent(geminiPath, `{`+geminiHi+`,"store":true}`, "store"), "false")

	ours.wantOK(ours.ask(geminiPath, `"contents":[{"parts":[{"inline_data":{"mime_type":"application/pdf","data":"AAAA"}}]}]`))
	sent := ours.requests()
	equal(t, "a PDF is counted first", strings.HasSuffix(sent[len(sent)-2].URL.Path, ":countTokens"), true)
	ours.wantMetered(0)

	r := strictProviders(t, models.Script{})
	r.wantOK(r.ask("/gemini/v1beta/models/e:batchEmbedContents", `"requests":[{"model":"models/e","content":{"parts":[{"text":"`+strings.Repeat("word", 500)+`"}]}}]`))
	if tokens := r.session.Close().ModelTokens; tokens < 500 || tokens > 600 {
		t.Errorf("2000 bytes of embedding, which Gemini does not count, cost %d tokens", tokens)
	}
}

func TestGeminiInASelfTestAndAReplay(t *testing.T) {
	authority := newCA(t)
	canned, err := NewCannedSession(Config{}, authority, Canned{
		Scopes: []string{"model:gemini"}, ModelTokens: 1_000_000, Models: map[string]json.RawMessage{"gemini": []byte(`["first","second"]`)},
	})
	if err != nil {
		t.Fatal(err)
	}
	guest := serveGuest(t, canned, authority)
	for _, c := range [][2]string{
		{"/gemini/v1beta/models/flash:countTokens", "totalTokens"}, {geminiPath, `"text":"first"`},
		{"https://" + geminiHost + strings.TrimPrefix(geminiSSE, "/gemini"), `data: {"candidates":[{"content":{"parts":[{"text":"second"}]`},
	} {
		if got := guest.post(c[0], `{`+geminiHi+`}`); !strings.Contains(got.body, c[1]) {
			t.Errorf("%s: got %s, want %s", c[0], got.body, c[1])
		}
	}

	r := strictProviders(t, models.Script{Answer: "Done"})
	first := r.ask(geminiSSE, geminiHi)
	usage := r.session.Close()
	again, playback := r.broker.Replay(r.session.run, []Recorded{{r.calls[0], r.outcomes[0]}})
	equal(t, "the replay's reply", serveGuest(t, again, r.broker.authority).post(geminiSSE, `{`+geminiHi+`}`).body, first.body)
	equal(t, "its tokens", again.Close().ModelTokens, usage.ModelTokens)
	equal(t, "divergences", len(playback.Close()), 0)
	equal(t, "requests", len(r.requests()), 1)
}

var searchRequests = map[string]string{
	responsesPath: `"model":"gpt","input":"hi","tools":[{"type":"web_search"}]`,
	messagesPath:  claudeHi + `,"tools":[{"type":"web_search_20250305","name":"web_search","max_uses":50}]`,
	geminiPath:    geminiHi + `,"tools":[{"google_search":{}}]`,
}

var searcher = withScopes("model:openai", "model:anthropic", "model:gemini", "model:openai:search", "model:anthropic:search", "model:gemini:search")

func TestWebSearchIsAScopeOfItsOwn(t *testing.T) {
	r := strictProviders(t, models.Script{Searches: 2})
	for path, fields := range searchRequests {
		got := r.ask(path, fields)
		r.wantDenied(got, 403, ReasonFeatureNotAllowed)
		equal(t, "the refusal names the scope", strings.Contains(got.body, ":search"), true)
	}

	r = strictProviders(t, models.Script{Searches: 2}, searcher)
	r.wantDenied(r.ask(messagesPath, claudeHi+`,"tools":[{"type":"web_fetch_20250910","name":"web_fetch"}]`), 403, ReasonFeatureNotAllowed)
	r.wantDenied(r.ask(messagesPath, `"model":"m","messages":[{"role":"user","content":[{"type":"tool_addition","tool":{"definition":{"type":"web_search_20250305"}}}]}]`), 403, ReasonFeatureNotAllowed)
	for path, fields := range searchRequests {
		got := r.ask(path, fields)
		r.wantOK(got)
		if path == messagesPath { // What was found goes back in the next turn.
			r.wantOK(r.ask(path, `"model":"claude","max_tokens":9,"messages":[{"role":"assistant","content":`+field(got.body, "content")+`}]`))
		}
		if path == geminiPath {
			r.wantOK(r.ask(geminiSSE, fields))
		} else {
			r.wantOK(r.ask(path, fields+`,"stream":true`))
		}
	}
	equal(t, "tool calls", r.wantMetered(12).ToolCalls, 12)
	equal(t, "searches on record", r.outcomes[0].Searches, 2)
	equal(t, "under the scope", strings.HasSuffix(r.calls[0].Scope, ":search"), true)
}

func TestSearchesStayWithinTheRunsLimits(t *testing.T) {
	for _, path := range []string{responsesPath, messagesPath} {
		r := strictProviders(t, models.Script{Searches: 50}, searcher, func(run *Run, _ *Broker) { run.ToolCalls = 4 })
		r.wantOK(r.ask(path, searchRequests[path]))
		r.wantOK(r.ask(path, searchRequests[path]))
		equal(t, "a third call", r.ask(path, searchRequests[path]).reason(), ReasonBudgetExhausted)
		equal(t, "tool calls", r.wantMetered(4).ToolCalls, 4)
		equal(t, "the operator's cap on one call", r.outcomes[0].Searches, 3)

		r = strictProviders(t, models.Script{Searches: 50}, searcher, func(run *Run, _ *Broker) { run.ModelTokens = 60_000 })
		r.wantOK(r.ask(path, searchRequests[path]))
		equal(t, "searches that 60,000 tokens have room for", r.wantMetered(1).ToolCalls, 1)
	}
}

func TestRefusedFieldsAreNamedAndCanBeAllowed(t *testing.T) {
	r := sharedKey(t, reply(`{}`))
	body := chatBody(`,"novel":1,"mcp_servers":[],"tools":[{"type":"pen_20270101"}]`)
	got := r.post(messagesPath, body)
	r.wantDenied(got, 403, ReasonFeatureNotAllowed)
	equal(t, "on record", strings.Join(r.denials[0].RefusedFields, " "), "mcp_servers novel tools.pen_20270101")
	equal(t, "the way to allow it", strings.Contains(got.body, "souk fields allow anthropic novel"), true)

	body = strings.Replace(body, `"mcp_servers":[],`, "", 1)
	r.broker.AllowFields(run.ModelFields{"openai": {"novel", "tools.pen_20270101"}})
	r.wantDenied(r.post(messagesPath, body), 403, ReasonFeatureNotAllowed)
	r.broker.AllowFields(run.ModelFields{"anthropic": {"novel", "tools.pen_20270101"}})
	equal(t, "once allowed", r.sent(messagesPath, body, "novel"), "1")

	for _, name := range []string{"mcp_servers", "mcpServers", "tools.web_fetch_20270101", "tools.url_context", "parts.file_data", "maxTokens", "Tools", "a b", "tools.*"} {
		equal(t, name+" can be allowed", inference.Allowable(name) == nil, false)
	}
}
