//go:build slow

// Package frameworks takes a project in the shape of each framework's quick start through souk init and a deploy,
// and talks to it.
package frameworks

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/manifests"
	souk "github.com/soukhq/souk/sdk/go"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestFrameworks(t *testing.T) {
	server, urls := providers(t)
	config := "models:\n"
	for api, url := range urls {
		config += fmt.Sprintf("  %s: {url: %q}\n", api, url)
	}
	s := up(t, config+"builder: {import_timeout: 20m}\ninvoker: {memory: 8GiB}\n")
	for api := range urls {
		if _, err := s.SetSecret(t.Context(), "model:"+api, server.Key); err != nil {
			t.Fatal(err)
		}
	}
	for _, r := range matrix {
		t.Run(r.name, func(t *testing.T) {
			deploy := exec.CommandContext(t.Context(), harness.Binary(t), "deploy", r.initialize(t))
			deploy.Env = append(os.Environ(), s.Env()...)
			built := harness.Run(t, deploy)
			if t.Log(built.Stderr); built.Code != 0 || strings.Contains(built.Stderr, "a self-test reaches no host") {
				t.Fatal("the build failed, or its self-test tried to reach a host")
			}
			r.check(t, server, func(t *testing.T, session string, input object) outcome {
				return invoke(t, s, r.name, session, input)
			})
		})
	}
}

// up keeps its data in $SOUK_MATRIX_DATA, if that is set, so that the next time nothing is installed again.
func up(t *testing.T, config string) *harness.Souk {
	testenv.Root(t)
	data := cmp.Or(os.Getenv("SOUK_MATRIX_DATA"), filepath.Join(harness.Scratch(), "data"))
	file := filepath.Join(harness.Files{"config.yaml": config}.Folder(t), "config.yaml")
	s := harness.Launch(t, exec.Command(harness.Binary(t), "up", "--data", data, "--listen", "127.0.0.1:0", "--config", file), data)
	t.Cleanup(func() { s.Stop(t) })
	return s
}

// initialize returns a copy of the project, as souk init leaves it but for the switch of provider.
func (r row) initialize(t *testing.T) string {
	dir := harness.Load(t, os.DirFS("."), "testdata/"+r.name).Folder(t)
	if got := harness.Command(t, nil, "", "init", dir, "--name", r.name); got.Code != 0 {
		t.Fatal(got.Stderr)
	}
	file := filepath.Join(dir, manifests.FileName)
	written, err := os.ReadFile(file)
	scope := "scopes: [model:" + r.providers[0]
	if err != nil || !strings.Contains(string(written), scope+"]") {
		t.Fatalf("want %s]: %v\n%s", scope, err, written)
	}
	changes := []string{"version: 0.1.0", fmt.Sprint("version: 0.1.", time.Now().Unix())} // The data folder may be an earlier test's.
	if len(r.providers) > 1 {
		changes = append(changes, scope, scope+", model:"+r.providers[1], "entrypoint: souk_adapter", "entrypoint: tests/matrix")
	}
	if err := os.WriteFile(file, []byte(strings.NewReplacer(changes...).Replace(string(written))), 0o600); err != nil {
		t.Fatal(err)
	}
	return dir
}

// invoke also checks that the run is clean, and that nothing of it was refused.
func invoke(t *testing.T, s *harness.Souk, listing, session string, input object) (got outcome) {
	t.Helper()
	for event, err := range s.Stream(harness.LongContext(t), listing, input, &souk.InvokeOptions{Session: session}) {
		var text string
		switch {
		case err != nil:
			t.Fatal(err)
		case event.Run == nil && json.Unmarshal(event.Data, &text) == nil:
			got.Emitted = append(got.Emitted, text)
		case event.Run != nil:
			if got.Result = event.Run.Result; event.Run.Status != souk.StatusSucceeded {
				got.Error = event.Run.Error + "\n" + event.Run.Stderr
			}
			record, err := s.Audit(t.Context(), event.RunID)
			if err != nil {
				t.Fatal(err)
			}
			denied := slices.ContainsFunc(record.ToolCalls, func(call souk.ToolCall) bool { return call.Decision != souk.DecisionAllow })
			if record.Verdict != souk.VerdictClean || len(record.EgressDenials) > 0 || denied {
				t.Errorf("the run is %s, with the calls %+v and the denials %+v\n%s", record.Verdict, record.ToolCalls, record.EgressDenials, got.Error)
			}
		}
	}
	return got
}
