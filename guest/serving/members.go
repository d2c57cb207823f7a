package serving

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/soukhq/souk/guest/procs"
	"github.com/soukhq/souk/guest/proto"
)

// members are those of a server's processes that Souk can make unique: Python's, Node's, and Go programs that it compiled.
//
// A process finds a folder in $SOUK_SERVING. If that has a file "options", it joins, by keeping the pipe "up" open. At
// SIGPWR it reads one line from the pipe that is named by its id, and answers on "up" with a frame that holds the id:
//
//	listening   Done. From now on, a time or a random value may be for a request.
//	finish      Done, once what it is known to be doing for the request is over.
//	park        Parked. It runs no code until the next line, a task as JSON, has renewed it. Then Resumed.
//
// A Preloaded process says Done unasked, and waits to be parked. Any may give up, with Exit.
type members struct {
	spec   Spec
	dir    string
	up     int
	frames proto.Decoder
	// alive says how the server ended, if it has.
	alive  func() error
	down   map[int]*os.File
	parked []procs.Process
	// working are those that may have taken the run's request.
	working []procs.Process
	// answered has those who have answered since they were last told something.
	answered []int
}

// answerLimit is how long a member may take to answer, under emulation on a busy host.
const answerLimit = 90 * time.Second

var errSilent = errors.New("a process of the server does not answer Souk's signal")

func newMembers(spec Spec, alive func() error) (m *members, err error) {
	m = &members{spec: spec, dir: filepath.Join(spec.Scratch, fmt.Sprint("souk-serving-", os.Getpid())), alive: alive, down: map[int]*os.File{}}
	if err := os.MkdirAll(m.dir, 0o755); err != nil {
		return nil, err
	}
	m.up, err = m.pipe("up")
	return m, err
}

// pipe opens both ends, so that no member waits to open its own.
func (m *members) pipe(name string) (int, error) {
	path := filepath.Join(m.dir, name)
	// A worker may have given up being root.
	if err := errors.Join(unix.Mkfifo(path, 0), unix.Chmod(path, 0o666)); err != nil {
		return 0, fmt.Errorf("make %s: %w", path, err)
	}
	return unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC, 0)
}

// admit says how the processes that start from now on are to behave.
func (m *members) admit(how Start) error {
	options, err := json.Marshal(map[string]any{"start": how, "settings": append([]string{}, m.spec.Settings...), "clock_lag": m.spec.ClockLag.Seconds()})
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(m.dir, "options"), options, 0o644)
}

// closeDoor leaves the programs that a request runs as they are.
func (m *members) closeDoor() error {
	m.working, _ = m.find()
	return os.Remove(filepath.Join(m.dir, "options"))
}

// invite adds what makes each language join to an environment.
func (m *members) invite(how Start, env map[string]string) {
	env["SOUK_SERVING"] = m.dir
	env["PYTHONPATH"] = strings.TrimSuffix(filepath.Join(m.spec.Hooks, "souk_site")+":"+env["PYTHONPATH"], ":")
	hook := filepath.Join(m.spec.Hooks, "souk_runtime", "member.cjs")
	if _, err := os.Stat(hook); err == nil {
		env["NODE_OPTIONS"] = strings.TrimSpace("--require " + hook + " " + env["NODE_OPTIONS"])
	}
	if how == Watched {
		env["SOUK_PARK"] = strings.Join(slices.Concat([]string{"watch"}, m.spec.Settings, []string{""}), " ")
	}
}

// listen takes what members say within a pause. It fails if one gives up, or the server has ended.
func (m *members) listen(pause time.Duration) error {
	if ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(m.up), Events: unix.POLLIN}}, int(pause.Milliseconds())); ready <= 0 {
		return m.alive()
	}
	if _, err := m.frames.Fill(func(p []byte) (int, error) { return unix.Read(m.up, p) }); err != nil {
		return err
	}
	for {
		frame, ok, err := m.frames.Next()
		if !ok {
			return err
		}
		if frame.Kind == proto.Exit {
			end, err := proto.DecodeEnding(frame.Payload)
			return errors.Join(err, ending(end))
		}
		pid, _ := strconv.Atoi(string(frame.Payload)) // Zero is nobody.
		m.answered = append(m.answered, pid)
	}
}

func (m *members) awaitLoaded() (err error) {
	for len(m.answered) == 0 && err == nil {
		err = m.listen(100 * time.Millisecond)
	}
	return err
}

