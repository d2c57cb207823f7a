package cgroup

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/containerd/cgroups/v3/cgroup2"
	"golang.org/x/sys/unix"
)

type v2 struct {
	dir     string
	manager *cgroup2.Manager
}

// vacateRoot moves a container's processes from its top group into a child, since a group that
// holds processes cannot limit its children's memory. The host's own top group, which has no type, can.
func vacateRoot() error {
	if _, err := os.Stat(filepath.Join(mountPoint, "cgroup.type")); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	pids, err := os.ReadFile(filepath.Join(mountPoint, "cgroup.procs"))
	if err != nil || len(pids) == 0 {
		return err
	}
	leaf := filepath.Join(mountPoint, "init")
	if err := os.MkdirAll(leaf, 0o755); err != nil {
		return err
	}
	for pid := range bytes.FieldsSeq(pids) {
		if err := os.WriteFile(filepath.Join(leaf, "cgroup.procs"), pid, 0); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	return nil
}

func newV2(path string) (Group, error) {
	if err := vacateRoot(); err != nil {
		return nil, err
	}
	// Naming a controller, even with no limit yet, is what enables it.
	manager, err := cgroup2.NewManager(mountPoint, path, &cgroup2.Resources{
		CPU: &cgroup2.CPU{}, Memory: &cgroup2.Memory{}, Pids: &cgroup2.Pids{Max: maxThreads},
	})
	if err != nil {
		return nil, err
	}
	return v2{dir: filepath.Join(mountPoint, path), manager: manager}, nil
}

func (g v2) Add(pid int) error { return g.manager.AddProc(uint64(pid)) }

func (g v2) Limit(limits Limits) error {
	resources := cgroup2.ToResources(limits.resources())
	if _, err := os.Stat(filepath.Join(g.dir, "memory.swap.max")); err != nil {
		resources.Memory.Swap = nil // This kernel does not account for swap.
	}
	return g.manager.Update(resources)
}

func (g v2) Usage() (Usage, error) {
	metrics, err := g.manager.StatFiltered(cgroup2.StatCPU | cgroup2.StatMemory | cgroup2.StatMemoryEvents)
	if err != nil {
		return Usage{}, err
	}
	return Usage{
		CPU: time.Duration(metrics.GetCPU().GetUsageUsec()) * time.Microsecond,
		// Kernels before 5.19 keep no peak.
		PeakMemoryBytes: int64(max(metrics.GetMemory().GetMaxUsage(), metrics.GetMemory().GetUsage())),
		OutOfMemory:     metrics.GetMemoryEvents().GetOomKill() > 0,
	}, nil
}

func (g v2) Remove() error { return removeWhenEmpty(g.dir) }
