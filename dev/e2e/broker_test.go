package e2e

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/internal/reach/broker/ca"
	"github.com/soukhq/souk/internal/reach/broker/inference"
	souk "github.com/soukhq/souk/sdk/go"
)

const (
	brokerCanary = "canary-5c1f0e7a9b3d4e6f8a2c7d1b"
	// scrubbedEcho is what the guest gets where an upstream echoed the canary. Finding it shows that a
	// search looks where the canary would be.
	scrubbedEcho = "you sent REDACTED"

	echoedInvoices = `{"echo":"` + scrubbedEcho + `","request":{"account_id":"dev"}}`
)

// vendorAPIs answers as the operator's API, two model providers, GitHub, Slack and Stripe. It demands
// the canary, and echoes it in every reply.
type vendorAPIs struct {
	searched atomic.Bool
}

func (v *vendorAPIs) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	key := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ") + r.Header.Get("X-Api-Key")
	if key != brokerCanary {
		http.Error(w, "wrong key "+key, http.StatusUnauthorized)
		return
	}
	echo := "you sent " + key
	body, _ := io.ReadAll(r.Body)
	w.Header().Set("X-Request-Id", echo)
	w.Header().Set("Content-Type", "application/json")
	if route := inference.Find(r.URL.Path); route != nil {
		request, err := route.Parse(body)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		answer, contentType, _ := request.Answer(fmt.Appendf(nil, "%q", echo))
		w.Header().Set("Content-Type", contentType)
		_, _ = w.Write(answer)
		return
	}
	if r.URL.Path == "/orgs/acme/repos" {
		w.Header().Set("Link", `<https://api.github.com/organizations/9/repos?page=2>; rel="next"`)
	}
	type object = map[string]any
	reply, known := map[string]any{
		"POST acme.test/invoices":                  object{"echo": echo, "request": json.RawMessage(body)},
		"POST acme.test/searched":                  object{"searched": v.searched.Load()},
		"GET api.github.com/repos/acme/app":        object{"description": echo, "url": "https://api.github.com/repos/acme/app"},
		"POST slack.com/api/chat.postMessage":      object{"ok": true, "echo": echo},
		"GET api.stripe.com/v1/customers/cus_1":    object{"object": "customer", "name": echo},
		"GET api.github.com/orgs/acme":             object{"url": "https://api.github.com/orgs/acme"},
		"GET api.github.com/orgs/acme/repos":       []object{{"name": "app", "temp_clone_token": "minted"}},
		"GET api.github.com/organizations/9/repos": []object{{"name": "site", "temp_clone_token": ""}},
	}[r.Method+" "+r.Host+r.URL.Path]
	if !known {
		http.NotFound(w, r)
		return
	}
	_ = json.NewEncoder(w).Encode(reply)
}

// upWithVendors starts a server whose every upstream name leads to apis.
func upWithVendors(t *testing.T, apis http.Handler) *harness.Souk {
	t.Helper()
	authority, err := ca.Generate()
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewUnstartedServer(apis)
	server.TLS = &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) { return authority.Leaf(hello.ServerName) }}
	server.StartTLS()
	t.Cleanup(server.Close)
	// A folder of authorities adds to the host's bundle, which the build still needs.
	trusted := harness.Files{"vendors.pem": string(authority.CertificatePEM())}.Folder(t)

	return harness.Up(t, fmt.Sprintf(`
tools:
  invoices.list: {scope: "invoices:read", url: "https://acme.test/invoices"}
  test.searched: {scope: "invoices:read", url: "https://acme.test/searched"}
  payments.send: {scope: "payments:write", url: "https://acme.test/payments"}
connections: {github: {}, slack: {}, stripe: {}}
models:
  openai: {url: "https://acme.test/openai/v1", key_env: OPERATORS_MODEL_KEY}
  anthropic: {url: "https://acme.test/anthropic"}
egress:
  hosts: {acme.test: %[1]q, api.github.com: %[1]q, slack.com: %[1]q, www.slack.com: %[1]q, api.stripe.com: %[1]q}
builder: {import_timeout: 20m}
`, server.Listener.Addr()), "SSL_CERT_DIR="+trusted, "OPERATORS_MODEL_KEY="+brokerCanary)
}

func TestNoGuestRecordOrFileSeesTheCredential(t *testing.T) {
	const echo = `"` + scrubbedEcho + `"`
	record := runWithCanary(t, func(s *harness.Souk) { harness.Deploy(t, s.Client, harness.Load(t, testdata, "testdata/plain")) },
		[][2]string{{"tool", echoedInvoices}, {"openai", echo}, {"anthropic", echo}, {"github", echo}})
	wantVendorCalls(t, record,
		"allow 200 invoices.list",
		"allow 200 openai POST /openai/v1/chat/completions",
		"allow 200 anthropic POST /anthropic/v1/messages",
		"allow 200 github GET /repos/acme/app",
	)
}

