package broker

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
)

// sharedKey is a run whose tenant has no key, and so uses the operator's.
func sharedKey(t *testing.T, upstream http.HandlerFunc, adjust ...func(*Run, *Broker)) *rig {
	t.Setenv("TEST_MODEL_KEY", "operators-key")
	config := Config{Models: map[string]Model{
		"openai": {URL: "https://openai.test/v1", KeyEnv: "TEST_MODEL_KEY"}, "anthropic": {URL: "https://anthropic.test", KeyEnv: "TEST_MODEL_KEY"},
	}}
	return newRig(t, config, upstream, append(adjust, func(run *Run, _ *Broker) {
		run.Credential = func(context.Context, string) (string, error) { return "", ErrNoCredential }
	})...)
}

// field is a member of a JSON object, as it is written.
func field(body, name string) string {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal([]byte(body), &fields)
	return string(fields[name])
}

func (r *rig) sent(path, body, name string) string {
	r.t.Helper()
	r.wantOK(r.post(path, body))
	return field(r.lastRequest().body, name)
}

func TestTenantsCannotMeetInAPromptCache(t *testing.T) {
	ours, theirs := sharedKey(t, reply(`{}`)), sharedKey(t, reply(`{}`))
	for _, path := range []string{chatPath, responsesPath} {
		for _, name := range []string{"prompt_cache_key", "cache_salt"} {
			key := ours.sent(path, `{"model":"gpt"}`, name)
			equal(t, name+" is set, and stays", len(key) > 40 && key == ours.sent(path, `{"model":"gpt"}`, name), true)
			equal(t, name+" is another tenant's too", key == theirs.sent(path, `{"model":"gpt"}`, name), false)
		}
		key := ours.sent(path, `{"model":"gpt"}`, "prompt_cache_key")
		equal(t, "an agent chose another tenant's key", key == theirs.sent(path, `{"model":"gpt","prompt_cache_key":`+key+`}`, "prompt_cache_key"), false)
	}

	cached := chatBody(`,"max_tokens":9,"system":"Be brief.","tools":[{"name":"get","input_schema":{"z":1,"a":2},"cache_control":{"type":"ephemeral"}}]`)
	system := ours.sent(messagesPath, cached, "system")
	mark, _, _ := strings.Cut(system, "},{")
	equal(t, "the agent's system prompt follows a mark", strings.HasSuffix(system, `},{"text":"Be brief.","type":"text"}]`), true)
	equal(t, "the tools are cached with the mark", strings.Contains(mark, `"cache_control":{"type":"ephemeral"}`), true)
	equal(t, "the tools", field(ours.lastRequest().body, "tools"), `[{"input_schema":{"z":1,"a":2},"name":"get"}]`)
	equal(t, "another tenant's prompt begins alike", strings.HasPrefix(theirs.sent(messagesPath, cached, "system"), mark), false)
	equal(t, "a prompt that is not cached", ours.sent(messagesPath, chatBody(`,"max_tokens":9,"system":"Be brief."`), "system"), `"Be brief."`)
}

func TestNothingIsStoredUnderASharedKey(t *testing.T) {
	r := sharedKey(t, reply(`{}`))
	for _, path := range []string{chatPath, responsesPath} {
		for _, asked := range []string{``, `,"store":true`, `,"ſtore":null`} {
			equal(t, "store in "+path+asked, r.sent(path, `{"model":"gpt"`+asked+`}`, "store"), "false")
			equal(t, "a lookalike", strings.Contains(r.lastRequest().body, "ſ"), false)
		}
	}
	equal(t, "reasoning comes back instead", r.sent(responsesPath, `{"model":"gpt","include":["other"]}`, "include"), `["other","reasoning.encrypted_content"]`)
	equal(t, "under the tenant's own key", newRig(t, providers, reply(`{}`)).sent(responsesPath, `{"model":"gpt","store":true}`, "store"), "true")
}

