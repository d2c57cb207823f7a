package broker

import (
	"encoding/json"
	"net/http"
	"strconv"
	"unicode/utf8"

	"github.com/soukhq/souk/internal/reach/broker/strictjson"
	"github.com/soukhq/souk/internal/run"
)

// serveAsk puts a question to the run's caller. It is on record as a call once it has its answer.
func (s *Session) serveAsk(w http.ResponseWriter, r *http.Request, x *exchange) *refusal {
	if refused := s.checkToken(r); refused != nil {
		return refused
	}
	body, refused := readBody(r, x.bounds.request)
	if refused != nil {
		return refused
	}
	var fields map[string]json.RawMessage
	if r.Method != http.MethodPost || !utf8.Valid(body) || json.Unmarshal(body, &fields) != nil || len(fields) != 1 || fields["question"] == nil {
		return refuse(ReasonInvalidRequest, `A question is asked with POST, and the body {"question": any JSON value}.`)
	}
	question := fields["question"]
	if len(question) > run.MaxQuestionBytes {
		return refuse(ReasonRequestTooLarge, "A question can be at most %d KiB.", run.MaxQuestionBytes>>10)
	}
	held, refused := x.wait(question, run.Wait{For: run.ForAnswer, Question: question})
	if refused == nil {
		refused = x.admit(nil, Auth{None: true}, question)
	}
	if refused != nil {
		return refused
	}
	x.outcome.Status, x.response = http.StatusOK, held.Outcome.Value
	reply := strictjson.Encode(map[string]json.RawMessage{"answer": held.Outcome.Value})
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(reply)))
	_, _ = w.Write(reply)
	return nil
}
