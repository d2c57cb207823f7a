package api

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/plumbing/text"
)

// Before the revision of 2026-07-28, a client declares what it can do only once, and answers or cancels in a request of its own,
// which may reach another gateway. The MCP library serves that only from a session in memory. Here the ids carry all that is needed.

const (
	sessionHeader = "Mcp-Session-Id"
	// elicitingSession begins the session id of a client that can put a question to its user.
	elicitingSession = "elicits-"
)

// envelope is what is read of a message before the library has it.
type envelope struct {
	ID     json.RawMessage `json:"id"`
	Method string          `json:"method"`
	Params struct {
		RequestID    json.RawMessage `json:"requestId"`
		Capabilities struct {
			Elicitation *mcp.ElicitationCapabilities `json:"elicitation"`
		} `json:"capabilities"`
	} `json:"params"`
	Result mcp.ElicitResult `json:"result"`
}

// preview does the gateway's own part with a message, and reports whether nothing is left for the library.
func (s *toolServer) preview(body []byte) (done bool, err error) {
	var message envelope
	_ = json.Unmarshal(body, &message) // The library says what is wrong with it.
	s.session = s.c.GetHeader(sessionHeader)
	s.c.Request.Header.Del(sessionHeader)
	s.requestName = s.nameOf(message.ID)
	switch message.Method {
	case "initialize":
		session := rand.Text()
		if can := message.Params.Capabilities.Elicitation; can != nil && (can.Form != nil || can.URL == nil) {
			session = elicitingSession + session
		}
		s.c.Header(sessionHeader, session)
	case "notifications/cancelled":
		// Clients send it when they time out, so the run goes on.
		return false, s.calls.GiveUp(s.c.ctx, s.c.who.ID, s.nameOf(message.Params.RequestID))
	case "":
		if state, wait, ok := strings.Cut(asText(message.ID), "/"); ok {
			return true, s.takeResponse(state, wait, &message.Result)
		}
	}
	return false, nil
}

// nameOf tells a request from those of the key's other sessions, which count from the same number.
func (s *toolServer) nameOf(id json.RawMessage) string {
	return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%q %s", s.session, id)))
}

func (s *toolServer) elicitsInStream() bool { return strings.HasPrefix(s.session, elicitingSession) }

func (t *toolCall) elicitInStream(asked *records.Asked) error {
	line, err := text.JSONLine(map[string]any{"jsonrpc": "2.0", "id": t.record.IdempotencyKey + "/" + asked.ID, "method": "elicitation/create", "params": t.questionOf(asked)})
	if err == nil {
		_, err = fmt.Fprintf(t.writer, "event: message\ndata: %s\n", line)
	}
	t.writer.Flush()
	return err
}

func (s *toolServer) takeResponse(state, wait string, response *mcp.ElicitResult) error {
	r, err := s.runOf(state)
	if err != nil || !printable(wait) {
		return cmp.Or(err, invalid("this answers no question"))
	}
	question, err := s.waits.question(s.c.ctx, r, wait)
	if err != nil {
		return err
	}
	s.c.Status(http.StatusAccepted)
	if answered, err := s.answer(question, response); answered || err != nil {
		return err
	}
	declined := s.callRecord("")
	declined.IdempotencyKey = state
	return s.calls.Rejoin(s.c.ctx, declined)
}

// sharedWriter lets a call write whole events between the library's, and lets no client hold either up for ever.
type sharedWriter struct {
	http.ResponseWriter
	mu sync.Mutex
}

func (w *sharedWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(writeTimeout)) // A closed connection fails its write anyway.
	return w.ResponseWriter.Write(p)
}

func (w *sharedWriter) Flush() {
	w.mu.Lock()
	defer w.mu.Unlock()
	_ = http.NewResponseController(w.ResponseWriter).Flush() // The next write fails too.
}
