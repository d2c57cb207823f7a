package pid1

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/soukhq/souk/guest/proto"
)

// command is the program that init is attending to.
type command struct {
	host *channel
	spec proto.Command
	pid  int // zero once its end has been reported
	// exit is readable once it has exited. SIGCHLD says so too, but may wait for the Go runtime's monitor, which oversleeps.
	exit int
	// frozen means that the guest's processes are stopped until a task comes.
	frozen bool
	// rehearses is what its first Parked held, if anything.
	rehearses byte
	rehearsal *rehearsal
	// assigned means that it is a run, which may leave artifacts.
	assigned bool
	// artifactWatch has something to read once their folder has changed.
	artifactWatch int
	// lookout is set only in a build.
	lookout *lookout
	// session is set if it takes one task after another.
	session                     *session
	stdin, stdout, stderr, link int
	fromLink                    proto.Decoder
	buffer                      []byte
}

func noCommand(host *channel) *command {
	return &command{host: host, exit: closed, stdin: closed, stdout: closed, stderr: closed, link: closed, artifactWatch: closed}
}

func (c *command) start(payload []byte) error {
	if err := json.Unmarshal(payload, &c.spec); err != nil {
		return err
	}
	if len(c.spec.Args) == 0 {
		return errors.New("the command is empty")
	}
	return c.spawn()
}

// pipeTo opens a new writing end of a pipe, or makes a pipe if that one is closed.
func pipeTo(reader int, pipe *[2]int) (err error) {
	if reader == closed {
		return unix.Pipe2(pipe[:], unix.O_CLOEXEC)
	}
	pipe[0] = reader
	pipe[1], err = unix.Open(fmt.Sprint("/proc/self/fd/", reader), unix.O_WRONLY|unix.O_CLOEXEC, 0)
	return err
}

func (c *command) spawn() error {
	var in, out, errs [2]int
	link, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err := errors.Join(err, pipeTo(closed, &in), pipeTo(c.stdout, &out), pipeTo(c.stderr, &errs)); err != nil {
		return fmt.Errorf("make pipes: %w", err)
	}
	c.stdin, c.stdout, c.stderr, c.link = in[1], out[0], errs[0], link[0]
	c.buffer = make([]byte, proto.MaxPayload)
	if !c.spec.Stdin {
		closeFD(&c.stdin)
	}
	var files []uintptr
	for _, fd := range []int{in[0], out[1], errs[1], link[1]} {
		files = append(files, uintptr(fd))
		defer closeFD(&fd)
	}
	closeFD(&c.exit)
	attr := &syscall.ProcAttr{Dir: c.spec.Dir, Env: c.spec.Env, Files: files, Sys: &syscall.SysProcAttr{Setsid: true}}
	if c.pid, err = syscall.ForkExec(c.spec.Args[0], c.spec.Args, attr); err != nil {
		return fmt.Errorf("start %s: %w", c.spec.Args[0], err)
	}
	c.exit, _ = unix.PidfdOpen(c.pid, 0) // A failure gives closed, and leaves the signal.
	return nil
}

// feed writes standard input, relaying output meanwhile so that a filter
// cannot block on one pipe while init blocks on the other.
func (c *command) feed(data []byte) {
	if len(data) == 0 {
		closeFD(&c.stdin)
	}
	const pipeBuf = 4096 // always fits in a pipe that polls as writable
	for len(data) > 0 && c.stdin != closed {
		polls := []unix.PollFd{{Fd: int32(c.stdin), Events: unix.POLLOUT}}
		if ready, _ := unix.Poll(polls, 10); ready <= 0 {
			c.drainOutput()
			continue
		}
		n := min(len(data), pipeBuf)
		if writeAll(c.stdin, data[:n]) != nil {
			closeFD(&c.stdin)
		}
		data = data[n:]
	}
}

func (c *command) assign(task []byte) error {
	if c.link == closed {
		return errors.New("no runtime is waiting for a task")
	}
	switch {
	case c.rehearsal == nil:
		if c.assigned = true; c.frozen {
			c.frozen = false
			signalAll(unix.SIGCONT)
		}
	case !c.rehearsal.withRuntime:
		if len(task) == 0 {
			c.endRehearsal()
		}
		return nil
	}
	c.buffer = proto.Append(c.buffer[:0], proto.Task, task)
	return writeAll(c.link, c.buffer)
}

func (c *command) relayOutput(fd *int, kind proto.Kind) int {
	buffer := c.buffer[:proto.MaxPayload]
	n, err := unix.Read(*fd, buffer)
	if n > 0 {
		c.host.send(kind, buffer[:n])
	} else if !errors.Is(err, unix.EINTR) {
		closeFD(fd)
	}
	return max(n, 0)
}

