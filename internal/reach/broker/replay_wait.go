package broker

import (
	"bytes"
	"slices"

	"github.com/soukhq/souk/internal/run"
)

// wait ends a wait at once, as it ended in the run. Nobody is asked.
func (p *Playback) wait(call run.Call, request []byte, wait run.Wait) (*heldCall, *refusal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	sent := slices.ContainsFunc(p.unused, func(r Recorded) bool {
		return r.sent(call) && (bytes.Equal(r.Call.Request, request) || r.Call.Truncated && bytes.HasPrefix(request, r.Call.Request))
	})
	// A refused call's request is not kept, so it is known only by not being one that was sent.
	if i := slices.IndexFunc(p.refused, func(c run.Call) bool { return alike(c, call) }); i >= 0 && !sent {
		reason := p.refused[i].Reason
		p.refused = slices.Delete(p.refused, i, i+1)
		return nil, refuse(reason, "This is a replay, and the call was refused this way in the run.")
	}
	held := &heldCall{Wait: wait, Outcome: &run.WaitOutcome{}}
	if wait.For != run.ForApproval { // An approved call goes on to be sent, and is answered then.
		recorded, found := p.take(call, request)
		if !found || recorded.Outcome.Truncated || recorded.Outcome.Status == 0 {
			return nil, refuse(ReasonNotRecorded, "This is a replay, and the recording has no answer to this.")
		}
		if reason := recorded.Outcome.Reason; reasonStatus[reason] != 0 {
			return nil, refuse(reason, "This is a replay, and the call failed this way in the run.")
		}
		held.Outcome.Value = recorded.Outcome.Response
	}
	return held, nil
}

// EndedWait reports whether a call was refused by the outcome of its wait, or by a rule. A recording must include those.
func EndedWait(call run.Call) bool {
	reasons := []run.WaitRefusal{run.ApprovalDenied, run.ApprovalExpired, run.TooManyWaits, ReasonPolicyDenied}
	if call.Kind == run.ListingCall {
		reasons = append(reasons, run.ChildRefused, run.TreeTooLarge, run.TreeOverspent)
	}
	return call.Decision == run.Deny && slices.Contains(reasons, run.WaitRefusal(call.Reason))
}
