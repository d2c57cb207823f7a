package python

import (
	"strings"
	"testing"

	"github.com/soukhq/souk/manifests"
)

func TestASelftestOutlastsAThreadThatIsImporting(t *testing.T) {
	got := onHost.Run(t, manifests.Manifest{Entrypoint: handler, Selftest: &manifests.Selftest{}}, files{"agent.py": `
import itertools, sys, threading, types

def keep_importing():
    for n in itertools.count():
        sys.modules[f"late{n}"] = types.ModuleType("late")
        if n == 200_000:
            busy.set()

def handler(input):
    global busy
    busy = threading.Event()
    sys.setswitchinterval(1e-6)
    threading.Thread(target=keep_importing, daemon=True).start()
    busy.wait()
    return 1`})
	if got.Result != "1" || !strings.Contains(got.Errors, "modules that are not in the snapshot") {
		t.Errorf("got %+v", got)
	}
}
