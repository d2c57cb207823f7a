package builder

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/guest/python"
	"github.com/soukhq/souk/internal/run"
)

// Each program in testdata/ordinary must print and end in a guest as it does under the host's own interpreter. One
// listing runs them all, by the name in its input. Those named guest_ need what a host may lack, and check themselves.

func (a agent) expectOrdinary(t *testing.T, folder, interpreter string, skip ...string) {
	programs, err := filepath.Glob("testdata/ordinary/" + folder + "/*.*")
	must(t, err)
	for _, program := range programs {
		name := filepath.Base(program)
		if slices.Contains(skip, name) {
			continue
		}
		t.Run(name, func(t *testing.T) {
			got, want, code := a.call(t, "/app/"+folder+"/"+name), []byte{}, 0
			if !strings.HasPrefix(name, "guest_") {
				plain := exec.CommandContext(t.Context(), testenv.Program(t, interpreter), program)
				plain.Env = []string{"PATH=/usr/bin:/bin", "LANG=C.UTF-8"}
				want, _ = plain.Output() // Its code is compared.
				if code = plain.ProcessState.ExitCode(); code < 0 {
					code = 128 + int(plain.ProcessState.Sys().(syscall.WaitStatus).Signal())
				}
			}
			if got.stdout != string(want) || got.ExitCode == nil || *got.ExitCode != code || (got.Status == run.Succeeded) != (code == 0) {
				t.Errorf("in a guest: %s %s\n%s\n%s\non the host: exit code %d\n%s", got.Status, got.Error, got.stdout, got.stderr, code, want)
			}
			if name == "guest_files.py" && len(got.Artifacts.Files) != 3 {
				t.Errorf("the files that were renamed into /run/out gave %+v", got.Artifacts)
			}
		})
	}
	if !slices.ContainsFunc(programs, func(name string) bool { return strings.Contains(name, "exit_hooks") }) {
		t.Fatalf("the programs are missing: %v", programs)
	}
}

func ordinaryListing(t *testing.T, manifest, file, code string) agent {
	r, files := newRig(t, nil), filesIn(t, "testdata/ordinary")
	files["souk.yaml"], files[file] = manifest, code
	return r.deploy(t, files)
}

const runsAnyPython = `def handler(path):
    global kept
    exec(compile(open(path).read(), path, "exec"), kept := {"__name__": "__main__"})`

// The slow tests run the slow programs too.
func TestAPythonHandlerHasAnOrdinaryMachine(t *testing.T) {
	ordinaryListing(t, manifest, "agent.py", runsAnyPython).expectOrdinary(t, "python", python.Interpreter, "processes.py", "names.py")
}
