package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/soukhq/souk/cmd/souk/cli/command"
	"github.com/soukhq/souk/cmd/souk/cli/operate"
	"github.com/soukhq/souk/cmd/souk/server"
)

// fakeGateway answers each route with its bodies in turn, the last one repeating.
// It returns a function that gives the last request body of a route.
func fakeGateway(t *testing.T, routes map[string][]string) func(route string) string {
	t.Helper()
	var mu sync.Mutex
	received := map[string]string{}
	gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		route := r.Method + " " + r.URL.Path
		body, _ := io.ReadAll(r.Body)
		received[route] = string(body)
		answers := routes[route]
		if answers == nil {
			http.Error(w, `{"code":"not_found","detail":"there is no such thing"}`, http.StatusNotFound)
			return
		}
		fmt.Fprint(w, answers[0])
		routes[route] = answers[min(1, len(answers)-1):]
	}))
	t.Cleanup(gateway.Close)
	t.Setenv("SOUK_URL", gateway.URL)
	t.Setenv("SOUK_TOKEN", "key")
	return func(route string) string {
		mu.Lock()
		defer mu.Unlock()
		return received[route]
	}
}

type outcome struct {
	exit           int
	stdout, stderr string
}

func execute(t *testing.T, stdin string, args ...string) outcome {
	t.Helper()
	var stdout, stderr strings.Builder
	exit := Main(t.Context(), args, strings.NewReader(stdin), &stdout, &stderr)
	return outcome{exit, stdout.String(), stderr.String()}
}

// field returns a member of the one JSON document that must be on standard output.
func (o outcome) field(t *testing.T, name string) string {
	t.Helper()
	var document map[string]any
	if err := json.Unmarshal([]byte(o.stdout), &document); err != nil {
		t.Fatalf("standard output is not one JSON document: %v: %+v", err, o)
	}
	return fmt.Sprint(document[name])
}

