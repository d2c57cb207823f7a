package pid1

import (
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// hasBystanders reports whether imports left anything running beside the parked
// runtime, which must be stopped: it would otherwise resume before the fork is unique.
// Most agents leave nothing, and their forks are spared the signals.
func hasBystanders() bool {
	threads, _ := filepath.Glob("/proc/[0-9]*/task/*")
	count := 0
	for _, thread := range threads {
		// Kernel threads have no program.
		if _, err := os.Readlink(thread + "/exe"); err == nil && !strings.HasPrefix(thread, "/proc/1/") {
			count++
		}
	}
	return count > 1
}

func signalAll(signal unix.Signal) {
	_ = unix.Kill(-1, signal) // It fails only if there is nobody to signal.
}
