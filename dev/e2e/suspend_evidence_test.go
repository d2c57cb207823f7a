package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/e2e/harness"
	souk "github.com/soukhq/souk/sdk/go"
)

func TestASuspiciousRunThatEndsSuspendedCanBeOpened(t *testing.T) {
	s := withProbe(t)
	id := startWith(t, s, "probe", python(`
with open("/tmp/loot", "w") as file:
    file.write("left behind")
try:
    ctx.call_tool("notes.delete", {})
except ctx.ToolError:
    ctx.ask("Will you wait?")`), 0)
	awaitWaits(t, s, id, 1, true)
	s.CLI(t, "cancel", id)
	harness.Eventually(t, 2*time.Minute, func() error {
		if evidence, err := s.Evidence(t.Context(), id); err != nil || evidence.State != souk.EvidenceKept {
			return fmt.Errorf("its evidence is %+v, %w", evidence, err)
		}
		return nil
	})
	if got := s.CLI(t, "forensics", "exec", id, "--", "cat", "/tmp/loot"); got.Stdout != "left behind" {
		t.Errorf("got %+v", got)
	}
}
