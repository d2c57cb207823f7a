package models

import "fmt"

// thoughtTokens is the part of a reply that Gemini reports as thinking.
const thoughtTokens = 5

func (x *exchange) generate() error {
	var c Conversation
	c.say("system", text(member(member(x.fields, "systemInstruction", "system_instruction"), "parts")))
	for _, tool := range objects(x.fields["tools"]) {
		c.searchable = c.searchable || member(tool, "googleSearch", "google_search") != nil
		for _, function := range objects(member(tool, "functionDeclarations", "function_declarations")) {
			c.Tools = append(c.Tools, text(function["name"]))
		}
	}
	for _, content := range objects(x.fields["contents"]) {
		role := User
		if content["role"] == "model" {
			role = Assistant
		}
		for _, part := range objects(content["parts"]) {
			c.say(role, text(part))
			if name := member(member(part, "functionCall", "function_call"), "name"); name != nil {
				c.call(name, name)
			}
			if response := member(part, "functionResponse", "function_response"); response != nil {
				if err := c.result(member(response, "name"), unwrapped(member(response, "response"))); err != nil {
					return err
				}
			}
		}
	}
	reply, err := x.decide(c)
	whole := object{"text": reply.Text}
	pieces := []object{{"text": halves(reply.Text)[0]}, {"text": halves(reply.Text)[1]}}
	if call := reply.Call; call != nil {
		whole = object{"functionCall": object{"name": call.Tool, "args": call.arguments()}}
		pieces = []object{whole}
	}
	if x.script.Thinks {
		whole["thoughtSignature"], pieces[0]["thoughtSignature"] = "c2lnbmVk", "c2lnbmVk"
	}
	in, out := x.usage()
	id := x.newID("response")
	chunk := func(part object, last bool) object {
		candidate, usage := object{"index": 0, "content": object{"role": "model", "parts": []object{part}}}, object{"promptTokenCount": in, "totalTokenCount": in}
		if last {
			candidate["finishReason"] = "STOP"
			usage = with(usage, object{"candidatesTokenCount": out - thoughtTokens, "thoughtsTokenCount": thoughtTokens, "totalTokenCount": in + out})
			var queries []string
			for i := range x.searches(c) {
				queries = append(queries, fmt.Sprint("news ", i))
				candidate["groundingMetadata"] = object{"webSearchQueries": queries}
			}
		}
		return object{"candidates": []object{candidate}, "usageMetadata": usage, "modelVersion": x.model, "responseId": id}
	}
	x.document = chunk(whole, true)
	for i, piece := range pieces {
		x.events = append(x.events, chunk(piece, i == len(pieces)-1))
	}
	return err
}

// unwrapped is a function's result without the object that Gemini makes clients put it in.
func unwrapped(response any) string {
	if inner := member(response, "result", "content", "output", "return_value"); inner != nil {
		return unwrapped(inner)
	}
	if words, ok := response.(string); ok {
		return words
	}
	return encode(response)
}

func (x *exchange) embedContent() error {
	embedding := object{"values": []float32{1, 0}}
	x.document = object{"embedding": embedding}
	var batch []object
	for range objects(x.fields["requests"]) {
		batch = append(batch, embedding)
		x.document = object{"embeddings": batch}
	}
	return nil
}