func TestATenantsUsersCannotMeetAtAProviderUnderItsKey(t *testing.T) {
	r := newRig(t, providers, reply(`{}`), func(run *Run, _ *Broker) { run.ForUser = true })
	r.wantDenied(r.post(responsesPath, `{"model":"gpt","input":[{"type":"reasoning","id":"rs_other","summary":[]}]}`), 403, ReasonFeatureNotAllowed)
	equal(t, "store", r.sent(responsesPath, `{"model":"gpt","store":true}`, "store"), "false")
	cached := chatBody(`,"max_tokens":9,"system":[{"type":"text","text":"Be brief.","cache_control":{"type":"ephemeral"}}]`)
	equal(t, "a cached prompt is marked", strings.Contains(r.sent(messagesPath, cached, "system"), "Cache partition"), true)
}

func TestIdsReachOnlyTheRunsOwnItems(t *testing.T) {
	const (
		thought = `{"type":"reasoning","id":"rs_1","summary":[],"encrypted_content":"sealed"}`
		said    = `{"type":"message","id":"msg_1","role":"assistant","content":[]}`
		first   = `{"id":"resp_1","output":[` + thought + `,` + said + `],"usage":{"total_tokens":10}}`
	)
	for _, upstream := range []http.HandlerFunc{reply(first), events(`data: {"response":` + first + "}\n\n")} {
		r := sharedKey(t, upstream)
		r.wantDenied(r.post(responsesPath, `{"model":"gpt","input":[{"type":"reasoning","id":"rs_other","summary":[]}]}`), 403, ReasonFeatureNotAllowed)
		r.wantDenied(r.post(responsesPath, `{"model":"gpt","input":[{"type":"image_generation_call","id":"ig_other"}]}`), 403, ReasonFeatureNotAllowed)
		r.wantDenied(r.post(responsesPath, `{"model":"gpt","previous_response_id":"resp_1"}`), 403, ReasonFeatureNotAllowed)
		equal(t, "items from an earlier run", r.sent(responsesPath, `{"model":"gpt","input":[`+thought+`,`+said+`]}`, "input"),
			`[{"encrypted_content":"sealed","summary":[],"type":"reasoning"},{"content":[],"role":"assistant","type":"message"}]`)

		equal(t, "the run's own items", r.sent(responsesPath, `{"model":"gpt","input":[`+thought+`,`+said+`]}`, "input"), `[`+thought+`,`+said+`]`)
		equal(t, "its own, by id alone", r.sent(responsesPath, `{"model":"gpt","input":[{"type":"reasoning","id":"rs_1"}]}`, "input"), `[`+thought+`]`)
		r.wantOK(r.post(responsesPath, `{"model":"gpt","input":"one"}`))
		equal(t, "a continued response", r.sent(responsesPath, `{"model":"gpt","input":"two","previous_response_id":"resp_1"}`, "input"),
			`[{"content":"one","role":"user"},`+thought+`,`+said+`,{"content":"two","role":"user"}]`)
		equal(t, "its id", field(r.lastRequest().body, "previous_response_id"), "")
	}

	const heard = `{"model":"gpt","messages":[{"role":"assistant","audio":{"id":"audio_1"}}]}`
	for _, upstream := range []http.HandlerFunc{
		reply(`{"choices":[{"message":{"audio":{"id":"audio_1"}}}],"usage":{"total_tokens":9}}`),
		events("data: {\"choices\":[{\"delta\":{\"audio\":{\"id\":\"audio_1\"}}}]}\n\n" + chatUsage),
	} {
		r := sharedKey(t, upstream)
		r.wantDenied(r.post(chatPath, heard), 403, ReasonFeatureNotAllowed)
		r.wantOK(r.post(chatPath, chatBody(`,"audio":{"voice":"alloy"}`)))
		r.wantOK(r.post(chatPath, heard))
	}
}

func TestReferencesCannotMultiplyARequest(t *testing.T) {
	r := sharedKey(t, reply(`{"id":"resp_1","output":[{"type":"reasoning","id":"rs_1","encrypted_content":"`+strings.Repeat("A", 20_000)+`"}],"usage":{"total_tokens":10}}`))
	r.wantOK(r.post(responsesPath, `{"model":"gpt"}`))
	got := r.post(responsesPath, `{"model":"gpt","input":[`+strings.Repeat(`{"type":"reasoning","id":"rs_1"},`, 1000)+`{"role":"user"}]}`)
	equal(t, "reason", got.reason(), ReasonRequestTooLarge)
}

