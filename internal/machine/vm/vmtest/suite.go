// Package vmtest is the conformance suite for vm.Driver. It boots real guests.
package vmtest

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/dev/testenv/testbase"
	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/internal/machine/sandbox/cell"
	"github.com/soukhq/souk/internal/machine/vm"
	"github.com/soukhq/souk/internal/plumbing/sparse"
	"github.com/soukhq/souk/internal/reach/egress"
	"github.com/soukhq/souk/internal/reach/egress/addr"
)

// Run checks that driver keeps the contract of package vm.
func Run(t *testing.T, driver vm.Driver) {
	base := testbase.Get(t)
	ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience(5*time.Minute))
	t.Cleanup(cancel)
	yard, err := cell.Open(t.TempDir())
	must(t, err)
	t.Cleanup(func() { must(t, yard.Close()) })
	r := &rig{ctx: ctx, driver: driver, base: base, yard: yard}

	booted := r.boot(t, 1)
	t.Run("Boot", func(t *testing.T) { testBoot(t, booted) })
	if driver.Identity().Emulated {
		// The emulator gets this instruction wrong, so the kernel must not use it.
		booted.expect(t, "grep -cw cx16 /proc/cpuinfo || true", "0")
	}
	booted.expect(t, "echo parent >/on-disk; echo parent >/dev/shm/in-memory; sync; sleep 9999 >/dev/null 2>&1 & echo $! >/dev/shm/pid", "")
	image := booted.save(t, t.TempDir())
	before := digest(t, image.Memory, image.State, image.disk)

	for _, c := range []struct {
		name string
		test func(*testing.T, *rig, saved)
	}{
		{"ForksAreIndependent", testForksAreIndependent},
		{"SnapshotOfRunningFork", testSnapshotOfRunningFork},
		{"PauseAndResume", testPauseAndResume},
		{"ControlChannel", testControlChannel},
		{"Network", testNetwork},
		{"Confinement", testConfinement},
		{"GuestCrashEndsProcess", testGuestCrash},
		{"CloseInterrupts", testCloseInterrupts},
		{"CorruptState", testCorruptState},
	} {
		t.Run(c.name, func(t *testing.T) { c.test(t, r, image) })
	}
	if digest(t, image.Memory, image.State, image.disk) != before {
		t.Error("the snapshot's files changed while forks used them")
	}
	t.Run("TwoCPUs", func(t *testing.T) {
		r.restore(t, r.boot(t, 2).save(t, t.TempDir())).expect(t, "nproc", "2")
	})
}

func testBoot(t *testing.T, s *subject) {
	s.expect(t, "nproc", "1")
	s.expect(t, "cat /sys/block/vda/ro /sys/block/vdb/ro /sys/block/vdb/size", fmt.Sprintf("1\n0\n%d", diskBytes/512))
	s.expect(t, fmt.Sprintf(`read _ kb _ </proc/meminfo; [ $kb -gt %d -a $kb -le %d ] && echo ok`, memoryMiB<<9, memoryMiB<<10), "ok")
}

func testForksAreIndependent(t *testing.T, r *rig, image saved) {
	// Dropping the cache makes each fork read its disk, and not just its memory.
	const show = "sync; echo 1 >/proc/sys/vm/drop_caches; cat /on-disk /dev/shm/in-memory; kill -0 $(cat /dev/shm/pid) 2>/dev/null && echo alive || echo dead"
	first, second := r.restore(t, image), r.restore(t, image)
	first.expect(t, "echo first >/on-disk; echo first >/dev/shm/in-memory; pid=$(cat /dev/shm/pid); kill -9 $pid; while [ -e /proc/$pid ]; do sleep 0.05; done", "")
	first.expect(t, show, "first\nfirst\ndead")
	second.expect(t, show, "parent\nparent\nalive")
}

// Evidence in the first format is such a snapshot. The fork is paused while it floods the channel, so the stream is cut in mid-frame.
func testSnapshotOfRunningFork(t *testing.T, r *rig, image saved) {
	fork := r.restore(t, image)
	fork.expect(t, "echo fork >/on-disk; echo fork >/dev/shm/in-memory; sync", "")
	flooding, stop := context.WithCancel(r.ctx)
	defer stop()
	if _, err := fork.session.Exec(flooding, shell("yes"), nil, guestlink.Output{Stdout: onWrite(stop)}); r.ctx.Err() != nil || err == nil {
		t.Fatalf("the flood did not begin: %v", err)
	}
	kept := fork.save(t, t.TempDir())

	for range 2 {
		restored := r.restore(t, kept)
		// The flood goes on until another command takes its place.
		_, err := restored.session.Exec(r.ctx, shell("true"), nil, guestlink.Output{})
		must(t, err)
		restored.expect(t, "echo 1 >/proc/sys/vm/drop_caches; cat /on-disk /dev/shm/in-memory; echo changed >/on-disk", "fork\nfork")
	}
}

type onWrite func()

