package qemu

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/soukhq/souk/internal/plumbing/sparse"
)

const (
	// The kernel maps a program's pages this many bytes at a time, and a code buffer's this many.
	faultAround, hugePage = 64 << 10, 2 << 20
	// leastCode is what any fork translates.
	leastCode = 8 << 20
	// leastHeap is what any fork allocates.
	leastHeap = 5 << 20
)

// mallocSettings have QEMU use one heap, for large blocks too, and keep leastHeap of it once that is freed.
var mallocSettings = []string{
	"MALLOC_ARENA_MAX=1", fmt.Sprint("MALLOC_MMAP_THRESHOLD_=", leastHeap+hugePage), fmt.Sprint("MALLOC_TOP_PAD_=", leastHeap),
}

// Prefault implements vm.Prefaulter. The emulator has no CPU yet, so all but the start of its code buffer is unused.
func (m *machine) Prefault(ctx context.Context) error {
	proc := fmt.Sprintf("/proc/%d/", m.Process().PID())
	maps, err := os.ReadFile(proc + "maps")
	if err != nil {
		return err
	}
	memory, err := os.OpenFile(proc+"mem", os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer memory.Close()
	touch := func(use func([]byte, int64) (int, error), from, to, step int64) {
		for at := from; at < to; at += step {
			_, _ = use([]byte{0}, at)
		}
	}
	for line := range strings.Lines(string(maps)) {
		var start, end int64
		var rights string
		switch _, err := fmt.Sscanf(line, "%x-%x %s", &start, &end, &rights); {
		case err != nil:
		case rights == "r-xp" && strings.Contains(line, "qemu-system"):
			touch(memory.ReadAt, start, end, faultAround)
		case rights == "rwxp" && end-start > leastCode:
			touch(memory.WriteAt, start+hugePage, start+leastCode, hugePage)
		}
	}
	return m.growHeap(ctx)
}

// growHeap has QEMU read a file of zeros into its heap and free it. A secret is the one such object that a blank can make.
func (m *machine) growHeap(ctx context.Context) error {
	const name = "/zeros"
	ours := inherited(int(m.nodes.Fd())) + name
	if err := sparse.Create(ours, leastHeap); err != nil {
		return err
	}
	if err := os.Chown(ours, m.cell.UID, m.cell.UID); err != nil {
		return err
	}
	// One at a time, since an error would leave the rest of a batch's replies unread.
	if err := m.monitor.run(ctx, command{"object-add", object{"qom-type": "secret", "id": "zeros", "file": inherited(nodesFD) + name}}); err != nil {
		return err
	}
	return m.monitor.run(ctx, command{"object-del", object{"id": "zeros"}})
}
