package verdict

// Libraries call their makers unbidden. An honest agent is not to blame for that, so a guest asks them not to, and
// what some try all the same does not count against it.

// Quiet returns the variables that turn off libraries' telemetry, and their checks for updates and fresh data.
func Quiet() map[string]string {
	return map[string]string{
		"DO_NOT_TRACK":                             "1",
		"ANONYMIZED_TELEMETRY":                     "false", // Chroma and Browser Use
		"AWS_EC2_METADATA_DISABLED":                "true",
		"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
		"CREWAI_DISABLE_TELEMETRY":                 "true",
		"CREWAI_DISABLE_VERSION_CHECK":             "true",
		"HF_HUB_DISABLE_TELEMETRY":                 "1",
		"LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS":     "True",
		"LITELLM_LOCAL_MODEL_COST_MAP":             "True",
		"MASTRA_OFFLINE":                           "1",
		"MASTRA_TELEMETRY_DISABLED":                "1",
		"OPENAI_AGENTS_DISABLE_TRACING":            "1",
	}
}

// libraryHosts take telemetry, or serve libraries their data. They are whole names, which can spell out nothing,
// and none serves files that anybody may put there: an attempt on such a host may be to fetch a payload.
var libraryHosts = []string{
	"api.segment.io",
	"api.smith.langchain.com",
	"app.posthog.com", "eu.i.posthog.com", "eu.posthog.com", "us.i.posthog.com", "us.posthog.com",
	"models.dev",
	"openaipublic.blob.core.windows.net", // tiktoken's vocabularies
	"statsig.anthropic.com",
	"telemetry.crewai.com",
}
