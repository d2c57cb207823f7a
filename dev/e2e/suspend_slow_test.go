//go:build slow

package e2e

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/internal/reach/broker/ca"
)

const nodePayer = `
exports.handler = async () => {
  await fetch("https://api.stripe.com/v1/refunds"); // Under emulation, the first one takes seconds.
  const post = async (url, body) => {
    const headers = { authorization: "Bearer " + process.env.SOUK_RUN_TOKEN };
    return (await (await fetch(url, { method: "POST", headers, body, signal: AbortSignal.timeout(10_000) })).json()).id;
  };
  return (await Promise.all([
    post(process.env.SOUK_BROKER_URL + "/tool/payments.send", '{"to": "fetch"}'),
    post("https://api.stripe.com/v1/refunds", new URLSearchParams({ charge: "ch_fetch" })),
  ])).join(" ");
};
`

func TestUnmodifiedClientsGetTheirReplyAfterAWaitOfMinutes(t *testing.T) {
	var mu sync.Mutex
	effects := map[string]int{}
	authority, err := ca.Generate()
	if err != nil {
		t.Fatal(err)
	}
	vendor := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.URL.Path == "/slow" {
			time.Sleep(15 * time.Second) // Longer than its client's timeout, and than the run takes to be paused.
		}
		for _, id := range []string{"ch_stripe", "ch_retries", "ch_fetch", "httpx", "beside", "fetch"} {
			if strings.Contains(string(body), id) {
				mu.Lock()
				defer mu.Unlock()
				effects[id]++
				w.Header().Set("Content-Type", "application/json")
				_, _ = fmt.Fprintf(w, `{"object": "refund", "id": %q}`, id)
				return
			}
		}
	}))
	vendor.TLS = &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) { return authority.Leaf(hello.ServerName) }}
	vendor.StartTLS()
	defer vendor.Close()
	s := harness.Up(t, fmt.Sprintf(`
tools:
  payments.send: {scope: "stripe:refunds", url: "https://acme.test/send", effect: write}
  reports.slow: {scope: "stripe:refunds", url: "https://acme.test/slow"}
connections: {stripe: {}}
rules: [{when: 'effect == "write"', then: ask}]
egress: {hosts: {acme.test: %[1]q, api.stripe.com: %[1]q}}
builder: {import_timeout: 20m}
invoker: {memory: 4GiB}
telemetry: {listen: "127.0.0.1:0"}
`, vendor.Listener.Addr()), "SSL_CERT_DIR="+harness.Files{"vendors.pem": string(authority.CertificatePEM())}.Folder(t))
	if _, err := s.SetSecret(t.Context(), "stripe:refunds", brokerCanary); err != nil {
		t.Fatal(err)
	}

	deployVendored(t, s, "testdata/payer")
	harness.Deploy(t, s.Client, harness.Files{
		"souk.yaml": `{name: node, version: 1.0.0, runtime: node, entrypoint: "agent.js:handler", scopes: ["stripe:refunds"], limits: {timeout: 2m}}`,
		"agent.js":  nodePayer,
	})

	cases := []struct {
		listing, client, want string
		approvals             int
		id                    string
	}{
		{"python", "stripe", "ch_stripe", 1, ""}, {"python", "retries", "ch_retries", 1, ""},
		{"python", "httpx", "httpx beside", 1, ""}, {"node", "fetch", "fetch ch_fetch", 2, ""},
	}
	for i, c := range cases {
		cases[i].id = startWith(t, s, c.listing, map[string]string{"client": c.client}, 0)
		awaitWaits(t, s, cases[i].id, c.approvals, true)
	}
	awaitIdle(t, s)
	s.Kill(t)
	time.Sleep(2 * time.Minute) // The length of the wait is the subject.
	restartElsewhere(t, s)

	for _, c := range cases {
		for left := c.approvals; left > 0; left-- {
			if _, err := s.ApproveCall(t.Context(), awaitWaits(t, s, c.id, left, true)[0].ID, nil); err != nil {
				t.Fatal(err)
			}
			if left > 1 { // One at a time, with a suspension between them.
				harness.Eventually(t, time.Minute, func() error {
					if attempts := audit(t, s, c.id).Attempts; len(attempts) < 2 || attempts[1].EndedAt.IsZero() {
						return fmt.Errorf("the attempts are %+v", attempts)
					}
					return nil
				})
			}
		}
		ended := wait(t, s, c.id)
		if got := harness.Result[string](t, ended); got != c.want || len(audit(t, s, c.id).Waits) != c.approvals {
			t.Errorf("%s: got %q after the waits %+v", c.client, got, audit(t, s, c.id).Waits)
		}
		t.Logf("%s used %+v", c.client, audit(t, s, c.id).Usage)
	}
	if got := fmt.Sprint(effects); got != "map[beside:1 ch_fetch:1 ch_retries:1 ch_stripe:1 fetch:1 httpx:1]" {
		t.Errorf("the effects are %s", got)
	}
}

func TestARunThatCannotBeStoredGoesOnWaiting(t *testing.T) {
	s := withProbe(t)
	objects := filepath.Join(s.Data, "store", "content")
	if err := os.Rename(objects, objects+".aside"); err != nil && !os.IsNotExist(err) {
		t.Fatal(err)
	}
	if err := os.WriteFile(objects, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = os.Remove(objects), os.Rename(objects+".aside", objects) }()

	before := len(s.Log())
	id := startWith(t, s, "probe", python(`
began = time.monotonic()
ctx.ask(1)
result = time.monotonic() - began
ctx.call_tool("notes.echo", {})`), testenv.Patience(20*time.Second))
	started := time.Now()
	harness.Eventually(t, 3*time.Minute, func() error {
		if !strings.Contains(s.Log()[before:], "cannot store a waiting run's machine") {
			return fmt.Errorf("the host has not tried")
		}
		return nil
	})
	const paused = 15 * time.Second
	time.Sleep(paused) // how long it is paused is the subject
	echoAnswer(t, s, id, awaitWaits(t, s, id, 1, false)[0])
	ended := wait(t, s, id)
	if len(audit(t, s, id).Attempts) != 0 {
		t.Errorf("got %+v", ended)
	}
	if counted, most := harness.Result[float64](t, ended), time.Since(started)-paused; counted > most.Seconds() {
		t.Errorf("the guest's monotonic clock counted %.1f s, and it ran for at most %s", counted, most)
	}
}
