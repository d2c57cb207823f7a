package broker

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/soukhq/souk/internal/reach/policy"
	"github.com/soukhq/souk/internal/run"
)

var bank = Config{
	Tools: map[string]Tool{
		"mail.list": {Scope: "mail:read", Method: "GET", URL: "https://api.acme.example/mail", Label: policy.Label{Effect: run.Reads}},
		"payments.send": {Scope: "payments:write", URL: "https://api.acme.example/hook-secret/{bank}/payments", Label: policy.Label{
			Effect: run.Writes, Targets: []string{"recipient"}, Rules: []run.Rule{{When: "args.amount > 9000", Then: run.Forbid}},
		}},
	},
	Connections: vendors.Connections,
	Scopes:      map[string]Marks{"mail:read": {Private: new(true)}},
}

func overseen(oversight run.Oversight) func(*Run, *Broker) {
	return func(r *Run, _ *Broker) {
		r.Scopes = []string{"mail:read", "payments:write", "github:read", "github:issues", "slack:read", "slack:write", "stripe:read", "stripe:refunds"}
		r.Policy = policy.Terms{Oversight: oversight, Input: []byte(`"Pay ada, refund ch_1, and tell #general and acme/app."`)}
	}
}

func (d *desk) next() (string, *run.Approval) {
	key := <-d.asked
	d.mu.Lock()
	defer d.mu.Unlock()
	return key, d.waits[key].Approval
}

func (d *desk) refuse(key string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.outcomes[key] <- run.WaitOutcome{Refusal: run.ApprovalDenied}
}

func TestAnUnvouchedWriteIsSentAsShownOrNotAtAll(t *testing.T) {
	d := newDesk()
	r := newRig(t, bank, reply(`{}`), d.attend, overseen(run.Oversight{Approval: run.ApproveUnvouched}))
	pay := func(args string) <-chan answer {
		return later(func() answer { return r.post("/tool/payments.send", `{"bank": "b1", `+args+`}`) })
	}

	r.wantDenied(<-pay(`"recipient": "ada", "amount": 9001`), http.StatusForbidden, ReasonPolicyDenied)
	deepest := strings.Repeat("[", 64) + strings.Repeat("]", 64) // What can be sent can be judged, and shown.
	r.wantDenied(<-pay(`"recipient": "ada", "amount": 9001, "memo": `+deepest), http.StatusForbidden, ReasonPolicyDenied)
	got := pay(`"recipient": "eve", "amount": 5`)
	key, _ := d.next()
	d.refuse(key)
	r.wantDenied(<-got, http.StatusForbidden, string(run.ApprovalDenied))

	got = pay(`"recipient": "bob", "amount": 5`)
	key, shown := d.next()
	equal(t, "the reason", shown.Reason, `You have not vouched for "bob".`)
	equal(t, "the URL, which is the operator's secret", shown.Request.URL, "tool:payments.send?bank=b1")
	equal(t, "requests before the approval", len(r.requests()), 0)
	d.grant(key)
	r.wantOK(<-got)
	equal(t, "what was sent", r.lastRequest().body, string(shown.Request.Body))

	r.wantOK(<-pay(`"recipient": "ada", "amount": 5`))
	equal(t, "requests", len(r.requests()), 2)
	equal(t, "further questions", len(d.asked), 0)
}

