package pid1

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/soukhq/souk/guest/proto"
)

// A rehearsal lasts from the host's Rehearse until init's Parked.
type rehearsal struct {
	// withRuntime is false if init rehearses alone, and drops the task.
	withRuntime bool
	// held are the runtime's other threads. A traced thread stays stopped when its process goes on.
	held []int
}

func (c *command) beginRehearsal(gateway netip.Addr, alone bool) error {
	if c.link == closed || c.assigned || c.session != nil || c.rehearsal != nil {
		return errors.New("only a new fork can rehearse")
	}
	// A failure only leaves the run more to pay.
	_, _, _ = rehearseNetwork(), knock(gateway), rehearseFiles()
	c.rehearsal = &rehearsal{withRuntime: !alone && c.rehearses != 0}
	if !c.rehearsal.withRuntime || !c.frozen {
		return nil
	}
	if c.rehearses != proto.RehearsesWithThreads {
		if err := c.rehearsal.holdOtherThreads(c.pid); err != nil {
			return fmt.Errorf("hold the runtime's threads: %w", err)
		}
	}
	return unix.Kill(c.pid, unix.SIGCONT)
}

func (r *rehearsal) holdOtherThreads(pid int) error {
	threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	for _, thread := range threads {
		if id, _ := strconv.Atoi(thread.Name()); id != pid {
			r.held, err = append(r.held, id), errors.Join(err, unix.PtraceSeize(id))
		}
	}
	return err
}

// endRehearsal leaves every process as the snapshot had it: stopped, or waiting on its link.
func (c *command) endRehearsal() {
	var err error
	if c.frozen {
		signalAll(unix.SIGSTOP)
	}
	for _, thread := range c.rehearsal.held {
		err = errors.Join(err, unix.PtraceDetach(thread))
	}
	c.rehearsal = nil
	c.drainOutput()
	if err != nil {
		c.host.send(proto.Fault, []byte("release the runtime's threads: "+err.Error()))
		return
	}
	c.host.send(proto.Parked, nil)
}

// knock takes the network device's path both ways. The host resets the connection, since it serves no run yet.
func knock(gateway netip.Addr) error {
	const dnsPort = 53
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer closeFD(&fd)
	if err := unix.Connect(fd, &unix.SockaddrInet4{Addr: gateway.As4(), Port: dnsPort}); err != nil {
		return err
	}
	if err := unix.Sendto(fd, []byte{0}, unix.MSG_NOSIGNAL, nil); err != nil {
		return err
	}
	_, err = unix.Read(fd, make([]byte, 1))
	return err
}

// rehearseFiles writes and reads a file as a run does its input and artifacts, where no agent is watching for those.
func rehearseFiles() error {
	const dir = "/run/.souk-rehearsal"
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := os.WriteFile(dir+"/file", []byte("{}"), 0o600); err != nil {
		return err
	}
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			_, err = os.ReadFile(path)
		}
		return err
	})
}
