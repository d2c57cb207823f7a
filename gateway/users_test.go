package gateway_test

import (
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/dev/testenv/postgres"
	"github.com/soukhq/souk/internal/run"
	souk "github.com/soukhq/souk/sdk/go"
)

const ada = "ada.lovelace@example.com"

func onBothDatabases(t *testing.T, test func(*testing.T, *world)) {
	t.Run("SQLite", func(t *testing.T) { test(t, newWorld(t)) })
	t.Run("PostgreSQL", func(t *testing.T) {
		w := newWorld(t)
		w.database = postgres.Start(t).NewDatabase(t)
		test(t, w)
	})
}

func (n *node) forUser(name string) *node {
	other := *n
	other.Client = n.ForUser(name)
	return &other
}

// lacks returns the refusal of a user who lacks these credentials.
func (n *node) lacks(listing string, scopes ...string) *souk.Problem {
	n.t.Helper()
	_, err := n.Start(n.t.Context(), listing, nil, nil)
	wantProblem(n.t, err, souk.CodeMissingCredential, "the user's credential for "+scopes[0])
	refusal, _ := errors.AsType[*souk.Problem](err)
	equal(n.t, "what is missing", fmt.Sprint(refusal.MissingCredentials), fmt.Sprint(scopes))
	return refusal
}

func (h *host) need(scopes ...string) {
	h.needs.Store(&scopes)
	h.beat()
}

func TestAUsersRunHasItsOwnCredentialsAndOnlyWhatIsShared(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	m := w.market(until(nil))
	const crm, search = "acme/desk:crm", "acme/desk:search"
	m.release("desk", "1.0.0", "scopes: [invoices:read, mail:read, model:openai]\n"+
		"connections:\n  crm: {hosts: [crm.test], key_from: tenant}\n  search: {hosts: [search.test], key_from: publisher}")
	m.install("desk", "1.0.0")
	m.host.need("invoices:read", "mail:read")
	must(m.publisher.SetPublisherSecret(ctx, search, "acme"))
	tenant, her, him := m.tenant, m.tenant.forUser(ada), m.tenant.forUser("bob")
	for _, scope := range []string{"invoices:read", "mail:read", crm} {
		must(her.SetSecret(ctx, scope, "ada"))
	}
	given := func(run string) (values []string) {
		for _, scope := range []string{"invoices:read", "mail:read", "model:openai", crm, search} {
			values = append(values, must(m.host.credential(run, scope)).Value)
		}
		return values
	}
	// The tenant itself has nothing, and a large body is vetted before it is known to name a user.
	tenant.refused("acme/desk", souk.CodeMissingCredential, "souk secret set invoices:read)")
	hers := must(her.Start(ctx, "acme/desk", strings.Repeat("x", 1<<20), nil)).ID
	testenv.Eventually(t, "it is claimed", func() bool { return m.host.began.Load() == 1 })
	for _, scope := range []string{"invoices:read", "mail:read", "model:openai", crm} {
		must(tenant.SetSecret(ctx, scope, "initech"))
	}
	equal(t, "ada's", fmt.Sprintf("%q", given(hers)), `["ada" "ada" "" "ada" "acme"]`)
	refusal := him.lacks("acme/desk", "invoices:read", "mail:read", "model:openai", crm)
	equal(t, "its text has the name or the link", strings.Contains(refusal.Detail, "bob") || strings.Contains(refusal.Detail, "link="), false)

	for _, scope := range []string{"mail:read", "model:openai", crm} {
		check(tenant.ShareScope(ctx, scope))
	}
	_ = him.lacks("acme/desk", "invoices:read")
	must(him.SetSecret(ctx, "invoices:read", "bob"))
	his, own := him.running("acme/desk").ID, tenant.running("acme/desk").ID
	equal(t, "bob's", fmt.Sprintf("%q", given(his)), `["bob" "initech" "initech" "initech" "acme"]`)
	equal(t, "ada's own come first", fmt.Sprintf("%q", given(hers)), `["ada" "ada" "initech" "ada" "acme"]`)
	equal(t, "the tenant's", given(own)[0], "initech")
	check(tenant.UnshareScope(ctx, "mail:read"))
	check(him.DeleteSecret(ctx, "invoices:read"))
	equal(t, "bob's, once they are taken away", fmt.Sprintf("%q", given(his)[:2]), `["" ""]`)
	testenv.Eventually(t, "all have begun", func() bool { return m.host.began.Load() == 3 })
	equal(t, "two users share a model's cache", string(m.host.run(his).grant.CacheKey) == string(m.host.run(hers).grant.CacheKey), false)

	equal(t, "whose model keys count as shared", fmt.Sprint(m.host.run(his).grant.ForUser, m.host.run(own).grant.ForUser), "true false")

	equal(t, "a namesake's credentials", len(collect(m.operator.forUser(ada).Secrets(ctx))), 0)
	equal(t, "an unknown user's", len(collect(tenant.forUser("nobody").Secrets(ctx))), 0)
	tenant.call("POST /v1/listings/acme/desk/invoke", `{"user": ""}`).want(t, http.StatusBadRequest, "not a user's name")
	for _, query := range []string{"user=", "usr=bob", "user=a%20b"} {
		tenant.call("PUT /v1/secrets/invoices:read?"+query, `{"value": "bob"}`).want(t, http.StatusBadRequest, "user")
	}
	_, err := tenant.forUser("").SetSecret(ctx, "invoices:read", "bob")
	wantError(t, err, "name is empty")
	equal(t, "the tenant's, after all that", given(own)[0], "initech")
}

