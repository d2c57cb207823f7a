package gateway_test

import (
	"database/sql"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/gateway/backup"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/run"
	souk "github.com/soukhq/souk/sdk/go"
)

// someday is beyond the gateways' own clocks, so only a test fires what is due then.
var someday = time.Date(2090, time.June, 1, 0, 0, 0, 0, time.UTC)

// hourly makes a schedule that is first due an hour after a time.
func (n *node) hourly(from time.Time, tenant, user, listing string) string {
	s := &records.Schedule{Tenant: tenant, User: user, Listing: listing, Cron: fmt.Sprint(from.UTC().Minute(), " * * * *"), Timezone: "UTC"}
	check(n.server.SchedulerAt(from).Create(n.t.Context(), records.Actor{Account: tenant}, s, records.Scheduled{Input: []byte(`"` + canary + `"`)}))
	return s.ID
}

func (n *node) fireAt(hours float64) {
	check(n.server.SchedulerAt(someday.Add(time.Duration(hours * float64(time.Hour)))).Fire(n.t.Context()))
}

// wantFiring checks a schedule's last firing, and when its next is, in hours after someday.
func (n *node) wantFiring(id, result, cause string, due, next float64) souk.Firing {
	n.t.Helper()
	s := must(n.Schedule(n.t.Context(), id))
	f := s.Firings[0]
	if f.Result != result || !strings.Contains(f.Cause, cause) || f.DueAt.Sub(someday).Hours() != due || s.NextAt.Sub(someday).Hours() != next {
		n.t.Errorf("the last firing is %+v and the next %v, want %s with %q at hour %v, then hour %v", f, s.NextAt, result, cause, due, next)
	}
	return f
}

func (n *node) countRuns() int { return len(collect(n.Runs(n.t.Context(), nil))) }

func TestEachFiringMakesOneRunWithTwoGateways(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, w *world) {
		g, _ := w.ready(echo)
		other, id := w.gateway(), g.hourly(someday, "dev", "ada", "dev/echo")
		g.fireAt(0.99)
		equal(t, "runs before it is due", g.countRuns(), 0)
		for hour := 1.0; hour <= 3; hour++ {
			var firing sync.WaitGroup
			for _, n := range []*node{g, other, g, other} {
				firing.Go(func() { n.fireAt(hour) })
			}
			firing.Wait()
			r := g.wait(g.wantFiring(id, souk.FiringStarted, "", hour, hour+1).Run)
			equal(t, "the run", fmt.Sprint(string(r.Result), r.User, r.Schedule), fmt.Sprint(`"`+canary+`"`, "ada", id))
			equal(t, "runs", g.countRuns(), int(hour))
		}

		g.fireAt(50.5)
		equal(t, "the firings missed in two days' downtime", g.wantFiring(id, souk.FiringStarted, "", 4, 51).Missed, 46)
		equal(t, "runs after it", g.countRuns(), 4)
		w.wantNotStored(canary)

		must(g.DeleteUser(t.Context(), "ada"))
		g.fireAt(60)
		equal(t, "runs and schedules once its user is deleted", fmt.Sprint(g.countRuns(), len(collect(g.Schedules(t.Context())))), "4 0")
	})
}

func TestAFiringOutlastsACrashOnEitherSideOfItsCommit(t *testing.T) {
	w := newWorld(t)
	g := w.gateway()
	w.builder(qemu, nil)
	g.publish("echo", "1.0.0", "")
	id := g.hourly(someday, "dev", "", "dev/echo")
	db := must(sql.Open("sqlite", w.database+"?_pragma=busy_timeout(30000)"))
	defer db.Close()
	must(db.ExecContext(t.Context(), `CREATE TRIGGER broken BEFORE INSERT ON run_content BEGIN SELECT RAISE(FAIL, 'power cut'); END`))
	g.fireAt(1)
	g.wantFiring(id, souk.FiringDelayed, "the gateway failed", 1, 1)
	must(db.ExecContext(t.Context(), `DROP TRIGGER broken`))

	g.fireAt(1.1) // There is no host, so the run is stored and no more.
	g.stop()
	g = w.gateway()
	g.fireAt(1.2)
	host := w.puppet("host-a", qemu)
	s := host.next()
	equal(t, "the run", g.wantFiring(id, souk.FiringStarted, "", 1, 2).Run, s.ID)
	equal(t, "runs and firings", fmt.Sprint(g.countRuns(), len(must(g.Schedule(t.Context(), id)).Firings)), "1 1")

	g.fireAt(2)
	g.wantFiring(id, souk.FiringSkipped, s.ID+", has not ended", 2, 3)
	s.finish(run.Failed)
	g.fireAt(3)
	g.wantFiring(id, souk.FiringStarted, "", 3, 4)
}

