package qemu

import (
	"fmt"
	"os"
	"strings"
)

const (
	// The kernel maps a program's pages this many bytes at a time, and a code buffer's this many.
	faultAround, hugePage = 64 << 10, 2 << 20
	// leastCode is what any fork translates.
	leastCode = 8 << 20
)

// Prefault implements vm.Prefaulter. The emulator has no CPU yet, so all but the start of its code buffer is unused.
func (m *machine) Prefault() {
	proc := fmt.Sprintf("/proc/%d/", m.Process().PID())
	maps, _ := os.ReadFile(proc + "maps") // After any failure, the restore is only slower.
	memory, err := os.OpenFile(proc+"mem", os.O_RDWR, 0)
	if err != nil {
		return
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
}
