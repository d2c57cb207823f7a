package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/soukhq/souk/dev/e2e/harness"
	souk "github.com/soukhq/souk/sdk/go"
)

func TestRunNeedsNoServerAndBuildsOnlyWhatChanged(t *testing.T) {
	shared(t) // It checks that this host can run guests.
	const agent = `
import os, idna

def handler(input, ctx):
    return "%s " + ctx.call_tool("notes.get", {}) + " " + os.environ["TONE"]
`
	files := listing("trial", "1.0.0", `
limits: {memory: 256MiB}
scopes: [notes:read]
settings: {tone: {default: plain, env: TONE}}
selftest: {tools: {notes.get: selftest}}`, fmt.Sprintf(agent, "first"))
	files["requirements.txt"] = "idna==3.22\n"
	folder := files.Folder(t)

	notes := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `"authorized:%t"`, r.Header.Get("Authorization") == "Bearer the-key")
	}))
	defer notes.Close()
	given := harness.Files{
		"canned.yaml": "tools: {notes.get: canned}",
		"config.yaml": fmt.Sprintf("tools: {notes.get: {scope: 'notes:read', url: %s}}", notes.URL),
	}.Folder(t)
	config := "--config=" + filepath.Join(given, "config.yaml")

	env := []string{"SOUK_URL=", "SOUK_TOKEN=", "NOTES_KEY=the-key", "SOUK_CACHE=" + cacheWithoutInit(t)}
	run := func(flags ...string) harness.Output {
		return harness.Command(t, env, "", slices.Concat([]string{"run", folder, "--json"}, flags)...)
	}
	expect := func(want string, wantInstall, wantSnapshot bool, flags ...string) {
		t.Helper()
		output := run(flags...)
		got := harness.Result[string](t, new(document[souk.Run](t, output, 0)))
		if installed, snapshot := strings.Contains(output.Stderr, "+ idna"), strings.Contains(output.Stderr, "snapshot"); got != want || installed != wantInstall || snapshot != wantSnapshot {
			t.Errorf("%v: got %q, want %q; it installed: %t; it took a snapshot: %t\n%s", flags, got, want, installed, snapshot, output.Stderr)
		}
	}
	expect("first selftest plain", true, true)
	expect("first canned warm", false, false, "--canned", filepath.Join(given, "canned.yaml"), "--set", "tone=warm")
	expect("first authorized:true plain", false, false, config, "--secret", "notes:read=NOTES_KEY")
	// The last run's key is gone.
	if output := run(config); output.Code != 1 || !strings.Contains(output.Stderr, "--secret") {
		t.Errorf("without the key: %+v", output)
	}
	if err := os.WriteFile(filepath.Join(folder, "agent.py"), fmt.Appendf(nil, agent, "second"), 0o600); err != nil {
		t.Fatal(err)
	}
	expect("second selftest plain", false, true)
}
