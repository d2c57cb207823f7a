package broker

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/soukhq/souk/internal/run"
)

// maxKeptReplies bounds the replies that are kept for clients that have hung up, and may try again.
const maxKeptReplies = run.MaxOpenWaits * MaxRecordedResponse

// A heldCall is a request that waits, and then what came of it. It outlasts the guest's connection, and the attempt.
// The first exchange to come with the request serves it. Any other is a repeat, and is given that one's reply.
type heldCall struct {
	// Key names the wait to the gateways.
	Key string `json:"key"`
	// Wait is as it was shown. A repeat may differ from it in its headers, so this is what to send.
	Wait    run.Wait         `json:"wait"`
	Outcome *run.WaitOutcome `json:"outcome,omitempty"`
	Reply   *heldReply       `json:"reply,omitempty"`
	// Delivered means that the reply went to a client that was still there. The same request is then a new call.
	Delivered bool `json:"delivered,omitempty"`
	// Returning counts the requests that were put off for the next attempt to serve again.
	Returning int `json:"returning,omitempty"`
	// Missed counts the attempts in which they did not come this far, as when the operator has removed the tool.
	Missed int `json:"missed,omitempty"`

	name string
	// attending counts the exchanges that have joined and not finished, and taken means that one is serving it.
	attending int
	taken     bool
	// decided is closed once Outcome is set, and served once Reply is.
	decided, served chan struct{}
}

type heldReply struct {
	Status int         `json:"status"`
	Header http.Header `json:"header,omitempty"`
	Body   []byte      `json:"body,omitempty"`
	// Reason and Detail are the broker's refusal, if there was one.
	Reason string `json:"reason,omitempty"`
	Detail string `json:"detail,omitempty"`
}

// waits are a run's held calls, by the digest of their request.
type waits struct {
	mu     sync.Mutex
	opened int
	byName map[string]*heldCall
	// served is when a held call last got its reply.
	served time.Time
}

// LastRelease is when a held call last got its reply, or now if one has its outcome and is being sent.
func (s *Session) LastRelease() time.Time {
	s.waits.mu.Lock()
	defer s.waits.mu.Unlock()
	for _, h := range s.waits.byName {
		if h.taken && h.Outcome != nil && h.Reply == nil {
			return time.Now()
		}
	}
	return s.waits.served
}

// wait holds a call until its wait is over, and refuses it unless that ended well. Request is what a repeat
// of the call has in common with it. It comes before admit, and the handler must have had no effect so far:
// if the run is suspended meanwhile, the next attempt serves the same request from the start.
func (x *exchange) wait(request []byte, wait run.Wait) (*heldCall, *refusal) {
	s := x.session
	if s.playback != nil {
		return s.playback.wait(x.call, request, wait)
	}
	if refused := x.join(request, wait); refused != nil {
		return nil, refused
	}
	// What was approved is sent though its client has hung up. A repeat has no other purpose than its client.
	var hungUp <-chan struct{}
	if x.repeat {
		hungUp = x.visit.hungUp
	}
	x.visit.rest()
	select {
	case <-x.held.decided:
	case <-hungUp:
	case <-s.ctx.Done():
	}
	if !x.visit.work() || !closed(x.held.decided) {
		return nil, runStopped()
	}

	s.waits.mu.Lock()
	held := &heldCall{Wait: x.held.Wait, Outcome: x.held.Outcome}
	s.waits.mu.Unlock()
	switch outcome, approval := held.Outcome, held.Wait.Approval; {
	case outcome.Refusal == run.WaitAbandoned:
		return nil, runStopped()
	case outcome.Refusal != "":
		return nil, waitRefusal(outcome.Refusal, outcome.Detail)
	case approval != nil && !x.repeat && outcome.Digest != approval.Request.Digest():
		return nil, refuse(ReasonUnavailable, "What was approved is not this request, so it was not sent.")
	}
	return held, nil
}

func waitRefusal(reason run.WaitRefusal, detail string) *refusal {
	if reasonStatus[string(reason)] == 0 { // A newer gateway's.
		reason = ReasonUnavailable
	}
	return refuse(string(reason), "%s", cmp.Or(detail, "The call was held, and was not allowed to go on."))
}

// waited reports whether the request has a wait already. It must then go to wait without being judged again.
func (x *exchange) waited(request []byte) bool {
	w := &x.session.waits
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.byName) > 0 && w.find(x.name(request)) != nil
}

func (x *exchange) name(request []byte) string {
	sum := sha256.New()
	_, _ = fmt.Fprintf(sum, "%q %q %q %q ", x.call.Kind, x.call.Tool, x.call.Method, x.call.Path) // A hash takes anything.
	sum.Write(request)
	return fmt.Sprintf("%x", sum.Sum(nil))
}