func TestOptionsThatRaiseThePriceAreRefused(t *testing.T) {
	r := sharedKey(t, reply(`{}`))
	for _, test := range [][2]string{
		{chatPath, `,"service_tier":"priority"`}, {chatPath, `,"service_tier":["priority"]`}, {chatPath, `,"prompt_cache_options":{"ttl":"12h"}`},
		{messagesPath, `,"speed":"fast"`}, {messagesPath, `,"inference_geo":"us"`},
		{messagesPath, `,"system":[{"type":"text","text":"a","cache_control":{"type":"ephemeral","ttl":"1h"}}]`},
	} {
		r.wantDenied(r.post(test[0], chatBody(test[1])), 403, ReasonFeatureNotAllowed)
	}
	r.wantDenied(r.post(responsesPath, `{"model":"gpt","reasoning":{"mode":"pro"}}`), 403, ReasonFeatureNotAllowed)
	r.wantDenied(r.post(messagesPath, chatBody(``), "Anthropic-Beta", "other, context-1m-2025-08-07"), 403, ReasonFeatureNotAllowed)
	r.wantOK(r.post(chatPath, chatBody(`,"service_tier":"flex"`)))
	r.wantOK(r.post(messagesPath, chatBody(`,"service_tier":"standard_only","speed":"standard"`), "Anthropic-Beta", "compact-2026-01-12"))
}

// reader is a provider at which every prompt costs so much. It may be able to say so beforehand.
func reader(cost int, counts bool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch counting := strings.HasSuffix(r.URL.Path, "_tokens"); {
		case counting && counts:
			fmt.Fprintf(w, `{"input_tokens":%d}`, cost)
		case counting:
			http.NotFound(w, r)
		default:
			fmt.Fprintf(w, `{"usage":{"input_tokens":%d,"output_tokens":10}}`, cost)
		}
	}
}

func TestMediaCannotOverspend(t *testing.T) {
	part := func(part string) string {
		return `{"model":"m","max_tokens":10,"messages":[{"role":"user","content":[` + part + `]}]}`
	}
	for name, test := range map[string]struct {
		path, body string
		countable  bool
	}{
		"a PDF in a chat":     {chatPath, part(`{"type":"file","file":{"file_data":"data:application/pdf;base64,AAAA"}}`), true},
		"a PDF in a response": {responsesPath, `{"model":"m","max_output_tokens":16,"input":[{"role":"user","content":[{"type":"input_file","file_data":"AAAA"}]}]}`, true},
		"a PDF in a message":  {messagesPath, part(`{"type":"document","source":{"type":"base64","data":"AAAA"}}`), true},
		"an image":            {chatPath, part(`{"type":"image_url","image_url":{"url":"data:image/png;base64,AAAA"}}`), true},
		"a sound":             {chatPath, part(`{"type":"input_audio","input_audio":{"data":"AAAA"}}`), false},
		"dense text":          {chatPath, part(`{"type":"text","text":"` + strings.Repeat("^", 45_000) + `"}`), true},
	} {
		for _, counts := range []bool{true, false} {
			for _, limit := range []int64{30_000, 100_000, 1_000_000} {
				r := newRig(t, providers, reader(45_000, counts), func(run *Run, _ *Broker) { run.ModelTokens = limit })
				statuses := atOnce(10, func() answer { return r.post(test.path, test.body) })
				what := fmt.Sprintf("%s, counted %v, within %d", name, counts, limit)
				if spent := r.session.Close().ModelTokens; spent > limit {
					t.Errorf("%s: spent %d", what, spent)
				}
				if limit == 1_000_000 || counts && test.countable {
					equal(t, what+": calls that passed", statuses[200], min(10, int(limit/45_010)))
				}
			}
		}
	}
}

