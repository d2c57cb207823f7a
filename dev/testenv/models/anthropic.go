package models

import "strings"

func (x *exchange) message() error {
	var c Conversation
	c.say("system", text(x.fields["system"]))
	searches := x.script.Searches
	for _, tool := range objects(x.fields["tools"]) {
		c.Tools, c.searchable = append(c.Tools, text(tool["name"])), c.searchable || strings.HasPrefix(text(tool["type"]), "web_search")
		if most, capped := tool["max_uses"].(float64); capped {
			searches = min(searches, int(most))
		}
	}
	for _, m := range objects(x.fields["messages"]) {
		if words, short := m["content"].(string); short {
			c.say(text(m["role"]), words)
		}
		for _, block := range objects(m["content"]) {
			switch block["type"] {
			case "text":
				c.say(text(m["role"]), text(block))
			case "tool_use":
				c.call(block["id"], block["name"])
			case "tool_result":
				if err := c.result(block["tool_use_id"], text(block["content"])); err != nil {
					return err
				}
			}
		}
	}
	reply, err := x.decide(c)
	searches = min(searches, x.searches(c))
	content, stop := x.blocks(reply, searches), "end_turn"
	if reply.Call != nil {
		stop = "tool_use"
	}
	in, out := x.usage()
	usage := object{"input_tokens": in, "output_tokens": out, "cache_creation_input_tokens": 0, "cache_read_input_tokens": 0}
	if searches > 0 {
		usage["server_tool_use"] = object{"web_search_requests": searches, "web_fetch_requests": 0}
	}
	x.document = object{
		"id": x.newID("msg"), "type": "message", "role": "assistant", "model": x.model,
		"content": content, "stop_reason": stop, "stop_sequence": nil, "usage": usage,
	}
	begun := object{"content": []object{}, "stop_reason": nil, "usage": with(usage, object{"output_tokens": 1, "server_tool_use": nil})}
	x.events = []object{{"type": "message_start", "message": with(x.document, begun)}, {"type": "ping"}}
	for i, block := range content {
		x.streamBlock(i, block)
	}
	x.events = append(x.events, object{"type": "message_delta", "delta": object{"stop_reason": stop, "stop_sequence": nil}, "usage": usage}, object{"type": "message_stop"})
	return err
}

func (x *exchange) blocks(reply Reply, searches int) (content []object) {
	if x.script.Thinks {
		content = append(content, object{"type": "thinking", "thinking": "Let me see.", "signature": x.newID("signed")})
	}
	for range searches {
		id := x.newID("srvtoolu")
		found := object{"type": "web_search_result", "url": "https://news.test/1", "title": "News", "encrypted_content": x.newID("sealed")}
		content = append(content,
			object{"type": "server_tool_use", "id": id, "name": "web_search", "input": object{"query": "news"}},
			object{"type": "web_search_tool_result", "tool_use_id": id, "content": []object{found}})
	}
	if call := reply.Call; call != nil {
		return append(content, object{"type": "tool_use", "id": x.newID("toolu"), "name": call.Tool, "input": call.arguments()})
	}
	return append(content, object{"type": "text", "text": reply.Text})
}

func (x *exchange) streamBlock(index int, block object) {
	var deltas []object
	inHalves := func(kind, key, whole string) {
		for _, half := range halves(whole) {
			deltas = append(deltas, object{"type": kind, key: half})
		}
	}
	var blank object
	switch block["type"] {
	case "text":
		blank = object{"text": ""}
		inHalves("text_delta", "text", text(block))
	case "thinking":
		blank = object{"thinking": "", "signature": ""}
		inHalves("thinking_delta", "thinking", text(block["thinking"]))
		deltas = append(deltas, object{"type": "signature_delta", "signature": block["signature"]})
	case "tool_use", "server_tool_use":
		blank = object{"input": object{}}
		inHalves("input_json_delta", "partial_json", encode(block["input"]))
	}
	x.events = append(x.events, object{"type": "content_block_start", "index": index, "content_block": with(block, blank)})
	for _, delta := range deltas {
		x.events = append(x.events, object{"type": "content_block_delta", "index": index, "delta": delta})
	}
	x.events = append(x.events, object{"type": "content_block_stop", "index": index})
}
