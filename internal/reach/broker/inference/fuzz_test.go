package inference

import (
	"bytes"
	"io"
	"testing"
	"testing/iotest"
)

var allRoutes = []*Route{chat, responses, embeddings, messages, compaction, itemCount, messageCount}

// What is sent on must pass the same checks as what the agent sent, and carry the broker's cap.
func FuzzRequest(f *testing.F) {
	f.Add(uint8(0), []byte(`{"model":"m","stream":true,"n":2,"max_tokens":900,"messages":[{"role":"user","content":"hi"}],"tools":[{"type":"function"}]}`))
	f.Add(uint8(1), []byte(`{"model":"m","input":[{"role":"user","content":[{"type":"input_image","image_url":"data:,"}]}],"max_output_tokens":null}`))
	f.Add(uint8(2), []byte(`{"model":"m","input":["a"]}`))
	f.Add(uint8(3), []byte(`{"model":"m","max_tokens":1,"system":"s","messages":[]}`))
	f.Add(uint8(3), []byte(`{"model":"m","max_tokens":0}`))
	f.Add(uint8(3), []byte(`{"model":"m","max_tokens":4000,"thinking":{"type":"enabled","budget_tokens":2000}}`))
	f.Fuzz(func(t *testing.T, which uint8, body []byte) {
		route := allRoutes[int(which)%len(allRoutes)]
		request, err := route.Parse(body)
		if err != nil || request.Check(Grant{}) != nil {
			return
		}
		if request, _, err = new(Memory).Resolve(request, true, 0); err != nil {
			return
		}
		request.Count()
		request.Premiums(nil)
		rewritten, _ := request.Rewrite(Terms{MaxOutput: 7, Mark: true})
		sent, err := route.Parse(rewritten)
		if err != nil {
			t.Fatalf("%s: %v", rewritten, err)
		}
		if err := sent.Check(Grant{Fields: []string{"cache_salt"}}); err != nil || sent.Model != request.Model || sent.Choices != request.Choices || request.Choices > 0 && sent.MaxOutput != 7 {
			t.Errorf("%s: %v", rewritten, err)
		}
	})
}

// Google takes each key in two spellings, and neither may lift the broker's cap.
func FuzzGeminiRequest(f *testing.F) {
	f.Add([]byte(`{"contents":[{"role":"user","parts":[{"text":"hi"},{"inline_data":{"mime_type":"image/png","data":""}}]}]}`))
	f.Add([]byte(`{"contents":{"parts":[[{"text":"hi"}]]},"generation_config":{"max_output_tokens":900,"candidate_count":2}}`))
	f.Add([]byte(`{"system_instruction":{"parts":{"text":"s"}},"generationConfig":null,"tools":[{"functionDeclarations":[]}],"store":true}`))
	endpoint := Find("/gemini/v1beta/models/m:generateContent")
	f.Fuzz(func(t *testing.T, body []byte) {
		request, err := endpoint.Parse(body)
		if err != nil || request.Check(Grant{}) != nil {
			return
		}
		if request, _, err = new(Memory).Resolve(request, true, 0); err != nil {
			return
		}
		request.Count()
		rewritten, _ := request.Rewrite(Terms{MaxOutput: 7, Mark: true})
		sent, err := endpoint.Parse(rewritten)
		if err != nil {
			t.Fatalf("%s: %v", rewritten, err)
		}
		if err := sent.Check(Grant{}); err != nil || sent.Choices != request.Choices || sent.MaxOutput != 7 {
			t.Errorf("%s: %v", rewritten, err)
		}
	})
}

// A reply passes unchanged, is never free, and costs the same however the network cuts it up.
func FuzzReply(f *testing.F) {
	f.Add(true, []byte("data: {\"choices\":[{}]}\r\n\r\n: ping\n\ndata: {\"choices\":[],\"usage\":{\"total_tokens\":9}}\n\ndata: [DONE]"))
	f.Add(true, []byte("event: message_start\ndata: {\"message\":\ndata: {\"usage\":{\"input_tokens\":9223372036854775807,\"output_tokens\":-4}}}\n\n"))
	f.Add(false, []byte(`{"id":"r","output":[{"usage":1}],"usage":{"input_tokens":3,"output_tokens":4}} more`))
	f.Add(false, []byte(`{"usage":{"iterations":[{"input_tokens":9223372036854775807},{"output_tokens":1},null]}}`))
	f.Add(false, []byte(`{"usage":`))
	request, err := responses.Parse([]byte(`{"model":"m"}`))
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, stream bool, reply []byte) {
		var costs []int64
		for _, from := range []io.Reader{bytes.NewReader(reply), iotest.OneByteReader(bytes.NewReader(reply))} {
			var passed bytes.Buffer
			meter := request.NewMeter(new(Memory))
			pass := meter.Copy
			if stream {
				pass = meter.CopyEvents
			}
			if err := pass(&passed, from); err != nil || !bytes.Equal(passed.Bytes(), reply) {
				t.Errorf("passed on %q, %v", passed.Bytes(), err)
			}
			costs = append(costs, meter.Tokens(Tokens{Input: 1, Output: 100}).Total())
		}
		if costs[0] <= 0 || costs[0] != costs[1] {
			t.Errorf("it costs %d whole, and %d a byte at a time", costs[0], costs[1])
		}
	})
}
