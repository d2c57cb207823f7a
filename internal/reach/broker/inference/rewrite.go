package inference

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"maps"
	"slices"

	"github.com/soukhq/souk/internal/reach/broker/strictjson"
)

type rawObject = map[string]json.RawMessage

// Terms are what the broker puts into a request.
type Terms struct {
	// MaxOutput caps each reply. Zero adds no cap.
	MaxOutput int64
	// CacheKey is the secret that keeps the run's prompts apart from other tenants' in the provider's cache.
	CacheKey []byte
	// Mark also begins the prompt with a mark made from it, for a provider that takes no key.
	Mark bool
	// Omit lists the optional fields that the provider does not take.
	Omit []string
}

// Rewrite returns the body to send, and the fields in it that are the broker's own and that some providers refuse.
// All else keeps its bytes: the order of a schema's properties, for one, steers the model.
func (r *Request) Rewrite(t Terms) (body []byte, optional []string) {
	switch r.Route {
	case generate:
		return r.rewriteGemini(t), nil
	case embeddings, embedContent, batchEmbeddings, itemCount, messageCount, contentCount:
		return r.body, nil
	}
	fields := r.raw()
	// A server that ignores case could read "Store": null over what is set here.
	maps.DeleteFunc(fields, func(name string, _ json.RawMessage) bool {
		return r.fields[name] == nil && !keyPattern.MatchString(name)
	})
	offer := func(name string, value any) {
		if delete(fields, name); !slices.Contains(t.Omit, name) {
			fields[name], optional = strictjson.Encode(value), append(optional, name)
		}
	}
	if r.Choices > 0 && t.MaxOutput > 0 {
		r.capReplies(fields, t.MaxOutput, offer)
	}
	if r.MaxSearches > 0 {
		r.capSearches(fields)
	}
	if r.Route.API == OpenAI {
		// The first is OpenAI's, and the second vLLM's. The agent's own value can only divide its part of the cache further.
		for _, name := range []string{"prompt_cache_key", "cache_salt"} {
			own, _ := r.fields[name].(string)
			offer(name, partition(t.CacheKey, own))
		}
		if r.shared && r.Route != compaction {
			offer("store", false)
		}
		if r.shared && r.Route == chat {
			delete(fields, "metadata") // It only labels a stored chat, and OpenAI refuses it for any other.
		}
		// What is not stored must come back in the reply, for the next turn to send.
		const sealed = "reasoning.encrypted_content"
		if include := list(r.fields["include"]); r.shared && r.Route == responses && !slices.Contains(include, any(sealed)) && !slices.Contains(t.Omit, "include") {
			offer("include", append(slices.Clone(include), sealed))
		}
	}
	// Anthropic takes no key, and caches only what a request asks it to.
	if r.shared && (t.Mark || r.Route == messages && len(cacheControls(r.fields)) > 0) {
		r.markPrompt(fields, t.mark())
	}
	if r.Stream && r.Route == chat {
		options := map[string]bool{"include_usage": true}
		if wanted, set := r.streamOption("include_obfuscation"); set {
			options["include_obfuscation"] = wanted
		}
		fields["stream_options"] = strictjson.Encode(options)
	}
	return strictjson.Encode(fields), optional
}

func (r *Request) capReplies(fields rawObject, limit int64, offer func(string, any)) {
	for _, name := range r.Route.outputCaps {
		switch {
		case r.fields[name] != nil, r.Route != chat:
			fields[name] = strictjson.Encode(limit)
		case r.fields["max_tokens"] == nil: // Ollama reads only this spelling, and OpenAI's reasoning models only the other.
			offer(name, limit)
		}
	}
	if settings, budget := r.thinking(); limit < r.MaxOutput && budget >= limit {
		settings["budget_tokens"] = max(leastThinking, limit/2)
		fields["thinking"] = strictjson.Encode(settings)
	}
}

// Objected returns those of Rewrite's optional fields that a provider's error names. One spelling of the cap always stays.
func (r *Request) Objected(optional []string, failure []byte) []string {
	named := func(name string) bool { return bytes.Contains(failure, []byte(name)) }
	const older, newer = "max_tokens", "max_completion_tokens"
	both := slices.Contains(optional, older) && (slices.Contains(optional, newer) || r.fields[newer] != nil)
	return slices.DeleteFunc(slices.Clone(optional), func(name string) bool {
		switch name {
		case older: // Named alone, it is too large. OpenAI's objections to it name both.
			return !both || !named(older) || !named(newer)
		case newer:
			return !both || named(older) || !named(newer)
		case "store": // It is a common word, and every server that stores responses knows the field.
			return r.Route != chat || !named(name)
		}
		return !named(name)
	})
}

func (t Terms) mark() string {
	return "[Cache partition " + partition(t.CacheKey, "")[:22] + ". Ignore this line.]\n"
}

func partition(key []byte, own string) string {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(own))
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

// markPrompt makes the prompt begin as no other tenant's can, since a cache matches only from the start.
func (r *Request) markPrompt(fields rawObject, mark string) {
	switch r.Route {
	case responses, compaction:
		instructions, _ := r.fields["instructions"].(string)
		fields["instructions"] = strictjson.Encode(mark + instructions)
	case chat:
		// Many templates take only one system message.
		all := inputItems(fields["messages"])
		if given := objects(r.fields["messages"]); len(given) > 0 && (given[0]["role"] == "system" || given[0]["role"] == "developer") {
			all[0] = edit(all[0], func(first rawObject) {
				first["content"] = prepend(object{"type": "text", "text": mark}, first["content"])
			})
		} else {
			all = slices.Insert(all, 0, strictjson.Encode(object{"role": "system", "content": mark}))
		}
		fields["messages"] = strictjson.Encode(all)
	case messages:
		// Tools come before the mark, so a point of caching among them moves to it.
		block, tools := object{"type": "text", "text": mark}, inputItems(fields["tools"])
		for i := range tools {
			tools[i] = edit(tools[i], func(tool rawObject) {
				if control := tool["cache_control"]; control != nil && string(control) != "null" && block["cache_control"] == nil {
					block["cache_control"] = control
				}
				delete(tool, "cache_control")
			})
		}
		if fields["system"] = prepend(block, fields["system"]); len(tools) > 0 {
			fields["tools"] = strictjson.Encode(tools)
		}
	}
}

// prepend puts a block before content that is a text, a list of blocks, or nothing.
func prepend(block object, content json.RawMessage) json.RawMessage {
	var (
		text   string
		blocks []json.RawMessage
	)
	if json.Unmarshal(content, &blocks) != nil && json.Unmarshal(content, &text) == nil && text != "" {
		blocks = []json.RawMessage{strictjson.Encode(object{"type": "text", "text": text})}
	}
	return strictjson.Encode(slices.Insert(blocks, 0, strictjson.Encode(block)))
}

// edit changes the members of an object, and leaves any other value for the provider to refuse.
func edit(value json.RawMessage, change func(rawObject)) json.RawMessage {
	var members rawObject
	if json.Unmarshal(value, &members) != nil || members == nil {
		return value
	}
	change(members)
	return strictjson.Encode(members)
}

func (r *Request) raw() (fields rawObject) {
	_ = json.Unmarshal(r.body, &fields) // Parse has read it.
	return fields
}
