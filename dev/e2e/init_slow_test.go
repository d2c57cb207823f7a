//go:build slow

package e2e

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/soukhq/souk/dev/e2e/harness"
	souk "github.com/soukhq/souk/sdk/go"
)

func TestInitStartsAnAgentInEachRuntime(t *testing.T) {
	shared(t)                                        // It checks that this host can run guests.
	for _, runtime := range []string{"node", "go"} { // The guides start one in Python.
		t.Run(runtime, func(t *testing.T) {
			dir := t.TempDir()
			shell(t, dir, `"$SOUK" init greeter --runtime `+runtime, "SOUK="+harness.Binary(t))
			greets(t, dir, harness.Binary(t), "greeter")
		})
	}
}

func TestInitAdaptsAFrameworksProjectAndItsConversation(t *testing.T) {
	shared(t)
	type object = map[string]any
	said := func(words string) object { return object{"role": "user", "content": words} }
	for name, c := range map[string]struct {
		project harness.Files
		// transcript is the result's key that the next input carries.
		transcript string
		input      func(transcript []any, words string) object
	}{
		"LangGraph": {harness.Files{
			"langgraph.json":        `{"dependencies": ["."], "graphs": {"agent": "./src/agent/graph.py:graph"}}`,
			"src/agent/__init__.py": "",
			"src/agent/graph.py": `
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

model = ChatOpenAI(model="gpt-4o-mini")

def think(state):
    return {"messages": [model.invoke(state["messages"])]}

graph = StateGraph(MessagesState).add_node(think).add_edge(START, "think").compile(checkpointer=InMemorySaver())
`}, "messages", func(transcript []any, words string) object {
			return object{"messages": append(transcript, said(words))}
		}},
		"AgentsSDK": {harness.Files{"main.py": `
from agents import Agent, Runner

billing = Agent(name="Billing")
triage = Agent(name="Triage", handoffs=[billing])

if __name__ == "__main__":
    print(Runner.run_sync(triage, input()).final_output)
`}, "history", func(transcript []any, words string) object { return object{"history": transcript, "message": words} }},
	} {
		t.Run(name, func(t *testing.T) {
			project := c.project.Folder(t)
			canned := filepath.Join(harness.Files{"canned.yaml": "models: {openai: Noted.}"}.Folder(t), "canned.yaml")
			shell(t, project, `"$SOUK" init --name adapted`, "SOUK="+harness.Binary(t))
			transcript := []any{}
			for _, words := range []string{"I am Ada.", "Who am I?"} {
				input, _ := json.Marshal(c.input(transcript, words))
				got := shell(t, project, `"$SOUK" run . --canned "$CANNED" --input "$INPUT" --json`, "SOUK="+harness.Binary(t), "CANNED="+canned, "INPUT="+string(input))
				transcript, _ = harness.Result[object](t, new(document[souk.Run](t, got, 0)))[c.transcript].([]any)
			}
			if all, _ := json.Marshal(transcript); len(transcript) != 4 || !strings.Contains(string(all), "I am Ada.") || strings.Count(string(all), "Noted.") != 2 {
				t.Errorf("after two turns: %s", all)
			}
		})
	}
}
