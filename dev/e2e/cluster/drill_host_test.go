package cluster_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/soukhq/souk/cmd/souk/provision"
	"github.com/soukhq/souk/dev/cluster"
	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/internal/image"
	souk "github.com/soukhq/souk/sdk/go"
)

func (d *drill) cutOffDuringRevocation() {
	d.load.stop() // Its listing is about to be revoked.
	input := newTask()
	input.Code = `
while True:
    try: ctx.call_tool("ledger.add", {"entry": input["entry"] + "-again"})
    except Exception: pass
    time.sleep(0.7)`
	run, release := d.hold(d.t, input)
	release()
	var (
		mu       sync.Mutex
		lastCall time.Time
	)
	d.ledger.on(input.Entry+"-again", func() { mu.Lock(); lastCall = time.Now(); mu.Unlock() })
	cable := d.cables[run.Host]
	mend := cable.cut()
	defer mend()

	revoked := must(d.clients[0].Revoke(d.t.Context(), souk.RevokeRequest{Listing: "dev/veteran", Reason: "a drill"}))
	defer func() { must(d.clients[0].Lift(d.t.Context(), revoked.ID, "the drill is over")) }()
	if len(revoked.Unconfirmed) != 1 || revoked.Unconfirmed[0].Host != run.Host {
		d.t.Fatalf("%s is cut off, and the revocation says %+v", run.Host, revoked)
	}
	promised := revoked.Unconfirmed[0].AccessEndsBy
	time.Sleep(time.Until(promised) + 3*time.Second) // the fault's length: a call that comes in this time breaks the promise
	mu.Lock()
	if lastCall.IsZero() || lastCall.After(promised) {
		d.t.Errorf("access was to end by %v, and the last call came at %v", promised, lastCall)
	}
	mu.Unlock()
	mend()
	d.excuse(souk.StatusRevoked, run.Host)
	d.excuse(souk.StatusLost, run.Host)
	d.await(input, run)
}

// fillDisk fills that of a host with a run under way. New runs must go to the other.
func (d *drill) fillDisk() {
	input := newTask()
	run, release := d.hold(d.t, input)
	full, other := d.invokers(run.Host)
	d.excuse(souk.StatusFailed, full.Name)

	empty := keepFull(full.Data)
	defer empty()
	release()
	for range 3 {
		next := newTask()
		if ended := d.await(next, d.start(d.t, next)); ended.Status != souk.StatusSucceeded || ended.Host != other.Name {
			d.t.Errorf("with the disk of %s full, a run ended as %s on %s: %s", full.Name, ended.Status, ended.Host, ended.Error)
		}
	}
	empty()
	d.await(input, run)
}

// keepFull takes all the room on dir's disk, and whatever is freed, until empty is called.
func keepFull(dir string) (empty func()) {
	ballast := must(os.Create(filepath.Join(dir, "ballast")))
	var size int64
	grow := func() {
		for step := int64(64 << 20); step >= 4096; {
			if syscall.Fallocate(int(ballast.Fd()), 0, size, step) == nil {
				size += step
			} else {
				step /= 4
			}
		}
	}
	grow()
	var (
		emptied atomic.Bool
		growing sync.WaitGroup
	)
	growing.Go(func() {
		for ; !emptied.Load(); time.Sleep(100 * time.Millisecond) { // the pace at which the fault takes back what is freed
			grow()
		}
	})
	return sync.OnceFunc(func() {
		emptied.Store(true)
		growing.Wait()
		must(0, errors.Join(ballast.Close(), os.Remove(ballast.Name())))
	})
}

// corruptCache damages the first chunk of a host's copy of the machine's state, without which no fork starts.
func (d *drill) corruptCache() {
	input := newTask()
	run := d.await(input, d.start(d.t, input))
	host, _ := d.invokers(run.Host)
	record := must(d.clients[0].Audit(d.t.Context(), run.ID))
	index := must(image.ReadIndex(d.t.Context(), d.store(d.t, provision.GatewayDir), record.SnapshotDigest))
	path := filepath.Join(host.Data, "cache", "files-1", index.Files[image.State].ID().String())
	harness.Eventually(d.t, 2*time.Minute, func() error { _, err := os.Stat(path); return err })
	sound := must(os.ReadFile(path))
	must(0, os.WriteFile(path, slices.Concat([]byte("rust"), sound[4:]), 0))

	// Only the runs that had the file open fail.
	d.excuse(souk.StatusFailed, host.Name)
	harness.Eventually(d.t, 2*time.Minute, func() error {
		input := newTask()
		d.await(input, d.start(d.t, input))
		if now, _ := os.ReadFile(path); !bytes.Equal(now, sound) {
			return fmt.Errorf("%s has not fetched the file again", host.Name)
		}
		return nil
	})
}

// skewClocks sets one process's clock ahead, and the other's behind.
func (d *drill) skewClocks(roles []*cluster.Role) {
	binary := must(skewableSouk())
	for _, order := range [][]*cluster.Role{roles, {roles[1], roles[0]}} {
		for i, role := range order {
			must(0, role.Stop())
			role.Adjust = func(cmd *exec.Cmd) {
				cmd.Path, cmd.Env = binary, append(os.Environ(), fmt.Sprintf("SKEW=%c", "+-"[i]))
			}
			restart(d.t, role.Process)
		}
		// Enough at once to reach both hosts.
		input := newTask()
		run, awaitSleepers := d.queueBehindSleepers(&input)
		awaitSleepers()
		d.await(input, run)
	}
	for _, role := range roles {
		must(0, role.Stop())
		role.Adjust = nil
		restart(d.t, role.Process)
	}
}

// skewableSouk is built once, or was prepared for the emulated KVM host.
var skewableSouk = sync.OnceValues(func() (string, error) {
	if dir := testenv.KVMHostDir(); dir != "" {
		return filepath.Join(dir, cluster.SkewableSouk), nil
	}
	return filepath.Join(harness.Scratch(), cluster.SkewableSouk), cluster.BuildSkewable(harness.Scratch())
})
