package invoker

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/run/ahead"
	"github.com/soukhq/souk/internal/wire"
	"github.com/soukhq/souk/manifests"
)

// hypervisors lists the processes in the fixture's cells.
func (f *fixture) hypervisors() (pids []int) {
	for _, cwd := range must(filepath.Glob("/proc/[0-9]*/cwd")) {
		var pid int
		if link, _ := os.Readlink(cwd); strings.HasPrefix(link, f.cells+"/") && must(fmt.Sscanf(cwd, "/proc/%d", &pid)) == 1 {
			pids = append(pids, pid)
		}
	}
	return pids
}

// hangs counts the ready forks in a row that did not wake in time.
func (f *fixture) hangs() (n int) {
	f.server.ready.mu.Lock()
	defer f.server.ready.mu.Unlock()
	for _, st := range f.server.ready.stocks {
		n += st.hangs
	}
	return n
}

// testReadyForks has one slot, and so at most one ready fork.
func testReadyForks(f *fixture, snapshot string, manifest *manifests.Manifest) {
	f.server.Shutdown(f.Context())
	f.config.ReadyForks = 4
	f.start()
	runs := 0
	offer := func(input string) string {
		runs++
		id := fmt.Sprint("ready", runs)
		f.offer(id, func(o *wire.Offer) {
			o.SnapshotDigest, o.Manifest, o.Input = snapshot, manifest, json.RawMessage(input)
		})
		return id
	}
	call := func() (hadOne bool) {
		f.Helper()
		id := offer(`{"once": true}`)
		f.await("a run ends", func() bool { return len(f.finishes) > 0 })
		finish := <-f.finishes
		if string(finish.Result) != fmt.Sprintf("%q", id) {
			f.Fatalf("%s ended as %+v", id, finish.Ending)
		}
		f.awaitEmpty()
		return slices.ContainsFunc(finish.Phases, func(phase run.Phase) bool { return phase.Name == run.ReadyForkPhase })
	}
	await := func(want int, why string) {
		f.Helper()
		f.await(fmt.Sprint(want, " ready forks ", why), func() bool {
			waiting, making := f.server.ready.count()
			return waiting == want && making == 0 && len(f.hypervisors()) == want
		})
	}
	use := func() {
		f.Helper()
		for range ahead.InUseArrivals {
			if call() {
				f.Error("a listing that was not in use had a ready fork")
			}
		}
		await(1, "for a listing in use")
	}

	use()
	first := f.hypervisors()
	for !call() {
		// On a busy machine, one may be given up for hung.
		if hangs := f.hangs(); hangs == 0 || hangs > 2 {
			f.Fatalf("a run passed over a ready fork, after %d that hung", hangs)
		}
		await(1, "after one woke too slowly")
		first = f.hypervisors()
	}
	if await(1, "after one was used"); slices.Equal(f.hypervisors(), first) {
		f.Error("a fork was kept for a second run")
	}

	must(0, syscall.Kill(f.hypervisors()[0], syscall.SIGSTOP))
	if call() {
		f.Error("a run had a ready fork that hung")
	}
	await(1, "after one hung")

	f.server.WithholdReadyForks(true)
	endless := offer(`{}`)
	f.await("the ready fork gives up its slot", func() bool {
		waiting, making := f.server.ready.count()
		return waiting+making == 0
	})
	f.await("the run is claimed, and so has an end to report", func() (claimed bool) {
		f.change(func() { claimed = slices.Contains(f.claimed, endless) })
		return claimed
	})
	f.server.cancel(wire.Cancel{Run: endless, Status: run.Cancelled})
	f.awaitFinish(run.Cancelled, "cancelled")
	f.server.WithholdReadyForks(false)
	await(1, "once the slot is free")

	// At once, since it would go in a minute anyway.
	dropped := func(cause string) {
		f.Helper()
		if waiting, making := f.server.ready.count(); waiting+making > 0 {
			f.Error("a ready fork outlived " + cause)
		}
		await(0, "after "+cause)
	}
	must(bus.Request(f.Context(), f.gateway, wire.Revokes, host, wire.Revoke{}))
	dropped("a revocation")

	use()
	f.server.drain()
	dropped("the start of a drain")

	f.server.Shutdown(f.Context())
	f.start()
	use()
	if !f.config.Images.Evict() {
		f.Error("a ready fork kept its image in the cache")
	}
	f.server.ready.review(time.Now())
	dropped("its image")
}
