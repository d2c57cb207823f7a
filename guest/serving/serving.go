// Package serving stands in front of an agent that is an HTTP server, in any language. To init it
// is a runtime. It starts the server, parks once that is ready, and posts each task to it.
package serving

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"time"

	"github.com/soukhq/souk/guest/proto"
)

// Spec is a server, and how much of it is started before the snapshot.
type Spec struct {
	Port        int
	Path, Ready string
	Protocol    string
	Start       Start
	// Settings are the variables that are set only in a run.
	Settings []string
	// Hooks is the folder of the files by which Python and Node become members.
	Hooks string
	// Scratch is a folder for the pipes to them.
	Scratch string
	// ClockLag is how far the clock is set back as members park, so that OpenSSL reseeds itself in a fork.
	ClockLag time.Duration
}

// Start says when a server starts. Members read it too.
type Start string

const (
	// Watched starts it before the snapshot, and gives up if a run would then get what is not its own.
	Watched Start = "watched"
	// Trusted starts it before the snapshot, whatever it does.
	Trusted Start = "trusted"
	// Preloaded has its process load its libraries before the snapshot, and the rest in a run.
	Preloaded Start = "preloaded"
	// Cold starts it in a run.
	Cold Start = "cold"
)

// Task is one run.
type Task struct {
	Run, Session string
	Dry          bool
	ResultLimit  int64 `json:"result_limit"`
	Seed         string
	Key          string `json:"urandom_key"`
	// Env has the run's settings, token and identity.
	Env   map[string]string
	Input []byte `json:"-"`
}

// Link is the way to init.
type Link struct {
	io.ReadWriter
	// Park waits for a task. The snapshot is taken there.
	Park func() (Task, error)
}

// ending is an error that has its own code and reason.
type ending proto.Ending

func (e ending) Error() string { return e.Message }

// Run serves tasks with the command, and tells init how the last one ended.
func Run(spec Spec, command []string, link Link) error {
	s, err := newServer(spec, command)
	if err == nil {
		err = s.serve(link)
	}
	end, known := errors.AsType[ending](err)
	if err != nil && !known {
		end = ending{Code: 1, Reason: proto.Raised, Message: err.Error()}
	}
	end.Message = end.Message[:min(len(end.Message), maxMessage)]
	_, err = link.Write(proto.Append(nil, proto.Exit, proto.Ending(end).Encode()))
	return err
}

const maxMessage = 1000

func (s *server) serve(link Link) error {
	if err := s.prepare(); err != nil {
		return err
	}
	rehearse()
	for {
		if err := s.park(link); err != nil {
			return err
		}
		task, err := link.Park()
		if err != nil {
			return err
		}
		if err := s.resume(task); err != nil || task.Dry {
			return err
		}
		if err := s.call(task, link); err != nil {
			return s.explain(err)
		}
		if err := s.members.finish(); err != nil && !errors.Is(err, errLeft) {
			return err
		}
		// After a server that has left, init starts the next turn's anew.
		if task.Session == "" || s.ended != nil {
			return nil
		}
	}
}

// prepare does all that comes before the snapshot.
func (s *server) prepare() error {
	if s.spec.Start == Cold {
		return nil
	}
	if err := s.checkLauncher(); err != nil {
		return err
	}
	if err := s.start(s.spec.Start, nil); err != nil {
		return err
	}
	if s.spec.Start == Preloaded {
		if err := s.members.awaitLoaded(); err != nil {
			return err
		}
		return s.members.admit(Cold)
	}
	return s.awaitReady(true)
}

func (s *server) park(link Link) error {
	if s.pid == 0 {
		return nil
	}
	// Before the first task, what is no member would be the same in every fork.
	strict := !s.served && s.spec.Start == Watched
	return s.members.park(strict, func() error {
		shift := binary.BigEndian.AppendUint32(nil, uint32(int32(-s.spec.ClockLag/time.Second)))
		if _, err := link.Write(proto.Append(nil, proto.ShiftClock, shift)); err != nil {
			return err
		}
		_, err := io.ReadFull(link, make([]byte, proto.HeaderSize))
		return err
	})
}

// resume returns once the server has what belongs to the run, and is ready for it.
func (s *server) resume(task Task) (err error) {
	s.served = true
	if s.pid == 0 {
		err = s.start(Cold, task.Env)
	} else {
		err = s.members.resume(task)
	}
	if err != nil || s.address.IsValid() {
		return err
	}
	return s.awaitReady(task.Dry || task.Run == "selftest")
}

// quote is text as a JSON string.
func quote(text string) []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // Strings always encode.
	return bytes.TrimSpace(out.Bytes())
}
