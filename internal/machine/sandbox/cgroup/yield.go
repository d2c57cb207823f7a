package cgroup

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// yield is Group.Yield for the CPU controller's folder. Kernels before 5.15 have no idle groups, so those get the least weight.
func yield(dir string, on bool, weightFile, least, usual string) error {
	idle, weight := "0", usual
	if on {
		idle, weight = "1", least
	}
	if _, err := os.Stat(filepath.Join(dir, "cpu.idle")); errors.Is(err, fs.ErrNotExist) {
		return os.WriteFile(filepath.Join(dir, weightFile), []byte(weight), 0)
	}
	return os.WriteFile(filepath.Join(dir, "cpu.idle"), []byte(idle), 0)
}

func (g v1) Yield(on bool) error {
	return yield(filepath.Join(mountPoint, "cpu", g.path), on, "cpu.shares", "2", "1024")
}

func (g v2) Yield(on bool) error { return yield(g.dir, on, "cpu.weight", "1", "100") }

// Yield does nothing: without root, a priority that was lowered cannot be raised again.
func (*meter) Yield(bool) error { return nil }
