package gateway_test

import (
	"database/sql"
	"encoding/json"
	"html"
	"io"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

// visitor is someone at the console with curl: a cookie, and the token of its forms.
type visitor struct {
	g      *node
	cookie *http.Cookie
	csrf   string
}

var formToken = regexp.MustCompile(`name="csrf" value="(\w+)"`)

func (n *node) signIn() visitor {
	v := visitor{g: n}
	v.cookie = must(http.ParseSetCookie(v.send("POST /console/sign-in", url.Values{"key": {n.token}}).header.Get("Set-Cookie")))
	v.csrf = formToken.FindStringSubmatch(v.send("GET /console/runs", nil).body)[1]
	return v
}

// send follows no redirect. headers are name, value.
func (v visitor) send(route string, form url.Values, headers ...string) answer {
	method, path, _ := strings.Cut(route, " ")
	request := must(http.NewRequestWithContext(v.g.t.Context(), method, v.g.url+path, strings.NewReader(form.Encode()+"&csrf="+v.csrf)))
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	if v.cookie != nil {
		request.AddCookie(v.cookie)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := toGateways.RoundTrip(request)
	check(err)
	defer response.Body.Close()
	return answer{response.StatusCode, response.Header, string(must(io.ReadAll(response.Body)))}
}

func (v visitor) signedIn() bool { return v.send("GET /console/runs", nil).status == http.StatusOK }

func TestAConsoleSessionWorksAtAnyGatewayUntilItEnds(t *testing.T) {
	w := newWorld(t)
	g, other := w.gateway(), w.gateway()
	db := must(sql.Open("sqlite", w.database+"?_pragma=busy_timeout(30000)"))
	defer db.Close()
	for cause, end := range map[string]func(visitor, *souk.Key){
		"signing out": func(v visitor, _ *souk.Key) { v.send("POST /console/sign-out", nil) },
		"signing in again": func(v visitor, key *souk.Key) {
			v.send("POST /console/sign-in", url.Values{"key": {key.Token}})
		},
		"revoking its key": func(_ visitor, key *souk.Key) { check(g.RevokeKey(t.Context(), "", key.ID)) },
		"rotating its key": func(_ visitor, key *souk.Key) { must(g.RotateKey(t.Context(), "", key.ID, 0)) },
		"its time": func(visitor, *souk.Key) {
			must(db.ExecContext(t.Context(), `UPDATE sealed SET expires_at = 1 WHERE kind LIKE 'console-session%'`))
		},
	} {
		key := must(g.CreateKey(t.Context(), "", nil))
		v := g.with(key.Token).signIn()
		w.wantNotStored(key.Token, v.cookie.Value)
		elsewhere := visitor{g: other, cookie: v.cookie}
		equal(t, "signed in at another gateway", elsewhere.signedIn(), true)
		equal(t, "the API, given the cookie", elsewhere.send("GET /v1/runs", nil).status, http.StatusUnauthorized)
		end(v, key)
		equal(t, "signed in after "+cause, elsewhere.signedIn(), false)
	}
}

func TestTheConsoleTakesOnlyItsOwnForms(t *testing.T) {
	w := newWorld(t)
	w.settings.PublicURL = "https://souk.example.com"
	g := w.gateway()
	v := g.signIn()
	equal(t, "the cookie", strings.Replace(v.cookie.String(), v.cookie.Value, "…", 1), "__Host-souk-session=…; Path=/; HttpOnly; Secure; SameSite=Lax")

	const store = "POST /console/connections/store"
	form := url.Values{"scope": {"mail:read"}, "value": {"planted"}, "key": {g.token}}
	for _, token := range []string{"", g.signIn().csrf} {
		visitor{g, v.cookie, token}.send(store, form).want(t, http.StatusForbidden, "not from your session")
	}
	for _, route := range []string{store, "POST /console/sign-in"} {
		v.send(route, form, "Sec-Fetch-Site", "same-site").want(t, http.StatusForbidden, "another site")
		v.send(route, form, "Origin", "https://other.example.com").want(t, http.StatusForbidden, "another site")
	}
	v.send("GET /console/connections/store?"+form.Encode(), nil).want(t, http.StatusNotFound, "no such page")
	equal(t, "credentials", len(collect(g.Secrets(t.Context()))), 0)
	v.send(store, form, "Origin", "https://souk.example.com").want(t, http.StatusSeeOther, "")
	equal(t, "credentials", len(collect(g.Secrets(t.Context()))), 1)

	if refused := v.send(store, url.Values{"scope": {"no scope"}, "value": {"hunter2"}}).want(t, http.StatusBadRequest, "not a scope"); strings.Contains(refused.body, "hunter2") {
		t.Error("a refused credential is sent back")
	}
	v.send("POST /console/sign-in", url.Values{"key": {strings.Repeat("x", 1<<16)}}).want(t, http.StatusRequestEntityTooLarge, "over the limit")
	for next, want := range map[string]string{
		"/console/runs?status=failed": "/console/runs?status=failed", "//other.example.com/console/runs": "/console/runs",
		"https://other.example.com": "/console/", `/console/../\other.example.com`: "/console/", "javascript:alert(1)": "/console/",
	} {
		equal(t, "after signing in for "+next, visitor{g: g}.send("POST /console/sign-in", url.Values{"key": {g.token}, "next": {next}}).header.Get("Location"), want)
	}
	for _, route := range []string{"GET /console/runs", "GET /console/sign-in", "GET /console/nothing", "GET /console/static/icon.svg"} {
		policy := v.send(route, nil).header.Get("Content-Security-Policy")
		if !strings.Contains(policy, "default-src 'none'") || !strings.Contains(policy, "frame-ancestors 'none'") || strings.Contains(policy, "unsafe") {
			t.Errorf("%s has the policy %q", route, policy)
		}
	}
}

func TestTheConsoleDoesNoMoreThanItsKey(t *testing.T) {
	g, _ := newWorld(t).ready(mischief)
	run := g.invoke("echo", nil).ID
	g.signIn().send("GET /console/runs/"+run, nil).want(t, http.StatusOK, "error "+html.EscapeString(tamed))
	rival := g.account("rival", souk.RoleTenant).signIn()
	for _, page := range []string{"", "/news", "/output", "/receipt"} {
		rival.send("GET /console/runs/"+run+page, nil).want(t, http.StatusNotFound, "no run")
	}
	for _, page := range []string{"catalog/.dev/echo", "try/dev/a%2Fb", "runs/" + run + "/artifacts/"} {
		rival.send("GET /console/"+page, nil).want(t, http.StatusNotFound, "no such page")
	}
	rival.send("POST /console/connections/store", url.Values{"scope": {"a"}, "value": {"\xff"}}).want(t, http.StatusBadRequest, "UTF-8")
	rival.send("POST /console/kill-switch", url.Values{"target": {"dev"}}).want(t, http.StatusForbidden, "role")
	rival.send("POST /console/reviews/dev/echo@1.0.0", url.Values{"decision": {"approved"}}).want(t, http.StatusForbidden, "role")

	must(g.Approve(t.Context(), "dev/echo@1.0.0", ""))
	invoker := g.with(must(g.CreateKey(t.Context(), "rival", &souk.KeyRequest{Roles: []souk.Role{souk.RoleInvoke}})).Token).signIn()
	invoker.send("POST /console/catalog/dev/echo/install", url.Values{"version": {"1.0.0"}}).want(t, http.StatusForbidden, "role")
	equal(t, "installs", len(collect(rival.g.Installs(t.Context()))), 0)
}

func TestTheConsolePagesWhatIsLongAndDownloadsItWhole(t *testing.T) {
	flood := strings.Repeat("x", 300<<10) + "\n"
	g, _ := newWorld(t).ready(func(r *hostedRun) (finish wire.Finish) {
		if string(r.offer.Input) == `"flood"` {
			for _, data := range []string{flood, flood, "the end \x1b\n"} {
				r.print(souk.Stdout, data)
			}
			r.send(refusedTool(markup))
		}
		return echo(r)
	})
	v := g.signIn()
	next := func(page answer) string {
		return html.UnescapeString(regexp.MustCompile(`rel="next" href="([^"]+)"`).FindStringSubmatch(page.body)[1])
	}
	form := url.Values{"input": {`"flood"`}, "nonce": {"once"}}
	page := v.send("POST /console/try/dev/echo", form).header.Get("Location")
	equal(t, "the run of a form that is sent twice", v.send("POST /console/try/dev/echo", form).header.Get("Location"), page)
	oldest := g.wait(path.Base(page)).ID

	start := v.send("GET "+page, nil)
	equal(t, "the first page holds the end", strings.Contains(start.body, "the end"), false)
	v.send("GET "+page+next(start), nil).want(t, http.StatusOK, `the end \x1b`)
	output := v.send("GET "+page+"/output", nil)
	equal(t, "the output is exact", output.body == flood+flood+"the end \x1b\n", true)
	equal(t, "how it is sent", output.header.Get("Content-Disposition"), "attachment; filename="+oldest+".log")
	var receipt souk.Receipt
	check(json.Unmarshal([]byte(v.send("GET "+page+"/receipt", nil).body), &receipt))
	equal(t, "the receipt", must(receipt.Verify(must(g.LogHead(t.Context())).Key)).ToolCalls[0].Tool, markup)
	v.send("GET /console/usage.csv?month="+g.wait(oldest).CreatedAt.Format("2006-01"), nil).want(t, http.StatusOK, "dev/echo,1,1,")

	for range 50 {
		g.invoke("echo", nil)
	}
	newest := v.send("GET /console/runs", nil)
	equal(t, "the first page holds the oldest run", strings.Contains(newest.body, oldest), false)
	equal(t, "runs on the second page", strings.Count(v.send("GET "+next(newest), nil).want(t, http.StatusOK, oldest).body, `href="/console/runs/`), 1)
}