// find lists the members that are not parked, and the processes that are no members.
func (m *members) find() (found, others []procs.Process) {
	all := procs.Descendants()
	for _, p := range all {
		switch {
		case slices.ContainsFunc(m.parked, func(other procs.Process) bool { return other.PID == p.PID }):
		case slices.Contains(p.Files(), filepath.Join(m.dir, "up")):
			found = append(found, p)
		case !isLauncher(p, all):
			others = append(others, p)
		}
	}
	return found, others
}

// isLauncher reports whether a process only waits for another, as a shell does.
func isLauncher(p procs.Process, all []procs.Process) bool {
	return slices.ContainsFunc(all, func(child procs.Process) bool { return child.Parent == p.PID }) && procs.Ports([]procs.Process{p}) == nil
}

func (m *members) listening() error {
	found, _ := m.find()
	return m.tell(found, true, func() string { return "listening" })
}

// park holds every member until resume. With strict, there must be no other process.
func (m *members) park(strict bool, setClockBack func() error) error {
	// One may start another before it hears.
	for {
		found, others := m.find()
		if others = slices.DeleteFunc(others, procs.Process.Ended); strict && len(others) > 0 {
			return startCold("the random generators of %s cannot be renewed, so every run would draw the same values", others[0].Name)
		}
		if len(found) == 0 {
			return nil
		}
		if len(m.parked) == 0 {
			if err := setClockBack(); err != nil {
				return err
			}
		}
		err := m.tell(found, true, func() string { return "park" })
		if strict && errors.Is(err, errSilent) {
			return startCold("%v", err)
		} else if err != nil {
			return err
		}
		m.parked = append(m.parked, found...)
	}
}

// resume gives each member the run's environment, and entropy of its own.
func (m *members) resume(task Task) error {
	m.working, m.parked = m.parked, nil
	return m.tell(m.working, false, renewals(task))
}

// finish waits for the work that follows a reply, for as long as the run may last.
func (m *members) finish() error {
	if err := m.send(m.working, true, func() string { return "finish" }); err != nil {
		return err
	}
	err := m.await(m.working, patience)
	if errors.Is(err, errSilent) {
		fmt.Fprintln(os.Stderr, "souk: the server has answered, and the run ends when its background tasks and calls do")
		err = m.await(m.working, math.MaxInt64)
	}
	return err
}

// renewals makes a different line each time.
func renewals(task Task) func() string {
	expand := func(seed string) func() string {
		var key [32]byte
		raw, _ := hex.DecodeString(seed) // The host wrote it.
		copy(key[:], raw)
		stream := rand.NewChaCha8(key)
		return func() string {
			_, _ = stream.Read(key[:]) // It never fails.
			return hex.EncodeToString(key[:])
		}
	}
	seed, key := expand(task.Seed), expand(task.Key)
	env, _ := json.Marshal(task.Env) // Strings always encode.
	// The seed comes first, for a reader that may take no lock.
	return func() string {
		return `{"seed":"` + seed() + `","urandom_key":"` + key() + `","env":` + string(env) + "}"
	}
}

// tell sends each of them a line, and waits for its answer.
func (m *members) tell(them []procs.Process, signal bool, line func() string) error {
	if err := m.send(them, signal, line); err != nil {
		return err
	}
	return m.await(them, answerLimit)
}

func (m *members) send(them []procs.Process, signal bool, line func() string) error {
	m.answered = nil
	for _, p := range them {
		if m.down[p.PID] == nil {
			fd, err := m.pipe(strconv.Itoa(p.PID))
			if err != nil {
				return err
			}
			m.down[p.PID] = os.NewFile(uintptr(fd), "a member's pipe")
		}
		if _, err := m.down[p.PID].WriteString(line() + "\n"); err != nil {
			return err
		}
		if signal {
			// One that has ended is not waited for. Init stops all as it sets the clock, and Python hears only on its first thread.
			_, _ = unix.Kill(p.PID, unix.SIGCONT), unix.Tgkill(p.PID, p.PID, unix.SIGPWR)
		}
	}
	return nil
}

func (m *members) await(them []procs.Process, limit time.Duration) error {
	owes := func(p procs.Process) bool { return !slices.Contains(m.answered, p.PID) && !p.Ended() }
	for start := time.Now(); len(them) > 0; {
		if err := m.listen(100 * time.Millisecond); err != nil || !slices.ContainsFunc(them, owes) {
			return err
		}
		if time.Since(start) > limit {
			return errSilent
		}
	}
	return nil
}
