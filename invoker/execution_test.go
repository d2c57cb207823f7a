package invoker

import (
	"testing"
	"time"

	"github.com/soukhq/souk/internal/machine/sandbox"
	"github.com/soukhq/souk/internal/run"
)

func TestARunThatTheReaperEndedFirstHasTimedOut(t *testing.T) {
	for _, c := range []struct {
		run.Ending
		left time.Duration
		want run.Status
	}{
		{run.Ending{Status: run.Failed}, -reaperGrace, run.TimedOut},
		{run.Ending{Status: run.Failed}, time.Second, run.Failed},
		{run.Ending{Status: run.Failed, ExitCode: new(3)}, -reaperGrace, run.Failed},
		{run.Ending{Status: run.Cancelled}, -reaperGrace, run.Cancelled},
	} {
		if got := holdToTimeout(sandbox.Outcome{Ending: c.Ending}, c.left); got.Status != c.want {
			t.Errorf("%+v ended as %s", c, got.Status)
		}
	}
}

func TestARunThatPausesAsItsTimeRunsOutHasTimedOut(t *testing.T) {
	if got := holdToTimeout(sandbox.Outcome{Paused: true}, 0); got.Paused || got.Status != run.TimedOut {
		t.Errorf("with no time left: %+v", got)
	}
	if got := holdToTimeout(sandbox.Outcome{Paused: true}, time.Millisecond); !got.Paused {
		t.Errorf("with time left: %+v", got)
	}
}