func TestImagesPastTheAssumedWindowAreCounted(t *testing.T) {
	images := strings.Repeat(`{"type":"image_url","image_url":{"url":"data:image/png;base64,AAAA"}},`, 30)
	r := newRig(t, providers, reader(900_000, true), func(run *Run, _ *Broker) { run.ModelTokens = 600_000 })
	got := r.post(chatPath, `{"model":"m","max_tokens":10,"messages":[{"role":"user","content":[`+images+`{"type":"text","text":"hi"}]}]}`)
	equal(t, "reason", got.reason(), ReasonBudgetExhausted)
	equal(t, "tokens", r.session.Close().ModelTokens, 0)
}

func TestCompactionCannotOverspend(t *testing.T) {
	const compacted = `{"usage":{"iterations":[{"input_tokens":60000,"output_tokens":50000},{"input_tokens":50000,"output_tokens":10}]}}`
	body := func(size int) string {
		return `{"model":"m","max_tokens":10,"system":"` + strings.Repeat("^", size) +
			`","context_management":{"edits":[{"type":"compact_20260112","trigger":{"type":"input_tokens","value":50000}}]}}`
	}
	r := newRig(t, providers, reply(compacted))
	statuses := atOnce(12, func() answer { return r.post(messagesPath, body(60_000)) })
	if spent := r.session.Close().ModelTokens; spent > 1_000_000 || statuses[200] == 0 {
		t.Errorf("spent %d tokens of 1000000, with the statuses %v", spent, statuses)
	}
	r = newRig(t, providers, reply(`{}`), func(run *Run, _ *Broker) { run.ModelTokens = 2000 })
	r.wantOK(r.post(messagesPath, body(100)))
}

// A server is a provider with one model, which would write 40,000 tokens.
type server struct {
	// reads is the cap that it heeds, and longest the most that it takes.
	reads   string
	longest int
	// objects gives its error for a request, if any.
	objects func(has func(string) bool) string
}

func (s server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	written, limit := min(40_000, s.longest), 0
	_ = json.Unmarshal([]byte(field(string(body), s.reads)), &limit)
	if limit > 0 {
		written = min(written, limit)
	}
	switch objection := s.objects(func(name string) bool { return field(string(body), name) != "" }); {
	case objection != "":
		http.Error(w, objection, http.StatusBadRequest)
	case limit > s.longest:
		http.Error(w, fmt.Sprintf("max_tokens is too large. This model supports at most %d completion tokens.", s.longest), http.StatusBadRequest)
	default:
		fmt.Fprintf(w, `{"usage":{"prompt_tokens":5,"completion_tokens":%d}}`, written)
	}
}

func TestTheCapSuitsEveryKindOfServer(t *testing.T) {
	lenient := func(func(string) bool) string { return "" }
	openAI := func(has func(string) bool) string {
		switch {
		case has("cache_salt"):
			return "Unknown parameter: 'cache_salt'."
		case has("max_tokens") && has("max_completion_tokens"):
			return "Setting 'max_tokens' and 'max_completion_tokens' at the same time is not supported."
		}
		return ""
	}
	strict := func(has func(string) bool) string {
		for _, name := range []string{"store", "prompt_cache_key", "cache_salt", "max_completion_tokens"} {
			if has(name) {
				return "Extra inputs are not permitted: " + name
			}
		}
		return ""
	}
	for name, s := range map[string]server{
		"a reasoning model": {"max_completion_tokens", 128_000, openAI}, "an older model": {"max_completion_tokens", 16_384, openAI},
		"Ollama": {"max_tokens", 1 << 30, lenient}, "a small vLLM": {"max_completion_tokens", 8000, lenient}, "a strict one": {"max_tokens", 64_000, strict},
	} {
		r := sharedKey(t, s.ServeHTTP)
		for range 2 {
			before := len(r.requests())
			got := r.post(chatPath, chatBody(``))
			equal(t, name+" writes all that it would", strings.Contains(got.body, fmt.Sprint(":", min(40_000, s.longest), "}")), true)
			equal(t, name+" is asked more than once, after the first call", before > 0 && len(r.requests()) > before+1, false)
		}
		equal(t, name+" has its salt", field(r.lastRequest().body, "cache_salt") != "", s.objects(func(n string) bool { return n == "cache_salt" }) == "")

		for _, own := range []string{``, `,"max_completion_tokens":7000`} {
			if name == "a strict one" && own != "" {
				continue // It refuses the agent's own field.
			}
			r = sharedKey(t, s.ServeHTTP, func(run *Run, _ *Broker) { run.ModelTokens = 5000 })
			r.wantOK(r.post(chatPath, chatBody(own)))
			if spent := r.session.Close().ModelTokens; spent > 5000 || spent < 4000 {
				t.Errorf("%s%s: spent %d tokens of 5000", name, own, spent)
			}
		}
	}
}