// drainOutput relays what is in the pipes now. It does not wait for their
// end, because a background child may hold them open for ever.
func (c *command) drainOutput() {
	drain := func(fd *int, kind proto.Kind) {
		for left := pending(*fd); left > 0 && *fd != closed; {
			left -= c.relayOutput(fd, kind)
		}
	}
	drain(&c.stdout, proto.Stdout)
	drain(&c.stderr, proto.Stderr)
}

func pending(fd int) int {
	n, _ := unix.IoctlGetUint32(fd, unix.TIOCINQ) // zero for a closed descriptor
	return int(n)
}

func (c *command) relayLink() {
	if !receive(c.link, &c.fromLink, c.relayFrame) {
		closeFD(&c.link)
	}
}

func (c *command) relayFrame(frame proto.Frame) {
	switch frame.Kind {
	case proto.Parked:
		if c.session != nil {
			c.rest()
			return
		}
		if c.rehearsal != nil {
			c.endRehearsal()
			return
		}
		if len(frame.Payload) > 0 {
			c.rehearses = frame.Payload[0]
		}
		c.dropLookout()
		c.drainOutput()
		// Only a runtime that rehearses is known to keep its agent's signal handlers waiting.
		if c.rehearses == 0 || hasBystanders() {
			c.freeze()
		}
		c.watchArtifacts()
		prefault(c.pid)
		prefault(os.Getpid())
		unix.Sync() // or every fork would write the same dirty pages back
		postponeSysmon()
		c.host.send(frame.Kind, nil)
	case proto.ShiftClock:
		if c.session != nil { // The turn is over, and no other process is to see the wrong time.
			c.freeze()
			_ = unix.Kill(c.pid, unix.SIGCONT) // It has just spoken.
		}
		// On a failure the runtime finds its link closed, and fails the build.
		if shiftClock(frame.Payload) != nil || writeAll(c.link, proto.Append(nil, proto.Done, nil)) != nil {
			closeFD(&c.link)
		}
	case proto.Resumed, proto.Result, proto.Emit, proto.EmitPart:
		c.host.send(frame.Kind, frame.Payload)
	case proto.Exit:
		// The runtime says so itself, to skip its interpreter's slow shutdown.
		if ending, err := proto.DecodeEnding(frame.Payload); err == nil {
			c.end(ending)
		}
	}
}

func (c *command) exited(status unix.WaitStatus) {
	for pending(c.link) > 0 {
		c.relayLink()
	}
	ending := proto.Ending{Code: byte(status.ExitStatus())}
	if status.Signaled() {
		ending = proto.Ending{Code: 128 + byte(status.Signal()), Reason: proto.Killed, Message: unix.SignalName(status.Signal())}
	}
	c.end(ending)
}

func (c *command) end(ending proto.Ending) {
	if c.pid == 0 {
		return
	}
	c.dropLookout()
	pid := c.pid
	c.pid = 0
	if c.session != nil && c.assigned && ending.Code == 0 {
		c.retire(pid)
		return
	}
	c.report(ending)
	if c.assigned {
		// A guest has one run, and closing its descriptors would cost an emulating host a few milliseconds.
		c.stdin, c.stdout, c.stderr, c.link, c.artifactWatch, c.exit = closed, closed, closed, closed, closed, closed
	}
	c.release()
}

// report sends all that a command or a turn has left, and its end.
func (c *command) report(ending proto.Ending) {
	c.drainOutput()
	if ending.Code != 0 && countOOMKills() > oomKills {
		ending.Reason = proto.OutOfMemory
	}
	if ending.Code == 0 && c.spec.ResultFile != "" {
		if err := c.sendResultFile(); err != nil {
			c.host.send(proto.Fault, []byte(err.Error()))
		}
	}
	if c.assigned {
		c.sendArtifacts()
	}
	c.host.send(proto.Exit, ending.Encode())
	c.host.flush()
}

func (c *command) release() {
	for _, fd := range []*int{&c.stdin, &c.stdout, &c.stderr, &c.link, &c.artifactWatch, &c.exit} {
		closeFD(fd)
	}
}

// oomKills is how many processes the kernel killed for memory in a session's earlier turns.
var oomKills int

// vmstat is kept because each page that init's garbage spreads to is one more that a session stores and fetches.
var vmstat [8 << 10]byte

func countOOMKills() int {
	fd, err := unix.Open("/proc/vmstat", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer closeFD(&fd)
	size := 0
	for n := 1; n > 0; size += max(n, 0) {
		n, _ = unix.Read(fd, vmstat[size:]) // Unread, it counts none.
	}
	_, count, _ := bytes.Cut(vmstat[:size], []byte("\noom_kill "))
	count, _, _ = bytes.Cut(count, []byte("\n"))
	n, _ := strconv.Atoi(string(count))
	return n
}
