package builder

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/soukhq/souk/internal/run"
)

const (
	aServer = "name: agent\nversion: 1.0.0\nsettings: {mode: {env: MODE}}\n"
	served  = "serve: {path: /invocations}\n"
)

// deployServer checks one of the servers in testdata, which all answer alike.
func (r *rig) deployServer(t *testing.T, files map[string]string) agent {
	t.Helper()
	a := r.deploy(t, files)
	if log := r.takeLog(); strings.Contains(log, "each run will") {
		t.Errorf("it does not listen in the snapshot:\n%s", log)
	}
	a.settings = map[string]string{"MODE": "dryrun"}
	start := time.Now()
	first, second := a.call(t, map[string]any{}).values(t), a.call(t, map[string]any{}).values(t)
	t.Logf("two runs took %s", time.Since(start))
	if now, _ := second["now"].(float64); first["mode"] != "dryrun" || first["token"] != "real-token" || first["run"] != "run-1" ||
		math.Trunc(now) < float64(start.Unix()) || now > float64(time.Now().Unix()+1) {
		t.Errorf("got %v", first)
	}
	for i, drawn := range first["drawn"].([]any) {
		if drawn == second["drawn"].([]any)[i] {
			t.Errorf("two runs drew %v", drawn)
		}
	}
	if got := a.call(t, map[string]bool{"stream": true}); fmt.Sprint(got.values(t)) != "map[n:2]" || len(got.events) != 2 {
		t.Errorf("got %+v", got)
	}
	got := a.call(t, map[string]bool{"stream": true, "fail": true})
	if got.Status != run.Failed || !slices.Contains(got.events, `{"n":1}`) || !strings.Contains(got.stderr, "no such order") {
		t.Errorf("got %+v", got)
	}
	return a
}

func TestAServer(t *testing.T) {
	r, files := newRig(t, nil), filesIn(t, "testdata/servers")
	files["souk.yaml"] = aServer + "runtime: python\nentrypoint: plain.py\nlimits: {memory: 256MiB}\n" + served
	r.deployServer(t, files)
}
