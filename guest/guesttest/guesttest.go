// Package guesttest runs a language's runtime on the host's interpreter, in init's place.
package guesttest

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/guest/proto"
	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/manifests"
)

// Files are texts by their paths.
type Files = map[string]string

// Runtime is a runtime's Launch, and the interpreter to use for the guest's.
type Runtime struct {
	Launch      func(*manifests.Manifest) guestlink.Launch
	Interpreter string
}

// Outcome is what came of a build and one run.
type Outcome struct {
	// Warm is what the build fell back to. One that falls to guestlink.WarmAfresh has no run.
	Warm string
	// Result is the error if there is one.
	Result string
	// Events has a space after each.
	Events string
	// Output has single spaces between its words, and the word "parked" where the snapshot would be.
	Output string
	// Errors is the standard error of every attempt.
	Errors string
	Bundle string
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Folder writes files to a new folder.
func Folder(t *testing.T, content Files) string {
	dir := t.TempDir()
	for name, text := range content {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return dir
}

// Run gives a handler the input {"n": 1}, and each setting its default. Files under site/ are Python's libraries.
func (r Runtime) Run(t *testing.T, manifest manifests.Manifest, content Files) Outcome {
	t.Helper()
	for errors := ""; ; {
		outcome, ending := r.attempt(t, &manifest, content)
		errors += outcome.Errors
		if ending.Code == guestlink.ExitStartCold && ending.Message != manifest.Warm {
			if manifest.Warm = ending.Message; manifest.Warm != guestlink.WarmAfresh {
				continue
			}
		} else if ending.Code != 0 {
			outcome.Result = cmp.Or(ending.Message, fmt.Sprint("exit code ", ending.Code))
		}
		outcome.Warm, outcome.Errors = manifest.Warm, errors
		return outcome
	}
}

func (r Runtime) attempt(t *testing.T, manifest *manifests.Manifest, content Files) (outcome Outcome, ending proto.Ending) {
	bundle, site := Files{}, Files{}
	for name, text := range content {
		if library, ok := strings.CutPrefix(name, "site/"); ok {
			site[library] = text
		} else {
			bundle[name] = text
		}
	}
	outcome.Bundle = Folder(t, bundle)
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	must(t, err)
	link, theirs := os.NewFile(uintptr(pair[0]), "init"), os.NewFile(uintptr(pair[1]), "runtime")
	defer link.Close()
	stdout, stderr := newOutput(t), newOutput(t)

	launch := r.Launch(manifest)
	launch.Args[slices.Index(launch.Args, guestlink.BundleDir)] = outcome.Bundle
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience(time.Minute))
	defer cancel() // The runtime stays on as evidence.
	cmd := exec.CommandContext(ctx, testenv.Program(t, r.Interpreter), launch.Args[1:]...)
	cmd.Dir = t.TempDir()
	must(t, os.CopyFS(cmd.Dir, launch.Files))
	cmd.Env = []string{"PYTHONPATH=" + Folder(t, site), "TMPDIR=" + t.TempDir(), "PATH=/usr/bin:/bin", "SOUK_RUN_TOKEN=placeholder"}
	for name, value := range launch.Env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = stdout, stderr, []*os.File{theirs}
	must(t, cmd.Start())
	must(t, theirs.Close())

	var frames proto.Decoder
	for done := false; !done; {
		frame, ok, err := frames.Next()
		must(t, err)
		switch {
		case !ok:
			if _, err := frames.Fill(link.Read); err != nil {
				_ = cmd.Wait() // Its code says it all.
				ending.Code, done = byte(cmd.ProcessState.ExitCode()), true
			}
		case frame.Kind == proto.ShiftClock:
			_, err = link.Write(proto.Append(nil, proto.Done, nil))
		case frame.Kind == proto.Parked:
			_, err = stdout.WriteString("parked\n")
			must(t, err)
			_, err = link.Write(proto.Append(proto.Append(nil, proto.Task, task(manifest)), proto.Task, nil))
		case frame.Kind == proto.EmitPart:
			outcome.Events += string(frame.Payload)
		case frame.Kind == proto.Emit:
			outcome.Events += string(frame.Payload) + " "
		case frame.Kind == proto.Result:
			outcome.Result += string(frame.Payload)
		case frame.Kind == proto.Exit:
			ending, err = proto.DecodeEnding(frame.Payload)
			_, _, done = cmd.Process.Kill(), cmd.Wait(), true
		}
		must(t, err)
	}
	outcome.Output, outcome.Errors = strings.Join(strings.Fields(read(t, stdout)), " "), read(t, stderr)
	return outcome, ending
}

// task always has the same seed.
func task(manifest *manifests.Manifest) []byte {
	env := `"REGION": "north", "SOUK_RUN_TOKEN": "real-token"`
	for _, setting := range manifest.Settings {
		env += fmt.Sprintf(", %q: %q", setting.Env, *setting.Default)
	}
	run := "run-1"
	if manifest.Selftest != nil {
		run = "selftest"
	}
	return fmt.Appendf(nil, `{"run": %q, "listing": "", "version": "", "publisher": "", "tenant": "", "deadline_ms": %d, `+
		`"env": {%s}, "result_limit": 10000, "dry": false, "seed": "%x", "urandom_key": "00"}`+"\n"+`{"n": 1}`,
		run, time.Now().Add(10*time.Minute).UnixMilli(), env, sha256.Sum256(nil))
}

// Setting declares one setting, whose default is the value that a run is given.
func Setting(variable, value string) map[string]manifests.Setting {
	return map[string]manifests.Setting{"setting": {Env: variable, Default: &value}}
}

func newOutput(t *testing.T) *os.File {
	file, err := os.Create(filepath.Join(t.TempDir(), "output"))
	must(t, err)
	t.Cleanup(func() { must(t, file.Close()) })
	return file
}

func read(t *testing.T, file *os.File) string {
	content, err := os.ReadFile(file.Name())
	must(t, err)
	return string(content)
}
