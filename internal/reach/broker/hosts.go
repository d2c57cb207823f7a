package broker

import (
	"context"
	"errors"
	"net/http"

	"github.com/soukhq/souk/internal/reach/broker/strictjson"
	"github.com/soukhq/souk/internal/run"
)

// ErrHostClosed means that the run has read private data, and its tenant does not let it go on to this host.
var ErrHostClosed = errors.New("the tenant's policy closes the host, since the run has read private data")

// MayReach is asked before each connection to a declared host. It waits for a person if the tenant's policy says so,
// once for each host.
func (s *Session) MayReach(ctx context.Context, host string) error {
	if s.learnOfPrivateReads() != nil {
		return ErrHostClosed
	}
	switch ruling := s.judge.Hosts(); {
	case ruling == run.Pass:
		return nil
	case ruling == run.Forbid, s.run.Wait == nil:
		return ErrHostClosed
	}
	w, name := &s.waits, "host "+host
	w.mu.Lock()
	h := w.byName[name]
	if h == nil && w.opened < run.MaxWaits {
		h = s.openWait(name, run.Wait{For: run.ForApproval, Approval: &run.Approval{
			Tool: host, Args: strictjson.Encode(map[string]string{"host": host}), Request: run.HeldRequest{Method: http.MethodConnect, URL: host},
			Reason: "The run has read private data, and wants to reach this host. Souk cannot show what it sends there, and will not ask again in this run.",
		}})
	}
	if h == nil {
		w.mu.Unlock()
		return ErrHostClosed
	}
	h.attending, h.Returning = h.attending+1, 0
	w.mu.Unlock()

	select {
	case <-h.decided:
	case <-ctx.Done():
	case <-s.work.stopped:
		<-ctx.Done()
	}
	if closed(s.work.stopped) {
		return context.Canceled // It stays among those attending, so the outcome wakes the run.
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if h.attending--; h.Outcome == nil {
		return context.Cause(ctx)
	} else if h.Outcome.Refusal != "" {
		return ErrHostClosed
	}
	return nil
}

// mayReach asks the tenant's policy about a way out of the run, as for a declared host. It comes before admit.
func (x *exchange) mayReach(host string) *refusal {
	s := x.session
	x.visit.rest()
	err := s.MayReach(s.ctx, host)
	switch {
	case !x.visit.work() || s.checkGate() != nil:
		return runStopped()
	case err != nil:
		return refuse(ReasonPolicyDenied, "The run has read private data, and its tenant does not let it go on to %s.", host)
	case closed(x.visit.hungUp) && s.judge.Hosts() == run.Hold: // It was the host that was approved, so a retry is sent by itself.
		return refuse(ReasonInterrupted, "The client hung up while %s was held, so the call was not sent.", host)
	}
	return nil
}

// closeHosts comes before the agent is given what may be private.
func (s *Session) closeHosts() {
	if s.run.CloseHosts != nil && s.judge.Hosts() != run.Pass {
		s.closingHosts.Do(s.run.CloseHosts)
	}
}