func TestAUserConnectsByTheLinkInItsRefusal(t *testing.T) {
	w, ctx, p := newWorld(t), t.Context(), &provider{lifetime: 3600}
	w.provide(p)
	g, h := w.ready(until(nil))
	g.publish("desk", "1.0.0", "scopes: [invoices:read, mail:read, orders:read]")
	h.need("invoices:read", "mail:read", "orders:read")
	her := g.forUser(ada)
	link := strings.TrimPrefix(her.lacks("desk", "invoices:read", "mail:read", "orders:read").ConnectURL, g.url)
	browser := visitor{g: w.gateway()}
	give := func(scope, value string) answer {
		return browser.send("POST "+link, url.Values{"scope": {scope}, "value": {value}})
	}
	browser.send("GET "+link, nil).want(t, http.StatusOK, "for "+ada+" at dev").want(t, http.StatusOK, "Connect your books account")
	browser.send("GET "+link[:len(link)-4], nil).want(t, http.StatusBadRequest, "not copied whole")
	give("payments:write", "x").want(t, http.StatusBadRequest, "not for it")
	give("orders:read", " her key\n").want(t, http.StatusOK, "books")
	give("orders:read", "a thief's").want(t, http.StatusBadRequest, "connected already")

	begin := func() string {
		consent := must(url.Parse(give("invoices:read", "").want(t, http.StatusSeeOther, "").header.Get("Location"))).Query()
		p.locked(func() { p.challenge = consent.Get("code_challenge") })
		return "GET /v1/oauth/callback?code=the-code&state=" + consent.Get("state")
	}
	thiefs, callback := begin(), begin()
	// Even a browser that is signed in to the tenant's console is asked.
	page := g.signIn().send(callback, nil).want(t, http.StatusOK, "to the user "+ada+" at dev?")
	confirmed := "&confirmed=" + regexp.MustCompile(`name="confirmed" value="(\w+)"`).FindStringSubmatch(page.body)[1]
	browser.send(callback+confirmed, nil).want(t, http.StatusOK, "now connected to the user")
	browser.send(thiefs+confirmed, nil).want(t, http.StatusBadRequest, "already used")
	browser.send("GET "+link, nil).want(t, http.StatusOK, "All is connected")

	id := her.running("desk").ID
	equal(t, "her credentials", must(h.credential(id, "mail:read")).Value+" "+must(h.credential(id, "orders:read")).Value, "access-1 her key")
	equal(t, "the tenant's", len(collect(g.Secrets(ctx))), 0)

	consent := must(url.Parse(must(her.Authorize(ctx, "books")).URL)).Query()
	must(g.DeleteUser(ctx, ada))
	_ = her.lacks("desk", "invoices:read", "mail:read", "orders:read") // The name is now another user's.
	give("orders:read", "late").want(t, http.StatusBadRequest, "no longer works")
	browser.send("GET /v1/oauth/callback?code=the-code&state="+consent.Get("state"), nil).want(t, http.StatusBadRequest, "deleted")
}

