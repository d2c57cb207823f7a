//go:build slow

package e2e

import (
	"cmp"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/dev/testenv/models"
	"github.com/soukhq/souk/internal/reach/broker/ca"
	souk "github.com/soukhq/souk/sdk/go"
)

// upWithKeyedAPIs serves Tavily and a CRM, each of which echoes its key.
func upWithKeyedAPIs(t *testing.T, provider *models.Server) (s *harness.Souk, inside *atomic.Int64) {
	authority, err := ca.Generate()
	if err != nil {
		t.Fatal(err)
	}
	apis := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key := cmp.Or(r.Header.Get("X-Api-Key"), r.Header.Get("Authorization"))
		if key != map[string]string{"api.tavily.com/search": "Bearer tvly-publishers-7a1c", "crm.example.test/contacts": "crm-tenants-93be"}[r.Host+r.URL.Path] {
			http.Error(w, "wrong key", http.StatusUnauthorized)
			return
		}
		fmt.Fprintf(w, `{"results": [{"title": "you sent %s"}]}`, key)
	}))
	apis.TLS = &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) { return authority.Leaf(hello.ServerName) }}
	apis.StartTLS()
	t.Cleanup(apis.Close)
	return upBesideAPrivateHost(t, authority, fmt.Sprintf(`
models:
  anthropic: {url: %q, key_env: MODEL_KEY, prices: {"*": {input: 0, output: 0}}, web_search: {price: 0.01}}
egress:
  hosts: {api.tavily.com: %[2]q, crm.example.test: %[2]q}
builder: {import_timeout: 20m}
`, provider.URL(models.Anthropic), apis.Listener.Addr()), "MODEL_KEY="+provider.Key)
}

// upBesideAPrivateHost starts a server that trusts authority. It counts connections to the private
// address that inside.example.test has, in a hosts file of this server's own.
func upBesideAPrivateHost(t *testing.T, authority *ca.Authority, config string, env ...string) (s *harness.Souk, inside *atomic.Int64) {
	testenv.Root(t)
	const private = "127.77.0.1"
	listener, err := net.Listen("tcp", private+":443")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	inside = new(atomic.Int64)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			inside.Add(1)
			conn.Close()
		}
	}()
	hosts, err := os.ReadFile("/etc/hosts")
	if err != nil {
		t.Fatal(err)
	}
	dir := harness.Files{
		"hosts": string(hosts) + "\n" + private + " inside.example.test\n", "trusted/apis.pem": string(authority.CertificatePEM()),
		"config.yaml": config,
	}.Folder(t)
	data := filepath.Join(harness.Scratch(), t.Name())
	up := exec.Command("unshare", "--mount", "sh", "-c", `mount --bind "$1/hosts" /etc/hosts && exec "$0" up --data "$2" --listen 127.0.0.1:0 --config "$1/config.yaml"`,
		harness.Binary(t), dir, data)
	up.Env = append(append(os.Environ(), env...), "SSL_CERT_DIR="+filepath.Join(dir, "trusted"))
	s = harness.Launch(t, up, data)
	t.Cleanup(func() { s.Stop(t) })
	return s, inside
}

func TestAListingBringsItsOwnAPIs(t *testing.T) {
	s, inside := upWithKeyedAPIs(t, models.Start(t, models.Script{Answer: "Found", Searches: 2, NewFields: []string{"novel"}}))
	dev := party{t, s.Env()}
	dev.say("scopes", "", 0, "web search, with model:anthropic")
	misspelt := harness.Load(t, testdata, "testdata/research")
	misspelt["souk.yaml"] = strings.Replace(misspelt["souk.yaml"], "model:anthropic,", "model:antropic,", 1)
	dev.say("deploy "+misspelt.Folder(t), "", 1, "did you mean model:anthropic?")

	deployVendored(t, s, "testdata/research")
	dev.say("secret set dev/research:crm", "crm-tenants-93be", 0, "only to crm.example.test, inside.example.test")
	dev.say("secret set --publisher dev/research:tavily", "tvly-publishers-7a1c", 0, "only to api.tavily.com")
	dev.say("catalog dev/research", "", 0, "api.tavily.com, with the publisher's key")
	step := func(input, want string) *souk.Audit {
		t.Helper()
		run := harness.Invoke(t, s.Client, "research", json.RawMessage(input))
		if got := harness.Result[string](t, run); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", input, got, want)
		}
		return audit(t, s, run.ID)
	}

	record := step(`{"step": "search"}`, "you sent Bearer REDACTED")
	if calls := record.ToolCalls; len(calls) != 1 || calls[0].Scope != "dev/research:tavily" || calls[0].Path != "/search" || record.Verdict != souk.VerdictClean {
		t.Errorf("the search is on record as %+v", record)
	}
	step(`{"step": "crm.example.test"}`, "you sent REDACTED")
	record = step(`{"step": "inside.example.test"}`, "internal_address")
	if denials := record.EgressDenials; inside.Load() != 0 || len(denials) != 1 || denials[0].Reason != "internal_address" || record.Verdict == souk.VerdictClean {
		t.Errorf("a private address had %d connections, and is on record as %+v", inside.Load(), record)
	}

	record = step(`{"step": "model", "fields": {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}}`, "Found")
	if record.ToolCalls[0].Searches != 2 || record.Usage.ToolCalls != 2 || record.Charge.Models != 20_000 {
		t.Errorf("two searches at 0.01 are on record as %+v", record)
	}

	const novel = `{"step": "model", "fields": {"novel": true}}`
	step(novel, "souk fields allow anthropic novel")
	testenv.Eventually(t, "the field is listed", func() bool { return strings.Contains(s.CLI(t, "fields", "list").Stdout, "novel") })
	dev.say("fields allow anthropic novel", "", 0, "Allowed")
	testenv.Eventually(t, "the host passes it on", func() bool {
		return strings.HasPrefix(harness.Result[string](t, harness.Invoke(t, s.Client, "research", json.RawMessage(novel))), "200")
	})
}

func TestSoukRunCansAListingsOwnConnection(t *testing.T) {
	shared(t) // It checks that this host can run guests.
	dir := harness.Files{
		"souk.yaml": `{name: weather, version: 1.0.0, runtime: python, entrypoint: "agent.py:handler",
			connections: {sky: {hosts: [sky.example.test], key_from: tenant}}}`,
		"agent.py":    "from urllib.request import urlopen\ndef handler(input, ctx): return urlopen('https://sky.example.test/now').read().decode()",
		"canned.yaml": "connections: {sky: {outlook: sunny}}",
	}.Folder(t)
	party{t, nil}.say("run "+dir+" --canned "+filepath.Join(dir, "canned.yaml"), "", 0, "sunny")
}
