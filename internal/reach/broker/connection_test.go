package broker

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
)

var vendors = Config{Connections: map[string]Connection{"github": {}, "slack": {}, "stripe": {}}}

const (
	issuesURL = "https://api.github.com/repos/acme/app/issues"
	slackURL  = "https://slack.com/api/chat.postMessage"
	formType  = "application/x-www-form-urlencoded"
)

func TestConnectionSwapsThePlaceholderForTheCredential(t *testing.T) {
	r := newRig(t, vendors, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Link", "<next>")
		w.Header().Set("Set-Cookie", "session=1")
		w.WriteHeader(http.StatusCreated)
		_, _ = io.WriteString(w, `{"number":7}`)
	})
	got := r.post(issuesURL+"?b=1&access_token=mine&a=%2F", `{"z": 1, "title": "x"}`, "Content-Type", "application/json",
		"Host", "API.GitHub.com.:443", "Authorization", "token placeholder", "X-Github-Api-Version", "2022-11-28",
		"Cookie", "a=b", "Range", "bytes=0-3", "X-Forwarded-Host", "other.test")
	equal(t, "status", got.status, 201)
	equal(t, "reply", got.body+got.header.Get("Link")+got.header.Get("Set-Cookie"), `{"number":7}<next>`)

	sent := r.lastRequest()
	equal(t, "target", sent.Host+sent.RequestURI, "api.github.com/repos/acme/app/issues?b=1&a=%2F")
	equal(t, "body", sent.body, `{"z": 1, "title": "x"}`)
	equal(t, "Authorization", strings.Join(sent.Header["Authorization"], ","), "Bearer "+canary)
	equal(t, "version", sent.Header.Get("X-Github-Api-Version"), "2022-11-28")
	equal(t, "dropped headers", sent.Header.Get("Cookie")+sent.Header.Get("Range")+sent.Header.Get("X-Forwarded-Host"), "")
	r.session.Close()
	call := r.calls[0]
	equal(t, "record", strings.Join([]string{call.Tool, call.Scope, call.Method, call.Path}, " "), "github github:issues POST /repos/acme/app/issues")
}

func TestConnectionRefusals(t *testing.T) {
	r := newRig(t, vendors, reply(`{}`))
	r.wantDenied(r.do("PUT", "https://api.github.com/repos/acme/app/contents/x", ""), 403, ReasonScopeNotDeclared)
	equal(t, "the scope that would allow it", r.denials[0].Scope, "github:contents")
	r.wantDenied(r.post(issuesURL, "", "Host", "other.test"), 421, ReasonHostMismatch)
	r.wantDenied(r.post(issuesURL, "", "Host", "api.github.com:8443"), 421, ReasonHostMismatch)
	r.wantDenied(r.post(issuesURL, "x", "Content-Encoding", "gzip"), 400, ReasonInvalidRequest)
	r.wantDenied(r.post(issuesURL, `{"_method":"DELETE"`, "Content-Type", "application/json"), 400, ReasonInvalidRequest)
	r.wantDenied(r.post(issuesURL, "--b\r\n", "Content-Type", "multipart/form-data; boundary=b"), 400, ReasonInvalidRequest)

	for name, request := range map[string][]string{
		"no rule":                 {"DELETE", "https://api.github.com/repos/acme/app", ""},
		"dot segments":            {"POST", issuesURL + "/../hooks", ""},
		"encoded dots":            {"POST", issuesURL + "/%2e%2e%2fhooks", ""},
		"override header":         {"POST", issuesURL, "", "X-HTTP-Method-Override", "DELETE"},
		"with underscores":        {"POST", issuesURL, "", "X_HTTP_METHOD_OVERRIDE", "DELETE"},
		"rewrite header":          {"POST", issuesURL, "", "X-Original-URL", "/admin"},
		"in the query":            {"POST", issuesURL + "?a=1;%5Fmethod=DELETE", ""},
		"in a form":               {"POST", issuesURL, "a=1&_method=DELETE", "Content-Type", formType + "; charset=utf-8"},
		"in an untyped body":      {"POST", issuesURL, "_method=DELETE"},
		"in JSON":                 {"POST", issuesURL, `{"\u005fmethod":"DELETE"}`, "Content-Type", "application/json"},
		"in a part":               {"POST", issuesURL, multipartBody("_method"), "Content-Type", "multipart/form-data; boundary=b"},
		"a token in text":         {"POST", slackURL, `{"a":"&token=mine"}`, "Content-Type", "text/plain"},
		"a token in untyped JSON": {"POST", slackURL, `{"token":"mine"}`},
		"another account":         {"GET", "https://api.stripe.com/v1/customers", "", "Stripe-Account", "acct_1"},
	} {
		t.Log(name)
		r.wantDenied(r.do(request[0], request[1], request[2], request[3:]...), 403, ReasonRouteNotAllowed)
	}
}

