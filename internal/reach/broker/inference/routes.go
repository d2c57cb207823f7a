// Package inference knows the model APIs: which requests are plain inference, and what each one costs.
package inference

import (
	"regexp"
	"slices"
	"strings"
)

// The styles of API.
const (
	OpenAI    = "openai"
	Anthropic = "anthropic"
	Gemini    = "gemini"
)

// APIs lists them.
var APIs = []string{OpenAI, Anthropic, Gemini}

// Route is one inference endpoint.
type Route struct {
	API string
	// Path follows the base URL, as the provider's SDK takes it. Gemini's follows the model's name.
	Path string
	// Counts means that it only counts a request's input, which costs nothing.
	Counts bool

	// fields are the request's known fields. A list of what is allowed stays safe when a provider adds
	// a new way to reach the network or its own stored data.
	fields []string
	// outputCaps are the fields that cap the reply; the first is the current spelling.
	outputCaps []string
	// clientTools are patterns for the types of tool that the agent runs itself.
	clientTools []string
	// items means that its input is a list of the Responses API's items.
	items bool
}

const (
	openAIFields = `model metadata moderation parallel_tool_calls prompt_cache_key prompt_cache_options
		prompt_cache_retention safety_identifier service_tier store stream stream_options temperature tool_choice
		tools top_logprobs top_p user `
	countedItemFields    = `model input instructions previous_response_id reasoning text tools tool_choice parallel_tool_calls `
	countedMessageFields = `model messages system tools tool_choice thinking output_config output_format context_management `
	geminiFields         = `model contents systemInstruction tools toolConfig safetySettings generationConfig labels serviceTier store cacheControl`
	geminiEmbedFields    = `model content taskType title outputDimensionality`
)

var (
	itemTools    = strings.Fields("function custom namespace local_shell apply_patch computer computer_use_preview")
	messageTools = []string{
		"", "custom", "bash_2*", "text_editor_2*", "computer_2*", "memory_2*",
		"computer_toolset_20260801", "browser_toolset_20260801", "wait_20261101",
	}

	chat = &Route{
		API: OpenAI, Path: "/chat/completions",
		fields: strings.Fields(openAIFields + `messages audio frequency_penalty function_call functions logit_bias
			logprobs modalities n prediction presence_penalty reasoning_effort response_format seed stop verbosity`),
		outputCaps:  []string{"max_completion_tokens", "max_tokens"},
		clientTools: []string{"function", "custom"},
	}
	responses = &Route{
		API: OpenAI, Path: "/responses", items: true, clientTools: itemTools,
		fields:     strings.Fields(openAIFields + countedItemFields + `context_management image include max_tool_calls truncation`),
		outputCaps: []string{"max_output_tokens"},
	}
	compaction = &Route{
		API: OpenAI, Path: "/responses/compact", items: true, clientTools: itemTools,
		fields: strings.Fields(countedItemFields + `image prompt_cache_key prompt_cache_options prompt_cache_retention safety_identifier service_tier`),
	}
	itemCount = &Route{
		API: OpenAI, Path: "/responses/input_tokens", Counts: true, items: true, clientTools: itemTools,
		fields: strings.Fields(countedItemFields + `personality truncation`),
	}
	embeddings = &Route{
		API: OpenAI, Path: "/embeddings",
		fields: strings.Fields(`model input dimensions encoding_format user`),
	}
	messages = &Route{
		API: Anthropic, Path: "/v1/messages", clientTools: messageTools,
		fields: strings.Fields(countedMessageFields + `cache_control compaction diagnostics inference_geo metadata server_timeout_minutes
			service_tier speed stop_sequences stream temperature top_k top_p`),
		outputCaps: []string{"max_tokens"},
	}
	messageCount = &Route{
		API: Anthropic, Path: "/v1/messages/count_tokens", Counts: true, clientTools: messageTools,
		fields: strings.Fields(countedMessageFields + `cache_control compaction speed`),
	}
	generate        = &Route{API: Gemini, Path: ":generateContent", fields: strings.Fields(geminiFields)}
	contentCount    = &Route{API: Gemini, Path: ":countTokens", Counts: true, fields: strings.Fields("model contents generateContentRequest")}
	embedContent    = &Route{API: Gemini, Path: ":embedContent", fields: strings.Fields(geminiEmbedFields)}
	batchEmbeddings = &Route{API: Gemini, Path: ":batchEmbedContents", fields: strings.Fields("model requests")}

	routes = []*Route{chat, responses, compaction, itemCount, embeddings, messages, messageCount, generate, contentCount, embedContent, batchEmbeddings}
)

func (r *Route) knows(field string) bool {
	return slices.Contains(r.fields, field) || slices.Contains(r.outputCaps, field)
}

// BasePath is what a guest's SDK puts before a route's Path.
func BasePath(api string) string {
	if api == OpenAI {
		return "/openai/v1"
	}
	return "/" + api
}

// An Endpoint is a route, and what Gemini's paths say that the others' bodies do.
type Endpoint struct {
	*Route
	model  string
	stream bool
}

const streamGenerate = ":streamGenerateContent"

var (
	// Clients differ on whether a base URL ends with the API's version, and some use one API's base for all. So the end of a path decides.
	pathPattern = regexp.MustCompile(`^/\w+(?:/v1|/v1beta|/v1alpha){0,2}(/.*)$`)
	// A model's name goes into the provider's URL.
	modelPathPattern = regexp.MustCompile(`^/models/([A-Za-z0-9][A-Za-z0-9._-]{0,127})(:\w+)$`)
)

// Find returns the endpoint at a path on the broker, or nil.
func Find(path string) *Endpoint {
	parts := pathPattern.FindStringSubmatch(path)
	if parts == nil {
		return nil
	}
	rest, found := parts[1], Endpoint{}
	if named := modelPathPattern.FindStringSubmatch(rest); named != nil {
		if found.model, rest = named[1], named[2]; rest == streamGenerate {
			found.stream, rest = true, generate.Path
		}
	}
	for _, found.Route = range routes {
		if rest == strings.TrimPrefix(found.Path, "/v1") {
			return &found
		}
	}
	return nil
}

// Target returns the path, after the provider's base URL, and the query to which a request goes.
func (r *Request) Target() (path, query string) {
	switch {
	case r.Route.API != Gemini:
		return r.Route.Path, ""
	case r.Stream:
		return r.modelPath() + streamGenerate, "alt=sse"
	}
	return r.modelPath() + r.Route.Path, ""
}

func (r *Request) modelPath() string { return "/v1beta/models/" + r.Model }
