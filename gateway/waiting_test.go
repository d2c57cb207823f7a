package gateway_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/gateway/backup"
	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

func TestASuspendedRunOutlastsItsHostAndIsResumedOnce(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	w.settings.Lease, w.settings.QueueTimeout, w.settings.MaxRunsPerTenant = 3*time.Second, time.Second, 1
	m, a := w.lyingDown("price: 0.5")
	first := a.start(m.tenant, "acme/agent", nil)
	id, asked := first.ID, first.ask("1", "Which one?")
	equal(t, "the wait, asked for again", first.ask("1", "Which one?").ID, asked.ID)
	first.suspend("1")

	shown := must(m.tenant.Run(ctx, id))
	equal(t, "the run", fmt.Sprint(shown.Status, shown.Waiting.For, shown.Waiting.ID, shown.Waiting.Suspended, string(shown.Waiting.Question)),
		fmt.Sprint(souk.StatusRunning, souk.WaitForAnswer, asked.ID, true, `"Which one?"`))
	equal(t, "runs listed as running", len(collect(m.tenant.Runs(ctx, &souk.RunFilter{Status: souk.StatusRunning}))), 1)
	outline := must(m.publisher.Run(ctx, id))
	equal(t, "what its publisher sees", fmt.Sprint(outline.Status, outline.Waiting), "running<nil>")

	// The tenant's one place is free. The run that takes it is lost with the host, and the suspended one is not.
	other := a.start(m.tenant, "acme/agent", nil)
	a.kill()
	equal(t, "the other run", m.tenant.wait(other.ID).Status, souk.StatusLost)
	must(m.operator.CollectGarbage(ctx))
	m.operator.stop()
	g := w.gateway()
	tenant, wrongKind := g.with(m.tenant.token), w.puppet("host-x", upgraded)
	must(tenant.Answer(ctx, id, "", map[string]int{"n": 2}))
	_, err := tenant.Answer(ctx, id, asked.ID, 3)
	wantProblem(t, err, souk.CodeWrongState, "already answered")

	// A new run that no host takes fails after the queue's timeout. This one waits on.
	testenv.Eventually(t, "it has been offered in vain for long", func() bool { return g.placements("incompatible") > 8 })
	equal(t, "offers to a host of another kind", len(wrongKind.offers), 0)
	b, c := w.puppet("host-b", qemu), w.puppet("host-c", qemu)
	var offer wire.Offer
	select {
	case offer = <-b.offers:
	case offer = <-c.offers:
		b, c = c, b
	}
	equal(t, "the offer", fmt.Sprint(offer.Epoch, offer.Resumes, offer.Machine.Digest == digestOf("pack.0"), len(offer.Input)), "1 true true 0")
	second := b.claim(offer)
	equal(t, "the answer", string(second.grant.Resumed.Ended[0].Outcome.Value), `{"n":2}`)
	equal(t, "the machine's key", string(second.grant.MachineKey), string(first.grant.MachineKey))
	equal(t, "the machine", string(second.object(wire.MachineGets, "pack.0", "").Data), "memory of pack.0")

	// Neither a second host, nor the first one in its old epoch, can do anything with it.
	for _, stale := range []*stint{c.claim(offer), a.claim(first.Offer)} {
		equal(t, "a second claim", stale.grant.Granted, false)
		equal(t, "its wait", stale.ask("2", "").Outcome.Refusal, run.WaitAbandoned)
		equal(t, "its read", len(stale.object(wire.MachineGets, "pack.0", "").Data), 0)
		equal(t, "its write is refused", stale.object(wire.MachinePuts, "stray", "x").Refusal != "", true)
		stale.seq = 100
		stale.finish(run.Succeeded)
	}

	// This answer comes before the suspension does, and is pushed to a host that has stopped listening.
	second.ask("2", "Sure?")
	must(tenant.Answer(ctx, id, "", true))
	equal(t, "the pushed answer", string(nextFrom(t, b.ends).Outcome.Value), "true")
	c.kill()
	second.suspend("2")
	third := b.next()
	equal(t, "the answer that raced", string(third.grant.Resumed.Ended[0].Outcome.Value), "true")
	testenv.Eventually(t, "only the newer machine is kept", func() bool { return len(w.objects()) == 1 })
	third.finish(run.Succeeded)

	ended, record := tenant.wait(id), tenant.proven(id)
	equal(t, "its end", fmt.Sprint(ended.Status, " ", ended.Stdout, " ", ended.DurationMS, " ", ended.Waiting), "succeeded the end 2000 <nil>")
	equal(t, "its attempts", fmt.Sprint(len(record.Attempts), record.Attempts[0].Host, record.Attempts[2].Host, record.Attempts[2].Epoch), fmt.Sprint(3, "host-a", b.name, 2))
	equal(t, "its waits", fmt.Sprint(len(record.Waits), record.Waits[0].Result, record.Waits[0].By, record.Incomplete), fmt.Sprint(2, "answered", "initech", false))
	w.awaitNoObjects()
}