func (f onWrite) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}

func testControlChannel(t *testing.T, r *rig, image saved) {
	fork := r.restore(t, image)
	sent := make([]byte, 1<<20)
	rand.Read(sent)
	var echoed bytes.Buffer
	_, err := fork.session.Exec(r.ctx, shell("cat"), sent, guestlink.Output{Stdout: &echoed})
	must(t, err)
	if !bytes.Equal(echoed.Bytes(), sent) {
		t.Errorf("sent %d bytes through cat, and got %d different ones back", len(sent), echoed.Len())
	}
	must(t, fork.session.Close())
	fork.dial(t)
	fork.expect(t, "echo again", "again")
}

func testNetwork(t *testing.T, r *rig, image saved) { r.restore(t, image).ping(t) }

func (s *subject) ping(t *testing.T) {
	session := s.cell.Network.Serve(egress.Policy{Broker: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "pong")
	})})
	s.expect(t, fmt.Sprintf(`bash -c 'exec 5<>/dev/tcp/%s/%d; printf "GET / HTTP/1.0\r\n\r\n" >&5; tail -n1 <&5'`, addr.Gateway, addr.BrokerPort), "pong")
	if denials := session.Close().Denials; len(denials) > 0 {
		t.Errorf("a restore by itself caused denials: %+v", denials)
	}
}

func testConfinement(t *testing.T, r *rig, image saved) {
	fork := r.restore(t, image)
	proc := fmt.Sprintf("/proc/%d", fork.Process().PID())
	status, err := os.ReadFile(proc + "/status")
	must(t, err)
	ownSession := fmt.Sprintf("NSsid:\t%d\t", fork.Process().PID())
	for _, want := range []string{fmt.Sprintf("Uid:\t%[1]d\t%[1]d\t%[1]d\t%[1]d", fork.cell.UID), "CapEff:\t0000000000000000", ownSession} {
		if !strings.Contains(string(status), want) {
			t.Errorf("the hypervisor's status lacks %q:\n%s", want, status)
		}
	}
	// Any process in a cell has a filter or more, so the hypervisor's own is told by their number.
	empty, err := r.yard.New()
	must(t, err)
	defer func() { must(t, empty.Close()) }()
	plain, err := empty.Spawn(exec.Command("sleep", "1h"))
	must(t, err)
	defer plain.Kill()
	if got, inherited := seccompFilters(t, fork.Process()), seccompFilters(t, plain); got <= inherited {
		t.Errorf("the hypervisor has %d seccomp filters, and inherits %d", got, inherited)
	}
	for _, kind := range []string{"net", "pid"} {
		theirs, err := os.Readlink(proc + "/ns/" + kind)
		must(t, err)
		if ours, _ := os.Readlink("/proc/thread-self/ns/" + kind); ours == theirs {
			t.Errorf("the hypervisor is in the host's %s namespace", kind)
		}
	}
	groups, err := os.ReadFile(proc + "/cgroup")
	must(t, err)
	if !strings.Contains(string(groups), fork.cell.ID) {
		t.Errorf("the hypervisor is outside its cgroup:\n%s", groups)
	}
}

func seccompFilters(t *testing.T, process *vm.Process) (count int) {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", process.PID()))
	must(t, err)
	_, field, _ := strings.Cut(string(status), "Seccomp_filters:")
	_, err = fmt.Sscan(field, &count)
	must(t, err)
	return count
}

func testGuestCrash(t *testing.T, r *rig, image saved) {
	fork := r.restore(t, image)
	if _, err := fork.session.Exec(r.ctx, shell("echo c >/proc/sysrq-trigger"), nil, guestlink.Output{}); err == nil {
		t.Error("a command that crashed the kernel ended normally")
	}
	fork.awaitExit(t)
	if output := fork.Process().Output(); !strings.Contains(output, "Kernel panic") {
		t.Errorf("the console does not show the crash:\n%s", output)
	}
}

func testCloseInterrupts(t *testing.T, r *rig, image saved) {
	fork := r.restore(t, image)
	closing, cancel := soon(r.ctx)
	defer cancel()
	context.AfterFunc(closing, func() { _ = fork.Close() })
	if _, err := fork.session.Exec(r.ctx, shell("sleep 9999"), nil, guestlink.Output{}); err == nil || r.ctx.Err() != nil {
		t.Errorf("Close did not interrupt the guest's command: %v", err)
	}
	fork.awaitExit(t)
}

func testCorruptState(t *testing.T, r *rig, image saved) {
	image.State = filepath.Join(t.TempDir(), "state")
	must(t, os.WriteFile(image.State, []byte("not a snapshot"), 0o444))
	s := r.blank(t, 1)
	must(t, sparse.Copy(s.disk(), image.disk))
	if err := s.Restore(r.ctx, s.spec(), image.Snapshot); err == nil || r.ctx.Err() != nil {
		t.Errorf("restoring a corrupt state: got %v, want a prompt error", err)
	}
}
