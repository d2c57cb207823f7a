package pid1

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// sysmonSlack outlasts the start of a run.
	sysmonSlack = time.Second
	// parkedSlack outlasts an idle kernel's own timers too. A sleep that is due before those ends at the next interrupt.
	parkedSlack = 10 * time.Second
)

// sysmon is the monitor's thread, if it was found.
var sysmon int

// quietenSysmon lets the kernel oversleep the Go runtime's monitor thread. Once a
// system call has woken it, it polls every 20 µs, and those switches are a tenth of an emulated start.
func quietenSysmon() {
	// Signals then need a processor of their own: it is the monitor that takes one from a blocked poll.
	runtime.GOMAXPROCS(2)
	// A thread that the monitor starts inherits its slack, and must not hand it on to a command.
	runtime.LockOSThread()

	entries, _ := os.ReadDir("/proc/self/task") // Starts are only slower without it.
	var threads []int
	for _, entry := range entries {
		if id, err := strconv.Atoi(entry.Name()); err == nil && id != os.Getpid() {
			threads = append(threads, id)
		}
	}
	if len(threads) > 0 {
		sysmon = slices.Min(threads) // The runtime starts it first.
		setSysmonSlack(sysmonSlack)
	}
}

// postponeSysmon has the monitor begin one long sleep, for a snapshot. If it woke before that, it would
// take init's processor, and every fork would begin with Go's scheduler getting it back.
func postponeSysmon() {
	if sysmon == 0 {
		return
	}
	setSysmonSlack(parkedSlack)
	_ = unix.Tgkill(os.Getpid(), sysmon, unix.SIGURG) // Go ignores it, but it ends a sleep.
	// Not time.Sleep: with nothing running, the monitor would wait for the next system call instead.
	pause := unix.NsecToTimespec((50 * time.Millisecond).Nanoseconds())
	_, _, _ = unix.RawSyscall(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&pause)), 0, 0)
	setSysmonSlack(sysmonSlack)
}

func setSysmonSlack(slack time.Duration) {
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/timerslack_ns", sysmon), fmt.Append(nil, slack.Nanoseconds()), 0)
}