func TestAFiringThatMakesNoRunSaysWhy(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	w.settings.MaxRunsPerTenant = 1
	m, host := w.lyingDown("")
	g, id := m.tenant, m.operator.hourly(someday, "initech", "", "acme/agent")

	busy := host.start(g, "acme/agent", nil)
	g.fireAt(1)
	equal(t, "its code", g.wantFiring(id, souk.FiringDelayed, "at its limit", 1, 1).Code, souk.CodeAtCapacity)
	busy.finish(run.Succeeded)
	g.fireAt(1.01)
	host.next().finish(run.Succeeded)
	g.wantFiring(id, souk.FiringStarted, "", 1, 2)

	must(m.operator.DisableAccount(ctx, "initech", ""))
	g.fireAt(2)
	must(m.operator.EnableAccount(ctx, "initech"))
	g.wantFiring(id, souk.FiringRefused, "the account is disabled", 2, 3)
	check(g.Uninstall(ctx, "acme/agent"))
	g.fireAt(3)
	equal(t, "its code", g.wantFiring(id, souk.FiringRefused, "not installed", 3, 4).Code, souk.CodeConsentRequired)
	g.signIn().send("GET /console/schedules", nil).want(t, http.StatusOK, "not installed")

	m.install("agent", "1.0.0")
	equal(t, "paused", must(g.PauseSchedule(ctx, id)).Paused, true)
	g.fireAt(4)
	equal(t, "runs", g.countRuns(), 2)
}

func TestSchedulesAreTheirTenantsAndWithinLimits(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	g, _ := w.ready(echo)
	for body, want := range map[string]string{
		`"cron": "* * * * * *"`: "once a minute", `"cron": "@daily", "timezone": "Paris"`: "not a time zone", `"cron": "@daily", "user": ""`: "not a user's name",
		`"cron": "@daily", "session": ""`: "not a session's name", `"cron": "@daily", "inptu": 1`: "inptu", `"cron": "@daily", "webhook_url": "ftp://x"`: "webhook_url",
	} {
		g.call("POST /v1/schedules", `{"listing": "echo", `+body+`}`).want(t, http.StatusBadRequest, want)
	}
	g.call("POST /v1/schedules", `{"listing": "nothing", "cron": "@daily"}`).want(t, http.StatusNotFound, "nothing")
	g.call("POST /v1/schedules", `{"input": "`+strings.Repeat("x", 64<<10)+`"}`).want(t, http.StatusRequestEntityTooLarge, "65536")

	request := souk.ScheduleRequest{Listing: "echo@1.0.0", Cron: "0 9 29 2 *", Timezone: "Asia/Kathmandu", Vouch: []string{}}
	s := must(g.ForUser("ada").CreateSchedule(ctx, request))
	equal(t, "the schedule", fmt.Sprint(s.Listing, s.User, s.NextAt.Format(" 01-02 15:04 "), s.Vouch != nil), "dev/echo@1.0.0ada 02-29 03:15 true")
	for _, stranger := range []*souk.Client{g.account("globex", souk.RoleTenant).Client, g.ForUser("bob")} {
		wantProblem(t, stranger.DeleteSchedule(ctx, s.ID), souk.CodeNotFound, "no schedule")
		equal(t, "a stranger's list", len(collect(stranger.Schedules(ctx))), 0)
	}
	must(g.PauseSchedule(ctx, s.ID))
	equal(t, "once resumed", must(g.ResumeSchedule(ctx, s.ID)).NextAt, s.NextAt)

	// This one is fired by the gateway's own clock.
	late := g.hourly(time.Now().Add(-90*time.Minute), "dev", "", "dev/echo")
	testenv.Eventually(t, "it fires", func() bool { return len(must(g.Schedule(ctx, late)).Firings) == 1 })

	db := must(sql.Open("sqlite", w.database+"?_pragma=busy_timeout(30000)"))
	defer db.Close()
	must(db.ExecContext(ctx, `WITH RECURSIVE n (i) AS (SELECT 3 UNION ALL SELECT i + 1 FROM n WHERE i < 1000)
		INSERT INTO schedules (id, tenant, end_user, listing, version, cron, timezone, created_at, next_at, try_at) SELECT i, 'dev', '', '', '', '', '', 1, 0, 0 FROM n`))
	_, err := g.CreateSchedule(ctx, request)
	wantProblem(t, err, souk.CodeLimitReached, "1000 schedules")
	g.signIn().send("POST /console/schedules", url.Values{"listing": {"echo"}, "cron": {"@daily"}}).want(t, http.StatusConflict, "1000 schedules")
}

