package scaffold

import (
	"regexp"
	"strings"

	"github.com/soukhq/souk/manifests"
)

// A framework is one whose agents can be found in source, without running it.
type framework struct {
	name string
	// adapter is its template. The extension says which runtime it is for.
	adapter string
	// modules is a pattern for what a file that uses it imports.
	modules string
	// makes is a pattern for the function that makes an agent. Where a script may have none, calls is one for the
	// function whose arguments describe it.
	makes, calls string
	// runs is a pattern for the function that runs one, in a form that Python and JavaScript read too. NAME is its variable.
	runs string
	// usual is the provider that it calls if the project names none.
	usual string
	// packages are what a project with no list of its own needs. PROVIDER is each one that it calls.
	packages []string
	memory   string
}

// frameworks come before those that they are built on.
var frameworks = []*framework{
	{
		name: "CrewAI", adapter: "crewai.py", modules: `crewai`, makes: `Crew|Agent`, runs: `\.a?kickoff\w*`,
		usual: "openai", packages: []string{"crewai[PROVIDER]"}, memory: "1GiB",
	},
	{
		name: "Google ADK", adapter: "adk.py", modules: `google\.adk`, makes: `(?:Llm|Sequential|Parallel|Loop)?Agent|Workflow|App`,
		runs: `[Rr]unner\.run\w*|\.create_session`, usual: "gemini", packages: []string{"google-adk"}, memory: "768MiB",
	},
	{
		name: "the OpenAI Agents SDK", adapter: "agents.py", modules: `agents`, makes: `Agent`, runs: `Runner\.run\w*|run_demo_loop`,
		usual: "openai", packages: []string{"openai-agents"}, memory: "512MiB",
	},
	{
		name: "Pydantic AI", adapter: "pydantic_ai.py", modules: `pydantic_ai`, makes: `Agent`, runs: `\bNAME\.(?:run\w*|iter|to_cli\w*)`,
		packages: []string{"pydantic-ai-slim[PROVIDER]"}, memory: "512MiB",
	},
	{
		name: "smolagents", adapter: "smolagents.py", modules: `smolagents`, makes: `(?:Code|ToolCalling)Agent`, runs: `\bNAME\.run|\.launch`,
		packages: []string{"smolagents[openai]"}, memory: "512MiB",
	},
	{
		name: "Strands", adapter: "strands.py", modules: `strands`, makes: `Agent`, runs: `\bNAME(?:\.invoke_async|\.stream_async)?`,
		packages: []string{"strands-agents[PROVIDER]"}, memory: "512MiB",
	},
	{
		name: "the Claude Agent SDK", adapter: "claude.py", modules: `claude_agent_sdk`, makes: `ClaudeAgentOptions`, calls: `query|ClaudeSDKClient`,
		runs: `\bquery|ClaudeSDKClient`, usual: "anthropic", packages: []string{"claude-agent-sdk"}, memory: "1GiB",
	},
	{
		name: "LangGraph", adapter: "langgraph.py", modules: `langgraph|langchain\.agents|deepagents`, makes: `create_\w*agent|compile`,
		runs: `\bNAME\.(?:a?invoke|a?stream\w*|get_graph)`, packages: []string{"langchain[PROVIDER]", "langgraph"}, memory: "512MiB",
	},
	{
		name: "LiteLLM", adapter: "litellm.py", modules: `litellm`, calls: `a?completion`, runs: `\ba?completion`,
		packages: []string{"litellm"}, memory: "768MiB",
	},
	{
		name: "Mastra", adapter: "mastra.mjs", modules: `@mastra/[\w/-]+`, makes: `Agent`, runs: `\.(?:generate|stream)`, memory: "768MiB",
	},
	{
		name: "the Vercel AI SDK", adapter: "vercel.mjs", modules: `ai|@ai-sdk/[\w/-]+`, makes: `ToolLoopAgent`, calls: `generateText|streamText`,
		runs: `\b(?:NAME\.generate|NAME\.stream|generateText|streamText)`, memory: "512MiB",
	},
}

func adaptedBy(adapter string) *framework {
	for _, f := range frameworks {
		if f.adapter == adapter {
			return f
		}
	}
	return nil
}

func (f *framework) runtime() string {
	if strings.HasSuffix(f.adapter, ".py") {
		return manifests.RuntimePython
	}
	return manifests.RuntimeNode
}

// imports matches a line that imports it, and captures the module.
func (f *framework) imports() *regexp.Regexp {
	if f.runtime() == manifests.RuntimePython {
		return compiled(`(?m)^\s*(?:from|import) +(` + f.modules + `)\b`)
	}
	return compiled(`(?:from|require\()\s*["'](` + f.modules + `)["']`)
}
