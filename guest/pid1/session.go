package pid1

import (
	"errors"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/soukhq/souk/guest/proto"
)

// session is what a command that takes turns keeps between them.
type session struct {
	// ended means that the command is over, and must be started anew.
	ended bool
	// anew is what the next Parked holds.
	anew []byte
	// state is the fingerprint of the files that the host has.
	state fingerprint

	// restoring takes the archive that is coming from the host, and restored its outcome.
	restoring *io.PipeWriter
	restored  chan error
}

func (c *command) stay() {
	if c.session == nil {
		c.session = new(session)
	}
	c.host.send(proto.Done, nil)
}

// freeze stops every process until the next task, which may come in another fork.
func (c *command) freeze() {
	signalAll(unix.SIGSTOP)
	c.frozen = true
}

// rest follows a runtime's Parked: it ends the turn, if one is under way, and leaves nothing of it for the next.
func (c *command) rest() {
	c.freeze()
	if c.assigned {
		c.report(proto.Ending{})
		c.assigned = false
	}
	closeFD(&c.artifactWatch)
	oomKills = countOOMKills()
	err := errors.Join(empty(proto.InputDir), empty(proto.ArtifactDir))
	if c.spec.ResultFile != "" {
		_ = os.Truncate(proto.TaskFile, 0) // Only a script has one.
	}
	if err == nil {
		err = c.sendState()
	}
	if err != nil {
		c.host.send(proto.Fault, []byte(err.Error()))
		return
	}
	c.host.send(proto.Parked, c.session.anew)
	c.session.anew = nil
}

// retire follows the end of a command whose turn has succeeded.
func (c *command) retire(pid int) {
	c.freeze()
	_ = unix.Kill(pid, unix.SIGKILL) // It may have exited.
	c.report(proto.Ending{})
	c.assigned, c.session.ended = false, true
}

// startAnew gives the new command the old one's output, which its children may still be writing to.
func (c *command) startAnew() {
	c.session.ended, c.session.anew = false, []byte{1}
	closeFD(&c.link)
	c.fromLink.Reset()
	if len(c.spec.Anew) > 0 {
		c.spec.Args = c.spec.Anew
	}
	if err := c.spawn(); err != nil {
		c.host.send(proto.Fault, []byte(err.Error()))
	}
}

// restore takes a part of the files that a session brings from another machine. What the
// image's processes have read of them is then out of date, so none goes on.
func (c *command) restore(part []byte) error {
	s := c.session
	if s == nil {
		return errors.New("files came for a session that has not begun")
	}
	if s.restoring == nil {
		c.pid = 0
		signalAll(unix.SIGKILL)
		archive, writer := io.Pipe()
		s.restoring, s.restored = writer, make(chan error, 1)
		go func() {
			err := unpackState(archive, proto.StateDir)
			archive.CloseWithError(err)
			s.restored <- err
		}()
	}
	if len(part) > 0 {
		_, err := s.restoring.Write(part)
		return err
	}
	if err := errors.Join(s.restoring.Close(), <-s.restored); err != nil {
		return err
	}
	s.ended = true
	_, state, err := listState(proto.StateDir)
	s.state = state
	return err
}

func (c *command) sendState() error {
	entries, now, err := listState(proto.StateDir)
	if err != nil || now == c.session.state {
		return err
	}
	// A write through a mapping changes a file's times only if the page was clean.
	unix.Sync()
	if err := packState(stateFrames{c.host}, proto.StateDir, entries); err != nil {
		return err
	}
	c.host.send(proto.State, nil)
	c.session.state = now
	return nil
}

type stateFrames struct{ host *channel }

func (f stateFrames) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0; {
		n := min(len(rest), proto.MaxPayload)
		f.host.send(proto.State, rest[:n])
		rest = rest[n:]
	}
	return len(data), nil
}

// empty leaves the folder itself, which a process may have open.
func empty(dir string) error {
	entries, _ := os.ReadDir(dir) // The agent may have removed it.
	var err error
	for _, entry := range entries {
		err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
	}
	return err
}
