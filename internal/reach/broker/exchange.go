package broker

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/soukhq/souk/internal/reach/broker/scrub"
	"github.com/soukhq/souk/internal/run"
)

// exchange is one call, from the agent's request to its record. Its steps come in this order:
// perhaps wait, then admit, send, and always finish.
type exchange struct {
	session *Session
	visit   *visit
	call    run.Call
	// request is the body that was sent, for a replay to compare.
	request []byte
	bounds  bounds

	// held is set once the call waits. A repeat is neither counted, recorded nor sent: it gets the held call's reply.
	held   *heldCall
	repeat bool
	// deed is set once the policy has let the call pass.
	deed *run.Deed

	reserved bool
	// shared is what the call has of its tree's calls.
	shared     run.Budget
	auth       Auth
	credential string
	scrubber   *scrub.Scrubber

	// ctx bounds the upstream's time. It is set, with outcome.ID, once the call is on record.
	ctx     context.Context
	cancel  context.CancelFunc
	started time.Time
	outcome Outcome
	// response is the start of what the agent was given.
	response []byte
	// answering is set once the agent has had a status line.
	answering bool
	// recordedTokens is, in a replay, what the call cost the first time.
	recordedTokens int64
}

type exchangeKey struct{}

func (s *Session) newExchange(call run.Call, v *visit) *exchange {
	return &exchange{session: s, visit: v, call: call, bounds: s.broker.bounds[call.Kind]}
}

// admit takes a call that the run's scopes allow as far as the record. It uses the tenant's credential
// for the first of the scopes that has one, unless one has been found already.
func (x *exchange) admit(scopes []string, auth Auth, request []byte) *refusal {
	if !x.visit.work() {
		return runStopped()
	}
	if x.repeat {
		x.ctx, x.scrubber = x.session.ctx, &scrub.Scrubber{}
		return nil
	}
	if refused := x.session.ledger.reserve(x.call.Kind); refused != nil {
		return refused
	}
	if x.reserved = true; run.CountsAsTool(x.call.Kind) {
		var refused *refusal
		if x.shared, refused = x.session.tree.holdCalls(x.session.ctx, 1); refused != nil {
			return refused
		}
	}
	if !auth.None && x.credential == "" {
		if refused := x.findCredential(scopes, ""); refused != nil {
			return refused
		}
	}
	x.auth, x.scrubber = auth, x.session.credentials.use(x.credential)

	id, err := x.session.ledger.before(x.call, request, x.deed)
	if err != nil {
		x.log("a call could not be recorded, and was not sent", err)
		return refuse(ReasonUnavailable, "The call could not be recorded, so it was not sent.")
	}
	x.request, x.outcome.ID, x.started = request, id, time.Now()
	x.ctx, x.cancel = context.WithTimeout(context.WithValue(x.session.calls, exchangeKey{}, x), x.bounds.timeout)
	return nil
}

func (x *exchange) findCredential(scopes []string, operatorKey string) *refusal {
	for _, scope := range scopes {
		credential, err := x.session.credentials.get(x.session.ctx, scope)
		switch {
		case err == nil:
			x.call.Scope, x.credential = scope, credential
			return nil
		case x.session.checkGate() != nil:
			return runStopped()
		case !errors.Is(err, ErrNoCredential):
			x.log("a credential could not be fetched", err)
			return refuse(ReasonUnavailable, "The credential for %s could not be fetched.", scope)
		}
	}
	if x.credential = operatorKey; operatorKey == "" {
		return refuse(ReasonCredentialMissing, "The tenant has no credential for %[1]s. It is stored with: souk secret set %[1]s", scopes[0])
	}
	return nil
}

// send adds the credential and returns the upstream's response, its body decoded and bounded.
func (x *exchange) send(req *http.Request) (*http.Response, error) {
	// Asked again here, because the run may have been revoked while the call waited for the vault or the disk.
	if refused := x.session.checkGate(); refused != nil {
		return nil, refused
	}
	if x.repeat {
		return x.held.response()
	}
	req = x.auth.apply(req, x.credential)
	req.Header.Set("Accept-Encoding", "gzip")
	if req.Header.Get("User-Agent") == "" {
		req.Header.Set("User-Agent", "souk-broker")
	}
	resp, err := x.session.broker.client.Do(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode < http.StatusOK {
		return nil, errors.Join(fmt.Errorf("%d is not a final status", resp.StatusCode), resp.Body.Close())
	}
	if err := decodeBody(x.ctx, resp, x.bounds.response); err != nil {
		return nil, errors.Join(err, resp.Body.Close())
	}
	return resp, nil
}

// failure says what an error from the upstream's side means for the agent.
func (x *exchange) failure(err error) *refusal {
	var refused *refusal
	switch {
	case x.session.checkGate() != nil:
		return refuse(ReasonInterrupted, "The run ended or was revoked during the call.")
	case errors.As(err, &refused):
		return refused
	case isTooLarge(err):
		return refuse(ReasonUpstreamTooLarge, "The upstream's answer is over %d MiB. The call may have taken effect.", x.bounds.response>>20)
	case x.session.calls.Err() != nil:
		return refuse(ReasonUpstreamTimeout, "The run's host was shut down before the upstream answered. The call may have taken effect.")
	case x.ctx.Err() != nil:
		return refuse(ReasonUpstreamTimeout, "The upstream did not answer within %s. The call may have taken effect.", x.bounds.timeout)
	}
	x.log("an upstream failed", err)
	return refuse(ReasonUpstreamFailed, "The upstream could not be reached, or its answer could not be read. The operator's log has the cause.")
}

// finish records how the call ended: as a denial if it never came to be sent.
func (x *exchange) finish(refused *refusal) {
	goesOn := x.visit.work()
	if x.held != nil {
		defer x.leave(refused)
	}
	if !goesOn || x.repeat {
		return
	}
	ledger := &x.session.ledger
	if x.outcome.ID == 0 {
		if x.reserved {
			ledger.refund(x.call.Kind)
			x.session.tree.settle(x.shared, run.Budget{})
		}
		if refused != nil {
			ledger.deny(x.call, refused)
		}
		return
	}
	x.cancel()
	if refused != nil {
		x.outcome.Reason = refused.reason
		if !x.answering {
			x.outcome.Status = refused.status()
		}
	}
	x.outcome.Duration = time.Since(x.started)
	ledger.after(x.outcome, x.response)
}

// log scrubs the error, which can quote an upstream's malformed reply.
func (x *exchange) log(message string, err error) {
	cause := x.session.credentials.use(x.credential).String(withoutURL(err).Error())
	x.session.broker.logger.Warn(message, "run", x.session.run.ID, "kind", x.call.Kind, "tool", x.call.Tool, "error", clip(cause, 1000))
}