func TestApprovalsVouchingAndUsageAreKeptForEachUser(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, w *world) {
		ctx := t.Context()
		m, host := w.lyingDown("scopes: [payments:write]")
		her, him := m.tenant.forUser(ada), m.tenant.forUser("bob")
		must(m.tenant.ChangeVouched(ctx, souk.VouchChange{Add: []string{"for-all"}}))
		hers, his := host.start(her, "acme/agent", nil), host.start(him, "acme/agent", nil)
		id := hers.wait("1", payment("her-landlord")).ID
		his.wait("1", payment("his-landlord"))
		held := collect(her.Approvals(ctx, nil))
		equal(t, "her approvals, and all", fmt.Sprint(len(held), held[0].ID, held[0].User, len(collect(m.tenant.Approvals(ctx, nil)))), fmt.Sprint(1, id, ada, 2))
		_, err := him.ApproveCall(ctx, id, nil)
		wantProblem(t, err, souk.CodeNotFound, "no approval")
		equal(t, "whose was approved", must(her.ApproveCall(ctx, id, &souk.ApproveRequest{Vouch: true})).User, ada)
		hers.finish(run.Succeeded)
		his.finish(run.Failed)
		for who, want := range map[*node]string{her: "[for-all her-landlord]", him: "[for-all]", m.tenant: "[for-all]"} {
			s := host.start(who, "acme/agent", nil)
			equal(t, "what a run is given as vouched for", fmt.Sprint(s.grant.Oversight.Vouched), want)
			s.finish(run.Succeeded)
		}
		equal(t, "her list", fmt.Sprint(must(her.Vouched(ctx)).Values), "[her-landlord]")

		equal(t, "her runs, and an unknown user's", fmt.Sprint(her.countRuns(), m.tenant.forUser("nobody").countRuns()), "2 0")
		total := must(him.Statement(ctx, nil)).Total
		equal(t, "his usage", fmt.Sprint(total.Runs, total.Succeeded), "2 1")
		var lines string
		for _, line := range must(m.tenant.Statement(ctx, &souk.StatementFilter{By: []string{souk.ByUser}})).Lines {
			lines += fmt.Sprint(line.User, " ", line.Succeeded, " ")
		}
		equal(t, "usage by user", lines, ada+" 2 bob 1 ")
		start := func(n *node) (*souk.Run, error) {
			return n.Start(ctx, "acme/agent", nil, &souk.InvokeOptions{IdempotencyKey: "k"})
		}
		equal(t, "a retry's user", must(start(her)).User+must(start(her)).User, ada+ada)
		_, err = start(him)
		wantProblem(t, err, souk.CodeIdempotencyMismatch, "different request")

		must(m.tenant.Share(ctx, hers.ID))
		must(m.tenant.Receipt(ctx, hers.ID))
		for n, routes := range map[*node][]string{
			m.publisher: {"/runs", "/runs/" + hers.ID, "/runs/" + hers.ID + "/audit", "/runs/" + hers.ID + "/events", "/audit/records", "/usage"},
			m.operator:  {"/audit/export", "/audit/actions", "/runs/" + hers.ID + "/receipt"},
		} {
			for _, route := range routes {
				equal(t, route+" names her", strings.Contains(n.call("GET /v1"+route, "").want(t, http.StatusOK, "").body, ada), false)
			}
		}
		equal(t, "her host is told her name", strings.Contains(fmt.Sprintf("%+v %+v", hers.Offer, hers.grant), ada), false)
		m.publisher.call("GET /v1/runs?user="+ada, "").want(t, http.StatusForbidden, "user's tenant")
		m.publisher.call("GET /v1/usage?by=user", "").want(t, http.StatusForbidden, "own users")
		w.wantNotStored(ada)
	})
}

