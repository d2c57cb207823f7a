package broker

import (
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"unicode/utf8"

	"github.com/soukhq/souk/internal/reach/policy"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/manifests"
)

// serveListing has another listing run on the request's body, and replies with its result. It is on record as a call once that run has ended.
func (s *Session) serveListing(w http.ResponseWriter, r *http.Request, x *exchange) *refusal {
	if refused := s.checkToken(r); refused != nil {
		return refused
	}
	scope := manifests.ListingScope + x.call.Tool
	if _, named := manifests.CalledListing(scope); !named || r.Method != http.MethodPost {
		return refuse(ReasonInvalidRequest, "A listing is called with POST /listing/PUBLISHER/NAME, and no version: its tenant chooses that.")
	}
	if x.call.Scope = scope; !s.granted(scope) {
		return scopeNotDeclared(scope)
	}
	input, refused := readBody(r, x.bounds.request)
	if refused != nil {
		return refused
	}
	if !utf8.Valid(input) || !json.Valid(input) {
		return refuse(ReasonInvalidRequest, "The body is the listing's input, and must be JSON.")
	}
	result, refused := x.callListing(input, r.URL.Query().Get("id"))
	if refused != nil && refused.reason != string(run.ChildFailed) {
		return refused
	}
	if unrecorded := x.admit(nil, Auth{None: true}, input); unrecorded != nil {
		return unrecorded
	} else if refused != nil {
		return refused
	}
	x.outcome.Status, x.response = http.StatusOK, result
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(result)))
	_, _ = w.Write(result)
	return nil
}

// callListing takes an id that tells a second call with the same input from a retry of the first.
func (x *exchange) callListing(input []byte, id string) ([]byte, *refusal) {
	s, request := x.session, input
	if canned := s.broker.listings; canned != nil {
		if canned[x.call.Tool] == nil {
			return nil, refuse(ReasonNotConfigured, "No other listing runs here. Give %s a result under selftest.listings in souk.yaml.", x.call.Tool)
		}
		return canned[x.call.Tool], nil
	}
	if s.playback == nil {
		request = append([]byte(strconv.Quote(id)), input...)
		if !x.waited(request) {
			if refused := x.mayCall(input); refused != nil {
				return nil, refused
			}
		}
	}
	held, refused := x.wait(request, run.Wait{For: run.ForRun, Call: &run.ChildCall{Listing: x.call.Tool, Input: input}})
	if x.visit.putOff.Load() {
		return nil, refused
	}
	// However it ended, that may tell of private data that the child read.
	if unknown := s.learnOfPrivateReads(); unknown != nil {
		return nil, unknown
	}
	if s.closeHosts(); refused != nil {
		return nil, refused
	} else if !x.repeat {
		return held.Outcome.Value, nil
	}
	reply, err := x.held.response()
	if err != nil {
		return nil, x.failure(err)
	}
	defer reply.Body.Close()
	result, _ := io.ReadAll(reply.Body) // It is in memory.
	return result, nil
}

// mayCall puts the call to the rules. It has no effect of its own, and so is never held: the child's calls are.
func (x *exchange) mayCall(input []byte) *refusal {
	s := x.session
	call := &policy.Call{Checks: policy.Checks{Rules: s.broker.rules}, Tool: x.call.Tool, Scopes: []string{x.call.Scope}, Args: policy.ToolArgs(input)}
	verdict, refused := s.tree.judge(call, s.judge.Weigh)
	if refused != nil {
		return refused
	} else if verdict.Ruling != run.Pass {
		return deniedByRule(verdict)
	}
	return s.tree.catchUp() // The child must find what the session's earlier turns did.
}

// learnOfPrivateReads asks the tree, if the answer could close the run's hosts.
func (s *Session) learnOfPrivateReads() *refusal {
	if after := s.run.Policy.HostsAfterPrivate; after == "" || after == run.Pass || s.judge.Hosts() != run.Pass {
		return nil
	}
	return s.tree.catchUp()
}
