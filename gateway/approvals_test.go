package gateway_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

func TestAHeldCallIsDecidedOnceAndOnlyByItsTenant(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	type delivery struct {
		path   string
		header http.Header
		body   []byte
	}
	hooks := make(chan delivery, 8)
	url := w.listen(func(_ http.ResponseWriter, r *http.Request) {
		hooks <- delivery{r.URL.Path, r.Header, must(io.ReadAll(r.Body))}
	})
	m, host := w.lyingDown("")
	s := host.start(m.tenant, "acme/agent", &souk.InvokeOptions{WebhookURL: url + "/end", WaitingWebhookURL: url + "/waits"})
	wait := payment("eve@evil.test")
	wait.Approval.Request.Body = append(wait.Approval.Request.Body, 0xff)
	id, digest := s.wait("1", wait).ID, wait.Approval.Request.Digest()
	s.suspend("1")

	hook := nextFrom(t, hooks)
	event := must(souk.VerifyWebhook(must(m.tenant.WebhookSecret(ctx)).Secret, hook.header, hook.body))
	equal(t, "the webhook", fmt.Sprint(hook.path, event.Type, event.Data.Waiting.ID, event.Approval.Request.Sum()), fmt.Sprint("/waits", souk.EventRunWaiting, id, digest))
	held := collect(m.tenant.Approvals(ctx, nil))
	equal(t, "what is shown", fmt.Sprint(len(held), held[0].Run, held[0].Tool, held[0].Request.Sum()), fmt.Sprint(1, s.ID, "payments.send", digest))

	must(m.tenant.Share(ctx, s.ID))
	invoker := m.tenant.with(must(m.tenant.CreateKey(ctx, "initech", &souk.KeyRequest{Roles: []souk.Role{souk.RoleInvoke}})).Token)
	for who, refused := range map[*node]string{
		invoker: souk.CodeForbidden, m.publisher: souk.CodeForbidden, m.operator: souk.CodeNotFound,
		m.operator.account("globex", souk.RoleTenant): souk.CodeNotFound, m.tenant.with(s.grant.Token): souk.CodeUnauthenticated,
	} {
		_, err := who.ApproveCall(ctx, id, nil)
		wantProblem(t, err, refused, "")
	}
	_, err := invoker.Answer(ctx, s.ID, id, true)
	wantProblem(t, err, souk.CodeNotFound, "no question")
	equal(t, "another account's list", len(collect(m.operator.Approvals(ctx, nil))), 0)

	// Six people, at two gateways.
	gateways, won := []*node{m.tenant, w.gateway()}, make(chan string, 6)
	var people sync.WaitGroup
	for i := range 6 {
		key := must(m.tenant.CreateKey(ctx, "initech", nil))
		people.Go(func() {
			if _, err := gateways[i%2].with(key.Token).ApproveCall(ctx, id, &souk.ApproveRequest{Vouch: true}); err == nil {
				won <- key.ID
			} else if souk.ErrorCode(err) != souk.CodeWrongState {
				t.Error(err)
			}
		})
	}
	people.Wait()
	equal(t, "decisions", len(won), 1)
	_, err = m.tenant.DenyCall(ctx, id, "too late")
	wantProblem(t, err, souk.CodeWrongState, "already approved")
	s = host.next()
	outcome := s.grant.Resumed.Ended[0].Outcome
	equal(t, "the outcome", fmt.Sprint(outcome.Refusal, outcome.Digest, outcome.Vouched), fmt.Sprint(run.WaitRefusal(""), digest, []string{"eve@evil.test"}))
	m.tenant.call("GET /v1/vouched", "").want(t, 200, "eve@evil.test")
	s.finish(run.Succeeded)
	equal(t, "the next webhook", nextFrom(t, hooks).path, "/end")

	must(m.tenant.Erase(ctx, s.ID))
	erased, proof := must(m.tenant.Approval(ctx, id)), m.tenant.proven(s.ID).Waits[0]
	equal(t, "what erasure leaves", fmt.Sprint(erased.Request, erased.Unvouched, erased.Status), fmt.Sprint(nil, []string{}, souk.WaitApproved))
	equal(t, "the receipt", fmt.Sprint(proof.RequestDigest, proof.Result, proof.By, proof.Key), fmt.Sprint(digest, souk.WaitApproved, "initech", <-won))
}

