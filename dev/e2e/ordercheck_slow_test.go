//go:build slow

package e2e

import (
	"bytes"
	"path/filepath"
	"strings"
	"testing"

	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/internal/bundle"
	souk "github.com/soukhq/souk/sdk/go"
)

// deployExample waits longer than other deploys do, for an install from the real index.
func deployExample(t *testing.T, s *harness.Souk, name string) {
	t.Helper()
	var packed bytes.Buffer
	if _, err := bundle.Pack(&packed, example(t, name)); err != nil {
		t.Fatal(err)
	}
	build, err := s.Deploy(harness.LongContext(t), bytes.NewReader(packed.Bytes()), int64(packed.Len()), &souk.DeployOptions{
		OnEvent: func(event souk.BuildEvent) {
			if strings.Contains(event.Message, "one snapshot serves all runs") {
				t.Errorf("%s is not wholly in its snapshot: %s", name, event.Message)
			}
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	if len(build.Warnings) > 0 {
		t.Errorf("%s: %q", name, build.Warnings)
	}
	t.Logf("the build's phases: %v", build.Phases)
}

func TestOrderCheckExample(t *testing.T) {
	s := shared(t)
	deployExample(t, s, "order-check")
	input := "@" + filepath.Join(example(t, "order-check"), "order.json")
	run := document[souk.Run](t, s.CLI(t, "invoke", "order-check", "--input", input, "--json"), 0)
	type receipt struct {
		Items               int
		Total, Request, Run string
	}
	want := receipt{3, "30.00", "POST https://shop.example.com/orders?customer=Ada", run.ID}
	if got := harness.Result[receipt](t, &run); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