func TestSchedulesInABrowser(t *testing.T) {
	g, _ := newWorld(t).ready(echo)
	g.hourly(someday, "dev", "ada", "dev/echo")
	g.fireAt(3.5)
	b := newBrowser(t, g.url).as(g).open("/console/schedules").shows("for ada", "started", "In place of 2 more firings")
	b.fill("listing", "echo").fill("cron", "daily").fill("input", `{"a": "<b>"}`).click("Make it").shows("five fields").inspect("schedules")
	b.fill("cron", "0 9 29 2 *").fill("timezone", "Europe/Paris").click("Make it").shows("08:00:00 UTC", `"<b>"`, "has not fired yet")
	b.click("Pause").shows("paused").inspect("schedule").click("Resume").hides("paused")
	b.click("Delete…").shows("Its runs stay").click("Delete").shows("The schedule is deleted").hides("Europe/Paris")
}

func TestARestoreRevivesNoUserAndRepeatsNoFiring(t *testing.T) {
	in, ctx := install(newWorld(t)), t.Context()
	g := in.tenant
	for _, scope := range []string{"invoices:read", "mail:read"} {
		check(g.ShareScope(ctx, scope))
	}
	must(g.ForUser("ada").SetSecret(ctx, "invoices:read", "ada's"))
	hers := must(g.ForUser("ada").Invoke(ctx, "dev/echo", "her input", nil)).ID
	deleted, paused, kept := g.hourly(someday, "initech", "", "dev/echo"), g.hourly(someday, "initech", "", "dev/echo"), g.hourly(someday, "initech", "", "dev/echo")
	from := in.take()
	must(g.DeleteUser(ctx, "ada"))
	check(g.DeleteSchedule(ctx, deleted))
	must(g.PauseSchedule(ctx, paused))
	check(g.UnshareScope(ctx, "mail:read"))
	in.operator.stop()
	report := must(in.folder().Restore(ctx, backup.Options{From: from}))
	wantLines(t, "what was kept", report.Kept, deleted+" stays deleted", paused+" stays paused", "shared-scope mail:read of initech stays deleted")

	db := must(sql.Open("sqlite", in.database))
	must(db.ExecContext(ctx, `UPDATE schedules SET next_at = restored_at - 1, try_at = 1 WHERE id = $1`, kept)) // It fell due before the restore.
	check(db.Close())
	in.restart()
	g = in.tenant
	equal(t, "users and their credentials", len(collect(g.Users(ctx)))+len(collect(g.ForUser("ada").Secrets(ctx))), 0)
	equal(t, "erased parts", len(must(g.Run(ctx, hers)).Erased), 3)
	testenv.Eventually(t, "the firing is skipped", func() bool {
		firings := must(g.Schedule(ctx, kept)).Firings
		return len(firings) > 0 && strings.Contains(firings[len(firings)-1].Cause, "restored from a backup")
	})
}