func TestACapThatIsRefusedAsTooLowStays(t *testing.T) {
	r := sharedKey(t, func(w http.ResponseWriter, req *http.Request) {
		if body, _ := io.ReadAll(req.Body); field(string(body), "max_completion_tokens") != "" {
			http.Error(w, "gpt-2025-08-07: Could not finish the message because max_tokens or model output limit was reached.", http.StatusBadRequest)
			return
		}
		reply(`{"usage":{"completion_tokens":100000}}`)(w, req)
	}, func(run *Run, _ *Broker) { run.ModelTokens = 5000 })
	equal(t, "status", r.post(chatPath, chatBody(``)).status, 400)
	equal(t, "requests", len(r.requests()), 1)
	equal(t, "tokens", r.session.Close().ModelTokens, 0)
}

func TestAChatWithMetadataIsNotStored(t *testing.T) {
	r := sharedKey(t, func(w http.ResponseWriter, req *http.Request) {
		if body, _ := io.ReadAll(req.Body); field(string(body), "metadata") != "" && field(string(body), "store") == "false" {
			http.Error(w, "The 'metadata' parameter is only allowed when 'store' is enabled.", http.StatusBadRequest)
			return
		}
		reply(`{}`)(w, req)
	})
	equal(t, "store", r.sent(chatPath, chatBody(`,"store":true,"metadata":{"case":"1"}`), "store"), "false")
	equal(t, "store afterwards", r.sent(chatPath, chatBody(``), "store"), "false")
}

func TestAnAgentCannotTalkTheBrokerOutOfItsFields(t *testing.T) {
	// This provider refuses a long prompt with a cap, and quotes the whole request.
	r := sharedKey(t, func(w http.ResponseWriter, req *http.Request) {
		if body, _ := io.ReadAll(req.Body); field(string(body), "model") != `"gpt"` || field(string(body), "user") != "" && strings.Contains(string(body), "_tokens") {
			http.Error(w, string(body), http.StatusBadRequest)
			return
		}
		reply(`{}`)(w, req)
	})
	equal(t, "a model named for a field", r.post(chatPath, `{"model":"cache_salt"}`).status, 400)
	equal(t, "a salt when the cap is refused", r.sent(chatPath, chatBody(`,"user":"long"`), "cache_salt") != "", true)
	equal(t, "a salt afterwards", r.sent(chatPath, chatBody(``), "cache_salt") != "", true)
}

func TestAStreamThatIsCutAfterItsLastEventCostsItsCount(t *testing.T) {
	for path, stream := range map[string]string{
		chatPath:      chatChunk + chatUsage + "data: [DONE]\n\n",
		responsesPath: "data: {\"response\":{\"usage\":{\"total_tokens\":42}}}\n\n",
		messagesPath:  "data: {\"usage\":{\"output_tokens\":42}}\n\nevent: message_stop\ndata: {\"type\":\"message_stop\"}\n\n",
	} {
		r := newRig(t, providers, func(w http.ResponseWriter, req *http.Request) {
			events(stream)(w, req)
			panic(http.ErrAbortHandler)
		})
		r.post(path, `{"model":"m","stream":true}`)
		equal(t, "tokens of "+path, r.session.Close().ModelTokens, 42)
	}
}
