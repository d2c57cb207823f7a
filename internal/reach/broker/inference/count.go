package inference

import (
	"encoding/json"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/soukhq/souk/internal/reach/broker/strictjson"
)

// Count returns the request by which a provider counts this one's input, and its path. The body is nil if there is none.
func (r *Request) Count() (path string, body []byte) {
	switch r.Route {
	case messages:
		return messageCount.Path, r.only(countedMessageFields)
	case responses, compaction:
		return itemCount.Path, r.only(countedItemFields)
	case chat:
		return itemCount.Path, r.asResponsesInput()
	case generate, embedContent, batchEmbeddings:
		return r.modelPath() + contentCount.Path, r.asGeminiCount()
	}
	return "", nil
}

func (r *Request) only(names string) []byte {
	fields, kept := r.raw(), strings.Fields(names)
	maps.DeleteFunc(fields, func(name string, _ json.RawMessage) bool { return !slices.Contains(kept, name) })
	return strictjson.Encode(fields)
}

// asResponsesInput puts a chat's texts and media into one message, since only the Responses API counts.
func (r *Request) asResponsesInput() []byte {
	parts := []object{{"type": "input_text", "text": strings.Join(r.prompt.texts, "\n")}}
	for _, part := range r.prompt.media {
		switch file, _ := part["file"].(object); part["type"] {
		case "image_url":
			image := with(object{"detail": "auto"}, imageOf(part))
			parts = append(parts, object{"type": "input_image", "image_url": image["url"], "detail": image["detail"]})
		case "file":
			parts = append(parts, with(file, object{"type": "input_file"}))
		default:
			return nil
		}
	}
	return strictjson.Encode(object{"model": r.Model, "input": []object{{"role": "user", "content": parts}}})
}

// Counted reads the answer to Count as a bound on the input, if it is one.
func (r *Request) Counted(answer io.Reader) (most int64, ok bool) {
	var counted struct {
		Tokens int64 `json:"input_tokens"`
		Total  int64 `json:"totalTokens"`
		Edits  struct {
			Before int64 `json:"original_input_tokens"`
		} `json:"context_management"`
	}
	if json.NewDecoder(io.LimitReader(answer, 64<<10)).Decode(&counted) != nil || max(counted.Tokens, counted.Total) <= 0 {
		return 0, false
	}
	// Anthropic calls its count an estimate.
	most = bounded(max(counted.Tokens, counted.Total, counted.Edits.Before))*21/20 + framing
	if r.Route == chat {
		most += r.prompt.structure + r.prompt.added
	}
	return most, true
}