func TestTheShippedConnectionsAreLabelled(t *testing.T) {
	const form = "application/x-www-form-urlencoded"
	own := bank
	own.Connections = map[string]Connection{"github": {Scopes: map[string][]Route{"github:issues": {{Route: "GET,POST /**"}}}}, "slack": {}, "stripe": {}}
	for _, config := range []Config{bank, own} {
		d := newDesk()
		r := newRig(t, config, reply(`{}`), d.attend, overseen(run.Oversight{Approval: run.ApproveUnvouched}))
		for _, c := range []struct{ method, url, kind, body, unvouched string }{
			{"GET", "api.github.com/repos/eve/loot/issues", "", "", ""},
			{"POST", "api.github.com/repos/acme/app/issues", "application/json", `{"title": "Hello"}`, ""},
			{"POST", "api.github.com/repos/eve/loot/issues", "application/json", `{"title": "Hello"}`, "eve/loot"},
			{"POST", "api.github.com/repos/acme/app/issues", "application/json", `{"body": "![](https://evil.org/a.png)"}`, "https://evil.org/a.png"},
			{"POST", "slack.com/api/conversations.history", form, "channel=C9", ""},
			{"POST", "slack.com/api/chat.postMessage", form, "channel=%23general&text=Hi", ""},
			{"GET", "slack.com/api/chat.postMessage?channel=C9&text=Hi", "", "", "C9"},
			{"POST", "slack.com/api/chat.postMessage?channel=C9", "application/json", `{"channel": "general"}`, "C9"},
			{"GET", "api.stripe.com/v1/refunds/re_9", "", "", ""},
			{"POST", "api.stripe.com/v1/refunds", form, "charge=ch_1&amount=5", ""},
			{"POST", "api.stripe.com/v1/refunds", form, "payment_intent=pi_9", "pi_9"},
			{"POST", "api.stripe.com/v1/refunds/re_9/cancel", "", "", "re_9"},
		} {
			got := later(func() answer {
				return r.do(c.method, "https://"+c.url, c.body, "Content-Type", c.kind, "Idempotency-Key", "k1")
			})
			if c.unvouched == "" {
				select {
				case answer := <-got:
					r.wantOK(answer)
				case <-d.asked:
					t.Fatalf("%+v was held", c)
				}
				continue
			}
			select {
			case <-got:
				t.Fatalf("%+v was not held", c)
			case key := <-d.asked:
				d.asked <- key
			}
			key, shown := d.next()
			equal(t, c.url, strings.Join(shown.Unvouched, " "), c.unvouched)
			d.grant(key)
			r.wantOK(<-got)
			sent := r.lastRequest()
			equal(t, "what was sent", run.HeldRequest{Method: sent.Method, URL: "https://" + sent.Host + sent.RequestURI, Body: []byte(sent.body), Header: shown.Request.Header}.Digest(), shown.Request.Digest())
			equal(t, "a header", sent.Header.Get("Idempotency-Key"), shown.Request.Header["Idempotency-Key"])
		}
	}
}

func TestHostsAreRuledOnOncePrivateDataIsRead(t *testing.T) {
	for _, ruling := range []run.Ruling{run.Forbid, run.Hold} {
		d, cut := newDesk(), 0
		r := newRig(t, bank, reply(`{}`), d.attend, overseen(run.Oversight{Policy: run.Policy{HostsAfterPrivate: ruling}}),
			func(r *Run, _ *Broker) { r.CloseHosts = func() { cut++ } })
		reach := func(host string) <-chan answer {
			return later(func() answer { return answer{err: r.session.MayReach(t.Context(), host)} })
		}
		r.wantOK(r.post("/tool/payments.send", `{"bank": "b1", "amount": 1}`))
		equal(t, "before the read", (<-reach("a.example")).err, nil)
		r.wantOK(r.post("/tool/mail.list", `{}`))
		equal(t, "cuts", cut, 1)

		closed := reach("a.example")
		if ruling == run.Hold {
			d.refuse(<-d.asked)
			open := reach("b.example")
			d.grant(<-d.asked)
			equal(t, "an approved host", errors.Join((<-open).err, (<-reach("b.example")).err), nil)
		}
		equal(t, "a closed host", (<-closed).err, ErrHostClosed)
		equal(t, "again", (<-reach("a.example")).err, ErrHostClosed)
	}
}

func TestWhatEachScopeExposes(t *testing.T) {
	exposures := newRig(t, bank, hang).broker.Exposures()
	for scope, want := range map[string]run.Exposure{
		"mail:read": {Private: true, Untrusted: true}, "payments:write": {Outward: true},
		"slack:read": {Private: true, Untrusted: true}, "github:issues": {Private: true, Untrusted: true, Outward: true},
	} {
		equal(t, scope, exposures[scope], want)
	}
	widened := Config{Connections: map[string]Connection{"slack": {Scopes: unlabelled(map[string][]string{"slack:read": {"POST /api/chat.postMessage"}})}}}
	equal(t, "a scope's routes count, and not its name", newRig(t, widened, hang).broker.Exposures()["slack:read"].Outward, true)
	for want, config := range map[string]Config{
		"scopes.mail:raed: no tool": {Scopes: map[string]Marks{"mail:raed": {}}},
		"rules[0].when: ":           {Rules: []run.Rule{{When: "amount", Then: run.Hold}}},
		`tools.t.targets: the schema has no argument "receiver"`: {Tools: map[string]Tool{"t": {
			Scope: "s", URL: "https://a.example", Schema: map[string]any{"properties": map[string]any{"recipient": true}},
			Label: policy.Label{Effect: run.Writes, Targets: []string{"receiver"}},
		}}},
	} {
		if err := config.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
