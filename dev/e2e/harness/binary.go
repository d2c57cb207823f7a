// Package harness runs the real souk binary for end-to-end tests.
//
// It needs no Go toolchain and no checkout when $SOUK_BIN names the binary, with
// souk-init beside it. The binary reads $SOUK_HYPERVISOR and $SOUK_CACHE as it
// always does, and $SOUK_TEST_SLOWNESS stretches every wait.
package harness

import (
	"bytes"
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
)

// scratch lasts as long as the test binary, and so do the cleanups' subjects.
var (
	scratch  string
	cleanups []func() error
)

// Main runs a package's tests and then removes what they shared. Call it from TestMain.
func Main(m *testing.M) {
	var err error
	if scratch, err = os.MkdirTemp("", "souk-e2e"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := m.Run()
	for _, cleanup := range cleanups {
		err = errors.Join(err, cleanup())
	}
	if err = errors.Join(err, os.RemoveAll(scratch)); err != nil {
		fmt.Fprintln(os.Stderr, "FAIL: clean up:", err)
		code = 1
	}
	os.Exit(code)
}

// Scratch is a folder that lasts as long as the test binary.
func Scratch() string { return scratch }

// Binary is the path of souk: $SOUK_BIN, or one built from this checkout.
func Binary(t testing.TB) string {
	t.Helper()
	testenv.Heavy(t)
	path, err := binary()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

var binary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("SOUK_BIN"); path != "" {
		return filepath.Abs(path)
	}
	if scratch == "" {
		return "", errors.New("TestMain must call harness.Main")
	}
	for _, args := range [][]string{
		{"CGO_ENABLED=0", "go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", scratch, "github.com/soukhq/souk/cmd/souk-init"},
		{"CGO_ENABLED=0", "go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", scratch, "github.com/soukhq/souk/cmd/souk"},
	} {
		if output, err := exec.Command("env", args...).CombinedOutput(); err != nil {
			return "", fmt.Errorf("%s: %w: %s", strings.Join(args, " "), err, output)
		}
	}
	return filepath.Join(scratch, "souk"), nil
})

// Context ends when a step that normally takes seconds has clearly hung. Unlike
// t.Context, it also serves cleanups.
func Context(t testing.TB) context.Context { return within(t, 5*time.Minute) }

// LongContext is Context for a step that normally takes minutes.
func LongContext(t testing.TB) context.Context { return within(t, 25*time.Minute) }

func within(t testing.TB, limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience(limit))
	t.Cleanup(cancel)
	return ctx
}

// Eventually waits until check returns nil, and otherwise fails with its last error.
func Eventually(t testing.TB, limit time.Duration, check func() error) {
	t.Helper()
	deadline := time.Now().Add(testenv.Patience(limit))
	for {
		began := time.Now()
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %v: %v", testenv.Patience(limit), err)
		}
		// A costly check must not take the cores from what it waits for.
		time.Sleep(max(testenv.Patience(25*time.Millisecond), min(10*time.Since(began), time.Second/2)))
	}
}

// Output is how a command ended.
type Output struct {
	Stdout, Stderr string
	Code           int
}

// Command runs souk to its end, with env added to the test's environment.
func Command(t testing.TB, env []string, stdin string, args ...string) Output {
	t.Helper()
	cmd := exec.CommandContext(Context(t), Binary(t), args...)
	cmd.Env, cmd.Stdin = append(os.Environ(), env...), strings.NewReader(stdin)
	return Run(t, cmd)
}

// Run runs any command to its end.
func Run(t testing.TB, cmd *exec.Cmd) Output {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Run(); err != nil && cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return Output{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}
