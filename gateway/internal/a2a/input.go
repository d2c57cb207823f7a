package a2a

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/plumbing/text"
	"github.com/soukhq/souk/manifests"
)

// part is an a2a.Part whose data is as it was written.
type part struct {
	Text      *string         `json:"text,omitempty"`
	Data      json.RawMessage `json:"data,omitempty"`
	URL       string          `json:"url,omitempty"`
	Raw       []byte          `json:"raw,omitempty"`
	Filename  string          `json:"filename,omitempty"`
	MediaType string          `json:"mediaType,omitempty"`
	Metadata  json.RawMessage `json:"metadata,omitempty"`
}

// said is what a message says.
type said []part

func readParts(encoded json.RawMessage) (parts said, err error) {
	if err := json.Unmarshal(encoded, &parts); err != nil && encoded != nil {
		return nil, refuse(a2a.ErrInvalidParams, "the message's parts cannot be read: %.200s", err)
	} else if len(parts) == 0 {
		return nil, refuse(a2a.ErrInvalidParams, "the message has no parts")
	}
	for i, p := range parts {
		kinds := slices.DeleteFunc([]bool{p.Text != nil, p.Data != nil, p.URL != "", p.Raw != nil}, func(has bool) bool { return !has })
		if len(kinds) != 1 {
			return nil, refuse(a2a.ErrInvalidParams, "part %d must have exactly one of text, data, raw and url", i+1)
		}
		if p.Raw != nil {
			parts[i].Filename = cmp.Or(p.Filename, fmt.Sprint("part-", i+1))
		}
	}
	return parts, nil
}

func (s said) files() said {
	return slices.DeleteFunc(slices.Clone(s), func(p part) bool { return p.Raw == nil })
}

func speaksA2A(v *records.Version) bool {
	return v.Manifest.Serve != nil && v.Manifest.Serve.Protocol == manifests.ProtocolA2A
}

// whole is for a listing that speaks the protocol itself. Its front puts each file's bytes back.
func (s said) whole() (json.RawMessage, error) {
	parts := slices.Clone(s)
	for i := range parts {
		parts[i].Raw = nil
	}
	return text.JSONLine(map[string]said{"parts": parts})
}

// contents are the texts as one, and the data. Either may be nil.
func (s said) contents() (words *string, data json.RawMessage, err error) {
	var texts []string
	for _, p := range s {
		switch {
		case p.URL != "":
			return nil, nil, refuse(a2a.ErrUnsupportedContentType, "this agent fetches no file from a URL: send its bytes as a raw part")
		case p.Data != nil && data != nil:
			return nil, nil, refuse(a2a.ErrInvalidParams, "a message may have one data part")
		case p.Data != nil:
			data = p.Data
		case p.Text != nil:
			texts = append(texts, *p.Text)
		}
	}
	if texts != nil {
		words = new(strings.Join(texts, "\n"))
	}
	return words, data, nil
}

// answer is the value that a question gets.
func (s said) answer(v *records.Version) (json.RawMessage, error) {
	if len(s.files()) > 0 {
		return nil, refuse(a2a.ErrUnsupportedContentType, "an answer cannot have files")
	} else if speaksA2A(v) {
		return s.whole()
	}
	switch words, data, err := s.contents(); {
	case err != nil || words == nil:
		return data, err
	case data != nil:
		return nil, refuse(a2a.ErrInvalidParams, "an answer is either text or data")
	default:
		return text.JSONLine(words)
	}
}

// input is the data, with the text in the field that the listing's schema has for it.
func (s said) input(v *records.Version) (json.RawMessage, error) {
	if speaksA2A(v) && len(v.InputSchema) == 0 {
		return s.whole()
	}
	words, data, err := s.contents()
	if err != nil || words == nil {
		return data, err
	}
	fields := map[string]json.RawMessage{}
	if data != nil && (json.Unmarshal(data, &fields) != nil || fields == nil) {
		return nil, refuse(a2a.ErrInvalidParams, "data that comes with text must be an object")
	}
	var shape schema
	_ = json.Unmarshal(v.InputSchema, &shape) // What is not understood does not guide, and admission checks the outcome.
	switch field := shape.fieldForText(fields); {
	case data == nil && shape.isText():
		return text.JSONLine(words)
	case field == chatField && !shape.Properties[field].isText():
		fields[field], err = text.JSONLine([]map[string]string{{"role": "user", "content": *words}})
	case field != "":
		fields[field], err = text.JSONLine(words)
	case data == nil && json.Valid([]byte(*words)):
		return json.RawMessage(*words), nil
	default:
		return nil, refuse(a2a.ErrUnsupportedContentType, "the input of %s has no one field for this text: send a data part that fits the schema in its card", v)
	}
	if err != nil {
		return nil, err
	}
	return text.JSONLine(fields)
}

// schema is as much of a JSON Schema as says where text goes.
type schema struct {
	Type       any
	AnyOf      []schema
	Properties map[string]schema
	Required   []string
}

func (s schema) isText() bool {
	types, _ := s.Type.([]any)
	return s.Type == "string" || slices.Contains(types, any("string")) || slices.ContainsFunc(s.AnyOf, schema.isText)
}

const chatField = "messages"

// usualFields are where agents expect what is said to them, likeliest first.
var usualFields = []string{"message", "prompt", "text", "input", "query", "question", "task", chatField}

// fieldForText picks, of the fields that are not given, the only required one, or else a usual one, or else the only one for text.
func (s schema) fieldForText(given map[string]json.RawMessage) string {
	isGiven := func(name string) bool { return given[name] != nil }
	open := slices.DeleteFunc(slices.Collect(maps.Keys(s.Properties)), func(name string) bool {
		return isGiven(name) || !s.Properties[name].isText() && name != chatField
	})
	if missing := slices.DeleteFunc(slices.Clone(s.Required), isGiven); len(missing) > 0 {
		if name := missing[0]; len(missing) == 1 && (slices.Contains(open, name) || s.Properties[name].Type == nil) {
			return name
		}
		return ""
	}
	if len(s.Properties) == 0 && (s.Type == nil || s.Type == "object") && !isGiven(usualFields[0]) {
		return usualFields[0]
	}
	if i := slices.IndexFunc(usualFields, func(name string) bool { return slices.Contains(open, name) }); i >= 0 {
		return usualFields[i]
	}
	if len(open) == 1 {
		return open[0]
	}
	return ""
}
