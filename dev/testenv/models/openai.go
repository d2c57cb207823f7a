package models

import (
	"fmt"
	"slices"
	"strings"
)

const created = 1767225600

func (x *exchange) chat() error {
	var c Conversation
	for _, tool := range objects(x.fields["tools"]) {
		c.Tools = append(c.Tools, text(member(tool["function"], "name")))
	}
	for _, m := range objects(x.fields["messages"]) {
		if m["role"] != "tool" {
			c.say(text(m["role"]), text(m["content"]))
		} else if err := c.result(m["tool_call_id"], text(m["content"])); err != nil {
			return err
		}
		for _, call := range objects(m["tool_calls"]) {
			c.call(call["id"], member(call["function"], "name"))
		}
	}
	reply, err := x.decide(c)
	message, finish := object{"role": "assistant", "content": reply.Text, "refusal": nil}, "stop"
	deltas := []object{{"role": "assistant", "content": ""}}
	if call := reply.Call; call != nil {
		made := object{"id": x.newID("call"), "type": "function", "function": object{"name": call.Tool, "arguments": string(call.arguments())}}
		message["content"], message["tool_calls"], finish = nil, []object{made}, "tool_calls"
		deltas[0] = object{"role": "assistant", "tool_calls": []object{with(made, object{"index": 0, "function": object{"name": call.Tool, "arguments": ""}})}}
		for _, half := range halves(string(call.arguments())) {
			deltas = append(deltas, object{"tool_calls": []object{{"index": 0, "function": object{"arguments": half}}}})
		}
	} else {
		for _, half := range halves(reply.Text) {
			deltas = append(deltas, object{"content": half})
		}
	}
	in, out := x.usage()
	usage := object{"prompt_tokens": in, "completion_tokens": out, "total_tokens": in + out}
	head := object{"id": x.newID("chatcmpl"), "object": "chat.completion.chunk", "created": created, "model": x.model}
	x.document = with(head, object{"object": "chat.completion", "usage": usage, "choices": []object{{"index": 0, "message": message, "finish_reason": finish}}})
	for _, delta := range deltas {
		x.events = append(x.events, with(head, object{"choices": []object{{"index": 0, "delta": delta, "finish_reason": nil}}}))
	}
	x.events = append(x.events, with(head, object{"choices": []object{{"index": 0, "delta": object{}, "finish_reason": finish}}}))
	if member(x.fields["stream_options"], "include_usage") == true {
		x.events = append(x.events, with(head, object{"choices": []object{}, "usage": usage}))
	}
	return err
}

func (x *exchange) embeddings() error {
	inputs, _ := x.fields["input"].([]any)
	var data []object
	for i := range max(1, len(inputs)) {
		data = append(data, object{"object": "embedding", "index": i, "embedding": []float32{1, 0}})
	}
	x.Tokens = x.inputTokens()
	x.document = object{"object": "list", "model": x.model, "data": data, "usage": object{"prompt_tokens": x.Tokens, "total_tokens": x.Tokens}}
	return nil
}

// input is the request's, with what it refers to in place.
func (x *exchange) input() (items []object, err error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	given := objects(x.fields["input"])
	if words, short := x.fields["input"].(string); short {
		given = []object{{"role": "user", "content": words}}
	}
	if id := x.fields["previous_response_id"]; id != nil {
		given = slices.Insert(given, 0, object{"type": "item_reference", "id": id})
	}
	for _, item := range given {
		if item["type"] != "item_reference" && (item["type"] != "reasoning" || item["encrypted_content"] != nil) {
			items = append(items, item)
		} else if stored, found := x.stored[text(item["id"])]; found {
			items = append(items, stored...)
		} else {
			return nil, fmt.Errorf("%q is not stored", item["id"])
		}
	}
	return items, nil
}

