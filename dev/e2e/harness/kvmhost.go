package harness

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/soukhq/souk/dev/testenv"
)

// seedStore spares a server in the emulated KVM host the minutes that compressing the shared layers would take it.
func seedStore(t testing.TB, data string) {
	t.Helper()
	if dir := testenv.KVMHostDir(); dir != "" {
		if err := os.CopyFS(filepath.Join(data, "store"), os.DirFS(filepath.Join(dir, "store"))); err != nil {
			t.Fatal(err)
		}
	}
}

var requirement = regexp.MustCompile(`(?m)^[\w.-]+`)

// requirePackages skips a test in the emulated KVM host if the files need a package that its index lacks.
func (f Files) requirePackages(t testing.TB) {
	t.Helper()
	if strings.Contains(f["package.json"]+f["pyproject.toml"], "dependencies") {
		testenv.Online(t)
	}
	for _, name := range requirement.FindAllString(f["requirements.txt"], -1) {
		if _, err := os.Stat(filepath.Join(testenv.KVMHostDir(), "index", name)); err != nil {
			testenv.Online(t)
		}
	}
}