// find returns the call that a request would repeat, if any. It needs w.mu, which it may let go of for a while.
func (w *waits) find(name string) *heldCall {
	h := w.byName[name]
	if h != nil && h.Returning == 0 && h.taken && h.Outcome != nil && h.Reply == nil {
		// Its client may have the whole reply by now, and be making a second call. That is known once it is served.
		w.mu.Unlock()
		<-h.served
		w.mu.Lock()
		h = w.byName[name]
	}
	if h == nil || h.Delivered && h.Returning == 0 {
		return nil
	}
	return h
}

// join makes the exchange one of a held call's, and opens its wait if it is new.
func (x *exchange) join(request []byte, wait run.Wait) *refusal {
	s, w, name := x.session, &x.session.waits, x.name(request)
	w.mu.Lock()
	defer w.mu.Unlock()
	h := w.find(name)
	if h == nil {
		if refused := x.mayWait(); refused != nil {
			return refused
		}
		h = s.openWait(name, wait)
	}
	h.attending, h.Returning, h.Missed = h.attending+1, max(h.Returning-1, 0), 0
	x.held, x.repeat, h.taken = h, h.taken || h.Reply != nil, true
	return nil
}

func (x *exchange) mayWait() *refusal {
	s := x.session
	if s.run.Wait == nil {
		return refuse(ReasonNotConfigured, "There is nobody to ask in this kind of run.")
	}
	if s.waits.opened >= run.MaxWaits {
		return refuse(string(run.TooManyWaits), "A run can wait at most %d times.", run.MaxWaits)
	}
	// Nobody is asked about a call that could not be sent.
	refused := s.ledger.reserve(x.call.Kind)
	if refused == nil {
		s.ledger.refund(x.call.Kind)
	}
	return refused
}

// openWait holds a new call under the run's next key. It needs waits.mu.
func (s *Session) openWait(name string, wait run.Wait) *heldCall {
	s.waits.opened++
	h := &heldCall{Key: fmt.Sprint(s.waits.opened), Wait: wait}
	s.hold(name, h)
	return h
}

// hold keeps a call, and listens for its outcome if it has none. It needs waits.mu.
func (s *Session) hold(name string, h *heldCall) {
	if s.waits.byName == nil {
		s.waits.byName = map[string]*heldCall{}
	}
	s.waits.byName[name] = h
	h.name, h.decided, h.served = name, make(chan struct{}), make(chan struct{})
	if h.Reply != nil {
		close(h.served)
	}
	if h.Outcome != nil {
		close(h.decided)
		return
	}
	if !s.enter() {
		return
	}
	wait := h.Wait
	go func() {
		defer s.active.Done()
		if outcome, err := s.run.Wait(s.ctx, h.Key, wait); err == nil {
			s.waits.mu.Lock()
			defer s.waits.mu.Unlock()
			h.Outcome = &outcome
			close(h.decided)
		}
	}()
}

// leave ends the exchange's part in its held call. If it was the one to serve it, its reply is kept for the others.
func (x *exchange) leave(refused *refusal) {
	w, h := &x.session.waits, x.held
	w.mu.Lock()
	defer w.mu.Unlock()
	if x.visit.putOff.Load() {
		return // It stays among those attending, which is how the next attempt knows to expect it.
	}
	if !x.repeat {
		h.Reply = &heldReply{Status: x.outcome.Status, Header: x.outcome.Header, Body: x.response}
		if approval := h.Wait.Approval; approval != nil { // Or a guest that hangs up on its calls could make the host keep them all.
			h.Wait.Approval = &run.Approval{Request: run.HeldRequest{Method: approval.Request.Method, URL: approval.Request.URL}}
		}
		if call := h.Wait.Call; call != nil && h.Outcome != nil { // Likewise. A repeat gets the result from the reply.
			h.Wait.Call, h.Outcome = &run.ChildCall{Listing: call.Listing}, &run.WaitOutcome{Refusal: h.Outcome.Refusal, Detail: h.Outcome.Detail}
		}
		if refused == nil && (len(x.response) > MaxRecordedResponse || w.keptReplies() > maxKeptReplies) {
			refused = refuse(ReasonUpstreamTooLarge, "The call was made, and its answer is too large to be given again.")
		}
		if refused != nil {
			h.Reply = &heldReply{Reason: refused.reason, Detail: refused.detail}
		}
		close(h.served)
		w.served = time.Now()
	}
	h.attending--
	h.Delivered = h.Delivered || !closed(x.visit.hungUp)
	if h.Delivered && h.attending+h.Returning == 0 && w.byName[h.name] == h {
		delete(w.byName, h.name)
	}
}

// keptReplies needs w.mu.
func (w *waits) keptReplies() (bytes int) {
	for _, h := range w.byName {
		if h.Reply != nil {
			bytes += len(h.Reply.Body)
		}
	}
	return bytes
}

// response is the reply, once there is one, as if it came from the upstream again.
func (h *heldCall) response() (*http.Response, error) {
	<-h.served
	if reply := h.Reply; reply.Reason != "" {
		return nil, &refusal{reply.Reason, reply.Detail}
	}
	return &http.Response{StatusCode: h.Reply.Status, Header: h.Reply.Header.Clone(), Body: io.NopCloser(bytes.NewReader(h.Reply.Body))}, nil
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