func TestAnApprovalThatExpiresIsARefusal(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	hooks := make(chan []byte, 8)
	url := w.listen(func(_ http.ResponseWriter, r *http.Request) { hooks <- must(io.ReadAll(r.Body)) })
	m, host := w.lyingDown("limits: {wait: 2s}")
	s := host.start(m.tenant, "acme/agent", &souk.InvokeOptions{WebhookURL: url})
	held := s.wait("1", payment("eve"))
	s.suspend("1")
	s = host.next()
	equal(t, "the outcome", s.grant.Resumed.Ended[0].Outcome.Refusal, run.ApprovalExpired)
	_, err := m.tenant.ApproveCall(ctx, held.ID, nil)
	wantProblem(t, err, souk.CodeWrongState, "expired")
	again := s.wait("2", payment("eve"))
	equal(t, "one more, with no time left", again.ID+string(again.Outcome.Refusal), string(run.ApprovalExpired))
	s.finish(run.Succeeded)
	equal(t, "a released receiver's first webhook is the end", strings.Contains(string(nextFrom(t, hooks)), souk.EventRunFinished), true)
}

func TestARunCannotFloodItsTenant(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	w.settings.Limits.WaitingRuns = 1
	m, host := w.lyingDown("")
	s, other := host.start(m.tenant, "acme/agent", nil), host.start(m.tenant, "acme/agent", nil)
	refused := func(state wire.WaitState, refusal run.WaitRefusal, detail string) {
		t.Helper()
		if state.ID != "" || state.Outcome == nil || state.Outcome.Refusal != refusal || !strings.Contains(state.Outcome.Detail, detail) {
			t.Errorf("got %+v with %+v, want %q", state, state.Outcome, detail)
		}
	}
	for i := range run.MaxDenials {
		must(m.tenant.DenyCall(ctx, s.wait(fmt.Sprint("pay", i), payment("eve")).ID, "not\x00her"))
		outcome := nextFrom(t, host.ends).Outcome
		equal(t, "a denial", string(outcome.Refusal)+outcome.Detail, "approval_deniednot\x00her")
	}
	refused(s.wait("again", payment("eve")), run.TooManyWaits, "were denied")
	for i := range run.MaxOpenWaits {
		s.ask(fmt.Sprint(i), "Well?")
	}
	refused(s.ask("more", "Well?"), run.TooManyWaits, "at once")
	refused(other.ask("1", "Well?"), run.TooManyWaits, "waiting_runs")
	refused(other.ask("2", strings.Repeat("?", run.MaxQuestionBytes)), run.WaitTooLarge, "64 KiB")
}

func TestDecidingInABrowser(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	m, host := w.lyingDown("")
	b := newBrowser(t, m.tenant.url).as(m.tenant).open("/console/approvals").shows("No call is held")
	s := host.start(m.tenant, "acme/agent", nil)
	s.send(wire.Event{Log: &wire.Log{Stream: run.Stdout, Data: []byte("Reading the landlord's mail\n")}})
	s.send(wire.Event{Call: &wire.ToolCall{Call: run.Call{Kind: run.ToolCall, Tool: "mail.read", Decision: run.Allow, Status: 200}}})
	s.wait("1", payment("billing@landl\u043erd.example"))
	b.open("/console/approvals").inspect("approvals").click("A").shows("Reading the landlord's mail", "Pay the rent", `"billing@landl\u043erd.example"`).
		hides("invisible").inspect("approval").click("Approve and vouch").shows("Approved, and vouched for", "No call is held")
	equal(t, "values vouched for", len(nextFrom(t, host.ends).Outcome.Vouched), 1)

	wait := payment(hostile)
	wait.Approval.Reason = hostile
	wait.Approval.Request.Body = []byte("\n" + hostile + "a\u200bb" + strings.Repeat(" x", 40_000) + "the very end")
	held := s.wait("2", wait)
	b.open("/console/approvals/"+held.ID).shows(markup+"<U+001B>[2J<U+202E>a<U+200B>b", "the very end", "invisible").hides("\u200b")
	equal(t, "parts of the request that scroll", evaluate[int](b, `[...document.querySelectorAll(".held pre")].filter(e => e.scrollHeight > e.clientHeight).length`), 0)
	equal(t, "a stranger's elements", inBrowser(b, chromedp.Evaluate[int](`document.querySelectorAll("marquee, [onerror]").length`)), 0)
	b.fill("reason", "Not them").click("Deny").shows("Nothing was sent")
	equal(t, "the reason", nextFrom(t, host.ends).Outcome.Detail, "Not them")

	held = s.wait("3", payment("bob"))
	b.open("/console/approvals/" + held.ID)
	must(m.tenant.DenyCall(ctx, held.ID, ""))
	b.click("Approve").shows("was already denied")
	nextFrom(t, host.ends)

	// The question appears on a page that is already open.
	b.open("/console/runs/" + s.ID).hides("The agent asks")
	s.ask("4", "Which flat? "+hostile)
	b.shows("Which flat? "+tamed).inspect("run-waiting").fill("answer", "42").click("Answer").shows("has your answer")
	equal(t, "the answer", string(nextFrom(t, host.ends).Outcome.Value), `"42"`)
}
