package serving

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/soukhq/souk/guest/procs"
	"github.com/soukhq/souk/guest/proto"
)

const (
	// patience is how long a server may seem to be stuck before that is said.
	patience = 5 * time.Second
	// exitStartCold is guestlink.ExitStartCold.
	exitStartCold = 75
)

var errLeft = errors.New("the server has exited")

// server is the agent's command, and all that it starts.
type server struct {
	spec    Spec
	command []string
	members *members
	pid     int
	// address is valid once it is ready.
	address netip.AddrPort
	served  bool
	ended   error
}

func newServer(spec Spec, command []string) (s *server, err error) {
	s = &server{spec: spec, command: command}
	// A process whose parent has ended is still the server's.
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return nil, fmt.Errorf("adopt the server's processes: %w", err)
	}
	s.members, err = newMembers(spec, s.alive)
	return s, err
}

// startCold has the build try again, with the server started in each run.
func startCold(format string, args ...any) error {
	fmt.Fprintf(os.Stderr, "souk: "+format+"\n", args...)
	return ending{Code: exitStartCold, Message: "afresh"}
}

// checkLauncher refuses a shell script, say, that could pass on a setting unseen. A Go program that Souk compiled lies among the hooks.
func (s *server) checkLauncher() error {
	if s.spec.Start != Watched || len(s.spec.Settings) == 0 || filepath.Dir(s.command[0]) == s.spec.Hooks {
		return nil
	}
	file, err := os.Open(s.command[0])
	if err != nil {
		return err
	}
	defer file.Close()
	interpreter := s.command[0]
	if line, _ := bufio.NewReader(io.LimitReader(file, 256)).ReadString('\n'); strings.HasPrefix(line, "#!") {
		interpreter = line
	}
	if !slices.ContainsFunc(strings.Fields(interpreter), func(word string) bool {
		name := strings.TrimRight(filepath.Base(word), "0123456789.")
		return name == "python" || name == "node"
	}) {
		return startCold("%s may read a setting as it starts", s.command[0])
	}
	return nil
}

func (s *server) start(how Start, runEnv map[string]string) (err error) {
	if err := s.members.admit(how); err != nil {
		return err
	}
	env := map[string]string{"PYTHONUNBUFFERED": "1"}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	maps.Copy(env, runEnv)
	env["PORT"] = strconv.Itoa(s.spec.Port)
	s.members.invite(how, env)
	attr := &syscall.ProcAttr{Files: []uintptr{0, 1, 2}}
	for name, value := range env {
		attr.Env = append(attr.Env, name+"="+value)
	}
	if s.pid, err = syscall.ForkExec(s.command[0], s.command, attr); err != nil {
		return fmt.Errorf("start %s: %w", s.command[0], err)
	}
	return nil
}

// alive returns how the command ended, if it has.
func (s *server) alive() error {
	for {
		var status unix.WaitStatus
		switch pid, _ := unix.Wait4(-1, &status, unix.WNOHANG, nil); {
		case pid <= 0:
			return s.ended
		case pid != s.pid:
		case status.Signaled():
			s.ended = ending{Code: 128 + byte(status.Signal()), Reason: proto.Killed, Message: unix.SignalName(status.Signal())}
		case status.ExitStatus() != 0:
			s.ended = ending{Code: byte(status.ExitStatus())}
		case s.address.IsValid():
			s.ended = errLeft
		default:
			s.ended = fmt.Errorf("the server exited before it listened on port %d: with serve, the entrypoint must go on serving", s.spec.Port)
		}
	}
}

// awaitReady gives up on a server that is stuck only in a build. In a run it may be waiting for the network.
func (s *server) awaitReady(building bool) error {
	var address netip.AddrPort
	err := s.await(building, func() (string, bool) {
		for _, listener := range procs.Listeners() {
			if int(listener.Address.Port()) == s.spec.Port {
				address = listener.Address
				return "", false
			}
		}
		if building && len(procs.Listeners()) > 0 {
			all := procs.Descendants()
			if ports := procs.Ports(all); len(ports) > 0 && ports[0] != s.spec.Port {
				return fmt.Sprintf("the server listens on port %d, and serve.port in souk.yaml is %d", ports[0], s.spec.Port), !slices.ContainsFunc(all, procs.Process.Busy)
			}
		}
		return fmt.Sprintf("nothing listens on port %d yet", s.spec.Port), false
	})
	if err == nil && !s.served {
		settle(4 * patience)
	}
	if err == nil && s.spec.Ready != "" && !s.served {
		err = s.members.listening()
	}
	if err == nil && s.spec.Ready != "" {
		err = s.await(building, func() (string, bool) { return s.probe(address) })
	}
	if err != nil {
		return err
	}
	s.address = address
	return s.members.closeDoor()
}

// await calls check until that has nothing to wait for.
func (s *server) await(building bool, check func() (waitingFor string, stuck bool)) error {
	start, told := time.Now(), false
	var stuckFor time.Duration
	for {
		waitingFor, stuck := check()
		if waitingFor == "" {
			return nil
		}
		if !told && time.Since(start) > 6*patience {
			told = true
			fmt.Fprintln(os.Stderr, "souk:", waitingFor)
		}
		// Looking often would slow a server that is slow to start.
		pause := min(2*time.Millisecond+time.Since(start)/20, 250*time.Millisecond)
		if err := s.members.listen(pause); err != nil {
			return err
		}
		if stuck && building {
			if stuckFor += pause; stuckFor > patience {
				return errors.New(waitingFor)
			}
		}
	}
}

// settle waits until the server has done what it was doing.
func settle(most time.Duration) {
	for start, quiet := time.Now(), 0; quiet < 2 && time.Since(start) < most; time.Sleep(10 * time.Millisecond) {
		if quiet++; slices.ContainsFunc(procs.Descendants(), procs.Process.Busy) {
			quiet = 0
		}
	}
}

// explain lets a server log why it failed, which many do after their reply, and prefers its end to what came of that.
func (s *server) explain(failure error) error {
	settle(patience)
	if end, ok := errors.AsType[ending](s.alive()); ok {
		return end
	}
	return failure
}
