package sandbox

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/soukhq/souk/dev/testenv/frozen"
	"github.com/soukhq/souk/internal/machine/sandbox/cell"
	"github.com/soukhq/souk/internal/machine/vm"
)

func TestStoredCaptureUnpacks(t *testing.T) {
	base, zeros := bytes.Repeat([]byte("base "), 4096), make([]byte, 8192)
	memory := slices.Concat(base[:8192], bytes.Repeat([]byte("new "), 1024), zeros, []byte("the end"))
	state, disk := slices.Concat([]byte("devices"), base[:8192]), slices.Concat(zeros, []byte("written"))
	// bare is a sandbox with no hypervisor, and the files that a capture of it holds.
	bare := func(t *testing.T) (*Sandbox, map[string][]byte) {
		path := filepath.Join(t.TempDir(), "base")
		if err := os.WriteFile(path, base, 0o600); err != nil {
			t.Fatal(err)
		}
		s := &Sandbox{image: Image{Snapshot: vm.Snapshot{Memory: path}, Scratch: path, MemoryMiB: 1}, slot: &slot{cell: &cell.Cell{}}}
		s.slot.cell.Dir = t.TempDir()
		return s, map[string][]byte{s.capturedFiles().Memory: memory, s.capturedFiles().State: state, s.scratch(): disk}
	}
	dir := frozen.Fixture(t, "capture-1", nil)

	s, files := bare(t)
	capture, err := os.ReadFile(filepath.Join(dir, "capture"))
	if err := errors.Join(err, s.unpack(bytes.NewReader(capture))); err != nil {
		t.Fatal(err)
	}
	for path, want := range files {
		if got, err := os.ReadFile(path); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s has %d bytes that are not the %d captured: %v", filepath.Base(path), len(got), len(want), err)
		}
	}
	for _, cut := range []int{10, len(capture) / 2, len(capture) - 1} {
		if s, _ := bare(t); s.unpack(bytes.NewReader(capture[:cut])) == nil {
			t.Errorf("its first %d bytes were unpacked", cut)
		}
	}
}
