package firecracker

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/dev/testenv/testbase"
	"github.com/soukhq/souk/guest/proto"
	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/internal/machine/sandbox"
	"github.com/soukhq/souk/internal/machine/vm"
	"github.com/soukhq/souk/internal/machine/vm/vmtest"
)

// realDriver boots guests on /dev/kvm, so it needs more than finding the programs.
func realDriver(t *testing.T) *Driver {
	t.Helper()
	if os.Getenv("SOUK_TEST_FIRECRACKER") == "" {
		t.Skip("`make test-firecracker` runs this, on a host whose KVM it has checked")
	}
	driver, err := New(Options{Firecracker: os.Getenv("SOUK_FIRECRACKER"), Jailer: os.Getenv("SOUK_JAILER")})
	check(t, err)
	t.Log(driver.Identity())
	return driver
}

func TestRealConformance(t *testing.T) { vmtest.Run(t, realDriver(t)) }

// spy remembers the last machine that its driver started.
type spy struct {
	*Driver
	last *machine
}

func (s *spy) Start(ctx context.Context, cell vm.Cell) (vm.Machine, error) {
	started, err := s.Driver.Start(ctx, cell)
	s.last, _ = started.(*machine)
	return started, err
}

// TestRealJail asks of the real programs what the other tests ask of the stand-in.
func TestRealJail(t *testing.T) {
	driver := &spy{Driver: realDriver(t)}
	base := testbase.Get(t)
	host, err := sandbox.Open(sandbox.Config{Dir: t.TempDir(), Driver: driver})
	check(t, err)
	t.Cleanup(func() { check(t, host.Close()) })
	options := sandbox.Options{TTL: testenv.Patience(2 * time.Minute)}

	parent, err := host.Boot(t.Context(), sandbox.Blueprint{Base: base, MemoryMiB: 128, CPUs: 1, Layers: []string{base.Root}, DiskBytes: 64 << 20}, options)
	check(t, err)
	t.Cleanup(func() { check(t, parent.Close()) })
	// Written through a mount, and read back through another.
	image, err := parent.Snapshot(t.Context(), otherFileSystem(t, 0))
	check(t, err)
	fork, err := host.Fork(t.Context(), image, options)
	check(t, err)
	t.Cleanup(func() { check(t, fork.Close()) })
	m, proc := driver.last, fmt.Sprintf("/proc/%d", fork.PID())

	t.Run("LimitsSurviveTheSnapshot", func(t *testing.T) {
		checkDevices(t, m, vm.Spec{Disks: []vm.Disk{{}, {Writable: true}}})
	})
	t.Run("SharedFilesCannotBeChanged", func(t *testing.T) {
		for _, name := range []string{memoryFile, stateFile, diskFile(0)} {
			if ways := waysToChange(t, m, name); len(ways) > 0 {
				t.Errorf("the hypervisor can change %s by %v", name, ways)
			}
		}
	})
	t.Run("MemoryIsAPrivateMapping", func(t *testing.T) {
		maps, err := os.ReadFile(proc + "/maps")
		check(t, err)
		if !slices.ContainsFunc(strings.Split(string(maps), "\n"), func(line string) bool {
			return strings.Contains(line, " rw-p ") && strings.HasSuffix(line, "/"+memoryFile)
		}) {
			t.Errorf("the memory file is not mapped copy-on-write:\n%s", maps)
		}
	})
	t.Run("OnlyTheJailIsVisible", func(t *testing.T) {
		entries, err := os.ReadDir(proc + "/root")
		check(t, err)
		program := filepath.Base(driver.firecracker.path)
		expected := []string{"dev", "run", program, program + ".pid", apiSocket, vsockSocket, memoryFile, stateFile, diskFile(0), diskFile(1)}
		for _, entry := range entries {
			if !slices.Contains(expected, entry.Name()) {
				t.Errorf("the hypervisor sees /%s", entry.Name())
			}
		}
	})
	t.Run("EveryThreadIsFiltered", func(t *testing.T) {
		threads, err := filepath.Glob(proc + "/task/*")
		check(t, err)
		own, err := countFilters("/proc/thread-self/status")
		check(t, err)
		inherited := own + 1 // The cell's own refuses huge pages.
		var filtered int
		for _, thread := range threads {
			name, _ := os.ReadFile(thread + "/comm")
			if count, err := countFilters(thread + "/status"); err == nil && count > inherited {
				filtered++
			} else if !strings.HasPrefix(string(name), "kvm-") { // Newer kernels list their own workers here.
				t.Errorf("the thread %s has no seccomp filter (%v)", name, err)
			}
		}
		if filtered < 3 {
			t.Errorf("%d threads are filtered, want the API's, the devices' and a vCPU", filtered)
		}
	})
	t.Run("TheCgroupMeters", func(t *testing.T) {
		_, err := fork.Exec(t.Context(), proto.Command{Args: []string{"/bin/dd", "if=/dev/zero", "of=/dev/null", "bs=16M", "count=1"}}, nil, guestlink.Output{})
		check(t, err)
		if usage, err := fork.Usage(); err != nil || usage.CPU == 0 || usage.PeakMemoryBytes < 16<<20 {
			t.Errorf("after the guest filled 16 MiB, its usage is %+v, %v", usage, err)
		}
	})
}
