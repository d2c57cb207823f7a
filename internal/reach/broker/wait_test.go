package broker

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/soukhq/souk/internal/reach/policy"
	"github.com/soukhq/souk/internal/run"
)

// desk is the person who is asked.
type desk struct {
	asked chan string

	mu       sync.Mutex
	waits    map[string]run.Wait
	outcomes map[string]chan run.WaitOutcome
}

func newDesk() *desk {
	return &desk{asked: make(chan string, run.MaxWaits), waits: map[string]run.Wait{}, outcomes: map[string]chan run.WaitOutcome{}}
}

func (d *desk) attend(r *Run, _ *Broker) { r.Wait = d.wait }

func (d *desk) wait(ctx context.Context, key string, wait run.Wait) (run.WaitOutcome, error) {
	d.mu.Lock()
	if d.outcomes[key] == nil {
		d.waits[key], d.outcomes[key] = wait, make(chan run.WaitOutcome, 1)
		d.asked <- key
	}
	outcome := d.outcomes[key]
	d.mu.Unlock()
	select {
	case o := <-outcome:
		return o, nil
	case <-ctx.Done():
		return run.WaitOutcome{}, ctx.Err()
	}
}

// grant answers a question with itself, or approves a call.
func (d *desk) grant(key string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	outcome := run.WaitOutcome{Value: d.waits[key].Question}
	if approval := d.waits[key].Approval; approval != nil {
		outcome.Digest = approval.Request.Digest()
	}
	d.outcomes[key] <- outcome
}

func later(f func() answer) <-chan answer {
	got := make(chan answer, 1)
	go func() { got <- f() }()
	return got
}

func TestAQuestionIsRecordedWithItsAnswerAndReplayed(t *testing.T) {
	d := newDesk()
	r := newRig(t, Config{}, hang, d.attend, func(r *Run, _ *Broker) { r.ToolCalls = 0 })
	for range 2 { // The same question, once it was answered, is a new one.
		got := later(func() answer { return r.post("/ask", `{"question": {"pay": 5}}`) })
		d.grant(<-d.asked)
		equal(t, "the reply", (<-got).body, `{"answer":{"pay":5}}`)
	}
	equal(t, "the usage", r.session.Close(), Usage{})
	equal(t, "calls on record", len(r.calls), 2)

	session, playback := r.broker.Replay(Run{Recorder: &memory{}}, []Recorded{{r.calls[0], r.outcomes[0]}})
	replay := serveGuest(t, session, newCA(t))
	equal(t, "the replayed reply", replay.post("/ask", `{"question": {"pay": 5}}`).body, `{"answer":{"pay":5}}`)
	equal(t, "a question too many", replay.post("/ask", `{"question": 1}`).reason(), ReasonNotRecorded)
	equal(t, "divergences", len(playback.Close()), 1)
}

func TestBadQuestionsReachNobody(t *testing.T) {
	d := newDesk()
	r := newRig(t, Config{}, hang, d.attend)
	for _, body := range []string{``, `"hello"`, `{}`, `{"Question": 1}`, `{"question": 1, "for": "approval"}`, "{\"question\": \"\xff\"}"} {
		r.wantDenied(r.post("/ask", body), http.StatusBadRequest, ReasonInvalidRequest)
	}
	long, _ := json.Marshal(map[string]any{"question": make([]byte, run.MaxQuestionBytes)})
	r.wantDenied(r.post("/ask", string(long)), http.StatusRequestEntityTooLarge, ReasonRequestTooLarge)
	r.wantDenied(r.post("/ask", `{"question": 1}`, "Authorization", "Bearer other"), http.StatusUnauthorized, ReasonInvalidToken)
	equal(t, "questions", len(d.asked), 0)
}

func TestAHeldRequestIsNotKeptOnceItIsServedButItsReplyIs(t *testing.T) {
	d := newDesk()
	r := newRig(t, Config{Tools: map[string]Tool{"pay": {Scope: "invoices:read", URL: "https://acme.test/pay", Label: policy.Label{
		Effect: run.Writes, Rules: []run.Rule{{When: "true", Then: run.Hold}},
	}}}}, reply(`"paid"`), d.attend)
	ctx, hangUp := context.WithCancel(t.Context())
	args := `{"note": "` + strings.Repeat("x", 500_000) + `"}`
	request := httptest.NewRequestWithContext(ctx, http.MethodPost, "/tool/pay", strings.NewReader(args))
	request.Header.Set("Authorization", "Bearer "+runToken)
	served := later(func() answer { r.session.ServeHTTP(httptest.NewRecorder(), request); return answer{} })
	key := <-d.asked
	hangUp()
	d.grant(key)
	<-served
	r.session.Close()
	state := r.session.State()
	if saved, _ := json.Marshal(state); len(state.Held) != 1 || len(saved) > 10_000 {
		t.Errorf("%d calls are kept for a retry, in %d bytes", len(state.Held), len(saved))
	}
	next := serveGuest(t, r.broker.Resume(r.session.run, state), newCA(t))
	equal(t, "the retry's reply", next.post("/tool/pay", args).body, `"paid"`)
	equal(t, "effects", len(r.requests()), 1)
}

func TestAnApprovedCallIsNotSentByAHostThatIsCutOff(t *testing.T) {
	d := newDesk()
	var cutOff atomic.Bool
	r := newRig(t, bank, reply(`{}`), d.attend, overseen(run.Oversight{Approval: run.ApproveAlways}), func(r *Run, _ *Broker) {
		r.Gate = func() error {
			if cutOff.Load() {
				return errors.New("no lease")
			}
			return nil
		}
	})
	got := later(func() answer { return r.post("/tool/payments.send", `{"bank": "b1", "amount": 5}`) })
	key := <-d.asked
	cutOff.Store(true)
	d.grant(key)
	equal(t, "the refusal", (<-got).reason(), ReasonInterrupted)
	equal(t, "effects", len(r.requests()), 0)
}