func TestAResumedRunGoesAheadOfNewOnes(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	m, host := w.lyingDown("")
	s := host.start(m.tenant, "acme/agent", nil)
	s.ask("1", "Well?")
	equal(t, "unfinished runs that a publisher finds by host", len(collect(m.publisher.Runs(ctx, &souk.RunFilter{Host: "host-a"}))), 0)
	s.suspend("1")
	host.full.Store(true)
	must(m.tenant.Start(ctx, "acme/agent", nil, nil))
	must(m.tenant.Answer(ctx, s.ID, "", 1))
	before := m.tenant.placements("full")
	testenv.Eventually(t, "both are refused again and again", func() bool { return m.tenant.placements("full") > before+8 })
	m.operator.stop() // Room that came in the middle of a round would go to whichever was next in it.
	host.full.Store(false)
	w.gateway()
	equal(t, "the first to be offered", nextFrom(t, host.offers).ID, s.ID)
}

func (n *node) placements(outcome string) float64 {
	for _, family := range must(n.metrics.Gather()) {
		for _, metric := range family.GetMetric() {
			if strings.Contains(family.GetName(), "placements") && metric.GetLabel()[0].GetValue() == outcome {
				return metric.GetCounter().GetValue()
			}
		}
	}
	return 0
}

func TestAWaitingRunEndsWhereItLies(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	m, host := w.lyingDown("scopes: [invoices:read, mail:read]\nprice: 0.5")
	m.release("agent", "2.0.0", "scopes: [invoices:read]")
	m.release("hasty", "1.0.0", "limits: {wait: 1h}")
	m.install("hasty", "1.0.0")
	for _, c := range []struct {
		how, listing string
		end          func(id string)
		status       souk.Status
		cause        string
	}{
		{"cancel", "agent", func(id string) { must(m.tenant.Cancel(ctx, id)) }, souk.StatusCancelled, "on request"},
		{"erase", "agent", func(id string) { must(m.tenant.Erase(ctx, id)) }, souk.StatusCancelled, "on request"},
		{"uninstall", "agent", func(string) { check(m.tenant.Uninstall(ctx, "acme/agent")) }, souk.StatusCancelled, "uninstalled"},
		{"narrower consent", "agent", func(string) { m.install("agent", "2.0.0") }, souk.StatusCancelled, "no longer agrees"},
		{"limits.wait", "hasty", func(id string) { must(w.sql().Exec(`UPDATE waits SET expires_at = 1 WHERE run = $1`, id)) }, souk.StatusTimedOut, "limits.wait of 1h"},
		{"revoke", "hasty", func(string) { must(m.operator.Revoke(ctx, souk.RevokeRequest{Listing: "acme/hasty"})) }, souk.StatusRevoked, "revoked"},
		{"disable", "agent", func(string) { must(m.operator.DisableAccount(ctx, "initech", "")) }, souk.StatusCancelled, "disabled"},
	} {
		m.install("agent", "1.0.0")
		s := host.start(m.tenant, "acme/"+c.listing+"@1.0.0", nil)
		s.ask("1", "Well?")
		s.suspend("1")
		c.end(s.ID)
		ended, record := m.operator.wait(s.ID), m.operator.proven(s.ID)
		if ended.Status != c.status || !strings.Contains(ended.Error, c.cause) || (ended.Stdout != "so far pack.0") != (c.how == "erase") {
			t.Errorf("%s: got %+v", c.how, ended)
		}
		equal(t, c.how+": the record", fmt.Sprint(record.Usage.DurationMS, record.Usage.CPUMS, record.Charge.Amount == 0, record.Incomplete, len(record.Attempts), len(record.Waits)), "1000 7 true false 1 1")
		equal(t, c.how+": offers since", len(host.offers), 0)
	}
	w.awaitNoObjects()
	equal(t, "findings in the audit log", len(must(m.operator.VerifyLog(ctx)).Findings), 0)
}

func TestAWaitOnAHostEndsLikewise(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	m, host := w.lyingDown("limits: {wait: 1s}")
	s := host.start(m.tenant, "acme/agent", nil)
	s.ask("1", "Well?")
	equal(t, "the order to stop", s.stopOf().Status, run.TimedOut)
	equal(t, "the agent is told", s.wait("1", nil).Outcome == nil, true)
	s.suspend("1") // Its host had not heard yet.
	equal(t, "its status", m.tenant.wait(s.ID).Status, souk.StatusTimedOut)

	// A run at work outlasts an uninstall, but may not begin to wait.
	s = host.start(m.tenant, "acme/agent", nil)
	check(m.tenant.Uninstall(ctx, "acme/agent"))
	held := s.wait("1", payment("eve"))
	_, err := m.tenant.ApproveCall(ctx, held.ID, nil)
	wantProblem(t, err, souk.CodeWrongState, held.ID)
	if stop := s.stopOf(); !strings.Contains(stop.Reason, "uninstalled") {
		t.Errorf("got %+v", stop)
	}
}

