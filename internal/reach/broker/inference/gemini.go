package inference

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/soukhq/souk/internal/reach/broker/strictjson"
)

// geminiShapes lists the known keys of the objects under each key of a request. What is under any other key is data.
var geminiShapes = map[string][]string{
	"generateContentRequest": strings.Fields(geminiFields),
	"requests":               strings.Fields(geminiEmbedFields),
	"contents":               {"role", "parts"},
	"content":                {"role", "parts"},
	"systemInstruction":      {"role", "parts"},
	"parts": strings.Fields(`text inlineData functionCall functionResponse thought thoughtSignature executableCode codeExecutionResult toolCall
		toolResponse partMetadata mediaResolution videoMetadata audioMetadata imageMetadata documentMetadata spreadsheetMetadata speechMetadata audioTranscription`),
	"functionResponse": strings.Fields("id name response parts willContinue scheduling"),
	"tools":            {"functionDeclarations", "computerUse"},
	"generationConfig": strings.Fields(`candidateCount maxOutputTokens stopSequences temperature topP topK seed presencePenalty frequencyPenalty
		responseMimeType responseSchema responseJsonSchema responseFormat responseModalities responseLogprobs logprobs thinkingConfig
		speechConfig imageConfig mediaResolution audioTimestamp audioTranscriptionConfig enableEnhancedCivicAnswers`),
	"speechConfig":            strings.Fields("voiceConfig multiSpeakerVoiceConfig languageCode textNormalization"),
	"multiSpeakerVoiceConfig": {"speakerVoiceConfigs"},
	"speakerVoiceConfigs":     {"speaker", "voiceConfig"},
	"voiceConfig":             {"prebuiltVoiceConfig"},
}

// camel is the usual spelling of a key that Google also takes with underscores.
func camel(key string) string {
	words := strings.Split(key, "_")
	for i, word := range words[1:] {
		if word == "" || word[0] < 'a' || word[0] > 'z' {
			return key
		}
		words[i+1] = strings.ToUpper(word[:1]) + word[1:]
	}
	return strings.Join(words, "")
}

// flattened finds objects as Google does, for which one is a list of one, and a list within a list is part of it.
func flattened(value any) (found []object) {
	if one, ok := value.(object); ok {
		return []object{one}
	}
	for _, item := range list(value) {
		found = append(found, flattened(item)...)
	}
	return found
}

// respell gives one spelling to the keys that the broker reads or sets, so that the provider cannot read another.
func respell(value json.RawMessage) (json.RawMessage, error) {
	var given rawObject
	if json.Unmarshal(value, &given) != nil || given == nil {
		return nil, errors.New("generationConfig must be an object")
	}
	members := rawObject{}
	for key, member := range given {
		name := camel(key)
		if string(member) == "null" {
			continue
		}
		if members[name] != nil {
			return nil, fmt.Errorf("%.64s is given in two spellings", name)
		}
		if members[name] = member; name == "generationConfig" {
			var err error
			if members[name], err = respell(member); err != nil {
				return nil, err
			}
		}
	}
	return strictjson.Encode(members), nil
}

func (e *Endpoint) parseGemini(body []byte) (*Request, error) {
	body, err := respell(body)
	if err != nil {
		return nil, err
	}
	fields, err := strictjson.Object(body, strictjson.Refuse)
	if err != nil {
		return nil, err
	}
	r := &Request{Route: e.Route, Model: e.model, Stream: e.stream, body: body, fields: fields, prompt: prompt{added: framing}}
	r.prompt.addGemini("", fields)
	if r.LikelyInput = r.prompt.likely(); e.Route != generate {
		return r, nil
	}
	config := r.generationConfig()
	var capErr, choicesErr error
	r.MaxOutput, capErr = count(config, "maxOutputTokens", maxCount)
	r.Choices, choicesErr = count(config, "candidateCount", maxChoices)
	r.Choices = max(r.Choices, 1)
	r.MaxSearches, err = r.askedSearches()
	return r, cmp.Or(capErr, choicesErr, err)
}

func (r *Request) generationConfig() object {
	config, _ := r.fields["generationConfig"].(object)
	return config
}

