package console

import (
	"encoding/json"
	"slices"
	"strings"
)

// A shape says how a message becomes an input: as the text of the field of that name, or as one of these.
const (
	asMessages = "messages"
	asJSON     = "JSON"
)

// textFields are where agents put what is said, likeliest first.
var textFields = []string{"message", "prompt", "text", "content", "reply", "answer", "response", "output", "result"}

// shapesOf offers a schema's fields of text, the required first, and without a schema the usual ones.
func shapesOf(schema json.RawMessage) (shapes []string) {
	fields := fieldsOf(schema)
	if len(fields) == 0 {
		return []string{"message", "prompt", asMessages, asJSON}
	}
	for _, required := range []bool{true, false} {
		for _, field := range fields {
			if field.Required == required && (field.Kind == "text" || field.Name == asMessages) {
				shapes = append(shapes, field.Name)
			}
		}
	}
	return append(shapes, asJSON)
}

func messageAs(shape, message string) (json.RawMessage, error) {
	switch {
	case strings.TrimSpace(message) == "":
		return nil, invalid("the message is empty")
	case shape == asJSON:
		return parseJSON("the message", message)
	case shape == asMessages:
		return json.Marshal(map[string]any{shape: []map[string]string{{"role": "user", "content": message}}})
	}
	return json.Marshal(map[string]string{shape: message})
}

// shapeOf finds which of the shapes an earlier input has.
func shapeOf(input json.RawMessage, shapes []string) string {
	var object map[string]json.RawMessage
	_ = json.Unmarshal(input, &object) // What is no object has no fields.
	if i := slices.IndexFunc(shapes, func(shape string) bool { return object[shape] != nil }); i >= 0 && len(object) == 1 {
		return shapes[i]
	}
	return asJSON
}

// textOf finds what an input or a result says. Where it cannot tell, it shows all of it.
func textOf(document json.RawMessage) string {
	var value any
	_ = json.Unmarshal(document, &value) // What is missing says nothing.
	if object, ok := value.(map[string]any); ok {
		if messages, _ := object[asMessages].([]any); len(messages) > 0 {
			value = messages[len(messages)-1]
		}
	}
	if object, ok := value.(map[string]any); ok {
		for name, field := range object {
			if len(object) == 1 && name != asMessages {
				value = field
			}
		}
		for _, name := range slices.Backward(textFields) {
			if text, ok := object[name].(string); ok {
				value = text
			}
		}
	}
	if text, ok := value.(string); ok {
		return text
	}
	return showJSON(document)
}

// eventText runs strings together, as a model's tokens, and gives any other value a line. chat.js does the same.
func eventText(data json.RawMessage) string {
	if strings.HasPrefix(string(data), `"`) {
		return unquoted(data)
	}
	return string(data) + "\n"
}
