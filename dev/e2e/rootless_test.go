package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/soukhq/souk/cmd/souk/cli/doctor"
	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/internal/image/baseimage"
)

// asNobody runs a command as a user without root. Its mount namespace has a
// /dev/net/tun of its own, with the mode $TUN, and shows it the folder $BASE.
const asNobody = `
mount -t tmpfs tun /dev/net
mknod -m "$TUN" /dev/net/tun c 10 200
[ -z "$BASE" ] || mount --bind -o ro "$BASE" "$HOME/cache/base"
exec setpriv --reuid 65534 --regid 65534 --clear-groups --pdeathsig KILL "$HOME/souk" "$@"`

// A user has no root, and a home with souk in it.
type user struct {
	home string
	// tun is the mode of /dev/net/tun, and base a base image that is already built.
	tun, base string
}

func newUser(t *testing.T) *user {
	t.Helper()
	testenv.Root(t)
	testenv.Program(t, "setpriv")
	if os.Getenv("SOUK_HYPERVISOR") == "firecracker" {
		t.Skip("Firecracker's jailer needs root")
	}
	home, err := os.MkdirTemp("", "souk-user")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(home) })
	prepare := exec.Command("sh", "-ec", `cp "$1" "$1-init" .; cp -r "$2" hello; mkdir -p cache/base; chown -R 65534:65534 .`, "sh", harness.Binary(t), example(t, "hello"))
	prepare.Dir = home
	if output, err := prepare.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return &user{home: home, tun: "666"}
}

// example returns the folder of one of manifests/examples.
func example(t *testing.T, name string) string {
	return filepath.Join(checkout(t), "manifests", "examples", name)
}

func checkout(t *testing.T) string {
	t.Helper()
	root, err := filepath.Abs("../..")
	if _, statErr := os.Stat(filepath.Join(root, "go.work")); err != nil || statErr != nil {
		t.Skip("this test binary is not running in its checkout")
	}
	return root
}

func (u *user) command(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(harness.LongContext(t), "unshare", append([]string{"--mount", "sh", "-ec", asNobody, "sh"}, args...)...)
	cmd.Env = []string{"PATH=/usr/bin:/usr/sbin", "HOME=" + u.home, "SOUK_CACHE=" + u.home + "/cache", "SOUK_HYPERVISOR=qemu-tcg", "TUN=" + u.tun, "BASE=" + u.base}
	cmd.Dir = u.home
	return cmd
}

func TestWithoutRootSoukSaysWhatIsMissing(t *testing.T) {
	u := newUser(t)
	u.tun = "600"
	got := harness.Run(t, u.command(t, "run", "hello", "--json"))
	if failure := document[map[string]string](t, got, 1); failure["code"] != "needs_root" || !strings.Contains(failure["error"], "chmod 666 /dev/net/tun") {
		t.Errorf("got %+v", got)
	}
	if got := harness.Run(t, u.command(t, "doctor")); got.Code != 1 || !strings.Contains(got.Stdout, "chmod 666 /dev/net/tun") {
		t.Errorf("got %+v", got)
	}
	u.tun = "666"
	if report := document[doctor.Report](t, harness.Run(t, u.command(t, "doctor", "--json")), 0); !report.CanRun || report.ProductionReady {
		t.Errorf("got %+v", report)
	}
}

func TestWithoutRootAgentsRunAndAreConfined(t *testing.T) {
	u := newUser(t)
	shared(t) // It has built the base image.
	cache, err := baseimage.DefaultCacheDir()
	if err != nil {
		t.Fatal(err)
	}
	u.base = filepath.Join(cache, "base")
	s := u.up(t)
	if log := s.Log(); !strings.Contains(log, "Warning: without root") {
		t.Errorf("no warning in %s", log)
	}
	files := harness.Load(t, testdata, "testdata/probe")
	files["souk.yaml"] = regexp.MustCompile(`(?m)^scopes:.*\n`).ReplaceAllString(files["souk.yaml"], "") // This server offers none.
	harness.Deploy(t, s.Client, files)

	run := harness.Invoke(t, s.Client, "probe", python(`
import socket
open("/left-behind", "w").close()
try:
    socket.getaddrinfo("undeclared.example.test", 443)
except OSError:
    result = "refused"`))
	record := audit(t, s, run.ID)
	if got := harness.Result[string](t, run); got != "refused" || len(record.EgressDenials) != 1 || record.Usage.CPUMS == 0 {
		t.Errorf("got %q and %+v", got, record)
	}

	awaitOutput(t, s, submit(t, s, `import os, time; print("fresh:", not os.path.exists("/left-behind"), flush=True); time.sleep(600)`), "fresh: True")
	var hypervisors []process
	// The first run's is gone once it has been kept as evidence.
	harness.Eventually(t, 2*time.Minute, func() error {
		hypervisors = slices.DeleteFunc(descendants(processes(t), s.PID()), func(p process) bool { return !strings.Contains(p.read("maps"), "souk-image") })
		if len(hypervisors) != 1 {
			return fmt.Errorf("%d processes map the image", len(hypervisors))
		}
		return nil
	})
	checkJailed(t, hypervisors[0], u.home)

	harness.Eventually(t, 2*time.Minute, func() error {
		code, err := s.Exec(harness.Context(t), run.ID, []string{"test", "-e", "/left-behind"}, nil)
		if code != 0 {
			t.Errorf("the kept machine lacks the run's file: exit code %d", code)
		}
		return err
	})
}

// checkJailed tries, as root, what a hypervisor that was broken into could try as its user.
func checkJailed(t *testing.T, hypervisor process, home string) {
	t.Helper()
	proc := fmt.Sprintf("/proc/%d", hypervisor.pid)
	if status := hypervisor.read("status"); !strings.Contains(status, "CapPrm:\t0000000000000000") || !strings.Contains(status, "Uid:\t65534") {
		t.Errorf("the hypervisor's status:\n%s", status)
	}
	if _, err := os.Stat(proc + "/root" + home); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the hypervisor sees its user's home: %v", err)
	}
	if err := os.Mkdir(proc+"/root/made", 0o700); !errors.Is(err, syscall.EROFS) {
		t.Errorf("writing in the jail: %v", err)
	}
	fds, _ := filepath.Glob(proc + "/fd/*") // The pattern is valid.
	protected := 0
	for _, fd := range fds {
		name, _ := os.Readlink(fd)
		if stat, err := os.Stat(fd); err != nil || !stat.Mode().IsRegular() || strings.HasSuffix(name, "/scratch") {
			continue
		}
		protected++
		file, err := os.OpenFile(fd, os.O_RDWR, 0)
		if err != nil {
			continue
		}
		if mapping, err := unix.Mmap(int(file.Fd()), 0, 1, unix.PROT_WRITE, unix.MAP_SHARED); err == nil {
			t.Errorf("the hypervisor can write to %s", name)
			_ = unix.Munmap(mapping)
		}
		_ = file.Close()
	}
	if protected < 3 {
		t.Errorf("found %d shared files, and there is a memory file and two layers", protected)
	}
}

func (u *user) up(t *testing.T) *harness.Souk {
	t.Helper()
	s := harness.Launch(t, u.command(t, "up", "--data", "data", "--listen", "127.0.0.1:0"), filepath.Join(u.home, "data"))
	t.Cleanup(func() {
		left := descendants(processes(t), s.PID())
		s.Stop(t)
		harness.Eventually(t, 30*time.Second, func() error {
			for _, p := range left {
				if p.alive() {
					return fmt.Errorf("%s outlived souk up", p.read("comm"))
				}
			}
			return nil
		})
	})
	return s
}
