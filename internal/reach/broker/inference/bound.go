package inference

import (
	"encoding/json"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"
)

const (
	bytesPerToken = 4
	// likelyMedia is a usual price for an image or a short document, whose size says little about its cost.
	likelyMedia = 1500
	// mostImage is above the dearest image known: gpt-4o-mini's 2,833 tokens, and 5,667 for each of eight tiles.
	mostImage = 50_000
	// What a provider adds around a prompt, for any tools, and for each tool whose definition is the provider's own.
	framing, toolsFraming, builtInFraming = 250, 1000, 10_000
	// anthropicTrigger is the size of input at which Anthropic compacts, unless told another.
	anthropicTrigger = 150_000
)

// prompt is what a request gives a model to read.
type prompt struct {
	texts []string
	media []object
	// text and structure are in bytes. No tokenizer makes more than one token of a byte.
	text, structure int64
	images          int64
	// opaque means that a part, such as a PDF or a sound, has a cost that its size does not bound.
	opaque bool
	// triggered means that an item asks for compaction.
	triggered bool
	// predicted is the bytes of a predicted reply.
	predicted int64
	// added is the most that the provider puts in.
	added int64
}

func measure(fields object) prompt {
	p := prompt{added: framing}
	for name, value := range fields {
		switch text, structure := p.text, p.structure; name {
		case "messages", "input", "system":
			p.addContent(value)
		case "tools", "functions":
			p.addText(value)
			p.added += toolsFraming + p.structure - structure // A template may indent the schemas.
		case "prediction":
			p.addText(value)
			p.predicted = p.text - text
		default:
			p.addText(value)
		}
	}
	return p
}

// addContent takes a message, a part of one or a list of those. Only here is media read as media.
func (p *prompt) addContent(value any) {
	for _, item := range list(value) {
		p.addContent(item)
	}
	part, isObject := value.(object)
	if !isObject {
		if list(value) == nil {
			p.addText(value)
		}
		return
	}
	payload := p.addMedia(part)
	p.added += builtInCost(part)
	for key, member := range part {
		p.structure += int64(len(key)) + 4
		switch key {
		case payload:
		case "content", "output", "source":
			p.addContent(member)
		default:
			p.addText(member)
		}
	}
	p.opaque, p.triggered = p.opaque || isStub(part), p.triggered || part["type"] == "compaction_trigger"
}

var opaqueKeys = strings.Fields("file file_data input_audio audio audio_url audio_embeds video video_url image_embeds")

// addMedia notes a part that is media, and returns the key under which its data is.
func (p *prompt) addMedia(part object) (payload string) {
	source, _ := part["source"].(object)
	image := false
	if i := slices.IndexFunc(opaqueKeys, func(key string) bool { return part[key] != nil }); i >= 0 {
		payload = opaqueKeys[i]
	} else if part["image_url"] != nil {
		url, _ := imageOf(part)["url"].(string)
		payload, image = "image_url", strings.HasPrefix(url, "data:image/")
	} else if source["type"] == "base64" {
		payload, image = "source", part["type"] == "image"
	} else {
		return ""
	}
	if p.media, p.opaque = append(p.media, part), p.opaque || !image; image {
		p.images++
	}
	return payload
}

// imageOf gives a part's image as an object, whichever way the part spells it.
func imageOf(part object) object {
	if image, ok := part["image_url"].(object); ok {
		return image
	}
	return object{"url": part["image_url"]}
}

// isStub reports whether an item stands for one that the provider has stored.
func isStub(item object) bool {
	switch item["type"] {
	case "reasoning":
		return item["id"] != nil && item["encrypted_content"] == nil && len(list(item["content"])) == 0
	case "image_generation_call":
		return true
	}
	return false
}

// builtInCost is what it can cost for the provider to spell out a tool that is given only by its type.
func builtInCost(value object) int64 {
	kind, _ := value["type"].(string)
	if !slices.Contains([]string{"", "function", "custom", "namespace"}, kind) &&
		(matchesAny(messageTools, kind) || responses.runsOnClient(kind, value) || messages.isSearch(kind) || responses.isSearch(kind)) {
		return builtInFraming
	}
	return 0
}

func (p *prompt) addText(value any) {
	switch value := value.(type) {
	case string:
		p.texts, p.text = append(p.texts, value), p.text+textBytes(value)
		p.structure += 3
	case []any:
		p.structure += 3
		for _, item := range value {
			p.addText(item)
		}
	case object:
		p.structure += 3
		p.added += builtInCost(value)
		for key, item := range value {
			p.structure += int64(len(key)) + 4
			p.addText(item)
		}
	case json.Number:
		p.structure += int64(len(value)) + 1
	default:
		p.structure += 6
	}
}

// textBytes allows for a tokenizer that normalizes first, which makes many letters of certain signs.
func textBytes(text string) int64 {
	size := norm.NFKC.QuickSpanString(text)
	var rest norm.Iter
	for rest.InitString(norm.NFKC, text[size:]); !rest.Done(); {
		size += len(rest.Next())
	}
	return int64(max(len(text), size))
}

func (p *prompt) likely() int64 {
	return 1 + (p.text+p.structure)/bytesPerToken + int64(len(p.media))*likelyMedia
}

// Opaque reports whether only the provider can say what the input costs.
func (r *Request) Opaque() bool { return r.prompt.opaque }

// MostInput bounds the input's tokens without the provider's help. Window is the most that its models read.
func (r *Request) MostInput(window int64) int64 {
	p := &r.prompt
	written := p.text + p.structure + p.added
	if p.opaque {
		return max(written, window)
	}
	return max(written, min(written+p.images*mostImage, window))
}

// Worst is the most that the request can cost, given bounds on its input, on each reply, and on a
// summary that the provider may write to compact the input.
func (r *Request) Worst(input, reply, summary int64) Tokens {
	// What a reply does not use of its prediction is charged as output.
	worst := Tokens{Input: input, Output: (reply + r.prompt.predicted) * r.Choices, Searches: r.MaxSearches}
	// After each search the model reads all again, and what the searches have found.
	found := r.MaxSearches * searchResults
	worst.Input += r.MaxSearches*(input+reply) + found*(r.MaxSearches+1)/2
	if r.Summarizes() {
		worst.Output += summary
	} else if input += found; r.compacts(input, reply) {
		// One more pass reads all that there is, and writes a summary, which the last pass reads.
		worst.Input += input + reply + summary
		worst.Output += summary
	}
	return worst
}

// Summarizes reports whether the request only compacts its input, and so takes no cap.
func (r *Request) Summarizes() bool {
	return r.Route == compaction || r.Route == messages && r.fields["compaction"] != nil
}

func (r *Request) compacts(input, reply int64) bool {
	reached := func(settings object, key string, unset, size int64) bool {
		threshold, err := count(settings, key, maxCount)
		if threshold == 0 && err == nil {
			threshold = unset
		}
		return size >= threshold
	}
	if r.Route == responses {
		return r.prompt.triggered || slices.ContainsFunc(objects(r.fields["context_management"]), func(entry object) bool {
			return reached(entry, "compact_threshold", 0, input+reply)
		})
	}
	settings, _ := r.fields["context_management"].(object)
	return slices.ContainsFunc(objects(settings["edits"]), func(edit object) bool {
		kind, _ := edit["type"].(string)
		trigger, _ := edit["trigger"].(object)
		return strings.HasPrefix(kind, "compact") && reached(trigger, "value", anthropicTrigger, input)
	})
}
