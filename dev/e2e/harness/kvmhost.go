package harness

import (
	"os"
	"path/filepath"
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
