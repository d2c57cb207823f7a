package invoker

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv/frozen"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

func TestAHostThatCannotResumeARunHandsItBack(t *testing.T) {
	f, release := setUp(t)
	f.start()
	machine := run.Machine{Digest: "stored", Bytes: 7}
	resume := func(epoch int64) {
		f.offer("a", func(o *wire.Offer) { o.Epoch, o.Resumes, o.Machine = epoch, true, &machine })
	}
	resume(1)
	f.await("its claim has been answered", f.reading.Load)
	resume(1)
	resume(2) // It is not taken for a repeat, and it ends the earlier attempt.
	f.awaitClaims("a", "a")
	release()
	f.awaitEmpty()

	events := f.received()
	if len(events) != 2 || slices.ContainsFunc(events, func(e wire.Event) bool {
		return e.Suspend == nil || e.Suspend.Machine.Machine != machine || e.Seq != lastSeq+1
	}) {
		t.Errorf("got %+v", events)
	}
}

func TestAWaitCostsOnlyTheCPUThatIsUsedInIt(t *testing.T) {
	var cpu time.Duration
	c := clock{cpu: func() (time.Duration, error) { return cpu, nil }}
	pass := func(waiting bool, wall, busy time.Duration) {
		c.run(waiting)
		c.since, cpu = c.since.Add(-wall), cpu+busy
	}
	pass(false, time.Hour, 0)
	pass(true, 10*time.Hour, 2*time.Hour)
	pass(true, 4*time.Hour, 8*time.Hour) // On two CPUs.
	c.stop()
	c.run(false)
	if got := c.used.Truncate(time.Minute); got != 7*time.Hour {
		t.Errorf("used %s", got)
	}
}

// The fixture was taken from a real run that waited on a TLS connection.
func TestStoredHostStateOpens(t *testing.T) {
	dir := frozen.Fixture(t, "carried-1", func(t *testing.T, _ string) { t.Fatal("it cannot be made again") })
	stored := must(os.ReadFile(filepath.Join(dir, "carried.json")))
	state := must(decodeCarried(stored))
	if got := state.Broker.Awaited(); len(got) != 1 || len(state.Open.Links) == 0 {
		t.Errorf("it waits for %q, on %d connections", got, len(state.Open.Links))
	}
	var before, after any
	must(0, json.Unmarshal(stored, &before))
	must(0, json.Unmarshal(must(state.encode()), &after))
	if !reflect.DeepEqual(before, after) {
		t.Errorf("it reads as %v", after)
	}
}
