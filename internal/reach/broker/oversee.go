package broker

import (
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/soukhq/souk/internal/reach/broker/route"
	"github.com/soukhq/souk/internal/reach/broker/strictjson"
	"github.com/soukhq/souk/internal/reach/broker/toolargs"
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
func (t *tool) shown(name string, bound toolargs.Request) run.HeldRequest {
	inURL := url.Values{}
	for key, value := range bound.Given {
		if _, inBody := bound.Args[key]; !inBody {
			inURL.Set(key, toolargs.QueryValue(value))
		}
	}
	request := run.HeldRequest{Method: t.Method, URL: strings.TrimSuffix("tool:"+name+"?"+inURL.Encode(), "?")}
	if bound.Args != nil {
		request.Body = strictjson.Encode(bound.Args)
	}
	return request
}

// errUnread makes any check fail that does look at such arguments.
var errUnread = errors.New("its arguments were not read")

// describe gathers what is said of a request by every rule that could be read as covering it, whether or not the
// run has its scope. A shipped label counts where the operator has given no effect.
func (s *Session) describe(c *connection, r *http.Request, scope, query, contentType string, body []byte) *policy.Call {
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
	if call.Effect == "" && len(s.broker.rules) == 0 && !s.judge.HasRules(call) {
		call.Args.Unclear = errUnread // Nothing judges or keeps them, and a body may be large.
	} else {
		call.Args = policy.RequestArgs(named, query, contentType, body)
	}
	return call
}

func heldHeader(header http.Header) map[string]string {
	held := map[string]string{}
	for name, values := range header {
		held[name] = strings.ToValidUTF8(strings.Join(values, ", "), "\uFFFD")
	}
	return held
}
