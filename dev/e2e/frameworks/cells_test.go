//go:build slow

package frameworks

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/soukhq/souk/dev/testenv/models"
)

// A row is a project in testdata. souk init must infer its first provider. For a second, its tests/matrix file
// switches the model as the input says, so that one build serves both.
type row struct {
	name      string
	providers []string
	// alwaysStreams are the providers that the framework asks for a stream, wanted or not.
	alwaysStreams []string
}

var (
	both      = []string{models.OpenAI, models.Anthropic}
	anthropic = []string{models.Anthropic}
	matrix    = []row{
		{name: "vercel", providers: both},
		{name: "mastra", providers: both},
		{name: "claude", providers: anthropic, alwaysStreams: anthropic},
		{name: "litellm", providers: both},
		{name: "langgraph", providers: both},
		{name: "adk", providers: []string{models.Gemini}},
		{name: "agents", providers: []string{models.OpenAI}},
		{name: "pydantic-ai", providers: both, alwaysStreams: anthropic},
		{name: "smolagents", providers: []string{models.OpenAI}},
		{name: "strands", providers: both, alwaysStreams: both},
		{name: "crewai", providers: both},
	}
)

type object = map[string]any

// An outcome is what a caller sees of a run.
type outcome struct {
	Emitted []string
	Result  json.RawMessage
	Error   string
}

// An invoker runs the agent, in a session unless that is empty.
type invoker func(t *testing.T, session string, input object) outcome

func (r row) check(t *testing.T, server *models.Server, invoke invoker) {
	answers := func(t *testing.T, got outcome, want string) {
		t.Helper()
		var result struct{ Output string }
		if err := json.Unmarshal(got.Result, &result); err != nil || result.Output != want {
			t.Fatalf("got %.2000s, want the output %q\n%s", got.Result, want, got.Error)
		}
	}
	for _, provider := range r.providers {
		for _, stream := range []bool{true, false} {
			cell := fmt.Sprintf("%s-stream-%t", provider, stream)
			t.Run(cell, func(t *testing.T) {
				before := len(server.Requests())
				for _, prompt := range []string{introduction, followUp} {
					got := invoke(t, cell, object{"prompt": prompt, "stream": stream, "provider": provider})
					answers(t, got, "Ada gets 20.")
					if text := strings.Join(got.Emitted, ""); stream != (len(got.Emitted) > 1) || stream != strings.Contains(text, "Ada gets 20.") {
						t.Errorf("it emitted %q", got.Emitted)
					}
				}
				fitting := slices.DeleteFunc(server.Requests()[before:], func(each models.Request) bool {
					return each.API != provider || each.Stream != stream && !slices.Contains(r.alwaysStreams, provider)
				})
				if len(fitting) < 6 {
					t.Errorf("%d requests were of this cell's kind, and two turns take six", len(fitting))
				}
			})
		}
	}
	t.Run("messages", func(t *testing.T) {
		answers(t, invoke(t, "", object{"messages": []object{
			{"role": "user", "content": introduction}, {"role": "assistant", "content": "20."}, {"role": "user", "content": followUp},
		}}), "Ada gets 20.")
	})
	t.Run("no-session", func(t *testing.T) {
		answers(t, invoke(t, "", object{"prompt": followUp}), "A stranger gets 20.")
	})
	for name, prompt := range map[string]string{"refused": refused, "broken-off": brokenOff} {
		t.Run(name, func(t *testing.T) {
			if got := invoke(t, "", object{"prompt": prompt}); got.Error == "" {
				t.Errorf("the stream failed, and the run succeeded with %.2000s", got.Result)
			}
		})
	}
}