// runWithCanary runs steps of the listing "clients", each given with its result, and searches everywhere for the credential.
func runWithCanary(t *testing.T, deploy func(*harness.Souk), steps [][2]string) *souk.Audit {
	apis := &vendorAPIs{}
	s := upWithVendors(t, apis)
	for _, scope := range []string{"invoices:read", "model:anthropic", "github:read", "slack:write", "stripe:read"} {
		if _, err := s.SetSecret(t.Context(), scope, brokerCanary); err != nil {
			t.Fatal(err)
		}
	}
	deploy(s)

	steps = append(steps, [2]string{"linger", "true"})
	var names []string
	for _, step := range steps {
		names = append(names, step[0])
	}
	run, err := s.Client.Start(harness.Context(t), "clients", map[string]any{"steps": names}, &souk.InvokeOptions{Vouch: []string{"C1"}})
	if err != nil {
		t.Fatal(err)
	}
	awaitOutput(t, s, run.ID, "lingering")
	searchLiveGuest(t, s)
	apis.searched.Store(true)

	run = wait(t, s, run.ID)
	results := harness.Result[map[string]json.RawMessage](t, run)
	for _, step := range steps {
		var got bytes.Buffer
		if err := json.Compact(&got, results[step[0]]); err != nil || got.String() != step[1] {
			t.Errorf("%s returned %s, want %s", step[0], &got, step[1])
		}
	}
	record := audit(t, s, run.ID)

	answers, _ := json.Marshal([]any{run, record, s.CLI(t, "logs", run.ID), s.CLI(t, "secret", "list", "--json")})
	s.Stop(t)
	if reveals(answers, brokerCanary) || reveals([]byte(s.Log()), brokerCanary) {
		t.Errorf("the canary is in the API's answers or the server's log: %s", answers)
	}
	if searchFolder(t, s.Data) {
		t.Error("the run's result lies in the clear in the data folder")
	}
	if err := os.WriteFile(filepath.Join(s.Data, "store", "planted"), run.Result, 0o600); err != nil || !searchFolder(t, s.Data) {
		t.Errorf("the search of the data folder did not find a copy of the result: %v", err)
	}
	return record
}

func wantVendorCalls(t *testing.T, record *souk.Audit, calls ...string) {
	t.Helper()
	var rows []string
	for _, call := range record.ToolCalls {
		rows = append(rows, strings.Join(strings.Fields(fmt.Sprintln(call.Decision, call.Status, call.Tool, call.Method, call.Path, call.Reason)), " "))
	}
	for _, want := range calls {
		if !slices.Contains(rows, want) {
			t.Errorf("the record lacks %q:\n%s", want, strings.Join(rows, "\n"))
		}
	}
	if record.Usage.ModelTokens == 0 || len(record.EgressDenials) > 0 {
		t.Errorf("the record has %d model tokens and the denials %v", record.Usage.ModelTokens, record.EgressDenials)
	}
}

// searchLiveGuest looks through the memory of the run's hypervisor, the disks that it can write, and
// the data folder, which has the run's spool.
func searchLiveGuest(t *testing.T, s *harness.Souk) {
	t.Helper()
	var hypervisors []process
	harness.Eventually(t, 30*time.Second, func() error {
		if hypervisors = holders(t, s); len(hypervisors) != 1 {
			return fmt.Errorf("%d hypervisors are live", len(hypervisors))
		}
		return nil
	})
	p := hypervisors[0]
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", p.pid))
	if err != nil {
		t.Fatal(err)
	}
	defer memory.Close()
	inMemory, onDisk := false, false
	for line := range strings.Lines(p.read("maps")) {
		var from, to int64
		var mode string
		if _, err := fmt.Sscanf(line, "%x-%x %s", &from, &to, &mode); err == nil && strings.HasPrefix(mode, "rw") {
			inMemory = search(t, "the hypervisor's memory", io.NewSectionReader(memory, from, to-from)) || inMemory
		}
	}
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", p.pid))
	for _, path := range descriptors {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			onDisk = searchFile(t, path) || onDisk
		}
	}
	if !inMemory || !onDisk {
		t.Errorf("the search missed what the guest received: found in memory %v, on disk %v", inMemory, onDisk)
	}
	searchFolder(t, s.Data)
}

func searchFolder(t *testing.T, folder string) (echoed bool) {
	t.Helper()
	// Files come and go under a live server, so errors are passed over. Callers check that the echo was found.
	_ = filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			echoed = searchFile(t, path) || echoed
		}
		return nil
	})
	return echoed
}

func searchFile(t *testing.T, path string) (echoed bool) {
	t.Helper()
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	return search(t, path, file)
}

// search fails the test if it finds the canary, and reports whether it found the scrubbed echo.
func search(t *testing.T, where string, from io.ReaderAt) (echoed bool) {
	t.Helper()
	const overlap = 256
	window := make([]byte, 256<<10)
	for at := int64(0); ; at += int64(len(window) - overlap) {
		n, err := from.ReadAt(window, at)
		if reveals(window[:n], brokerCanary) {
			t.Errorf("the canary is in %s, near byte %d", where, at)
		}
		echoed = echoed || bytes.Contains(window[:n], []byte(scrubbedEcho))
		if err != nil {
			return echoed
		}
	}
}
