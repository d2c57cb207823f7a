package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/dev/testenv/daemon"
	souk "github.com/soukhq/souk/sdk/go"
)

// Souk is a `souk up` process, with a client for its dev account. The client
// never retries, so that tests see every refusal.
type Souk struct {
	*souk.Client
	URL, Token string
	// Data is its --data, and LogFile holds its output.
	Data, LogFile string

	configFile string
	env        []string
	listen     string
	process    daemon.Process
}

// Up starts a server for this test alone. config is the operator's YAML, and env
// adds to the server's environment.
func Up(t testing.TB, config string, env ...string) *Souk {
	t.Helper()
	s := prepare(t, config, env)
	s.showLogOnFailure(t)
	t.Cleanup(func() {
		if err := errors.Join(s.stop(), os.RemoveAll(filepath.Dir(s.Data))); err != nil {
			t.Error(err)
		}
	})
	s.Start(t)
	return s
}

// Shared returns a function that gives every test the same server, so that they
// can share its builds. It starts the server whenever it is not running.
func Shared(config func() string) func(testing.TB) *Souk {
	var (
		mu sync.Mutex
		s  *Souk
	)
	return func(t testing.TB) *Souk {
		t.Helper()
		mu.Lock()
		defer mu.Unlock()
		if s == nil {
			s = prepare(t, config(), nil)
			cleanups = append(cleanups, s.stop)
		}
		s.showLogOnFailure(t)
		if !s.process.Running() {
			s.Start(t)
		}
		return s
	}
}

func prepare(t testing.TB, config string, env []string) *Souk {
	t.Helper()
	testenv.Root(t)
	if os.Getenv("SOUK_HYPERVISOR") != "firecracker" {
		testenv.Program(t, "qemu-system-x86_64")
	}
	dir, err := os.MkdirTemp(scratch, "up")
	if err != nil {
		t.Fatal(err)
	}
	s := &Souk{
		Data: filepath.Join(dir, "data"), LogFile: filepath.Join(dir, "log"), configFile: filepath.Join(dir, "config.yaml"),
		env: env, listen: "127.0.0.1:0",
	}
	if err := os.WriteFile(s.configFile, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	return s
}

// Start starts the server, again on the same folder and port, and waits until it is ready.
func (s *Souk) Start(t testing.TB) {
	t.Helper()
	cmd := exec.Command(Binary(t), "up", "--data", s.Data, "--listen", s.listen, "--config", s.configFile)
	cmd.Env = append(os.Environ(), s.env...)
	first := s.URL == ""
	if s.launch(t, cmd); first {
		seedStore(t, s.Data)
	}
}

// Reconfigure restarts the server with other YAML.
func (s *Souk) Reconfigure(t testing.TB, config string) {
	t.Helper()
	s.Stop(t)
	if err := os.WriteFile(s.configFile, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	s.Start(t)
}

// Launch is Up for a command that starts `souk up --data data` in a way of its own.
func Launch(t testing.TB, cmd *exec.Cmd, data string) *Souk {
	t.Helper()
	s := &Souk{Data: data, LogFile: filepath.Join(t.TempDir(), "log")}
	s.showLogOnFailure(t)
	s.launch(t, cmd)
	return s
}

func (s *Souk) launch(t testing.TB, cmd *exec.Cmd) {
	t.Helper()
	before := len(s.Log())
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	s.process = daemon.Process{Name: "souk up", Log: s.LogFile, Command: func() *exec.Cmd { return cmd }, Ready: func(context.Context) error {
		if !strings.Contains(s.Log()[before:], "Souk is ready") {
			return errors.New("it has not said so")
		}
		return nil
	}}
	// The first start on a machine builds the base image.
	if err := s.process.Start(within(t, 10*time.Minute)); err != nil {
		t.Fatal(err)
	}
	env, err := os.ReadFile(filepath.Join(s.Data, "env"))
	if err != nil {
		t.Fatal(err)
	}
	if _, err := fmt.Sscanf(string(env), "SOUK_URL=%s\nSOUK_TOKEN=%s\n", &s.URL, &s.Token); err != nil {
		t.Fatalf("read the env file: %v", err)
	}
	s.listen = strings.TrimPrefix(s.URL, "http://")
	if s.Client, err = souk.NewClient(&souk.Config{URL: s.URL, Token: s.Token, MaxAttempts: 1}); err != nil {
		t.Fatal(err)
	}
}

// PID is the server's process.
func (s *Souk) PID() int { return s.process.PID() }

// Signal sends a signal and does not wait.
func (s *Souk) Signal(t testing.TB, signal syscall.Signal) {
	t.Helper()
	if !s.process.Running() {
		t.Fatal("souk up has ended")
	}
	s.process.Signal(signal)
}

// Stop sends SIGTERM, and requires a clean exit.
func (s *Souk) Stop(t testing.TB) {
	t.Helper()
	if err := s.stop(); err != nil {
		t.Fatal(err)
	}
}

// Kill is kill -9, of the server's process alone.
func (s *Souk) Kill(t testing.TB) {
	t.Helper()
	s.Signal(t, syscall.SIGKILL)
	s.process.Wait(time.Minute)
}

// Exit waits for the server to end, and returns an error unless it did so cleanly.
func (s *Souk) Exit() error {
	if state := s.process.Wait(testenv.Patience(2 * time.Minute)); !state.Success() {
		return fmt.Errorf("souk up ended with %s:\n%s", state, s.Log())
	}
	return nil
}

func (s *Souk) stop() error {
	if !s.process.Running() {
		return nil
	}
	s.process.Signal(syscall.SIGTERM)
	return s.Exit()
}

// Log is all that the server has written, over all its starts.
func (s *Souk) Log() string {
	log, _ := os.ReadFile(s.LogFile) // There is none before the first start.
	return string(log)
}

func (s *Souk) showLogOnFailure(t testing.TB) {
	before := len(s.Log())
	t.Cleanup(func() {
		if log := s.Log(); t.Failed() && len(log) > before {
			t.Logf("souk up wrote:\n%s", log[before:])
		}
	})
}

// CLI runs a client command against the server.
func (s *Souk) CLI(t testing.TB, args ...string) Output {
	t.Helper()
	return Command(t, s.Env(), "", args...)
}

// Env points a client command at the server.
func (s *Souk) Env() []string { return []string{"SOUK_URL=" + s.URL, "SOUK_TOKEN=" + s.Token} }
