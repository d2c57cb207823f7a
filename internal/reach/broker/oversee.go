package broker

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/soukhq/souk/internal/reach/broker/route"
	"github.com/soukhq/souk/internal/reach/broker/strictjson"
	"github.com/soukhq/souk/internal/reach/policy"
	"github.com/soukhq/souk/internal/run"
)

// maxDeedArgs bounds the arguments that are kept of one call, to try rules on.
const maxDeedArgs = 16 << 10

// oversee puts a call to the policy, and to a person if the policy says so. It comes before admit, and takes the same
// request. It returns what to send: for a call that was held, that is the copy which was shown.
func (x *exchange) oversee(call *policy.Call, request []byte, shown func() run.HeldRequest) (*run.HeldRequest, *refusal) {
	s := x.session
	call.Tool, call.Method, call.Path = x.call.Tool, x.call.Method, x.call.Path
	call.Rules = slices.Concat(call.Rules, s.broker.rules)
	call.Private = slices.ContainsFunc(call.Scopes, s.broker.isPrivate)
	switch {
	case s.playback != nil:
		_, refused := s.playback.wait(x.call, request, run.Wait{For: run.ForApproval})
		return nil, refused
	case s.broker.unjudged:
		return nil, nil
	}

	verdict := policy.Verdict{Ruling: run.Hold, Reason: "It repeats a call that was held."}
	if !x.waited(request) {
		var refused *refusal
		if verdict, refused = s.tree.judge(call, s.judge.Weigh); refused != nil {
			return nil, refused
		}
	}
	var approved *run.HeldRequest
	if verdict.Ruling == run.Hold {
		held, refused := x.wait(request, run.Wait{For: run.ForApproval, Approval: &run.Approval{
			Tool: call.Tool, Args: strictjson.Encode(call.Args.Values), Reason: verdict.Reason, Unvouched: verdict.Unvouched, Request: shown(),
		}})
		if refused != nil {
			return nil, refused
		}
		if approved = &held.Wait.Approval.Request; x.repeat {
			return approved, nil
		}
		s.judge.Vouch(held.Outcome.Vouched)
		if verdict, refused = s.tree.judge(call, s.judge.Release); refused != nil {
			return nil, refused
		}
	}
	if verdict.Ruling == run.Forbid {
		return nil, deniedByRule(verdict)
	}
	if call.Private {
		s.closeHosts()
	}
	x.deed = deedOf(call)
	return approved, nil
}

// deniedByRule leaves the grounds unsaid: a rule may name what the agent should not learn.
func deniedByRule(verdict policy.Verdict) *refusal {
	return refuse(ReasonPolicyDenied, "A rule of the %s denies this call.", verdict.Author)
}

// closeHosts comes before the agent is given what may be private.
func (s *Session) closeHosts() {
	if s.run.CloseHosts != nil && s.judge.Hosts() != run.Pass {
		s.closingHosts.Do(s.run.CloseHosts)
	}
}

func deedOf(call *policy.Call) *run.Deed {
	deed := &run.Deed{Tool: call.Tool, Scopes: call.Scopes, Effect: call.Effect, Method: call.Method, Path: clip(call.Path, maxRecordedTag)}
	if call.Effect != "" && call.Args.Unclear == nil {
		if args := strictjson.Encode(call.Args.Values); len(args) <= maxDeedArgs {
			deed.Args = args
		}
	}
	return deed
}

// shown is a tool's request as its tenant may see it. The URL is the operator's secret, so the tool's name stands for
// it, with whatever of the arguments goes into it. The body is exact.
func (t *tool) shown(name string, given, body map[string]any) run.HeldRequest {
	inURL := url.Values{}
	for key, value := range given {
		if _, inBody := body[key]; !inBody {
			text, isText := value.(string)
			if !isText {
				text = string(strictjson.Encode(value))
			}
			inURL.Set(key, text)
		}
	}
	request := run.HeldRequest{Method: t.Method, URL: strings.TrimSuffix("tool:"+name+"?"+inURL.Encode(), "?")}
	if body != nil {
		request.Body = strictjson.Encode(body)
	}
	return request
}

// describe gathers what is said of a request by every rule that could be read as covering it, whether or not the
// run has its scope. A shipped label counts where the operator has given no effect.
func (c *connection) describe(r *http.Request, scope, query, contentType string, body []byte) *policy.Call {
	path, _ := route.ParsePath(r.URL.EscapedPath()) // It was allowed, so it parses.
	call, named := &policy.Call{Scopes: []string{scope}}, url.Values{}
	for _, g := range c.grants {
		if g.rule.Describes(r.Method, path, named) {
			if call.Checks = call.Join(g.checks); !slices.Contains(call.Scopes, g.scope) {
				call.Scopes = append(call.Scopes, g.scope)
			}
		}
	}
	for i := 0; i < len(c.labels) && call.Effect == ""; i++ {
		if c.labels[i].rule.Describes(r.Method, path, named) {
			call.Checks = call.Join(c.labels[i].checks)
		}
	}
	call.Args = policy.RequestArgs(named, query, contentType, body)
	return call
}

func heldHeader(header http.Header) map[string]string {
	held := map[string]string{}
	for name, values := range header {
		held[name] = strings.ToValidUTF8(strings.Join(values, ", "), "\uFFFD")
	}
	return held
}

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
		w.opened++
		h = &heldCall{Key: fmt.Sprint(w.opened), Wait: run.Wait{For: run.ForApproval, Approval: &run.Approval{
			Tool: host, Args: strictjson.Encode(map[string]string{"host": host}), Request: run.HeldRequest{Method: http.MethodConnect, URL: host},
			Reason: "The run has read private data, and wants to reach this host. Souk cannot show what it sends there, and will not ask again in this run.",
		}}}
		s.hold(name, h)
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
