package runtimes

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/guest/guesttest"
	"github.com/soukhq/souk/guest/proto"
	"github.com/soukhq/souk/guest/tools"
	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/manifests"
)

// These tests run the front and its server on the host, in init's place.

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == tools.Front {
		if err := tools.Run(os.Args[1:]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// front is one that has parked, or has failed to.
type front struct {
	t      *testing.T
	link   *os.File
	frames proto.Decoder
	output *os.File
	// warm is what the build fell back to, and failure why it failed.
	warm, failure string
	// onEvent, if set, is called as each event comes.
	onEvent func()
}

type reply struct {
	result, failure string
	events          []string
}

// build falls back as a builder does. In the manifest and the files, BUNDLE is their folder.
func build(t *testing.T, yaml string, files guesttest.Files, env ...string) *front {
	t.Helper()
	manifest, err := manifests.Parse([]byte("name: a\nversion: 1.0.0\n" + yaml))
	must(t, err)
	output, err := os.OpenFile(filepath.Join(t.TempDir(), "output"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	must(t, err)
	t.Cleanup(func() { must(t, output.Close()) })
	for {
		f := &front{t: t, output: output, warm: manifest.Warm}
		f.start(manifest, guesttest.Folder(t, files), env)
		_, ending := f.follow()
		if ending.Code != guestlink.ExitStartCold || ending.Message == manifest.Warm {
			f.failure = describe(ending)
			return f
		}
		manifest.Warm = cmp.Or(ending.Message, guestlink.WarmNothing)
	}
}

func (f *front) start(manifest *manifests.Manifest, bundle string, env []string) {
	t, hooks := f.t, f.t.TempDir()
	for _, tree := range Files(manifest) {
		must(t, os.CopyFS(hooks, tree))
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	manifest.Serve.Port = free.Addr().(*net.TCPAddr).Port
	must(t, free.Close())
	onHost := strings.NewReplacer(guestlink.RuntimeDir, hooks, "/dev/shm", t.TempDir(), "BUNDLE", bundle, "/usr/local/bin/node", testenv.Program(t, "node"))
	args := Launch(manifest).Args[1:]
	for i, arg := range args {
		if args[i] = onHost.Replace(arg); arg == guestlink.BundleDir {
			args[i] = bundle
		}
	}
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	must(t, err)
	must(t, syscall.SetNonblock(pair[0], true))
	f.link = os.NewFile(uintptr(pair[0]), "init")
	theirs := os.NewFile(uintptr(pair[1]), "front")
	self, err := os.Executable()
	must(t, err)
	cmd := exec.Command(self, args...)
	cmd.Env = append([]string{"PATH=/usr/bin:/bin", "TMPDIR=" + t.TempDir(), "SOUK_RUN_TOKEN=placeholder"}, env...)
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles, cmd.SysProcAttr = f.output, f.output, []*os.File{theirs}, &syscall.SysProcAttr{Setpgid: true}
	must(t, cmd.Start())
	must(t, theirs.Close())
	t.Cleanup(func() { _, _, _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL), cmd.Wait(), f.link.Close() })
}

// follow reads until the front parks or ends.
func (f *front) follow() (got reply, ending proto.Ending) {
	must(f.t, f.link.SetDeadline(time.Now().Add(testenv.Patience(2*time.Minute))))
	for event := ""; ; {
		frame, ok, err := f.frames.Next()
		switch {
		case !ok:
			if _, err := f.frames.Fill(f.link.Read); err != nil {
				f.t.Fatalf("%v\n%s", err, f.log())
			}
		case frame.Kind == proto.ShiftClock:
			_, err = f.link.Write(proto.Append(nil, proto.Done, nil))
		case frame.Kind == proto.Result:
			got.result += string(frame.Payload)
		case frame.Kind == proto.EmitPart:
			event += string(frame.Payload)
		case frame.Kind == proto.Emit:
			if got.events, event = append(got.events, event+string(frame.Payload)), ""; f.onEvent != nil {
				f.onEvent()
			}
		case frame.Kind == proto.Exit:
			ending, err = proto.DecodeEnding(frame.Payload)
			must(f.t, err)
			return got, ending
		case frame.Kind == proto.Parked:
			return got, ending
		}
		must(f.t, err)
	}
}

func describe(ending proto.Ending) string {
	if ending.Code == 0 {
		return ""
	}
	return cmp.Or(ending.Message, fmt.Sprint("exit code ", ending.Code))
}

func (f *front) log() string {
	content, err := os.ReadFile(f.output.Name())
	must(f.t, err)
	return string(content)
}

// turn is a session's, so that the server stays. The same seed is the same entropy, and "" a new one.
func (f *front) turn(input, seed string) reply {
	f.t.Helper()
	if f.failure != "" {
		f.t.Fatalf("%s\n%s", f.failure, f.log())
	}
	run := rand.Text()
	header, err := json.Marshal(map[string]any{
		"run": run, "session": "chat-1", "seed": hex.EncodeToString([]byte(cmp.Or(seed, run))), "result_limit": 1 << 20, "env": map[string]string{"MODE": "dryrun", "SOUK_RUN_TOKEN": run, "SOUK_SESSION": "chat-1"},
	})
	must(f.t, err)
	_, err = f.link.Write(proto.Append(proto.AppendSplit(nil, proto.Task, append(header, "\n"+input...)), proto.Task, nil))
	must(f.t, err)
	got, ending := f.follow()
	got.failure = describe(ending)
	return got
}
