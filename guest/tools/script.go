package tools

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/soukhq/souk/guest/proto"
)

const linkFD = 3

type task struct {
	Run, Listing, Version, Publisher, Tenant, Session string

	DeadlineMS int64 `json:"deadline_ms"`
	Env        map[string]string
	Dry        bool
	Rehearsal  bool
}

func serve(args []string) error {
	if _, err := os.Stat(args[0] + ParksSuffix); err != nil {
		return script(args[:1])
	}
	if len(args) > 1 {
		if err := errors.Join(os.Setenv("SOUK_PARK", args[1]), os.Chdir(bundleDir)); err != nil {
			return err
		}
		return execute(args[:1])
	}
	// The handler keeps the link, to say why it failed.
	if _, err := enterImage(); err != nil {
		return err
	}
	if err := os.Setenv("SOUK_LINK", "1"); err != nil {
		return err
	}
	return startInFork(args, bundleDir)
}

func script(args []string) error {
	image, err := enterImage()
	if err != nil {
		return err
	}
	command, dir, err := resolve(args, image)
	if err != nil {
		return err
	}
	unix.CloseOnExec(linkFD)
	return startInFork(command, dir)
}

// afresh has even the interpreter start with the run's environment.
func afresh(command []string) error {
	if _, err := enterImage(); err != nil {
		return err
	}
	program, err := find(command[0])
	if err != nil {
		return err
	}
	link := os.NewFile(linkFD, "link")
	defer link.Close()
	t, message, err := park(link)
	if err != nil {
		return err
	}
	if err := errors.Join(os.WriteFile(HandoverFile, message, 0o600), setEnv(t.Env)); err != nil {
		return err
	}
	return become(program, append([]string{program}, command[1:]...))
}

// startInFork starts the command only in the fork, so nothing in it can be stale.
func startInFork(command []string, dir string) error {
	if err := errors.Join(os.MkdirAll(dir, 0o755), os.Chdir(dir)); err != nil {
		return err
	}
	program, err := find(command[0])
	if err != nil {
		return err
	}
	stdin, err := os.OpenFile(proto.TaskFile, os.O_RDWR|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	if err := unix.Dup2(int(stdin.Fd()), 0); err != nil {
		return err
	}
	link := os.NewFile(linkFD, "link")
	defer link.Close()

	t, message, err := park(link)
	if err != nil || t.Dry {
		return err
	}
	_, input, _ := bytes.Cut(message, []byte("\n"))
	if _, err := stdin.WriteAt(input, 0); err != nil {
		return err
	}
	if err := setEnv(t.environment()); err != nil {
		return err
	}
	return become(program, command)
}

func setEnv(env map[string]string) (err error) {
	for name, value := range env {
		err = errors.Join(err, os.Setenv(name, value))
	}
	return err
}

// park waits for a task, and confirms it. The snapshot is taken here.
func park(link io.ReadWriter) (t task, message []byte, err error) {
	// What the first decoding builds is then in the snapshot.
	_ = json.Unmarshal([]byte(`{"run": "", "env": {"": ""}}`), new(task))
	for {
		if t, message, err = awaitTask(link); err != nil || !t.Rehearsal {
			return t, message, err
		}
	}
}

func awaitTask(link io.ReadWriter) (t task, message []byte, err error) {
	// No agent's code is in this process.
	if _, err := link.Write(proto.Append(nil, proto.Parked, []byte{proto.RehearsesWithThreads})); err != nil {
		return t, nil, err
	}
	var frames proto.Decoder
	for {
		frame, ok, err := frames.Next()
		if err == nil && !ok {
			_, err = frames.Fill(link.Read)
		}
		if err != nil {
			return t, nil, err
		}
		if ok && len(frame.Payload) == 0 {
			header, _, _ := bytes.Cut(message, []byte("\n"))
			if err = json.Unmarshal(header, &t); err == nil {
				_, err = link.Write(proto.Append(nil, proto.Resumed, nil))
			}
			return t, message, err
		}
		message = append(message, frame.Payload...)
	}
}

// environment tells a command what a handler's context would.
func (t task) environment() map[string]string {
	env := map[string]string{
		"SOUK_RUN_ID": t.Run, "SOUK_LISTING": t.Listing, "SOUK_LISTING_VERSION": t.Version,
		"SOUK_PUBLISHER": t.Publisher, "SOUK_TENANT": t.Tenant, "SOUK_DEADLINE_MS": strconv.FormatInt(t.DeadlineMS, 10),
	}
	maps.Copy(env, t.Env)
	return env
}
