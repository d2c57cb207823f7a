package pid1

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/signal"
	"runtime/debug"

	"golang.org/x/sys/unix"

	"github.com/soukhq/souk/guest/proto"
)

type server struct {
	host     *channel
	urandom  int
	children int // readable once a child has exited
	command  *command
	// renewed gates tasks, so that no agent resumes in a fork that is not unique.
	renewed bool
	// held means that the command is left unheard, for the guest is to be paused.
	held bool
	// input is the input file that is being written.
	input   *os.File
	gateway netip.Addr
}

func newServer() (*server, error) {
	host, err := openChannel()
	if err != nil {
		return nil, err
	}
	urandom, err := unix.Open("/dev/urandom", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open /dev/urandom: %w", err)
	}
	children, err := watchChildren()
	if err != nil {
		return nil, err
	}
	return &server{host: host, urandom: urandom, children: children, command: noCommand(host)}, nil
}

// watchChildren turns SIGCHLD into something to poll. Other signals are caught
// and dropped: an agent's "kill 1" must not end the guest.
func watchChildren() (int, error) {
	event, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return closed, fmt.Errorf("eventfd: %w", err)
	}
	signal.Notify(make(chan os.Signal, 1), unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGQUIT, unix.SIGABRT)
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, unix.SIGCHLD)
	go func() {
		for range exits {
			_ = writeAll(event, []byte{1, 0, 0, 0, 0, 0, 0, 0}) // The counter cannot overflow.
		}
	}()
	return event, nil
}

func (s *server) serve() error {
	const stdout, stderr, link, children, exit, host, listener = 0, 1, 2, 3, 4, 5, 6
	for {
		c := s.command
		if c.session != nil && c.session.ended {
			c.startAnew()
		}
		sleep := -1
		if c.lookout != nil {
			sleep = c.look()
		}
		s.host.flush()
		var polls [7]unix.PollFd
		for i, fd := range [...]int{c.stdout, c.stderr, c.link, s.children, c.exit, s.host.fd, s.host.listener} {
			if s.held && i < host || i == exit && c.pid == 0 {
				fd = closed
			}
			polls[i] = unix.PollFd{Fd: int32(fd), Events: unix.POLLIN}
		}
		if _, err := unix.Poll(polls[:], sleep); err != nil && !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.ENOMEM) {
			return fmt.Errorf("poll: %w", err)
		}
		if polls[stdout].Revents != 0 {
			c.relayOutput(&c.stdout, proto.Stdout)
		}
		if polls[stderr].Revents != 0 {
			c.relayOutput(&c.stderr, proto.Stderr)
		}
		if polls[link].Revents != 0 {
			c.relayLink()
		}
		if polls[children].Revents != 0 || polls[exit].Revents != 0 {
			s.reap()
		}
		if polls[host].Revents != 0 && !receive(s.host.fd, &s.host.in, s.handle) {
			s.host.hangUp()
		}
		if polls[listener].Revents != 0 {
			s.host.accept()
		}
	}
}

func (s *server) handle(frame proto.Frame) {
	if err := s.obey(frame); err != nil {
		s.host.send(proto.Fault, []byte(err.Error()))
	}
}

func (s *server) obey(frame proto.Frame) error {
	s.held = s.held && frame.Kind == proto.Hello
	switch frame.Kind {
	case proto.Hold:
		s.hold()
	case proto.Hello:
		s.renewed = false
		var welcome [proto.NonceSize + 1]byte
		copy(welcome[:], frame.Payload)
		welcome[proto.NonceSize] = proto.Version
		s.host.send(proto.Welcome, welcome[:])
	case proto.Setup:
		var system proto.System
		if err := json.Unmarshal(frame.Payload, &system); err != nil {
			return err
		}
		if err := setUp(system); err != nil {
			return err
		}
		s.gateway, _ = netip.ParseAddr(system.Network.Gateway) // It has just been used.
		debug.FreeOSMemory()
		s.host.send(proto.Done, nil)
	case proto.Renew:
		if err := renew(s.urandom, frame.Payload); err != nil {
			return err
		}
		s.renewed = true
		s.host.send(proto.Done, nil)
	case proto.Lookout:
		var err error
		s.command.lookout, err = newLookout(frame.Payload)
		return err
	case proto.Exec:
		lookout := s.command.lookout
		s.command.release()
		s.command = noCommand(s.host)
		s.command.lookout = lookout
		return s.command.start(frame.Payload)
	case proto.Stdin:
		s.command.feed(frame.Payload)
	case proto.Task:
		if !s.renewed {
			return errors.New("a task came before the fork was made unique")
		}
		return s.command.assign(frame.Payload)
	case proto.Rehearse:
		if !s.renewed {
			return errors.New("a rehearsal came before the fork was made unique")
		}
		return s.command.beginRehearsal(s.gateway, len(frame.Payload) > 0)
	case proto.Stay:
		s.command.stay()
	case proto.Restore:
		return s.command.restore(frame.Payload)
	case proto.Halt:
		signalAll(unix.SIGSTOP)
		s.command.release()
		s.command = noCommand(s.host)
	case proto.Input:
		return s.openInput(string(frame.Payload))
	case proto.InputData:
		_, err := s.input.Write(frame.Payload)
		return err
	default:
		return fmt.Errorf("init version %d knows no request of kind %d", proto.Version, frame.Kind)
	}
	return nil
}

// reap collects the command and every orphan.
func (s *server) reap() {
	var count [8]byte
	_, _ = unix.Read(s.children, count[:]) // Only to clear it.
	for {
		var status unix.WaitStatus
		pid, _ := unix.Wait4(-1, &status, unix.WNOHANG, nil)
		if pid <= 0 {
			return
		}
		if pid == s.command.pid {
			s.command.exited(status)
		}
	}
}
