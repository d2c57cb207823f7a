package builder

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/internal/machine/sandbox"
	"github.com/soukhq/souk/internal/reach/broker"
	"github.com/soukhq/souk/internal/reach/egress"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// filesIn reads the files of a folder, for rig.job.
func filesIn(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(filepath.Join(dir, name))
		files[name] = string(content)
		return err
	}))
	return files
}

// agent is a built listing, to be called with an input.
type agent struct {
	rig   *rig
	built wire.BuildResult
	// settings are each run's, by their variables.
	settings map[string]string
}

func (r *rig) deploy(t *testing.T, files map[string]string) agent {
	t.Helper()
	built := r.build(t, r.job(t, files))
	if built.Error != "" {
		t.Fatal(built.Error)
	}
	return agent{rig: r, built: built}
}

type call struct {
	sandbox.Outcome
	stdout, stderr string
	events         []string
}

// call runs a fork, whose broker has one tool, and one overdue invoice.
func (a agent) call(t *testing.T, input any) call {
	t.Helper()
	config := a.rig.config
	handle, err := config.Images.Open(t.Context(), a.built.SnapshotDigest)
	must(t, err)
	defer handle.Close()
	fork, err := config.Sandboxes.Fork(t.Context(), sandbox.ImageOf(handle), sandbox.Options{TTL: sandbox.BootAllowance})
	must(t, err)
	defer fork.Close()
	canned, err := broker.NewCannedSession(config.Broker, nil, broker.Canned{
		Scopes: []string{"invoices:read"}, ToolCalls: 1, Tools: map[string]json.RawMessage{"invoices.list": []byte(`{"invoices": [{"id": "inv-7"}]}`)},
	})
	must(t, err)
	defer canned.Close()
	defer fork.Network().Serve(egress.Policy{Broker: canned}).Close()

	var stdout, stderr bytes.Buffer
	task := guestlink.Task{
		Identity: run.Identity{ID: "run-1", Tenant: "acme"}, Seed: guestlink.NewSeed(), Env: sandbox.TokenEnv("real-token"),
		Deadline: time.Now().Add(testenv.Patience(3 * time.Minute)), Output: guestlink.Output{Stdout: &stdout, Stderr: &stderr},
	}
	maps.Copy(task.Env, a.settings)
	task.Input, err = json.Marshal(input)
	must(t, err)
	var events []string
	task.Emit = func(event json.RawMessage) { events = append(events, strings.ReplaceAll(string(event), " ", "")) }
	outcome := fork.Run(t.Context(), task)
	return call{outcome, stdout.String(), stderr.String(), events}
}

func (c call) values(t *testing.T) (values map[string]any) {
	t.Helper()
	if c.Status != run.Succeeded {
		t.Fatalf("%s: %s\n%s", c.Status, c.Error, c.stderr)
	}
	must(t, json.Unmarshal(c.Result, &values))
	return values
}

// expectUnique checks that two forks agree on the key "loaded" if the agent is warm, and on nothing else.
func (a agent) expectUnique(t *testing.T, input any, warm bool) {
	t.Helper()
	first, second := a.call(t, input).values(t), a.call(t, input).values(t)
	if len(first) < 2 || first["loaded"] == nil {
		t.Fatalf("the agent drew too little: %v", first)
	}
	for source, value := range first {
		if shared := reflect.DeepEqual(value, second[source]); shared != (warm && source == "loaded") {
			t.Errorf("%s: two runs gave %v and %v", source, value, second[source])
		}
	}
}