func (x *exchange) respond() error {
	var c Conversation
	c.say("system", text(x.fields["instructions"]))
	for _, tool := range objects(x.fields["tools"]) {
		c.Tools, c.searchable = append(c.Tools, text(tool["name"])), c.searchable || strings.HasPrefix(text(tool["type"]), "web_search")
	}
	input, err := x.input()
	if err != nil {
		return err
	}
	for _, item := range input {
		switch item["type"] {
		case "function_call":
			c.call(item["call_id"], item["name"])
		case "function_call_output":
			if err := c.result(item["call_id"], text(item["output"])); err != nil {
				return err
			}
		case "message", nil:
			c.say(text(item["role"]), text(item["content"]))
		}
	}
	reply, err := x.decide(c)
	output, id := x.output(c, reply), x.newID("resp")
	x.document = object{
		"id": id, "object": "response", "created_at": created, "model": x.model, "status": "completed", "output": output,
		"usage": x.responseUsage(), "error": nil, "incomplete_details": nil, "parallel_tool_calls": true, "tool_choice": "auto", "tools": []object{},
	}
	x.streamResponse(output)
	if x.fields["store"] != false {
		x.mu.Lock()
		defer x.mu.Unlock()
		x.stored[id] = slices.Concat(input, output)
		for _, item := range output {
			x.stored[text(item["id"])] = []object{item}
		}
	}
	return err
}

func (x *exchange) output(c Conversation, reply Reply) (items []object) {
	if x.script.Thinks {
		items = append(items, object{"id": x.newID("rs"), "type": "reasoning", "summary": []object{}})
		if include, _ := x.fields["include"].([]any); slices.Contains(include, any("reasoning.encrypted_content")) {
			items[0]["encrypted_content"] = x.newID("sealed")
		}
	}
	searches := x.searches(c)
	if most, capped := x.fields["max_tool_calls"].(float64); capped {
		searches = min(searches, int(most))
	}
	for range searches {
		items = append(items, object{"id": x.newID("ws"), "type": "web_search_call", "status": "completed", "action": object{"type": "search", "query": "news"}})
	}
	if call := reply.Call; call != nil {
		return append(items, object{
			"id": x.newID("fc"), "type": "function_call", "status": "completed", "call_id": x.newID("call"), "name": call.Tool, "arguments": string(call.arguments()),
		})
	}
	return append(items, object{
		"id": x.newID("msg"), "type": "message", "status": "completed", "role": "assistant",
		"content": []object{{"type": "output_text", "text": reply.Text, "annotations": []object{}, "logprobs": []object{}}},
	})
}

func (x *exchange) responseUsage() object {
	in, out := x.usage()
	return object{
		"input_tokens": in, "output_tokens": out, "total_tokens": in + out,
		"input_tokens_details": object{"cached_tokens": 0, "cache_write_tokens": 0}, "output_tokens_details": object{"reasoning_tokens": 0},
	}
}

func (x *exchange) streamResponse(output []object) {
	send := func(name string, place, event object) {
		x.events = append(x.events, with(place, with(event, object{"type": "response." + name, "sequence_number": len(x.events)})))
	}
	begun := object{"response": with(x.document, object{"status": "in_progress", "output": []object{}, "usage": nil})}
	send("created", nil, begun)
	send("in_progress", nil, begun)
	for i, item := range output {
		place := object{"output_index": i, "item_id": item["id"]}
		added := func(changes object) {
			send("output_item.added", nil, object{"output_index": i, "item": with(item, changes)})
		}
		switch item["type"] {
		case "function_call":
			added(object{"status": "in_progress", "arguments": ""})
			for _, half := range halves(text(item["arguments"])) {
				send("function_call_arguments.delta", place, object{"delta": half})
			}
			send("function_call_arguments.done", place, object{"name": item["name"], "arguments": item["arguments"]})
		case "message":
			part := item["content"].([]object)[0]
			place["content_index"] = 0
			added(object{"status": "in_progress", "content": []object{}})
			send("content_part.added", place, object{"part": with(part, object{"text": ""})})
			for _, half := range halves(text(part)) {
				send("output_text.delta", place, object{"delta": half, "logprobs": []object{}})
			}
			send("output_text.done", place, object{"text": part["text"], "logprobs": []object{}})
			send("content_part.done", place, object{"part": part})
		default:
			added(nil)
		}
		send("output_item.done", nil, object{"output_index": i, "item": item})
	}
	send("completed", nil, object{"response": x.document})
}

func (x *exchange) compact() error {
	_, err := x.input()
	x.document = object{
		"id": x.newID("resp"), "object": "response.compaction", "created_at": created, "usage": x.responseUsage(),
		"output": []object{{"id": x.newID("cmp"), "type": "compaction", "encrypted_content": x.newID("sealed")}},
	}
	return err
}
