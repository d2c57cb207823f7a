// Package cgroup limits and meters a hypervisor, on cgroup v1 or v2.
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/containerd/cgroups/v3"
	"github.com/opencontainers/runtime-spec/specs-go"
)

const (
	mountPoint = "/sys/fs/cgroup"
	cpuPeriod  = 100 * time.Millisecond
	// deviceTime is for the hypervisor's own threads in each period. Without it a busy
	// guest meets its quota just as the period ends, and can then be held for the whole next one.
	deviceTime = cpuPeriod / 10
	// maxThreads leaves room for vCPUs and disk workers.
	maxThreads = 256
)

// Group is one hypervisor's cgroup.
type Group interface {
	Add(pid int) error
	Limit(Limits) error
	// Yield leaves the group only the CPU time that no other under its parent wants, or ends that.
	Yield(on bool) error
	Usage() (Usage, error)
	// Remove needs the group to be empty.
	Remove() error
}

// Limits are hard: the kernel throttles at one and kills at the other.
type Limits struct {
	CPUs        int
	MemoryBytes int64
}

// Usage counts from the group's creation.
type Usage struct {
	CPU             time.Duration
	PeakMemoryBytes int64
	// OutOfMemory means that the kernel killed a process at the limit.
	OutOfMemory bool
}

// New makes the group name under the top-level group parent.
func New(parent, name string) (Group, error) {
	path := "/" + parent + "/" + name
	create := newV1
	if cgroups.Mode() == cgroups.Unified {
		create = newV2
	}
	group, err := create(path)
	if err != nil {
		return nil, fmt.Errorf("make the cgroup %s: %w", path, err)
	}
	return group, nil
}

// Sweep removes parent and every group under it, waiting a while for their
// processes to finish dying.
func Sweep(parent string) error {
	roots := []string{filepath.Join(mountPoint, parent)}
	for _, controller := range v1Controllers {
		roots = append(roots, filepath.Join(mountPoint, string(controller), parent))
	}
	var failures []error
	for _, root := range roots {
		entries, _ := os.ReadDir(root) // Most of these roots do not exist.
		for _, entry := range entries {
			if entry.IsDir() {
				failures = append(failures, removeWhenEmpty(filepath.Join(root, entry.Name())))
			}
		}
		if entries != nil {
			failures = append(failures, removeWhenEmpty(root))
		}
	}
	return errors.Join(failures...)
}

func removeWhenEmpty(dir string) error {
	deadline := time.Now().Add(10 * time.Second)
	for {
		err := os.Remove(dir)
		if err == nil || errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if time.Now().After(deadline) {
			return err
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func (l Limits) resources() *specs.LinuxResources {
	quota := time.Duration(l.CPUs)*cpuPeriod + deviceTime
	return &specs.LinuxResources{
		CPU: &specs.LinuxCPU{Period: new(uint64(cpuPeriod.Microseconds())), Quota: new(quota.Microseconds())},
		// Swap counts memory too, so this allows none.
		Memory: &specs.LinuxMemory{Limit: &l.MemoryBytes, Swap: &l.MemoryBytes},
	}
}
