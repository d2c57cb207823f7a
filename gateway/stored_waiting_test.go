package gateway_test

import (
	"database/sql"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

// underWay is the part of a fixture that is to go on: the sessions, waiting runs and schedule of globex's users.
type underWay struct {
	Key string
	// Day is when it was written. Sessions add to the statement on each day after.
	Day string
	// Root is suspended until Child ends, which is suspended until Approval is given.
	Root, Child, Approval string
	// Task is an A2A client's, with a push. It is suspended on a question.
	Task     string
	Schedule string
	// Erasable is the run of a user who was deleted just before a crash.
	Erasable string
}

const crmKey = "umbrella/agent:crm"

// endTurnKeeping stores a session of one object, which holds its own name.
func (s *stint) endTurnKeeping(name string) {
	s.object(wire.MachinePuts, name, string(must(wire.RecordingKey(s.grant.MachineKey).Seal([]byte(name)))))
	end := new(wire.TurnEnd)
	end.Machine.Digest, end.Objects = name, []string{name}
	s.finishUsing(end)
}

func (s *stint) finishUsing(end *wire.TurnEnd) {
	s.send(wire.Event{Finish: &wire.Finish{
		Ending: run.Ending{Status: run.Succeeded, Result: []byte(`"done"`)}, Turn: end,
		Usage: run.Usage{DurationMS: 2, CPUMS: 3, MemoryMiBMS: 5, ToolCalls: 1, ModelTokens: 11, EgressBytes: 13},
	}})
	s.forget()
}

func writeUnderWay(w *world, g *node, books *provider, hook string) *underWay {
	t, ctx, host := w.t, w.t.Context(), w.puppet("host-b", qemu)
	defer host.kill()
	publisher, tenant := g.account("umbrella", souk.RolePublisher), g.account("globex", souk.RoleTenant)
	for _, listing := range [][2]string{
		{"helper", "scopes: [payments:write]"},
		{"agent", "scopes: [listing:umbrella/helper, notes:read]\nlimits: {spend: 1}\nconnections: {crm: {hosts: [crm.test], key_from: tenant}}"},
	} {
		name := listing[0]
		publisher.publish(name, "1.0.0", listing[1]+"\nprice: 0.25\noutput_schema: out.json", "out.json", "{}")
		must(g.Approve(ctx, "umbrella/"+name+"@1.0.0", ""))
		must(tenant.Install(ctx, "umbrella/"+name, souk.InstallRequest{Version: "1.0.0", Approval: souk.ApproveAlways}))
	}
	her, him, kept := tenant.forUser(ada), tenant.forUser("bob"), &underWay{Key: tenant.token}
	must(tenant.SetSecret(ctx, "notes:read", "globex's"))
	check(tenant.ShareScope(ctx, "notes:read"))
	must(her.SetSecret(ctx, crmKey, "ada's"))
	him.connectAccount(books)
	must(tenant.SetPolicy(ctx, souk.Policy{Rules: []souk.Rule{{When: "true", Then: souk.RulingAsk}}}))
	must(her.ChangeVouched(ctx, souk.VouchChange{Add: []string{"her-landlord"}}))
	must(tenant.SetSessionExpiry(ctx, 1000*time.Hour))
	client := tenant.connector("none", mcpCallback)
	must(client.exchange(client.code()))

	host.start(her, "umbrella/agent", &souk.InvokeOptions{Session: "chat"}).endTurnKeeping("first")
	turn := host.start(her, "umbrella/agent", &souk.InvokeOptions{Session: "chat", Metadata: map[string]string{"order": "8"}, Vouch: []string{"cy"}})
	turn.call("1", "umbrella/helper")
	host.next().finishUsing(nil)
	nextFrom(t, host.ends)
	turn.send(wire.Event{Call: &wire.ToolCall{Call: run.Call{Kind: run.ModelCall, Tool: "openai", Decision: run.Deny, Reason: "feature_not_allowed", RefusedFields: []string{"novel"}}}})
	turn.endTurnKeeping("second")
	must(her.Receipt(ctx, turn.ID))
	must(her.ForkSession(ctx, "umbrella/agent", "chat", "fork"))

	root := host.start(her, "umbrella/agent", &souk.InvokeOptions{WaitingWebhookURL: hook})
	root.share(wire.Share{History: []byte(`{"private":true}`)})
	root.emitA2A(`"halfway"`)
	root.call("1", "umbrella/helper")
	child := host.next()
	kept.Root, kept.Child, kept.Approval = root.ID, child.ID, child.wait("1", payment("a-stranger")).ID
	root.suspend("1")
	child.suspend("1")

	request := saying("", "Pay")
	request.Config.PushConfig = &a2a.PushConfig{URL: hook, Token: "her-token"}
	kept.Task = string(sendTo(t, tenant.a2a("umbrella/helper", ada), request).ID)
	task := host.next()
	task.waitA2A("1", questionOf("Whom?"))
	task.suspend("1")

	dropped := tenant.openCallOf("umbrella_helper", "s", 1, `"arguments": {}`)
	unanswered := host.next()
	dropped.hangUp()
	unanswered.ask("1", "Still there?")
	unanswered.suspend("1")

	schedule := &records.Schedule{Tenant: "globex", User: ada, Listing: "umbrella/helper", Version: "1.0.0", Cron: "@hourly", Timezone: "Europe/Paris"}
	check(g.server.SchedulerAt(someday).Create(ctx, records.Actor{Account: "globex"}, schedule, records.Scheduled{Input: []byte(`"by the clock"`)}))
	g.fireAt(1)
	host.next().finishUsing(nil)
	his := host.start(him, "umbrella/helper", nil)
	his.finishUsing(nil)
	kept.Schedule, kept.Erasable, kept.Day = schedule.ID, his.ID, time.Now().UTC().Format(time.DateOnly)

	store := must(records.Open(ctx, w.database))
	defer store.Close()
	check(store.Sessions.Meter(ctx))
	check(store.Fields.Allow(ctx, records.Actor{Account: "dev"}, "openai", "novel"))
	// No setting makes these last as long as a fixture must.
	db := must(sql.Open("sqlite", w.database+"?_pragma=busy_timeout(30000)"))
	defer db.Close()
	must(db.ExecContext(ctx, `UPDATE sessions SET expires_at = $1`, someday.UnixMicro()))
	must(db.ExecContext(ctx, `UPDATE waits SET expires_at = $1 WHERE ended_at = 0`, someday.UnixMicro()))
	return kept
}

// answers leaves out bob, whom the fixture's next gateway erases.
func (u *underWay) answers(g *node) map[string]any {
	ctx, tenant := g.t.Context(), g.with(u.Key)
	her := tenant.forUser(ada)
	statement := func(n *node, by string) []souk.StatementLine {
		return must(n.Statement(ctx, &souk.StatementFilter{From: "2000-01-01", To: u.Day, By: []string{by}})).Lines
	}
	var clients []string
	for _, key := range collect(tenant.Keys(ctx, "globex")) {
		clients = append(clients, key.MCPClient)
	}
	return map[string]any{
		"MCP clients":    clients,
		"installs":       collect(tenant.Installs(ctx)),
		"shared scopes":  collect(tenant.SharedScopes(ctx)),
		"policy":         must(tenant.Policy(ctx)),
		"session expiry": must(tenant.SessionExpiry(ctx)),
		"usage by root":  statement(tenant, souk.ByRoot),
		"usage by user":  statement(her, souk.ByUser),
		"secrets":        collect(her.Secrets(ctx)),
		"vouched":        must(her.Vouched(ctx)),
		"sessions":       collect(her.Sessions(ctx, "")),
		"runs":           collect(her.Runs(ctx, nil)),
		"by metadata":    collect(her.Runs(ctx, &souk.RunFilter{Metadata: map[string]string{"order": "8"}})),
		"approvals":      collect(her.Approvals(ctx, nil)),
		"question":       must(her.Waits(ctx, u.Task)),
		"schedule":       must(her.Schedule(ctx, u.Schedule)),
	}
}

// goesOn resumes all that was under way. pushed has the tokens that came with webhooks.
func (u *underWay) goesOn(w *world, g *node, pushed <-chan string) {
	t, ctx, tenant, host := w.t, w.t.Context(), g.with(u.Key), w.puppet("host-b", qemu)
	defer host.kill()
	her := tenant.forUser(ada)
	resumed := func(id string) *stint {
		s := host.next()
		equal(t, "the run that goes on, and its machine", fmt.Sprint(s.ID, s.Epoch, string(s.object(wire.MachineGets, "pack.0", "").Data)), fmt.Sprint(id, 1, "memory of pack.0"))
		return s
	}
	must(her.ApproveCall(ctx, u.Approval, nil))
	child := resumed(u.Child)
	equal(t, "the tree's history", string(child.share(wire.Share{}).History), `{"private":true}`)
	child.finishUsing(nil)
	root := resumed(u.Root)
	equal(t, "the child's result", string(root.grant.Resumed.Ended[0].Outcome.Value), `"done"`)
	for scope, want := range map[string]string{crmKey: "ada's", "notes:read": "globex's"} {
		equal(t, scope, insist(ctx, host.conn, wire.Credentials, host.name, wire.CredentialRequest{Run: root.ID, Epoch: 1, Scope: scope}).Value, want)
	}
	root.finishUsing(nil)
	tenant.call("GET /v1/runs/"+u.Root+"/events", "").want(t, http.StatusOK, "halfway")
	equal(t, "the receipt's attempts", len(tenant.proven(u.Root).Attempts), 2)

	must(her.Answer(ctx, u.Task, "", "Eve"))
	resumed(u.Task).endTurnKeeping("answered")
	equal(t, "the push's token", nextFrom(t, pushed), "her-token")

	for _, session := range []string{"chat", "fork"} {
		turn := host.start(her, "umbrella/agent", &souk.InvokeOptions{Session: session})
		sealed := turn.object(wire.MachineGets, turn.Turn.Machine.Digest, "").Data
		equal(t, "the machine of "+session, string(must(wire.RecordingKey(turn.grant.MachineKey).Open(sealed))), "second")
		turn.endTurnKeeping("third")
	}

	g.fireAt(2)
	fired := host.next()
	equal(t, "the schedule's input", string(fired.Input), `"by the clock"`)
	fired.finishUsing(nil)
	testenv.Eventually(t, "the deleted user's run is erased", func() bool {
		return strings.Contains(fmt.Sprint(must(tenant.Run(ctx, u.Erasable)).Erased), "input")
	})
	equal(t, "findings", fmt.Sprint(must(g.VerifyLog(ctx)).Findings), "[]")
}