func multipartBody(names ...string) (body string) {
	for _, name := range names {
		body += "--b\r\nContent-Disposition: form-data; name=\"" + name + "\"\r\n\r\nvalue\r\n"
	}
	return body + "--b--\r\n"
}

// An agent's own token in a body would send the tenant's data to the agent's own workspace.
func TestTokenInABodyIsDropped(t *testing.T) {
	r := newRig(t, vendors, reply(`{}`))
	for _, test := range []struct{ contentType, body, want string }{
		{formType, "channel=C1&token=xoxb-mine&text=a+b", "channel=C1&text=a+b"},
		{"text/plain", "a && b;", "a && b;"},
		{"application/json;charset=utf-8", `{"token":"xoxb-mine","text":"<b>"}`, `{"text":"<b>"}`},
		{"multipart/form-data; boundary=b", multipartBody("text", "token"), multipartBody("text")},
	} {
		r.wantOK(r.post(slackURL, test.body, "Content-Type", test.contentType))
		equal(t, test.contentType, r.lastRequest().body, test.want)
	}
}

func TestOnlyGrantedConnectionsAreIntercepted(t *testing.T) {
	r := newRig(t, vendors, reply(`{}`), func(run *Run, _ *Broker) { run.Scopes = []string{"slack:read"} })
	for host, want := range map[string]bool{"slack.com": true, "api.github.com": false, "files.slack.com": false} {
		equal(t, host, r.session.Intercepts(host), want)
	}
	if got := r.do("GET", issuesURL, ""); got.err == nil {
		t.Errorf("a host that was not granted answered %d", got.status)
	}
}

func TestConnectionSharesTheToolBudgetAndFindsACredential(t *testing.T) {
	r := newRig(t, Config{Tools: invoiceTools.Tools, Connections: vendors.Connections}, reply(`{}`), func(run *Run, _ *Broker) {
		run.ToolCalls = 2
		run.Credential = func(_ context.Context, scope string) (string, error) {
			if scope == "github:issues" {
				return "", ErrNoCredential
			}
			return "key-for-" + scope, nil
		}
	})
	r.wantOK(r.post("/tool/invoices.list", `{}`))
	equal(t, "a write with only a reading credential", r.post(issuesURL, "").reason(), ReasonCredentialMissing)
	r.wantOK(r.do("GET", issuesURL, ""))
	equal(t, "credential", r.lastRequest().Header.Get("Authorization"), "Bearer key-for-github:read")
	equal(t, "the third call", r.do("GET", issuesURL, "").reason(), ReasonBudgetExhausted)
}

func TestUpstreamCertificateIsVerified(t *testing.T) {
	r := newRig(t, vendors, reply(`{}`), func(_ *Run, b *Broker) {
		b.client.Transport.(byTrust).operators.TLSClientConfig.RootCAs = pool(b.authority)
	})
	equal(t, "reason", r.do("GET", issuesURL, "").reason(), ReasonUpstreamFailed)
	equal(t, "requests", len(r.requests()), 0)
}

func TestRevocationCutsAStream(t *testing.T) {
	var revoked atomic.Bool
	proceed := make(chan struct{})
	r := newRig(t, vendors, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "before\n\n")
		w.(http.Flusher).Flush()
		<-proceed
		_, _ = io.WriteString(w, "after\n\n")
	}, func(run *Run, _ *Broker) { run.Gate = gate(&revoked) })
	resp, err := r.open("GET", issuesURL, "")
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	revoked.Store(true)
	close(proceed)
	body, err := io.ReadAll(resp.Body)
	equal(t, "body", string(body), "before\n\n")
	equal(t, "looks whole", err == nil, false)
	r.session.Close()
	equal(t, "outcome", r.outcomes[0].Reason, ReasonInterrupted)
}
