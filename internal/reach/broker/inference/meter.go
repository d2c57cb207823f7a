package inference

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"slices"

	"github.com/soukhq/souk/internal/reach/broker/strictjson"
)

// Meter reads what a reply cost as it passes the reply on, and has the run's memory note what it named.
type Meter struct {
	request *Request
	memory  *Memory

	tokens Tokens
	// reported is set by a final count, which the one that opens an Anthropic stream is not.
	reported bool
	// complete means that the reply was read to its end, and ended that the provider has said so, which an agent need not wait for.
	complete, ended bool
	size            int64
	// searches are those that the reply lists, where its count does not.
	searches int64
}

// NewMeter returns a meter for the reply to r.
func (r *Request) NewMeter(memory *Memory) *Meter { return &Meter{request: r, memory: memory} }

// Copy passes on a reply that is one JSON document. It does not hold the document, since a few tokens
// of input can buy tens of megabytes of embeddings.
func (m *Meter) Copy(to io.Writer, from io.Reader) error {
	from = io.TeeReader(from, writerFunc(func(p []byte) (int, error) {
		m.size += int64(len(p))
		return to.Write(p)
	}))
	wanted := []string{"id", "usage", "usageMetadata", "output"}
	if m.request.MaxSearches > 0 {
		wanted = append(wanted, "candidates")
	}
	if m.request.speaks() {
		wanted = append(wanted, "choices")
	}
	summary, err := pick(json.NewDecoder(from), wanted...)
	if _, notJSON := errors.AsType[*json.SyntaxError](err); err != nil && !notJSON && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return err
	}
	m.observe(strictjson.Encode(summary))
	_, err = io.Copy(io.Discard, from)
	m.complete = err == nil
	return err
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// pick reads the named members of a top-level object, and passes over the rest a token at a time.
func pick(decoder *json.Decoder, names ...string) (map[string]json.RawMessage, error) {
	decoder.UseNumber()
	picked := map[string]json.RawMessage{}
	if token, err := decoder.Token(); token != json.Delim('{') {
		return picked, err
	}
	for decoder.More() {
		token, err := decoder.Token()
		if name, _ := token.(string); slices.Contains(names, name) {
			var value json.RawMessage
			err = decoder.Decode(&value)
			picked[name] = value
		} else if err == nil {
			err = skip(decoder)
		}
		if err != nil {
			return picked, err
		}
	}
	_, err := decoder.Token()
	return picked, err
}

func skip(decoder *json.Decoder) error {
	for depth := 0; ; {
		token, err := decoder.Token()
		switch token {
		case json.Delim('{'), json.Delim('['):
			depth++
		case json.Delim('}'), json.Delim(']'):
			depth--
		}
		if err != nil || depth == 0 {
			return err
		}
	}
}

// CopyEvents passes on a stream of server-sent events, each as it arrives.
func (m *Meter) CopyEvents(to io.Writer, from io.Reader) error {
	stream := bufio.NewReader(from)
	var event []byte
	for {
		var err error
		if event, err = readEvent(stream, event[:0]); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		m.complete = err != nil
		m.size += int64(len(event))
		data := bytes.TrimSpace(eventData(event))
		m.ended = m.ended || string(data) == "[DONE]" || bytes.HasPrefix(event, []byte("event: message_stop"))
		if usageOnly := m.observe(data); !usageOnly || !m.request.hidesUsage() {
			if _, err := to.Write(event); err != nil {
				return err
			}
		}
		if m.complete {
			return nil
		}
	}
}

// observe notes the usage and the ids in a document, and reports whether usage is all that it holds.
func (m *Meter) observe(document []byte) (usageOnly bool) {
	if !bytes.Contains(document, []byte(`"usage`)) && !m.request.speaks() && m.request.MaxSearches == 0 {
		return false
	}
	type part struct {
		ID     string            `json:"id"`
		Usage  *usage            `json:"usage"`
		Output []json.RawMessage `json:"output"`
	}
	type speech struct {
		Audio part `json:"audio"`
	}
	var reply struct {
		part
		Choices []struct {
			Message speech `json:"message"`
			Delta   speech `json:"delta"`
		} `json:"choices"`
		Response part `json:"response"`
		Message  part `json:"message"`

		Candidates []struct {
			FinishReason string    `json:"finishReason"`
			Grounding    grounding `json:"groundingMetadata"`
		} `json:"candidates"`
		UsageMetadata *geminiUsage `json:"usageMetadata"`
	}
	// A field of an unexpected type leaves the others filled; with no usage, Tokens estimates.
	_ = json.Unmarshal(document, &reply)
	m.count(reply.Message.Usage)
	if m.request.Route == messages {
		m.memory.own(reply.ID, reply.Message.ID)
	}
	if m.request.Route.API == Gemini {
		reply.Usage = reply.UsageMetadata.usage()
		var searches int64
		for _, candidate := range reply.Candidates {
			searches += int64(len(candidate.Grounding.queries()))
			m.ended = m.ended || candidate.FinishReason != "" && reply.Usage != nil && m.request.Choices == 1
		}
		m.searches = max(m.searches, searches)
	}
	m.ended = m.ended || reply.Response.Usage != nil && reply.Response.Usage.Total > 0
	for _, p := range []part{reply.part, reply.Response} {
		if p.Usage == nil {
			continue
		}
		m.count(p.Usage)
		m.reported = true
		if m.request.MaxSearches > 0 {
			m.searches = max(m.searches, searchesIn(p.Output))
		}
		if m.request.Route.items && p.ID != "" {
			m.memory.keep(m.request, p.ID, m.tokens.Total(), p.Output)
		}
	}
	for _, choice := range reply.Choices {
		m.memory.own(choice.Message.Audio.ID, choice.Delta.Audio.ID)
	}
	return reply.Usage != nil && len(reply.Choices) == 0
}

func (m *Meter) count(u *usage) {
	if u != nil {
		m.tokens = u.merged(m.tokens, m.request.Choices > 0 || m.request.Summarizes())
	}
}

// Tokens is the charge: the provider's own count where it gave one for a whole reply. Failing that it is
// an estimate from the input and the output of the guess, which a reply that broke off costs in full.
func (m *Meter) Tokens(guess Tokens) Tokens {
	tokens := m.tokens
	if tokens.Searches = max(tokens.Searches, m.searches); m.request.Route == chat {
		tokens.Searches = m.request.MaxSearches // Its reply does not say, and it searches once.
	}
	if (m.complete || m.ended) && m.reported && tokens.Total() > 0 {
		return tokens
	}
	if m.complete {
		guess.Output = min(guess.Output, m.size/bytesPerToken)
	}
	tokens.Input += max(0, guess.Input-tokens.allInput())
	tokens.Output, tokens.Searches = max(tokens.Output, guess.Output), max(tokens.Searches, guess.Searches)
	return tokens
}