func folderWith(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, body := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(body), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

const (
	invokeRoute   = "POST /v1/listings/-/hello/invoke"
	storedReport  = "../../../bench/internal/report/testdata/formats/report-1"
	smallManifest = "name: hello\nversion: 1.0.0\nruntime: python\nentrypoint: agent.py\n"
)

func TestInvokeReadsInputFromAnywhere(t *testing.T) {
	received := fakeGateway(t, map[string][]string{invokeRoute: {`{"run":"r1","status":"succeeded","result":{"n":1}}`}})
	dir := folderWith(t, map[string]string{"in.json": "\xff\xfe[\x001\x00]\x00\r\x00\n\x00"})
	for _, flag := range []string{"[1]", "-", "@" + dir + "/in.json"} {
		got := execute(t, "\ufeff[1]\r\n", "invoke", "hello", "--input", flag, "--json")
		if got.exit != 0 || got.field(t, "result") != "map[n:1]" || received(invokeRoute) != `{"input":[1]}` {
			t.Errorf("%s: got %+v after sending %s", flag, got, received(invokeRoute))
		}
	}
}

func TestAFailedRunIsPrintedAndExitsNonZero(t *testing.T) {
	fakeGateway(t, map[string][]string{invokeRoute: {`{"run":"r1","status":"failed","exit_code":1,"stdout":"\u001b[2J\u009b","error":"ValueError: no"}`}})
	if got := execute(t, "", "invoke", "hello", "--json"); got.exit != 1 || got.field(t, "stdout") != "\x1b[2J\u009b" || strings.ContainsAny(got.stdout, "\x1b\u009b") {
		t.Errorf("got %+v", got)
	}
	if got := execute(t, "", "invoke", "hello"); got.exit != 1 || !strings.Contains(got.stdout, `  | \x1b[2J\u009b`) || !strings.Contains(got.stdout, "ValueError: no") {
		t.Errorf("got %+v", got)
	}
}

func TestADeepResultDoesNotSwell(t *testing.T) {
	deep := strings.Repeat("[", 1000) + strings.Repeat("]", 1000)
	fakeGateway(t, map[string][]string{invokeRoute: {`{"status":"succeeded","result":["\"]]",` + deep + `]}`}})
	if got := execute(t, "", "invoke", "hello"); !strings.Contains(got.stdout, deep) {
		t.Errorf("got %d bytes: %.100s", len(got.stdout), got.stdout)
	}
}

func TestErrorsAreOneDocumentAndSayWhatToDo(t *testing.T) {
	fakeGateway(t, nil)
	dir := folderWith(t, map[string]string{"souk.yaml": smallManifest + "limits: {memory: 512}", "agent.py": ""})
	for _, c := range []struct {
		args       []string
		exit       int
		code, text string
	}{
		{[]string{"invok"}, 2, "usage", "invoke"},
		{[]string{"invoke"}, 2, "usage", "LISTING is missing"},
		{[]string{"invoke", "hello", "--inptu", "1"}, 2, "usage", "unknown flag"},
		{[]string{"invoke", "hello", "--input", "{\n a: 1}"}, 2, "usage", "line 2, column 2"},
		{[]string{"invoke", "hello", "--input", dir + "/agent.py"}, 2, "usage", "write --input @"},
		{[]string{"invoke", "hello", "--input", "-"}, 2, "usage", "standard input is empty"},
		{[]string{"invoke", "hello", "--input", "@" + dir + "/none.json"}, 2, "usage", "there is no file"},
		{[]string{"invoke", "hello", "--async", "--out", dir}, 2, "usage", "[async out]"},
		{[]string{"completion"}, 2, "usage", "needs one of: bash"},
		{[]string{"completion", "bsh"}, 2, "usage", "unknown command"},
		{[]string{"help", "invok"}, 2, "usage", "unknown command"},
		{[]string{}, 2, "usage", "needs a command"},
		{[]string{"bench", "--gateway", "--suite", "begin"}, 2, "usage", "there is no suite"},
		{[]string{"bench", "--gateway", "--resume"}, 2, "usage", "needs --out"},
		{[]string{"bench", "--gateway", "--trace-share", "0"}, 2, "usage", "--trace-share must be positive"},
		{[]string{"bench", "plan", storedReport, "--rate", "1"}, 2, "usage", "--latency"},
		{[]string{"bench", "plan", storedReport, "--percentile", "0"}, 2, "usage", "--percentile must be positive"},
		{[]string{"key", "create", "--account", ""}, 2, "usage", "--account is empty"},
		{[]string{"key", "create", "--role", ""}, 2, "usage", "--role is empty"},
		{[]string{"audit", "verify", "--since", ""}, 2, "usage", "--since is empty"},
		{[]string{"audit", "verify", "receipt.json", "--key", ""}, 2, "usage", "--key is empty"},
		{[]string{"bench", "--gateway", "--expect", ""}, 2, "usage", "--expect is empty"},
		{[]string{"gateway", "--config", ""}, 2, "usage", "--config is empty"},
		{[]string{"invoke", "hello"}, 1, "not_found", "souk listings"},
		{[]string{"secret"}, 2, "usage", "delete, list, set"},
		{[]string{"secret", "sett"}, 2, "usage", "unknown command"},
		{[]string{"secret", "set", "a:read"}, 2, "usage", "nothing was stored"},
		{[]string{"secret", "delete", "a:read"}, 1, "not_found", "souk secret list"},
		{[]string{"deploy", dir}, 1, "invalid_bundle", "souk.yaml:5:18: limits.memory has no unit"},
	} {
		got := execute(t, "", append(c.args, "--json")...)
		if got.exit != c.exit || got.field(t, "code") != c.code || !strings.Contains(got.stderr, c.text) {
			t.Errorf("%q: got %+v", c.args, got)
		}
	}
	noGateway(t)
	if got := execute(t, "", "runs"); got.exit != 1 || got.stdout != "" || !strings.Contains(got.stderr, "souk up") {
		t.Errorf("with no gateway: got %+v", got)
	}
}

func TestWhatCobraPrintsIsOneDocumentToo(t *testing.T) {
	if got := execute(t, "", "--version", "--json"); got.exit != 0 || got.field(t, "version") != currentVersion().Version {
		t.Errorf("got %+v", got)
	}
	if got := execute(t, "", "completion", "bash", "--json"); got.exit != 0 || got.field(t, "script") != execute(t, "", "completion", "bash").stdout {
		t.Errorf("got %+v", got)
	}
	for _, args := range [][]string{{}, {"--help"}, {"help"}, {"help", "key", "create"}, {"completion", "--help"}} {
		if got := execute(t, "", args...); got.exit != 0 || !strings.Contains(got.stdout, "Usage:") {
			t.Errorf("%q: got %+v", args, got)
		}
	}
}

func TestTheLackOfRootHasItsCode(t *testing.T) {
	if got, exit := explain(t.Context(), operate.BenchCommand(new(command.App)), fmt.Errorf("start: %w", server.ErrNeedsRoot)); got.Code != "needs_root" || exit != 1 {
		t.Errorf("got %+v, %d", got, exit)
	}
}

func TestDeploySaysWhatItLeftOutAndNeverSendsIt(t *testing.T) {
	received := fakeGateway(t, map[string][]string{
		"POST /v1/builds":          {`{"build":"b1","status":"queued"}`},
		"GET /v1/builds/b1/events": {`{"items":[{"seq":1,"step":"install","message":"\u001b]0;title\u0007"}],"done":true}`},
		"GET /v1/builds/b1":        {`{"status":"succeeded","digest":"sha256:d"}`, `{"status":"failed","error":"ImportError"}`},
	})
	dir := folderWith(t, map[string]string{"souk.yaml": smallManifest, "agent.py": "print(1)", ".env": "KEY=canary"})
	got := execute(t, "", "deploy", dir, "--json")
	if got.exit != 0 || got.field(t, "digest") != "sha256:d" || !strings.Contains(got.stderr, "Left out: .env") || !strings.Contains(got.stderr, "100% of") || !strings.Contains(got.stderr, `\x1b]0;title\a`) {
		t.Errorf("got %+v", got)
	}
	if upload := received("POST /v1/builds"); strings.Contains(upload, "canary") || !strings.Contains(upload, "print(1)") {
		t.Errorf("uploaded %q", upload)
	}
	if got := execute(t, "", "deploy", dir, "--json"); got.exit != 1 || got.field(t, "error") != "ImportError" {
		t.Errorf("a failed build: got %+v", got)
	}
}

func TestAnAgentForgesNoAuditRow(t *testing.T) {
	const record = `{"tool_calls":[{"tool":"%[1]s","decision":"deny"}],"egress_denials":[{"host":"%[1]s","fix":"%[1]s"}]}`
	fakeGateway(t, map[string][]string{
		"GET /v1/runs/honest/audit":  {fmt.Sprintf(record, "a")},
		"GET /v1/runs/forging/audit": {fmt.Sprintf(record, `a\nallow\t200\r\u001b[1A`)},
	})
	honest, forging := execute(t, "", "audit", "honest"), execute(t, "", "audit", "forging")
	if strings.Count(forging.stdout, "\n") != strings.Count(honest.stdout, "\n") || strings.Count(forging.stdout, `a\nallow\t200\r\x1b[1A`) != 3 {
		t.Errorf("got\n%s", forging.stdout)
	}
}

func TestLogsInAPipeAreTheExactBytes(t *testing.T) {
	fakeGateway(t, map[string][]string{"GET /v1/runs/r1/logs": {
		`{"items":[{"seq":1,"stream":"stdout","data":"ww=="},{"seq":2,"stream":"stdout","data":"qRs="},{"seq":3,"stream":"stderr","data":"/w=="}],"done":true}`,
	}})
	if got := execute(t, "", "logs", "r1"); got.stdout != "é\x1b\xff" {
		t.Errorf("got %+v", got)
	}
	if got := execute(t, "", "logs", "r1", "--json"); got.field(t, "stdout") != "é\x1b" {
		t.Errorf("got %+v", got)
	}
}

func TestRunsSaysWhenThereAreMore(t *testing.T) {
	fakeGateway(t, map[string][]string{"GET /v1/runs": {`{"items":[{"run":"r2"},{"run":"r1"}]}`, `{"items":null}`}})
	if got := execute(t, "", "runs", "--limit", "1"); !strings.Contains(got.stdout, "r2") || strings.Contains(got.stdout, "r1") || !strings.Contains(got.stderr, "--limit 0") {
		t.Errorf("got %+v", got)
	}
	if got := execute(t, "", "runs", "--json"); got.stdout != "[]\n" {
		t.Errorf("got %+v", got)
	}
}

func TestSecretsAreCleanedAndNeverEchoed(t *testing.T) {
	const route = "PUT /v1/secrets/a:read"
	received := fakeGateway(t, map[string][]string{route: {`{"scope":"a:read"}`}})
	stored := execute(t, "\ufeffcanary\r\n", "secret", "set", "a:read")
	if stored.exit != 0 || received(route) != `{"value":"canary"}` {
		t.Errorf("got %+v after sending %s", stored, received(route))
	}
	misused := execute(t, "", "secret", "set", "a:read", "canary")
	if misused.exit != 2 || strings.Contains(fmt.Sprint(stored, misused), "canary") {
		t.Errorf("got %+v and %+v", stored, misused)
	}
}

func TestConnectWaitsForANewCredential(t *testing.T) {
	const old = `{"scope":"old","kind":"oauth","updated_at":"2026-01-01T00:00:00Z"}`
	fakeGateway(t, map[string][]string{
		"POST /v1/oauth/acme/authorize": {`{"provider":"acme","url":"https://acme.example/consent","expires_at":"2999-01-01T00:00:00Z"}`},
		"GET /v1/secrets":               {`{"items":[` + old + `]}`, `{"items":[` + old + `,{"scope":"new","kind":"oauth","updated_at":"2026-02-01T00:00:00Z"}]}`},
	})
	if got := execute(t, "", "connect", "acme", "--json"); got.field(t, "scopes") != "[new]" || !strings.Contains(got.stderr, "https://acme.example/consent") {
		t.Errorf("got %+v", got)
	}
}
