package inference

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"

	"github.com/soukhq/souk/internal/reach/broker/strictjson"
)

type object = map[string]any

// Answer dresses a self-test's canned reply, a text, a sample or a whole response object, as a provider would
// send it for this request. It returns the body and its content type.
func (r *Request) Answer(canned json.RawMessage) (body []byte, contentType string, err error) {
	var text string
	var form struct{ Sample *string }
	if json.Unmarshal(canned, &text) == nil {
		canned = strictjson.Encode(r.wrapText(text))
	} else if json.Unmarshal(canned, &form) == nil && form.Sample != nil {
		canned = strictjson.Encode(r.sample(*form.Sample))
	}
	response, err := strictjson.Object(canned, strictjson.KeepLast)
	if err != nil {
		return nil, "", fmt.Errorf("a model's reply must be a text or a response object: %w", err)
	}
	if !r.Stream {
		return canned, "application/json", nil
	}
	var stream eventStream
	switch r.Route {
	case chat:
		stream.chat(response)
	case responses:
		stream.response(response)
	case generate:
		stream.data(response)
	default:
		stream.message(response)
	}
	return stream.Bytes(), "text/event-stream", nil
}

func (r *Request) wrapText(text string) object {
	in, out := r.LikelyInput, int64(1+len(text)/bytesPerToken)
	switch r.Route {
	case chat:
		return object{
			"id": "chatcmpl-selftest", "object": "chat.completion", "created": 0, "model": r.Model,
			"choices": []any{object{"index": 0, "finish_reason": "stop", "message": object{"role": "assistant", "content": text}}},
			"usage":   object{"prompt_tokens": in, "completion_tokens": out, "total_tokens": in + out},
		}
	case responses:
		return object{
			"id": "resp_selftest", "object": "response", "created_at": 0, "model": r.Model, "status": "completed",
			"output": []any{object{
				"id": "msg_selftest", "type": "message", "role": "assistant", "status": "completed",
				"content": []any{object{"type": "output_text", "text": text, "annotations": []any{}}},
			}},
			"usage": object{"input_tokens": in, "output_tokens": out, "total_tokens": in + out},
		}
	case compaction:
		return object{
			"id": "resp_selftest", "object": "response.compaction", "created_at": 0,
			"output": []any{object{"id": "cmp_selftest", "type": "compaction", "encrypted_content": text}},
			"usage":  object{"input_tokens": in, "output_tokens": out, "total_tokens": in + out},
		}
	case itemCount, messageCount:
		return object{"input_tokens": in}
	case contentCount:
		return object{"totalTokens": in}
	case generate:
		return object{
			"responseId": "selftest", "modelVersion": r.Model,
			"candidates":    []any{object{"index": 0, "finishReason": "STOP", "content": object{"role": "model", "parts": []any{object{"text": text}}}}},
			"usageMetadata": object{"promptTokenCount": in, "candidatesTokenCount": out, "totalTokenCount": in + out},
		}
	case embedContent:
		return object{"embedding": geminiVector(r.fields)}
	case batchEmbeddings:
		requests := flattened(r.fields["requests"])
		vectors := make([]any, min(len(requests), mostInputs))
		for i := range vectors {
			vectors[i] = geminiVector(requests[i])
		}
		return object{"embeddings": vectors}
	case embeddings:
		return object{"object": "list", "model": r.Model, "data": r.unitVectors(), "usage": object{"prompt_tokens": in, "total_tokens": in}}
	}
	return object{
		"id": "msg_selftest", "type": "message", "role": "assistant", "model": r.Model, "stop_reason": "end_turn",
		"content": []any{object{"type": "text", "text": text}},
		"usage":   object{"input_tokens": in, "output_tokens": out},
	}
}

const mostDimensions, mostInputs = 4096, 2048

// unitVector has the size that a field asks for, or else the usual one.
func unitVector(fields object, name string, usual int64) []float32 {
	size, _ := count(fields, name, mostDimensions)
	vector := make([]float32, cmp.Or(size, usual))
	vector[0] = 1
	return vector
}

func geminiVector(request object) object {
	return object{"values": unitVector(request, "outputDimensionality", 3072)}
}

