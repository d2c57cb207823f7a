package cgroup

import (
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/containerd/cgroups/v3"

	"github.com/soukhq/souk/dev/testenv"
)

// Docker and Podman give a container a cgroup namespace whose root holds its processes.
func TestAGuestIsLimitedInsideAContainer(t *testing.T) {
	testenv.Root(t)
	if cgroups.Mode() != cgroups.Unified {
		t.Skip("only version 2 keeps processes out of the groups that have children: use mk/kvmhost/run")
	}
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	const inside = "SOUK_TEST_IN_CONTAINER"
	if os.Getenv(inside) != "" {
		group, err := New("souk", "guest")
		must(err)
		must(group.Limit(Limits{CPUs: 1, MemoryBytes: 1 << 30}))
		if got, err := os.ReadFile(filepath.Join(mountPoint, "souk/guest/memory.max")); string(got) != "1073741824\n" {
			t.Errorf("the limit is %q (%v)", got, err)
		}
		must(Sweep("souk"))
		return
	}

	parent := "souk-test-" + rand.Text()
	_, err := New(parent, "container")
	must(err)
	t.Cleanup(func() {
		must(Sweep(parent + "/container"))
		must(Sweep(parent))
	})
	dir, err := os.Open(filepath.Join(mountPoint, parent, "container"))
	must(err)
	defer dir.Close()
	// The shell stays, as an init or an operator's shell would.
	cmd := exec.CommandContext(t.Context(), testenv.Program(t, "unshare"), "--cgroup", "--mount", "sh", "-ec",
		`umount "$0"; mount -t cgroup2 none "$0"; "$@"; exit`, mountPoint, os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env, cmd.SysProcAttr = append(os.Environ(), inside+"=1"), &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(dir.Fd())}
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}
