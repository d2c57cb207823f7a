package models

import (
	"io"
	"net/http"
	"strings"
	"testing"
)

// lenient lets a test send what the server rejects.
type lenient struct{ testing.TB }

func (lenient) Errorf(string, ...any) {}

func TestRequestsAreHeldToTheProvidersSchemas(t *testing.T) {
	s := Start(lenient{t}, Script{Calls: []Call{{Tool: "add", Args: `{"a":1}`}}, Answer: "Done"})
	const generate = "/v1beta/models/m:generateContent"
	for _, c := range []struct{ api, path, body, want string }{
		{OpenAI, "/chat/completions", `{"model":"m","messages":[{"role":"user","content":"hi"}],"tools":[{"type":"function","function":{"name":"add"}}]}`, `"name":"add"`},
		{OpenAI, "/chat/completions", `{"model":"m","messages":[],"cache_salt":"x"}`, "cache_salt"},
		{OpenAI, "/chat/completions", `{"model":"m","messages":[{"role":"tool","tool_call_id":"c","content":"2"}]}`, "follows no such call"},
		{OpenAI, "/responses", `{"model":"m","stream":true,"input":[{"role":"user","content":"hi"},{"role":"assistant","content":[{"type":"output_text","text":"a"}]},{"role":"user","content":"hi"}]}`, "Done (turn 2)"},
		{OpenAI, "/responses", `{"model":"m","input":[{"type":"function_call","name":"add","arguments":"{}"}]}`, "call_id"},
		{OpenAI, "/responses", `{"model":"m","input":[{"type":"item_reference","id":"msg_1"}]}`, "is not stored"},
		{Anthropic, "/v1/messages", `{"model":"m","max_tokens":9,"messages":[{"role":"user","content":"hi"},{"role":"assistant","content":[{"type":"tool_use","id":"t","name":"add","input":{}}]},{"role":"user","content":[{"type":"tool_result","tool_use_id":"t","content":"2"}]}]}`, "Done 2 (turn 1)"},
		{Anthropic, "/v1/messages", `{"model":"m","messages":[]}`, "max_tokens"},
		{Anthropic, "/messages", `{"model":"m","max_tokens":9,"messages":[]}`, "no route"},
		{Gemini, generate, `{"contents":[{"parts":[{"text":"hi"}]}],"tools":[{"function_declarations":[{"name":"add","parameters":{"type":"object"}}]}]}`, `"functionCall"`},
		{Gemini, generate, `{"contents":[{"parts":[{"txt":"hi"}]}]}`, "txt"},
	} {
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, s.URL(c.api)+c.path, strings.NewReader(c.body))
		req.Header = http.Header{"Authorization": {"Bearer " + s.Key}, "X-Api-Key": {s.Key}, "X-Goog-Api-Key": {s.Key}, "Anthropic-Version": {"2023-06-01"}}
		resp, err := http.DefaultClient.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		got, _ := io.ReadAll(resp.Body)
		if resp.Body.Close(); !strings.Contains(string(got), c.want) {
			t.Errorf("%s %s\ngot  %.600s\nwant %s", c.path, c.body, got, c.want)
		}
	}
}