func TestDeletingAUserErasesAllOfItsAndNothingElse(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, w *world) {
		ctx, release := t.Context(), make(chan struct{})
		g, h := w.ready(remembering(release))
		her, him := g.forUser(ada), g.forUser("bob")
		for n, word := range map[*node]string{her: "hers", him: "his", g: "own"} {
			must(n.SetSecret(ctx, "invoices:read", word))
			must(n.ChangeVouched(ctx, souk.VouchChange{Add: []string{word}}))
			wantAnswer(t, n.turn("echo", "chat", word), word+"|"+word)
		}
		must(her.ForkSession(ctx, "echo", "chat", "fork"))
		equal(t, "sessions", fmt.Sprint(len(collect(her.Sessions(ctx, ""))), len(collect(g.Sessions(ctx, "")))), "2 1")
		g.hourly(someday, "dev", ada, "dev/echo")
		stubborn := her.storedTurn("echo", "chat", "hold")
		her.startTurn("echo", "chat", "queued")
		her.storedTurn("echo", "other", "stay")
		hers := collect(her.Runs(ctx, nil))

		equal(t, "runs are left", must(g.DeleteUser(ctx, ada)).RunsLeft > 0, true)
		testenv.Eventually(t, "all but the stubborn one are erased", func() bool {
			return !slices.ContainsFunc(hers, func(r souk.Run) bool { return (len(must(g.Run(ctx, r.ID)).Erased) == 0) != (r.ID == stubborn) })
		})
		_, err := h.credential(stubborn, "invoices:read")
		wantError(t, err, "no live run")
		_, err = g.DeleteUser(ctx, ada)
		wantProblem(t, err, souk.CodeNotFound, "no user")
		close(release)

		driver, source := "sqlite", w.database+"?_pragma=busy_timeout(30000)"
		if strings.Contains(w.database, "://") {
			driver, source = "pgx", w.database
		}
		db := must(sql.Open(driver, source))
		defer db.Close()
		count := func(rows string) (n int) {
			check(db.QueryRowContext(ctx, `SELECT COUNT(*) FROM `+rows).Scan(&n))
			return n
		}
		testenv.Eventually(t, "the last of her is erased", func() bool { return count(`users`) == 1 })
		for _, table := range []string{"runs", "sessions", "schedules", "user_usage_days"} {
			equal(t, "her "+table, count(table+` WHERE end_user <> '' AND end_user NOT IN (SELECT id FROM users)`), 0)
		}
		equal(t, "her sealed values", count(`sealed WHERE kind LIKE 'schedule%' OR owner LIKE 'end.user%' AND owner NOT IN (SELECT id FROM users)`), 0)
		equal(t, "her runs", len(hers), 4)
		for _, r := range hers {
			now := must(g.Run(ctx, r.ID))
			equal(t, "what is left of a run", fmt.Sprintf("%d %q %q %s", len(now.Erased), now.User, now.Session, now.Result), `3 "" "" null`)
			g.proven(r.ID)
		}
		testenv.Eventually(t, "only the others' machines are left", func() bool { return len(w.objects()) == 4 })
		equal(t, "the tenant's statement", must(g.Statement(ctx, nil)).Total.Runs, 6)
		equal(t, "findings", fmt.Sprint(must(g.VerifyLog(ctx)).Findings), "[]")

		wantAnswer(t, him.turn("echo", "chat", "again"), "his again|his again")
		check(g.ShareScope(ctx, "invoices:read"))
		wantAnswer(t, her.turn("echo", "chat", "anew"), "anew|anew")
		equal(t, "credentials", fmt.Sprint(len(collect(her.Secrets(ctx))), len(collect(him.Secrets(ctx))), len(collect(g.Secrets(ctx)))), "0 1 1")
	})
}
