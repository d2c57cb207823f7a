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
	"github.com/soukhq/souk/internal/wire"
)

const translate = "/listing/acme/translate"

// kin is a gateway, and the other runs of a tree.
type kin struct {
	mu       sync.Mutex
	budget   run.Budget
	history  string
	revision int64
}

func (k *kin) join(r *Run, _ *Broker) {
	r.Scopes = append(r.Scopes, "listing:acme/translate")
	r.Share = func(_ context.Context, m wire.Share) (wire.ShareReply, error) {
		k.mu.Lock()
		defer k.mu.Unlock()
		left := k.budget.Minus(m.Used)
		stored := left.Minus(run.Budget{Tokens: m.HeldTokens}).Covers(m.Ask) && (m.Seen == nil || *m.Seen == k.revision)
		return wire.ShareReply{Stored: stored, Left: left, History: []byte("{" + k.history + "}"), Revision: k.revision}, nil
	}
}

func (k *kin) did(history string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.history, k.revision = history, k.revision+1
}

func (d *desk) end(key string, outcome run.WaitOutcome) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.outcomes[key] <- outcome
}

func TestACallToAListingIsOneWaitAndIsReplayed(t *testing.T) {
	d, k := newDesk(), &kin{}
	r := newRig(t, Config{}, hang, d.attend, k.join)
	r.wantDenied(r.post("/listing/acme/other", `{}`), http.StatusForbidden, ReasonScopeNotDeclared)
	r.wantDenied(r.post(translate+"@1.0.0", `{}`), http.StatusBadRequest, ReasonInvalidRequest)
	r.wantDenied(r.post(translate, `{`), http.StatusBadRequest, ReasonInvalidRequest)

	ctx, hangUp := context.WithCancel(t.Context())
	request := httptest.NewRequestWithContext(ctx, http.MethodPost, translate+"?id=1", strings.NewReader(`"a"`))
	request.Header.Set("Authorization", "Bearer "+runToken)
	gaveUp := later(func() answer { r.session.ServeHTTP(httptest.NewRecorder(), request); return answer{} })
	first := <-d.asked
	other := later(func() answer { return r.post(translate+"?id=2", `"a"`) })
	second := <-d.asked
	hangUp()
	d.end(first, run.WaitOutcome{Value: []byte(`"b"`)})
	<-gaveUp
	equal(t, "a retry's result", r.post(translate+"?id=1", `"a"`).body, `"b"`)
	d.end(second, run.WaitOutcome{Refusal: run.ChildFailed})
	equal(t, "the other call's end", (<-other).reason(), string(run.ChildFailed))
	r.session.Close()
	equal(t, "further children, and calls on record", [2]int{len(d.asked), len(r.calls)}, [2]int{0, 2})

	session, _ := r.broker.Replay(Run{Recorder: &memory{}, Scopes: []string{"listing:acme/translate"}}, []Recorded{{r.calls[0], r.outcomes[0]}, {r.calls[1], r.outcomes[1]}})
	replay := serveGuest(t, session, newCA(t))
	equal(t, "the replayed result", replay.post(translate+"?id=3", `"a"`).body, `"b"`)
	equal(t, "the replayed failure", replay.post(translate+"?id=4", `"a"`).reason(), string(run.ChildFailed))
}

func TestRulesSeeTheWholeTree(t *testing.T) {
	k := &kin{budget: run.Budget{Calls: 2}}
	r := newRig(t, bank, reply(`{}`), overseen(run.Oversight{Policy: run.Policy{Rules: []run.Rule{
		{When: `scope == "payments:write" && history.sum(scope, "amount") > 500`, Then: run.Forbid},
		{When: `listing == "acme/boss" && tool == "mail.list"`, Then: run.Forbid},
		{When: `scope == "listing:acme/translate"`, Then: run.Forbid},
	}}}), k.join, func(r *Run, _ *Broker) { r.Policy.Callers = []string{"acme/boss"} })
	pay := func(amount string) answer {
		return r.post("/tool/payments.send", `{"bank": "b1", "recipient": "ada", "amount": `+amount+`}`)
	}
	k.did(`"tallies": {"payments:write": {"calls": 1, "writes": 1, "sums": {"amount": {"total": 400, "writes": 1}}}}`)
	r.wantDenied(pay("101"), http.StatusForbidden, ReasonPolicyDenied)
	r.wantDenied(r.post("/tool/mail.list", `{}`), http.StatusForbidden, ReasonPolicyDenied)
	r.wantDenied(r.post(translate, `{}`), http.StatusForbidden, ReasonPolicyDenied)
	r.wantOK(pay("100"))
	r.wantOK(pay("0"))
	equal(t, "a call past the tree's budget", pay("0").reason(), ReasonBudgetExhausted)
}

func TestAPrivateReadClosesHostsUpAndDownTheTree(t *testing.T) {
	d, k := newDesk(), &kin{}
	var cut atomic.Bool
	strict := func(r *Run, _ *Broker) {
		r.Policy, r.CloseHosts = policy.Terms{Oversight: run.Oversight{Policy: run.Policy{HostsAfterPrivate: run.Forbid}}}, func() { cut.Store(true) }
	}
	parent := newRig(t, Config{}, hang, d.attend, k.join, strict)
	equal(t, "a host before any read", parent.session.MayReach(t.Context(), "example.com"), nil)
	got := later(func() answer { return parent.post(translate, `{}`) })
	key := <-d.asked
	k.did(`"private": true`)
	d.end(key, run.WaitOutcome{Value: []byte(`"the mail"`)})
	parent.wantOK(<-got)
	equal(t, "the parent's connections were cut before it had the result", cut.Load(), true)
	for _, r := range []*rig{parent, newRig(t, Config{}, hang, k.join, strict)} {
		equal(t, "the host is closed", errors.Is(r.session.MayReach(t.Context(), "example.com"), ErrHostClosed), true)
	}
}

func TestAModelCallIsCutToWhatTheTreeHasLeft(t *testing.T) {
	k := &kin{budget: run.Budget{Tokens: 1000}}
	r := sharedKey(t, reply(`{"usage":{"prompt_tokens":10,"completion_tokens":985}}`), k.join)
	r.wantOK(r.post(chatPath, chatBody(`,"max_tokens":4000`)))
	var sent struct {
		Most int64 `json:"max_tokens"`
	}
	if err := json.Unmarshal([]byte(r.lastRequest().body), &sent); err != nil || sent.Most == 0 || sent.Most >= 1000 {
		t.Errorf("the provider was sent %s", r.lastRequest().body)
	}
	equal(t, "the next call", r.post(chatPath, chatBody(`,"max_tokens":4000`)).reason(), ReasonBudgetExhausted)
}

func TestASelfTestFakesAChild(t *testing.T) {
	session, err := NewCannedSession(Config{}, nil, Canned{
		Scopes: []string{"listing:acme/translate", "listing:acme/unfaked"}, Listings: map[string]json.RawMessage{"acme/translate": []byte(`"hola"`), "acme/undeclared": []byte(`1`)},
	})
	if err != nil {
		t.Fatal(err)
	}
	r := serveGuest(t, session, newCA(t))
	equal(t, "the result", r.post(translate, `{}`).body, `"hola"`)
	equal(t, "with no result", r.post("/listing/acme/unfaked", `{}`).reason(), ReasonNotConfigured)
	equal(t, "with no scope", r.post("/listing/acme/undeclared", `{}`).reason(), ReasonScopeNotDeclared)
}
