package vmtest

import (
	"bytes"
	"context"
	"crypto/sha256"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/soukhq/souk/guest/proto"
	"github.com/soukhq/souk/internal/image/baseimage"
	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/internal/machine/sandbox/cell"
	"github.com/soukhq/souk/internal/machine/sandbox/cgroup"
	"github.com/soukhq/souk/internal/machine/vm"
	"github.com/soukhq/souk/internal/plumbing/sparse"
)

const (
	memoryMiB = 128
	diskBytes = 64 << 20
)

// rig starts machines for the suite.
type rig struct {
	ctx    context.Context
	driver vm.Driver
	base   *baseimage.Base
	yard   *cell.Yard
}

// subject is a machine under test.
type subject struct {
	vm.Machine
	rig     *rig
	cell    *cell.Cell
	cpus    int
	session *guestlink.Session
}

// saved is a snapshot and the disk that goes with it.
type saved struct {
	vm.Snapshot
	disk string
	cpus int
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (r *rig) blank(t *testing.T, cpus int) *subject {
	t.Helper()
	c, err := r.yard.New()
	must(t, err)
	t.Cleanup(func() { must(t, c.Close()) })
	machine, err := r.driver.Start(r.ctx, c.Cell)
	must(t, err)
	t.Cleanup(func() { must(t, machine.Close()) })
	deadline, _ := r.ctx.Deadline()
	must(t, c.Limit(cgroup.Limits{CPUs: cpus, MemoryBytes: 4 * memoryMiB << 20}, deadline))
	return &subject{Machine: machine, rig: r, cell: c, cpus: cpus}
}

func (r *rig) boot(t *testing.T, cpus int) *subject {
	t.Helper()
	s := r.blank(t, cpus)
	must(t, guestlink.FormatScratch(r.ctx, s.disk(), diskBytes))
	must(t, s.Boot(r.ctx, s.spec(), guestlink.Kernel(r.base)))
	s.dial(t)
	if err := s.session.SetUp(r.ctx, 1, false); err != nil {
		t.Fatalf("%v\n%s", err, s.Process().Output())
	}
	return s
}

func (r *rig) restore(t *testing.T, from saved) *subject {
	t.Helper()
	s := r.blank(t, from.cpus)
	if machine, ok := s.Machine.(vm.Prefaulter); ok {
		must(t, machine.Prefault(r.ctx))
	}
	must(t, sparse.Copy(s.disk(), from.disk))
	must(t, s.Restore(r.ctx, s.spec(), from.Snapshot))
	s.dial(t)
	return s
}

func (s *subject) disk() string { return filepath.Join(s.cell.Dir, "scratch") }

func (s *subject) spec() vm.Spec {
	return vm.Spec{MemoryMiB: memoryMiB, CPUs: s.cpus, Disks: []vm.Disk{{Path: s.rig.base.Root}, {Path: s.disk(), Writable: true}}}
}

func (s *subject) dial(t *testing.T) {
	t.Helper()
	conn, err := s.Dial(s.rig.ctx)
	must(t, err)
	s.session = guestlink.Greet(conn)
	t.Cleanup(func() { _ = conn.Close() })
}

func shell(script string) proto.Command {
	return proto.Command{Args: []string{"/bin/sh", "-c", script}, Env: []string{"PATH=/usr/bin:/bin"}}
}

// expect runs a shell script in the guest and checks all that it prints.
func (s *subject) expect(t *testing.T, script, want string) {
	t.Helper()
	var output bytes.Buffer
	ending, err := s.session.Exec(s.rig.ctx, shell(script), nil, guestlink.Output{Stdout: &output, Stderr: &output})
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, s.Process().Output())
	}
	if got := strings.TrimSpace(output.String()); got != want || ending.Code != 0 {
		t.Errorf("%s: got %q and exit code %d, want %q", script, got, ending.Code, want)
	}
}

func (s *subject) save(t *testing.T, dir string) saved {
	t.Helper()
	to := saved{
		Snapshot: vm.Snapshot{Memory: filepath.Join(dir, "memory"), State: filepath.Join(dir, "state")},
		disk:     filepath.Join(dir, "disk"), cpus: s.cpus,
	}
	must(t, s.Snapshot(s.rig.ctx, to.Snapshot))
	must(t, sparse.Copy(to.disk, s.disk()))
	must(t, s.Close())
	for _, path := range []string{to.Memory, to.State, to.disk} {
		must(t, os.Chmod(path, 0o444))
	}
	return to
}

func (s *subject) awaitExit(t *testing.T) {
	t.Helper()
	select {
	case <-s.Process().Exited():
	case <-s.rig.ctx.Done():
		t.Fatal("the hypervisor is still running")
	}
}

func digest(t *testing.T, paths ...string) string {
	t.Helper()
	sum := sha256.New()
	for _, path := range paths {
		file, err := os.Open(path)
		must(t, err)
		_, err = io.Copy(sum, file)
		must(t, err)
		must(t, file.Close())
	}
	return string(sum.Sum(nil))
}

// soon is a deadline for something that is expected never to finish.
func soon(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, 300*time.Millisecond)
}
