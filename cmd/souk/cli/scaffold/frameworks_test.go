package scaffold

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/soukhq/souk/dev/testenv"
)

func TestInitFindsTheAgentOfEachFrameworkInTheMatrix(t *testing.T) {
	for name, want := range map[string]string{
		"adk":         "calculator/agent.py:root_agent [model:gemini]",
		"agents":      "main.py:agent [model:openai]",
		"claude":      "agent.py:query [model:anthropic]",
		"crewai":      "src/calculator/crew.py:Calculator [model:openai]",
		"langgraph":   "src/calculator/graph.py:graph [model:openai]",
		"litellm":     "main.py:completion [model:openai]",
		"mastra":      "src/mastra/agents/calculator.ts:calculator [model:openai]",
		"pydantic-ai": "calculator.py:agent [model:openai]",
		"smolagents":  "main.py:agent [model:openai]",
		"strands":     "agent.py:agent [model:openai]",
		"vercel":      "index.ts:streamText [model:openai]",
	} {
		dir := filepath.Join(t.TempDir(), name)
		if err := os.CopyFS(dir, os.DirFS("../../../../dev/e2e/frameworks/testdata/"+name)); err != nil {
			t.Fatal(err)
		}
		made, err := Init(dir, Options{})
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(made.Agent, " ", made.Manifest.Scopes); got != want || len(made.Manifest.Selftest.Models) != 1 {
			t.Errorf("got %s and the self-test %+v, want %s", got, made.Manifest.Selftest, want)
		}
	}
}

func TestInitInfers(t *testing.T) {
	const strands = "from strands import Agent, tool\n"
	for name, c := range map[string]struct {
		files files
		// want is in the files that were written, and the notes. After a "!" it is not.
		want []string
	}{
		"no model from a comment": {
			files{"a.py": "\"\"\"Or use OpenAI.\"\"\"\nfrom pydantic_ai import Agent\n# 'gpt-5'\nbot = Agent('anthropic:claude-x')"},
			[]string{"scopes: [model:anthropic]", "pydantic-ai-slim[anthropic]", "anthropic: {sample: Hello}", "!with script"},
		},
		"no agent from a string": {files{"a.py": strands + "HELP = '''\nold = Agent()\n'''\nnew = Agent()"}, []string{"import new as", "such as Bedrock's"}},
		"a tool's agent":         {files{"a.py": strands + "helper = Agent()\n@tool\ndef ask(q):\n    return helper(q)\nboss = Agent(tools=[ask])"}, []string{"import boss as"}},
		"a root agent":           {files{"x/agent.py": "from google.adk import Agent\nfrom .more import b\na = Agent()\nroot_agent = Workflow(edges=[('START', a)])"}, []string{"from x.agent import root_agent as"}},
		"a factory":              {files{"a.py": strands + "def build(debug=False):\n    a = Agent()\n    return a\n"}, []string{"agent = source()"}},
		"a function":             {files{"a.py": "import litellm\ndef chat(messages):\n    return litellm.completion('gpt-5', messages)"}, []string{"import chat as", "source(list(messages))"}},
		"a handler":              {files{"agent.py": agents + "def handler(input): pass"}, []string{"entrypoint: agent.py:handler", "[model:openai]", "!souk_adapter"}},
		"a keyed API and a host": {
			files{"g.py": graph + "import httpx\nfrom langchain_tavily import TavilySearch\nURL = f'https://api.weather.example.com/{city}'\n# https://docs.example.com/"},
			[]string{"tavily: {hosts: [api.tavily.com]", "allow: [api.weather.example.com]", "langchain-tavily"},
		},
		"a model elsewhere": {
			files{"a.mjs": "import { generateText } from 'ai';\nawait generateText({ model: 'openai/gpt-5' });"},
			[]string{"AI_GATEWAY_API_KEY", "scopes: []", "has no self-test", "!selftest:"},
		},
		"a crew's inputs": {
			files{"crew.py": "from crewai import Agent, Crew\na = Agent(goal='{topic} in {year}', role=f'{role}')\ncrew = Crew(agents=[a])", ".env": "MODEL=anthropic/claude-x\nKEY=secret"},
			[]string{"import crew as", `input: {"topic": "Hello", "year": "Hello"}`, `MODEL: "anthropic/claude-x"`, "[model:anthropic]", "!secret"},
		},
		"a crew in JSON": {files{"crew.jsonc": "{}", "agents/a.jsonc": `{"llm": "gemini/x"} // "gpt-5"`}, []string{`load_crew("crew.jsonc")`, "model:gemini"}},
		"a Node agent":   {files{"a.ts": "import { ToolLoopAgent } from 'ai';\nconst bot = new ToolLoopAgent({});"}, []string{`name: "bot"`, "runtime: node"}},
		"AgentCore": {
			files{"bot.py": strands + "app = BedrockAgentCoreApp()\nagent = Agent()\n"},
			[]string{"entrypoint: bot.py\nserve: {port: 8080, path: /invocations, ready: /ping}", "!souk_adapter"},
		},
		"FastAPI": {
			files{"api/main.py": "import openai\napp = FastAPI()\n@app.post('/feedback')\n@app.post('/chat')\n@app.get('/healthz')\ndef f(): pass"},
			[]string{"entrypoint: api/main.py:app\nserve: {port: 8080, path: /chat, ready: /healthz}", "[model:openai]"},
		},
		"Express": {
			files{"server.js": "const app = express();\nconst port = process.env.PORT || 3000;\napp.post('/', f);\napp.listen(port);"},
			[]string{"runtime: node\nentrypoint: server.js\nserve: {port: 3000, path: /}"},
		},
		"A2A in Python": {
			files{"agent.py": "app = Starlette(routes=create_jsonrpc_routes(handler, rpc_url='/rpc'))"},
			[]string{"entrypoint: agent.py:app\nserve: {port: 8080, path: /rpc, protocol: a2a}"},
		},
		"A2A in a Python script": {
			files{"agent.py": "if True:\n  app = Starlette(routes=create_jsonrpc_routes(handler, DEFAULT_RPC_URL))\n  uvicorn.run(app, host='127.0.0.1', port=9999)"},
			[]string{"entrypoint: agent.py\nserve: {port: 9999, path: /, protocol: a2a}"},
		},
		"A2A in Node": {
			files{"server.mjs": "const app = express();\napp.use('/a2a', jsonRpcHandler({ requestHandler }));\napp.listen(process.env.PORT ?? 4000);"},
			[]string{"entrypoint: server.mjs\nserve: {port: 4000, path: /a2a, protocol: a2a}"},
		},
		"the only script": {files{"report.py": "print(1)"}, []string{"entrypoint: report.py\n", "!Hello"}},
	} {
		t.Run(name, func(t *testing.T) {
			dir := folder(t, c.files)
			made, err := Init(dir, Options{})
			if err != nil {
				t.Fatal(err)
			}
			all := strings.Join(made.Notes, "\n")
			for _, file := range made.Written {
				if text, _ := os.ReadFile(filepath.Join(dir, file)); !strings.HasPrefix(file, "souk_support") && file != "souk.schema.json" {
					all += "\n" + string(text)
				}
			}
			for _, want := range c.want {
				if text, absent := strings.CutPrefix(want, "!"); strings.Contains(all, text) == absent {
					t.Errorf("want %q in:\n%s", want, all)
				}
			}
		})
	}
}

