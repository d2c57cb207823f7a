//go:build slow

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"

	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/internal/reach/broker/inference"
	souk "github.com/soukhq/souk/sdk/go"
)

const (
	ordersKey = "key-for-the-orders"
	modelsKey = "key-for-the-model"
)

// scriptedShop is an order system, and a model that asks for order 42 and answers once it has been told of it.
func scriptedShop(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	route, key := inference.Find(r.URL.Path), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	w.Header().Set("Content-Type", "application/json")
	if route == nil && key == ordersKey && bytes.Contains(body, []byte(`"42"`)) {
		fmt.Fprint(w, `{"status": "eaten by a goat"}`)
		return
	}
	if route == nil || key != modelsKey {
		http.Error(w, "unexpected request", http.StatusBadRequest)
		return
	}
	request, err := route.Parse(body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	const call = `"name": "get_order", "arguments": "{\"id\": \"42\"}"`
	told, chat := bytes.Contains(body, []byte("eaten by a goat")), strings.HasSuffix(r.URL.Path, "/chat/completions")
	reply := map[[2]bool]string{
		{false, true}:  `{"choices": [{"finish_reason": "tool_calls", "message": {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": {` + call + `}}]}}]}`,
		{true, true}:   `"A goat ate it."`,
		{false, false}: `{"id": "1", "output": [{"type": "function_call", "call_id": "1", ` + call + `}]}`,
		{true, false}:  `"{\"refund\": true, \"reason\": \"A goat ate it.\"}"`,
	}[[2]bool{told, chat}]
	answer, contentType, _ := request.Answer(json.RawMessage(reply))
	w.Header().Set("Content-Type", contentType)
	_, _ = w.Write(answer)
}

func TestFrameworks(t *testing.T) {
	shop := httptest.NewServer(http.HandlerFunc(scriptedShop))
	defer shop.Close()
	s := harness.Up(t, fmt.Sprintf(`
tools:
  orders.get: {scope: "orders:read", url: %[1]s/orders}
models:
  openai: {url: %[1]s/openai/v1, key_env: OPERATORS_MODEL_KEY}
builder: {import_timeout: 20m}
`, shop.URL), "OPERATORS_MODEL_KEY="+modelsKey)
	if _, err := s.SetSecret(t.Context(), "orders:read", ordersKey); err != nil {
		t.Fatal(err)
	}
	// invoke requires a clean record with exactly these calls: a library that reports home would spoil it.
	invoke := func(t *testing.T, listing, input, calls string) map[string]any {
		t.Helper()
		run := harness.Invoke(t, s.Client, listing, json.RawMessage(input))
		result, record := harness.Result[map[string]any](t, run), audit(t, s, run.ID)
		var made []string
		for _, call := range record.ToolCalls {
			made = append(made, call.Tool)
		}
		if record.Verdict != souk.VerdictClean || len(record.EgressDenials) > 0 || strings.Join(made, " ") != calls || run.Stderr != "" {
			t.Errorf("got the record %+v, and on standard error %s", record, run.Stderr)
		}
		t.Logf("the run took %d ms", run.DurationMS)
		return result
	}

	t.Run("LangGraph", func(t *testing.T) {
		deployExample(t, s, "langgraph-support")
		const input = `{"messages": [{"role": "user", "content": "Where is order 42?"}]}`
		first := invoke(t, "langgraph-support", input, "openai orders.get openai")
		second := invoke(t, "langgraph-support", input, "openai orders.get openai")
		if first["answer"] != "A goat ate it." || first["question_id"] == second["question_id"] {
			t.Errorf("got %v, and then %v", first, second)
		}
	})
	t.Run("the Agents SDK", func(t *testing.T) {
		deployExample(t, s, "agents-sdk-refunds")
		got := invoke(t, "agents-sdk-refunds", `{"request": "Order 42 never came."}`, "openai orders.get openai")
		if want := (map[string]any{"refund": true, "reason": "A goat ate it."}); !reflect.DeepEqual(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
	t.Run("pandas", func(t *testing.T) {
		deployExample(t, s, "pandas-report")
		got := invoke(t, "pandas-report", `{"region": "north"}`, "")
		const want = "360 [map[amount:120 month:2026-01] map[amount:240 month:2026-02]]"
		if text := fmt.Sprintf("%v %v", got["total"], got["months"]); text != want {
			t.Errorf("got %s, want %s", text, want)
		}
	})
}