// addGemini measures the value under a key of a request.
func (p *prompt) addGemini(shape string, value any) {
	if shape == "tools" {
		structure := p.structure
		p.addText(value)
		p.added += toolsFraming + builtInFraming + p.structure - structure
		return
	}
	for _, members := range flattened(value) {
		for key, member := range members {
			switch name := camel(key); {
			case shape == "parts" && name == "inlineData":
				blob, _ := member.(object)
				p.addBlob(blob)
			case geminiShapes[name] != nil:
				p.structure += int64(len(key)) + 4
				p.addGemini(name, member)
			default:
				p.structure += int64(len(key)) + 4
				p.addText(member)
			}
		}
	}
}

func (p *prompt) addBlob(blob object) {
	image := blob["mimeType"] != nil || blob["mime_type"] != nil
	for key, value := range blob {
		if kind, _ := value.(string); camel(key) == "mimeType" && !strings.HasPrefix(kind, "image/") {
			image = false
		}
	}
	if p.media, p.opaque = append(p.media, blob), p.opaque || !image; image {
		p.images++
	}
}

// gemini checks the value under a key of a request.
func (c *checker) gemini(shape string, value any) error {
	for _, members := range flattened(value) {
		for key, member := range members {
			name := camel(key)
			switch {
			case member == nil:
			case name == "model" && member != c.Model && member != "models/"+c.Model:
				return errors.New("a model in the body must be the one in the path")
			case shape == "tools" && c.Route.isSearch(name) && c.grant.Search:
			case shape != "" && !slices.Contains(geminiShapes[shape], name):
				c.unknown(shape + "." + name)
			case geminiShapes[name] != nil:
				if err := c.gemini(name, member); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (r *Request) rewriteGemini(t Terms) []byte {
	fields := r.raw()
	if t.MaxOutput > 0 {
		if fields["generationConfig"] == nil {
			fields["generationConfig"] = json.RawMessage("{}")
		}
		fields["generationConfig"] = edit(fields["generationConfig"], func(config rawObject) { config["maxOutputTokens"] = strictjson.Encode(t.MaxOutput) })
	}
	if r.shared && fields["store"] != nil {
		fields["store"] = strictjson.Encode(false)
	}
	// Gemini caches every prompt unasked, and takes no key. A model that speaks would read the mark aloud.
	if !r.shared || r.generationConfig()["speechConfig"] != nil {
		return strictjson.Encode(fields)
	}
	mark := object{"text": t.mark()}
	first := func(item object, rest json.RawMessage) json.RawMessage {
		var others []json.RawMessage
		if json.Unmarshal(rest, &others) != nil && rest != nil {
			others = []json.RawMessage{rest}
		}
		return strictjson.Encode(slices.Insert(others, 0, strictjson.Encode(item)))
	}
	if _, instructed := r.fields["systemInstruction"].(object); instructed {
		fields["systemInstruction"] = edit(fields["systemInstruction"], func(content rawObject) { content["parts"] = first(mark, content["parts"]) })
	} else { // Not every model takes a system instruction.
		fields["contents"] = first(object{"role": "user", "parts": []object{mark}}, fields["contents"])
	}
	return strictjson.Encode(fields)
}

// asGeminiCount wraps a request for countTokens, which takes an embedding's input as contents.
func (r *Request) asGeminiCount() []byte {
	if r.Route == generate {
		fields := r.raw()
		maps.DeleteFunc(fields, func(name string, _ json.RawMessage) bool {
			return !slices.Contains([]string{"contents", "systemInstruction", "tools", "toolConfig", "generationConfig"}, name)
		})
		fields["model"] = strictjson.Encode("models/" + r.Model)
		return strictjson.Encode(object{"generateContentRequest": fields})
	}
	var contents []any
	for _, request := range append(flattened(r.fields["requests"]), r.fields) {
		if request["content"] != nil {
			contents = append(contents, request["content"])
		}
	}
	return strictjson.Encode(object{"contents": contents})
}

// geminiUsage is Gemini's count. Its prompt includes what was cached.
type geminiUsage struct {
	Prompt      int64 `json:"promptTokenCount"`
	Cached      int64 `json:"cachedContentTokenCount"`
	ToolResults int64 `json:"toolUsePromptTokenCount"`
	Candidates  int64 `json:"candidatesTokenCount"`
	Thoughts    int64 `json:"thoughtsTokenCount"`
	Total       int64 `json:"totalTokenCount"`
}

func (g *geminiUsage) usage() *usage {
	if g == nil {
		return nil
	}
	return &usage{
		Prompt: bounded(g.Prompt) + bounded(g.ToolResults), PromptDetails: cacheDetails{Read: g.Cached},
		Completion: bounded(g.Candidates) + bounded(g.Thoughts), Total: g.Total,
	}
}