// unitVectors gives each input the same embedding.
func (r *Request) unitVectors() []any {
	vector := unitVector(r.fields, "dimensions", 1536)
	var embedding any = vector
	if r.fields["encoding_format"] == "base64" {
		embedding, _ = binary.Append(nil, binary.LittleEndian, vector) // JSON spells bytes in base64.
	}
	inputs := 0
	for _, input := range list(r.fields["input"]) {
		if _, isToken := input.(json.Number); !isToken { // A list of tokens is one input.
			inputs++
		}
	}
	vectors := make([]any, min(max(1, inputs), mostInputs))
	for i := range vectors {
		vectors[i] = object{"object": "embedding", "index": i, "embedding": embedding}
	}
	return vectors
}

// eventStream replays a whole response as the events that would have built it.
type eventStream struct {
	bytes.Buffer
	sequence int
}

func (s *eventStream) data(event object) {
	fmt.Fprintf(s, "data: %s\n\n", strictjson.Encode(event))
}

func (s *eventStream) named(name string, event object) {
	fmt.Fprintf(s, "event: %s\n", name)
	s.data(with(event, object{"type": name, "sequence_number": s.sequence}))
	s.sequence++
}

func (s *eventStream) chat(response object) {
	chunk := with(response, object{"object": "chat.completion.chunk", "usage": nil})
	for i, choice := range objects(response["choices"]) {
		message, _ := choice["message"].(object)
		for j, call := range objects(message["tool_calls"]) {
			call["index"] = j
		}
		s.data(with(chunk, object{"choices": []any{object{"index": i, "delta": message, "finish_reason": choice["finish_reason"]}}}))
	}
	if response["usage"] != nil {
		s.data(with(chunk, object{"choices": []any{}, "usage": response["usage"]}))
	}
	s.WriteString("data: [DONE]\n\n")
}

func (s *eventStream) response(response object) {
	s.named("response.created", object{"response": with(response, object{"status": "in_progress", "output": []any{}, "usage": nil})})
	for i, item := range objects(response["output"]) {
		s.named("response.output_item.added", object{"output_index": i, "item": with(item, object{"content": []any{}})})
		for j, part := range objects(item["content"]) {
			place := object{"item_id": item["id"], "output_index": i, "content_index": j}
			s.named("response.content_part.added", with(place, object{"part": with(part, object{"text": ""})}))
			if part["type"] == "output_text" {
				s.named("response.output_text.delta", with(place, object{"delta": part["text"], "logprobs": []any{}}))
				s.named("response.output_text.done", with(place, object{"text": part["text"], "logprobs": []any{}}))
			}
			s.named("response.content_part.done", with(place, object{"part": part}))
		}
		s.named("response.output_item.done", object{"output_index": i, "item": item})
	}
	s.named("response.completed", object{"response": response})
}

func (s *eventStream) message(response object) {
	response = with(object{"usage": object{"input_tokens": 0, "output_tokens": 0}}, response)
	s.named("message_start", object{"message": with(response, object{"content": []any{}, "stop_reason": nil})})
	for i, block := range objects(response["content"]) {
		var delta object
		switch block["type"] {
		case "text":
			delta = object{"type": "text_delta", "text": block["text"]}
			block = with(block, object{"text": ""})
		case "tool_use":
			delta = object{"type": "input_json_delta", "partial_json": string(strictjson.Encode(block["input"]))}
			block = with(block, object{"input": object{}})
		}
		s.named("content_block_start", object{"index": i, "content_block": block})
		if delta != nil {
			s.named("content_block_delta", object{"index": i, "delta": delta})
		}
		s.named("content_block_stop", object{"index": i})
	}
	s.named("message_delta", object{"delta": object{"stop_reason": response["stop_reason"]}, "usage": response["usage"]})
	s.named("message_stop", nil)
}

// with returns a copy of base with changes made.
func with(base, changes object) object {
	merged := object{}
	maps.Copy(merged, base)
	maps.Copy(merged, changes)
	return merged
}

func list(value any) []any {
	items, _ := value.([]any)
	return items
}

func objects(value any) []object {
	var found []object
	for _, item := range list(value) {
		if o, ok := item.(object); ok {
			found = append(found, o)
		}
	}
	return found
}