// The framework here is a stand-in that says what it is asked to do.
func TestAnAdapterLoadsAScriptAndDoesNotTryItsAgentOut(t *testing.T) {
	const framework = `
class Agent:
    def __init__(self, name): self.name, self.tools = name, []
    def __call__(self, prompt): print("TRIED")
`
	for script, want := range map[string]string{
		"agent = Agent('top')\nagent.tools.append(1)\nreply = agent('Hi')\nprint(reply.text)":                                      "top [1]",
		"agent = Agent('asked')\nwords = input()\nwhile words:\n    agent(words)":                                                  "asked []",
		"import asyncio\nasync def main():\n    name = 'local'\n    agent = Agent(name)\n    agent('Hi')\nasyncio.run(main())":     "local []",
		"def chat(): agent('Hi')\ndef main(): chat()\nagent = Agent('indirect')\nmain()":                                           "indirect []",
		"if __name__ == '__main__':\n    agent = Agent(name := 'guarded')\n    agent.tools.append(name)\n    agent('Hi')":          "guarded ['guarded']",
		"def main():\n    try:\n        agent = Agent('tried')\n        agent('Hi')\n    finally:\n        print('TRIED')\nmain()": "tried []",
	} {
		dir := folder(t, files{"bot.py": "from strands import Agent\n" + script})
		if _, err := Init(dir, Options{}); err != nil {
			t.Fatal(err)
		}
		python := exec.Command(testenv.Program(t, "python3"), "-B", "-c", "from souk_adapter import agent; print(agent.name, agent.tools)")
		python.Dir, python.Env = dir, append(os.Environ(), "PYTHONPATH="+folder(t, files{"strands.py": framework}))
		if got, _ := python.CombinedOutput(); string(got) != want+"\n" {
			t.Errorf("%s\ngot %s, want %s", script, got, want)
		}
	}
}
