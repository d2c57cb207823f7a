package scaffold

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/soukhq/souk/internal/reach/hostname"
	"github.com/soukhq/souk/manifests"
)

// providers tell which models a project calls, from its imports and its models' names.
var providers = []struct {
	name string
	sign *regexp.Regexp
}{
	{"anthropic", regexp.MustCompile(`(?i)anthropic|["' =]claude-`)},
	{"gemini", regexp.MustCompile(`(?i)gemini|google[._-]gen(erative)?_?ai|@ai-sdk/google`)},
	{"openai", regexp.MustCompile(`(?i)openai|["' =]gpt-`)},
}

// A keyedAPI is one that quick starts use, and that a listing can declare as its own connection.
type keyedAPI struct {
	Name, Host, Env string
	sign            string
	// serves is set if it serves the model, which a self-test then has no reply for.
	serves bool
}

var keyedAPIs = []keyedAPI{
	{Name: "tavily", Host: "api.tavily.com", Env: "TAVILY_API_KEY", sign: `(?i)tavily`},
	{Name: "huggingface", Host: "router.huggingface.co", Env: "HF_TOKEN", sign: `InferenceClientModel\(`, serves: true},
	{Name: "openrouter", Host: "openrouter.ai", Env: "OPENROUTER_API_KEY", sign: `(?i)openrouter`, serves: true},
	{Name: "groq", Host: "api.groq.com", Env: "GROQ_API_KEY", sign: `(?i)["'_/]groq\b`, serves: true},
	// The AI SDK sends a model that is only a name to Vercel's gateway.
	{Name: "ai-gateway", Host: "ai-gateway.vercel.sh", Env: "AI_GATEWAY_API_KEY", sign: `(?s)from ["']ai["'].*\bmodel: *(["'][\w-]+/|gateway\()`, serves: true},
}

var (
	dotenvModel = regexp.MustCompile(`(?m)^MODEL=["']?([\w./:-]+)`)
	fetches     = regexp.MustCompile(`\b(requests|httpx2?|aiohttp|urlopen|axios)\b|\bfetch\(`)
	literalURL  = regexp.MustCompile("[\"'`]https://([\\w.-]+)[/?\"'`]")
)

// frameworkOf returns the first that any of the sources uses, or else one that needs nothing.
func frameworkOf(sources []*source) *framework {
	for _, s := range sources {
		if f := s.framework(); f != nil {
			return f
		}
	}
	return &framework{memory: "512MiB"}
}

// planNeeds infers what the code asks of the broker and the network.
func (p project) planNeeds(plan *plan, f *framework, sources []*source) {
	all := joined(sources)
	if f.adapter == "crewai.py" {
		// Its projects keep their model in .env, which is never uploaded.
		if model := dotenvModel.FindStringSubmatch(p.read(".env")); model != nil {
			plan.Model = model[1]
		}
		all += p.configuration() + plan.Model
	}
	for _, api := range keyedAPIs {
		if slices.ContainsFunc(sources, func(s *source) bool {
			return compiled(api.sign).MatchString(s.text) && (api.Name != "ai-gateway" || s.framework() == adaptedBy("vercel.mjs"))
		}) {
			plan.Connections = append(plan.Connections, api)
			plan.Elsewhere = plan.Elsewhere || api.serves
			plan.notes = append(plan.notes, "After the deploy, store your "+api.Env+" with `souk secret set --publisher YOUR-ACCOUNT/"+plan.Name+":"+api.Name+"`.")
		}
	}
	for _, provider := range providers {
		if provider.sign.MatchString(all) && !plan.Elsewhere {
			plan.Providers = append(plan.Providers, provider.name)
		}
	}
	p.planHosts(plan, sources)

	plan.Memory = f.memory
	switch {
	case plan.Elsewhere && plan.Adapted != nil:
		plan.notes = append(plan.notes, "The model is behind a connection, so souk.yaml has no self-test. Try the agent with `souk run` before you deploy it.")
	case len(plan.Providers) == 0 && !plan.Elsewhere && f.usual != "":
		plan.Providers = []string{f.usual}
	case len(plan.Providers) == 0 && plan.Adapted != nil:
		plan.notes = append(plan.notes, "No model of OpenAI, Anthropic or Gemini was found. If the agent calls one, add its scope, such as model:openai. "+
			"For any other, such as Bedrock's, add a connection. Until then the self-test fails.")
	}
	plan.Requirements = requirements(f, plan.Providers, all)
	if plan.Runtime == manifests.RuntimePython && len(plan.Requirements) > 0 && !p.has("requirements.txt", "pyproject.toml") {
		plan.files["requirements.txt"] = "requirements.txt"
		plan.notes = append(plan.notes, "Add the project's other dependencies to requirements.txt, and pin their versions.")
	}
}

func (p project) planHosts(plan *plan, sources []*source) {
	for _, s := range sources {
		for _, match := range literalURL.FindAllStringSubmatch(s.text, -1) {
			rule, err := hostname.ParseRule(match[1])
			brokered := regexp.MustCompile(`^(api\.(openai|anthropic)\.com|generativelanguage\.googleapis\.com)$`).MatchString(rule.Host) ||
				slices.ContainsFunc(plan.Connections, func(api keyedAPI) bool { return api.Host == rule.Host })
			if err == nil && !brokered && fetches.MatchString(s.code) && !slices.Contains(plan.Hosts, rule.Host) {
				plan.Hosts = append(plan.Hosts, rule.Host)
			}
		}
	}
	plan.notes = append(plan.notes, "Check egress.allow in souk.yaml: it must list each host that the agent's own tools call.")
}

// configuration is the text of the YAML and JSON files in which CrewAI keeps agents and tasks.
func (p project) configuration() string {
	var all strings.Builder
	for _, file := range p.walk(func(file string) bool {
		return path.Ext(file) == ".jsonc" || path.Base(path.Dir(file)) == "agents" && path.Ext(file) == ".json" || slices.Contains([]string{"agents.yaml", "tasks.yaml"}, path.Base(file))
	}) {
		all.WriteString(regexp.MustCompile(`(?m)^\s*(#|//).*`).ReplaceAllString(p.read(file), "") + "\n")
	}
	return all.String()
}

// extras are packages' names for a provider, where that is not ours.
var extras = map[string]string{"crewai gemini": "google-genai", "langchain gemini": "google-genai", "pydantic-ai-slim gemini": "google"}

func requirements(f *framework, providers []string, code string) (lines []string) {
	for _, line := range f.packages {
		if name, ok := strings.CutSuffix(line, "[PROVIDER]"); ok {
			var wanted []string
			for _, provider := range providers {
				wanted = append(wanted, cmp.Or(extras[name+" "+provider], provider))
			}
			line = strings.TrimSuffix(name+"["+strings.Join(wanted, ",")+"]", "[]")
		}
		lines = append(lines, line)
	}
	for _, usual := range [][2]string{
		{"openai", "openai"}, {"anthropic", "anthropic"}, {"dotenv", "python-dotenv"}, {"requests", "requests"}, {"langchain_tavily", "langchain-tavily"}, {"tavily", "tavily-python"},
		{"crewai_tools", "crewai-tools"}, {"strands_tools", "strands-agents-tools"}, {"deepagents", "deepagents"},
		{"bedrock_agentcore", "bedrock-agentcore"}, {"fastapi", "fastapi[standard]"}, {"flask", "flask"},
	} {
		if compiled(`(?m)^\s*(from|import) +` + usual[0] + `\b`).MatchString(code) {
			lines = append(lines, usual[1])
		}
	}
	return lines
}
