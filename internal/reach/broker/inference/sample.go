package inference

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/soukhq/souk/internal/reach/broker/strictjson"
)

// sample is the canned reply {"sample": TEXT}: the text, in whatever form the request demands. That is a call of the
// tool that takes the answer, or JSON that fits its schema, or else just the text.
func (r *Request) sample(text string) object {
	if tool := r.answerTool(); tool != nil {
		arguments, _ := instance(firstOf(tool, "parameters", "input_schema", "parametersJsonSchema"), text).(object)
		return r.wrapCall(tool["name"], with(arguments, nil))
	}
	if schema := firstOf(r.fields, "response_format/json_schema/schema", "text/format/schema", "output_config/format/schema",
		"output_format/schema", "generationConfig/responseJsonSchema", "generationConfig/responseSchema"); schema != nil {
		text = string(strictjson.Encode(instance(schema, text)))
	}
	return r.wrapText(text)
}

// firstOf returns the object at the first of these paths that has one.
func firstOf(root object, paths ...string) object {
	for _, path := range paths {
		found := root
		for key := range strings.SplitSeq(path, "/") {
			found, _ = found[key].(object)
		}
		if found != nil {
			return found
		}
	}
	return nil
}

// answerTool is one by which frameworks take an answer, or else the one that the model must call. Where it must call
// any, that is the last, since they add theirs to the agent's own.
func (r *Request) answerTool() object {
	var tools []object
	for _, tool := range objects(r.fields["tools"]) {
		tools = append(tools, objects(tool["functionDeclarations"])...)
		if tool = with(tool, firstOf(tool, "function")); tool["name"] != nil {
			tools = append(tools, tool)
		}
	}
	choice := with(firstOf(r.fields, "tool_choice", "toolConfig/functionCallingConfig"), firstOf(r.fields, "tool_choice/function"))
	for _, name := range []any{choice["name"], "final_answer", "final_result", "set_model_response", "StructuredOutput"} {
		if _, named := name.(string); named {
			if i := slices.IndexFunc(tools, func(tool object) bool { return tool["name"] == name }); i >= 0 {
				return tools[i]
			}
		}
	}
	if len(tools) > 0 && (r.fields["tool_choice"] == "required" || choice["type"] == "any" || choice["mode"] == "ANY") {
		return tools[len(tools)-1]
	}
	return nil
}

func (r *Request) wrapCall(name any, arguments object) object {
	response, encoded := r.wrapText(""), string(strictjson.Encode(arguments))
	switch r.Route {
	case chat:
		response["choices"] = []any{object{"index": 0, "finish_reason": "tool_calls", "message": object{"role": "assistant", "tool_calls": []any{
			object{"id": "call_selftest", "type": "function", "function": object{"name": name, "arguments": encoded}},
		}}}}
	case responses:
		response["output"] = []any{object{
			"id": "fc_selftest", "type": "function_call", "call_id": "call_selftest", "status": "completed", "name": name, "arguments": encoded,
		}}
	case messages:
		response["stop_reason"], response["content"] = "tool_use", []any{object{"type": "tool_use", "id": "toolu_selftest", "name": name, "input": arguments}}
	case generate:
		objects(response["candidates"])[0]["content"] = object{"role": "model", "parts": []any{object{"functionCall": object{"name": name, "args": arguments}}}}
	}
	return response
}

var formatSamples = map[string]string{
	"date": "2000-01-01", "date-time": "2000-01-01T00:00:00Z", "time": "00:00:00", "email": "ada@example.com", "uri": "https://example.com/",
	"uuid": "00000000-0000-4000-8000-000000000000",
}

// instance is a small value of a JSON Schema, with text for its strings. It heeds no pattern and no length.
func instance(root object, text string) any {
	budget := 1000 // The schema is a guest's, and may refer to itself.
	var of func(schema object) any
	of = func(schema object) any {
		if budget--; budget < 0 {
			return nil
		}
		if reference, ok := schema["$ref"].(string); ok {
			return of(firstOf(root, strings.TrimPrefix(reference, "#/")))
		}
		if options := slices.Concat(objects(schema["anyOf"]), objects(schema["oneOf"]), objects(schema["allOf"])); len(options) > 0 {
			return of(options[max(0, slices.IndexFunc(options, func(option object) bool { return option["type"] == "null" }))])
		}
		if values := append(list(schema["enum"]), schema["const"]); values[0] != nil {
			return values[0]
		}
		kind, _ := append(list(schema["type"]), schema["type"])[0].(string)
		switch strings.ToLower(kind) {
		case "null":
			return nil
		case "boolean":
			return true
		case "integer", "number":
			if least, ok := schema["minimum"].(json.Number); ok {
				return least
			}
			return 1
		case "array":
			items := []any{}
			for least, _ := count(schema, "minItems", 100); int64(len(items)) < least && budget > 0; {
				items = append(items, of(firstOf(schema, "items")))
			}
			return items
		case "object":
			members := object{}
			for _, required := range list(schema["required"]) {
				if name, ok := required.(string); ok && budget > 0 {
					property, _ := firstOf(schema, "properties")[name].(object)
					members[name] = of(property)
				}
			}
			return members
		}
		if format, _ := schema["format"].(string); formatSamples[format] != "" {
			return formatSamples[format]
		}
		return text
	}
	return of(root)
}
