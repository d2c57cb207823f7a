package pid1

import (
	"bytes"
	"path"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/soukhq/souk/guest/procs"
	"github.com/soukhq/souk/guest/proto"
)

const (
	lookEvery = 250 * time.Millisecond
	// A command is waiting once so many looks have found it idle.
	idleLooks = 16
	// firstEphemeralPort and those above it are handed out by the kernel. Nobody could be told to call one.
	firstEphemeralPort = 32768
)

// lookout notices a command that would never end, because it is a server: it has not read its input, and waits on a port.
type lookout struct {
	// only means that the command has no other purpose, and is ended as soon as it is seen to be no server.
	only  bool
	reads int
	next  time.Time
	idle  int
}

func newLookout(payload []byte) (*lookout, error) {
	reads, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err == nil {
		_, err = unix.InotifyAddWatch(reads, path.Dir(proto.TaskFile), unix.IN_ACCESS)
	}
	return &lookout{only: len(payload) > 0, reads: reads}, err
}

// look returns how many milliseconds init may sleep.
func (c *command) look() int {
	l := c.lookout
	if c.pid == 0 || time.Now().Before(l.next) {
		return int(lookEvery.Milliseconds())
	}
	l.next = time.Now().Add(lookEvery)
	all := procs.Descendants()
	if l.idle++; slices.ContainsFunc(all, procs.Process.Busy) {
		l.idle = max(0, l.idle-3)
	}
	switch hasRead := l.inputWasRead(c.buffer[:4096]); {
	case hasRead && l.only:
		c.end(proto.Ending{})
	case hasRead:
		c.dropLookout()
	case l.idle < idleLooks:
	default:
		if ports := procs.Ports(all); len(ports) > 0 && ports[0] < firstEphemeralPort {
			c.end(proto.Ending{Code: proto.ExitListens, Message: strconv.Itoa(ports[0])})
		} else if l.only {
			c.end(proto.Ending{})
		}
	}
	return int(lookEvery.Milliseconds())
}

func (l *lookout) inputWasRead(buffer []byte) bool {
	for {
		n, _ := unix.Read(l.reads, buffer) // It fails once there is no more.
		if n <= 0 || bytes.Contains(buffer[:n], []byte(path.Base(proto.TaskFile))) {
			return n > 0
		}
	}
}

func (c *command) dropLookout() {
	if c.lookout != nil {
		closeFD(&c.lookout.reads)
		c.lookout = nil
	}
}