func TestAnAnswerGoesToTheQuestionThatIsMeant(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	m, host := w.lyingDown("")
	failure, questions := errors.New("no more"), make(chan string, 4)
	invoked := make(chan error, 1)
	go func() {
		_, err := m.tenant.Invoke(ctx, "acme/agent", nil, &souk.InvokeOptions{OnWaiting: func(_ context.Context, _ string, w souk.Waiting) error {
			if questions <- string(w.Question); string(w.Question) == `"Last?"` {
				return failure
			}
			return nil
		}})
		invoked <- err
	}()
	s := host.next()
	_, err := m.tenant.Answer(ctx, s.ID, "", 1)
	wantProblem(t, err, souk.CodeWrongState, "not waiting")
	one, two := s.ask("1", "One?"), s.ask("2", "Two?")
	equal(t, "the first question", nextFrom(t, questions), `"One?"`)
	equal(t, "open waits", len(must(m.tenant.Waits(ctx, s.ID))), 2)

	_, err = m.tenant.Answer(ctx, s.ID, "", 1)
	wantProblem(t, err, souk.CodeInvalidRequest, one.ID+", "+two.ID)
	_, err = m.operator.Answer(ctx, s.ID, one.ID, 1)
	wantProblem(t, err, souk.CodeForbidden, "only its tenant")
	_, err = m.tenant.Answer(ctx, s.ID, one.ID, strings.Repeat("x", run.MaxAnswerBytes))
	wantProblem(t, err, souk.CodeTooLarge, "1 MiB")
	_, err = m.tenant.ApproveCall(ctx, one.ID, nil)
	wantProblem(t, err, souk.CodeNotFound, "no approval")
	m.tenant.call("POST /v1/runs/"+s.ID+"/answer", `{"id": "`+one.ID+`"}`).want(t, 400, "input is required")

	large := strings.Repeat("x", run.MaxAnswerBytes-2)
	must(m.tenant.Answer(ctx, s.ID, one.ID, large))
	equal(t, "the second question", nextFrom(t, questions), `"Two?"`)
	must(m.tenant.Answer(ctx, s.ID, "", nil))
	equal(t, "the answers", fmt.Sprint(len(s.wait("1", nil).Outcome.Value), " ", string(s.wait("2", nil).Outcome.Value)), fmt.Sprint(run.MaxAnswerBytes, " null"))

	s.ask("3", "Last?")
	equal(t, "a caller that gives up cancels", s.stopOf().Status, run.Cancelled)
	s.finish(run.Cancelled)
	equal(t, "its error", errors.Is(nextFrom(t, invoked), failure), true)
}

func TestARestoreNeverResumesAMachine(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	in := install(w)
	in.host.kill()
	host := w.puppet("host-b", qemu)
	s := host.start(in.tenant, "dev/echo", nil)
	held := s.wait("1", payment("eve"))
	s.suspend("1")
	from := in.take()

	must(in.tenant.ApproveCall(ctx, held.ID, nil))
	host.next().finish(run.Succeeded)
	in.operator.stop()
	must(in.folder().Restore(ctx, backup.Options{From: from}))
	in.restart()
	equal(t, "the run", must(in.tenant.Run(ctx, s.ID)).Status, souk.StatusLost)
	_, err := in.tenant.ApproveCall(ctx, held.ID, nil)
	wantProblem(t, err, souk.CodeWrongState, "no longer waited for")
	w.awaitNoObjects()
}

func TestAMachineCountsAgainstItsTenantAndIsItsRunsAlone(t *testing.T) {
	w := newWorld(t)
	w.settings.Limits.TenantStorage = 4096
	m, host := w.lyingDown("")
	s, other := host.start(m.tenant, "acme/agent", nil), host.start(m.tenant, "acme/agent", nil)
	equal(t, "the first object", s.object(wire.MachinePuts, "big", strings.Repeat("x", 5000)).Refusal, "")
	for what, refusal := range map[string]string{
		"limit of 4.0 KiB": s.object(wire.MachinePuts, "more", "x").Refusal,
		"lacks an object":  other.object(wire.MachineGets, "big", "").Refusal,
		"is not the name":  s.object(wire.MachineGets, "../big", "").Refusal,
	} {
		equal(t, refusal+" says "+what, strings.Contains(refusal, what), true)
	}
	other.send(wire.Event{Suspend: &wire.Suspension{Machine: wire.StoredMachine{Objects: []string{"big"}}}})
	equal(t, "a run that builds on another's object", m.tenant.wait(other.ID).Error, `the suspended machine lacks an object: "big"`)
	s.finish(run.Failed)
	w.awaitNoObjects()
	last := host.start(m.tenant, "acme/agent", nil)
	_, err := bus.Request(t.Context(), host.conn, wire.Waits, host.name, wire.WaitRequest{Run: last.ID, Key: "1", Wait: &run.Wait{For: "luck"}})
	wantError(t, err, "unknown")
}
