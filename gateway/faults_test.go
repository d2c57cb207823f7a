package gateway_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/dev/testenv/postgres"
	"github.com/soukhq/souk/gateway"
	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

const shortLease = 3 * time.Second

func TestADeadHostLosesItsStartedRunsAndNotItsQueuedOnes(t *testing.T) {
	w := newWorld(t)
	w.settings.Lease = shortLease
	g, ctx := w.gateway(), t.Context()
	w.builder(qemu, nil)
	dying := w.host("host-a", qemu, 1, 1, until(nil))
	g.publish("echo", "1.0.0", "")
	started, queued := g.running("echo"), must(g.Start(ctx, "echo", nil, nil))

	dying.kill()
	restarted := w.host("host-a", qemu, 1, 1, echo)
	equal(t, "the queued run", g.wait(queued.ID).Status, souk.StatusSucceeded)
	equal(t, "the started run", g.wait(started.ID).Status, souk.StatusLost)
	equal(t, "incomplete", must(g.Audit(ctx, started.ID)).Incomplete, true)
	equal(t, "runs begun after the restart", restarted.began.Load(), 1)
}

func TestAHostThatReturnsCompletesTheRecordOfALostRun(t *testing.T) {
	w := newWorld(t)
	w.settings.Lease = shortLease
	g, h := w.ready(func(r *hostedRun) wire.Finish {
		<-r.stopped
		r.send(wire.Event{Call: &wire.ToolCall{Call: run.Call{Tool: "invoices.list", Decision: run.Allow}}})
		return echo(r)
	})
	run := g.running("echo")
	h.silent.Store(true)
	equal(t, "status", g.wait(run.ID).Status, souk.StatusLost)

	h.silent.Store(false)
	testenv.Eventually(t, "the record is complete", func() bool { return !must(g.Audit(t.Context(), run.ID)).Incomplete })
	audit := must(g.Audit(t.Context(), run.ID))
	equal(t, "status", audit.Status, souk.StatusLost)
	equal(t, "calls", len(audit.ToolCalls), 1)
}

func TestAStartedRunSurvivesAnAbsenceOfAllGateways(t *testing.T) {
	w := newWorld(t)
	release := make(chan struct{})
	first, h := w.ready(until(release))
	waiting := make(chan answer)
	go func() { waiting <- first.call(invokeEcho, "") }()
	testenv.Eventually(t, "the run begins", func() bool { return h.began.Load() == 1 })

	first.server.Drain()
	first.call("GET /readyz", "").want(t, http.StatusServiceUnavailable, "")
	first.call("GET /healthz", "").want(t, http.StatusOK, "")
	first.call(invokeEcho, "").want(t, http.StatusServiceUnavailable, "shutting down")
	h.silent.Store(true)
	first.stop()
	id := strings.TrimPrefix((<-waiting).want(t, http.StatusAccepted, `"running"`).header.Get("Location"), "/v1/runs/")

	must(w.sql().Exec(`UPDATE runs SET seen_at = seen_at - $1`, time.Hour.Microseconds())) // The absence was long.
	second := w.gateway()
	second.call("GET /v1/runs/"+id+"?wait=1", "").want(t, http.StatusOK, `"running"`)
	h.silent.Store(false)
	close(release)
	equal(t, "status", second.wait(id).Status, souk.StatusSucceeded)
}

func TestOnlyTheClaimingHostSpeaksForARun(t *testing.T) {
	w := newWorld(t)
	g, h := w.ready(until(nil))
	r, ctx := g.running("echo"), t.Context()
	other := w.connect(wire.HostInbox("host-b"))

	equal(t, "another host's claim", must(bus.Request(ctx, other, wire.Claims, "host-b", wire.Claim{Run: r.ID, Incarnation: h.incarnation})).Granted, false)
	equal(t, "a claim after a restart", must(bus.Request(ctx, h.conn, wire.Claims, h.name, wire.Claim{Run: r.ID, Incarnation: "new"})).Granted, false)
	finish := wire.EventBatch{Run: r.ID, Events: []wire.Event{{Seq: 2, Finish: &wire.Finish{Ending: run.Ending{Status: run.Succeeded}}}}}
	equal(t, "another host's events are taken", must(bus.Request(ctx, other, wire.Events, "host-b", finish)).Rejected == "", false)
	finish.Epoch = 1
	equal(t, "another epoch's events are taken", must(bus.Request(ctx, h.conn, wire.Events, h.name, finish)).Rejected == "", false)
	for epoch, wanted := range []bool{true, false} {
		_, err := bus.Request(ctx, h.conn, wire.Credentials, h.name, wire.CredentialRequest{Run: r.ID, Epoch: int64(epoch), Scope: "invoices:read"})
		equal(t, fmt.Sprint("a credential is given in epoch ", epoch), err == nil, wanted)
	}
	equal(t, "status", must(g.Run(ctx, r.ID)).Status, souk.StatusRunning)
}

func TestAFleetOnPostgreSQL(t *testing.T) {
	w := newWorld(t)
	server, ctx := postgres.Start(t), t.Context()
	release := make(chan struct{})
	single, h := w.ready(func(r *hostedRun) wire.Finish {
		r.print(souk.Stdout, "\x00\xff")
		if string(r.offer.Input) == `{}` {
			return until(release)(r)
		}
		return echo(r)
	})
	before := single.invoke("echo", "before the move")
	must(single.SetSecret(ctx, "invoices:read", "moved"))
	single.stop()

	sqlite := w.database
	w.database = server.NewDatabase(t)
	must(gateway.CopyRecords(ctx, sqlite, w.database))
	if _, err := gateway.CopyRecords(ctx, sqlite, w.database); err == nil || !strings.Contains(err.Error(), "not empty") {
		t.Errorf("a second copy: %v", err)
	}
	a, b := w.gateway().with(single.token), w.gateway().with(single.token)
	h.beat() // A real host would answer their roll call.
	equal(t, "a run from before", string(must(b.Run(ctx, before.ID)).Result), `"before the move"`)
	equal(t, "its log", string(collect(b.Logs(ctx, before.ID, nil))[0].Data), "\x00\xff")

	a.publish("echo", "2.0.0", "scopes: [invoices:read]")
	var load sync.WaitGroup
	for i := range 6 {
		load.Go(func() { equal(t, "result", must(souk.Call[int](ctx, []*node{a, b}[i%2].Client, "echo", i)), i) })
	}
	load.Wait()

	run := b.running("echo")
	equal(t, "a credential from before", must(h.credential(run.ID, "invoices:read")).Value, "moved")
	server.Stop()
	a.call("GET /readyz", "").want(t, http.StatusServiceUnavailable, "")
	a.call(invokeEcho, "").want(t, http.StatusServiceUnavailable, "database")
	close(release)
	check(server.Restart())
	testenv.Eventually(t, "the run that ended during the outage is recorded", func() bool {
		run, err := a.Run(ctx, run.ID)
		return err == nil && run.Status == souk.StatusSucceeded
	})
	equal(t, "runs begun", h.began.Load(), 8)
}
