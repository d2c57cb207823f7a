package sandbox

import (
	"bytes"
	"embed"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/dev/testenv/testbase"
	"github.com/soukhq/souk/guest/python"
	"github.com/soukhq/souk/internal/image/layer"
	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/internal/machine/vm/hypervisor"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/manifests"
)

const (
	testMemoryMiB = 160
	testDiskMiB   = 64
)

//go:embed testdata/*.py
var agents embed.FS

// rig forks one agent of testdata.
type rig struct {
	host  *Host
	dir   string
	image Image
	// ready has it take ready forks.
	ready bool
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newRig(t testing.TB, entrypoint string) *rig {
	t.Helper()
	base := testbase.Get(t)
	driver, _, err := hypervisor.Choose(hypervisor.Options{})
	if err != nil {
		testenv.Missing(t, "%v", err)
	}
	r := &rig{dir: t.TempDir()}
	files := t.TempDir()
	r.host, err = Open(Config{Dir: r.dir, Driver: driver, Blanks: 1})
	must(t, err)
	t.Cleanup(func() { must(t, r.host.Close()) })

	code := filepath.Join(files, "code")
	must(t, layer.Write(code, layer.FS(guestlink.BundleDir, agents), layer.FS(guestlink.RuntimeDir, python.Runtime)))
	booted, err := r.host.Boot(t.Context(), Blueprint{
		Base: base, MemoryMiB: testMemoryMiB, CPUs: 1, DiskBytes: testDiskMiB << 20, Layers: []string{base.Root, code},
	}, Options{TTL: BootAllowance})
	must(t, err)
	defer booted.Close()
	var output bytes.Buffer
	manifest := &manifests.Manifest{Entrypoint: "testdata/" + entrypoint, RunToken: true}
	if strings.Contains(entrypoint, ":") {
		manifest.Warm = manifests.WarmEntrypoint // The handlers draw at import, to see what forks then share.
	}
	must(t, booted.Warm(t.Context(), manifest, nil, guestlink.Output{Stdout: &output, Stderr: os.Stderr}))
	if output.Len() > 0 {
		t.Errorf("the agent's body ran before the snapshot, and printed %q", &output)
	}
	r.image, err = booted.Snapshot(t.Context(), files)
	must(t, err)
	return r
}

func (r *rig) fork(t testing.TB) *Sandbox {
	t.Helper()
	if r.ready {
		return wake(t, r.prepare(t))
	}
	fork, err := r.host.Fork(t.Context(), r.image, Options{TTL: BootAllowance, Identity: run.Identity{ID: "run-1"}})
	must(t, err)
	t.Cleanup(func() { must(t, fork.Close()) })
	return fork
}

func task(code string) guestlink.Task {
	input, _ := json.Marshal(code)
	return guestlink.Task{
		Identity: run.Identity{ID: "run-1", Tenant: "acme"}, Input: input, Seed: guestlink.NewSeed(), Env: TokenEnv("real-token"),
		Deadline: time.Now().Add(testenv.Patience(3 * time.Minute)),
	}
}

type ran struct {
	Outcome
	stdout, stderr string
}

func (r *rig) run(t testing.TB, code string) ran {
	t.Helper()
	fork := r.fork(t)
	defer fork.Close()
	var stdout, stderr bytes.Buffer
	work := task(code)
	work.Output = guestlink.Output{Stdout: &stdout, Stderr: &stderr}
	outcome := fork.Run(t.Context(), work)
	return ran{outcome, stdout.String(), stderr.String()}
}

func (r ran) decode(t testing.TB, into any) {
	t.Helper()
	if r.Status != run.Succeeded {
		t.Fatalf("%s: %s\n%s", r.Status, r.Error, r.stderr)
	}
	must(t, json.Unmarshal(r.Result, into))
}

// ending is one way for an agent to end, and what the host must make of it.
type ending struct {
	name, code string
	status     run.Status
	result     string
	cause      string // a part of the error
	abnormal   bool
}

func (r *rig) checkEndings(t *testing.T, endings []ending) {
	for _, want := range endings {
		t.Run(want.name, func(t *testing.T) {
			got := r.run(t, want.code)
			if got.Status != want.status || string(got.Result) != want.result || !strings.Contains(got.Error, want.cause) || got.Abnormal != want.abnormal {
				t.Errorf("got %s, result %.200s, error %q, abnormal %t\nwant %+v\n%s", got.Status, got.Result, got.Error, got.Abnormal, want, got.stderr)
			}
		})
	}
}
