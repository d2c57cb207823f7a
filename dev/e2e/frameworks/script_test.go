//go:build slow

package frameworks

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/soukhq/souk/dev/testenv/models"
)

// The prompts. Each begins a turn, and the last two make the provider fail.
const (
	introduction = "Question: I am Ada. What is (2 + 3) * 4?"
	followUp     = "Question: who am I, and what was it again?"
	refused      = "Question: refuse this."
	brokenOff    = "Question: break this off."
)

// reply adds, multiplies, and answers with the name that it was told. It goes by the text alone, because some
// frameworks fold earlier turns and tools' results into the prompt.
func reply(c models.Conversation) models.Reply {
	var all string
	for _, message := range c.Messages {
		all += message.Text + "\n"
	}
	turn, answer := all[max(0, strings.LastIndex(all, "Question:")):], "A stranger gets 20."
	if strings.Contains(all, "I am Ada") {
		answer = "Ada gets 20."
	}
	tool, a, b := "add", 2, 3
	if strings.Contains(turn, "sum=5") {
		tool, a, b = "multiply", 5, 4
	}
	done, writesCode := strings.Contains(turn, "product=20"), strings.Contains(c.System, "final_answer(")
	offered := slices.IndexFunc(c.Tools, func(name string) bool { return strings.HasSuffix(name, tool) })
	switch {
	case done && writesCode:
		return models.Reply{Text: fmt.Sprintf("<code>final_answer(%q)</code>", answer)}
	case done:
		return models.Reply{Text: answer}
	case writesCode:
		return models.Reply{Text: fmt.Sprintf("<code>print(%s(%d, %d))</code>", tool, a, b)}
	case offered < 0 && slices.Contains(c.Tools, "ToolSearch"): // Claude Code loads a server's tools on demand.
		return models.Reply{Call: &models.Call{Tool: "ToolSearch", Args: `{"query": "select:mcp__sums__add,mcp__sums__multiply"}`}}
	case offered < 0:
		return models.Reply{Text: "I have only " + strings.Join(c.Tools, ", ")}
	}
	return models.Reply{Call: &models.Call{Tool: c.Tools[offered], Args: fmt.Sprintf(`{"a": %d, "b": %d}`, a, b)}}
}

// providers starts the model servers, and returns the base URL of each API.
func providers(t *testing.T) (server *models.Server, urls map[string]string) {
	server = models.Start(t, models.Script{Reply: reply})
	var broke atomic.Bool
	failing := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		breaks := bytes.Contains(body, []byte(brokenOff))
		switch {
		case broke.Swap(breaks) && breaks, bytes.Contains(body, []byte(refused)): // Refusing a retry saves minutes of them.
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusBadRequest)
			_, _ = io.WriteString(w, `{"type": "error", "error": {"type": "invalid_request_error", "code": 400, "message": "Refused."}}`)
		case breaks:
			whole := httptest.NewRecorder()
			server.ServeHTTP(whole, r)
			w.Header().Set("Content-Type", whole.Header().Get("Content-Type"))
			_, _ = w.Write(whole.Body.Bytes()[:whole.Body.Len()/2])
			_ = http.NewResponseController(w).Flush()
			panic(http.ErrAbortHandler)
		default:
			server.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(failing.Close)
	return server, map[string]string{
		models.OpenAI: failing.URL + "/openai/v1", models.Anthropic: failing.URL + "/anthropic", models.Gemini: failing.URL + "/gemini",
	}
}
