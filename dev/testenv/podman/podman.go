// Package podman builds and runs containers for tests, with no image registry.
package podman

import (
	"cmp"
	"crypto/rand"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/soukhq/souk/dev/testenv"
)

// Debian names a stand-in for the public image, made from the same packages.
const Debian = "debian:bookworm-slim"

// A Store holds one test's images and containers, apart from the host's.
type Store struct {
	// Dir is removed with the test, unless $SOUK_TEST_IMAGES names it.
	Dir string
	t   testing.TB
	// cgroup is the parent of its containers' cgroups.
	cgroup string
}

// New returns a store that has the image Debian.
func New(t testing.TB) *Store {
	t.Helper()
	testenv.Root(t)
	for _, program := range []string{"podman", "runc", "mmdebstrap"} {
		testenv.Program(t, program)
	}
	// Podman refuses a long path, which t.TempDir may be.
	scratch, err := os.MkdirTemp("", "souk-podman")
	if err != nil {
		t.Fatal(err)
	}
	s := &Store{Dir: cmp.Or(os.Getenv("SOUK_TEST_IMAGES"), scratch), t: t, cgroup: filepath.Base(scratch)}
	t.Cleanup(func() {
		s.removeCgroups()
		if err := os.RemoveAll(scratch); err != nil {
			t.Error(err)
		}
	})
	if s.Command("image", "exists", Debian).Run() != nil {
		tarball := filepath.Join(scratch, "debian.tar")
		s.output(exec.Command("sh", "-ec", `
			apt-config dump --no-empty Acquire | grep -E '^Acquire::(https?::|Check-)' >"$0.conf" || true
			mmdebstrap --quiet --variant=minbase --dpkgopt=force-unsafe-io --aptopt="$0.conf" bookworm "$0"`, tarball))
		s.Do("import", tarball, Debian)
	}
	return s
}

// Command prepares a podman command.
func (s *Store) Command(args ...string) *exec.Cmd {
	return exec.Command("podman", append([]string{
		"--root", s.Dir + "/root", "--runroot", s.Dir + "/run", "--tmpdir", s.Dir + "/tmp",
		"--runtime=runc", "--cgroup-manager=cgroupfs", "--events-backend=none", "--storage-driver=overlay", "--storage-opt=overlay.skip_mount_home=true",
	}, args...)...)
}

// Do runs a podman command that must succeed, and returns its standard output.
func (s *Store) Do(args ...string) string {
	s.t.Helper()
	return s.output(s.Command(args...))
}

func (s *Store) output(cmd *exec.Cmd) string {
	s.t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		s.t.Fatalf("%s: %v\n%s%s", cmd, err, stdout, &stderr)
	}
	return strings.TrimSpace(string(stdout))
}

// Build makes an image from the text of a Containerfile.
func (s *Store) Build(tag, containerfile, context string) {
	s.t.Helper()
	cmd := s.Command("build", "--pull=never", "--network=host", "--cgroup-parent=/"+s.cgroup+"/build", "--tag", tag, "--file=-", context)
	cmd.Stdin = strings.NewReader(containerfile)
	s.output(cmd)
}

// Start runs a container in the background, and returns its name. args end with the image and its arguments.
func (s *Store) Start(args ...string) string {
	s.t.Helper()
	name := rand.Text()
	s.t.Cleanup(func() { s.Do("rm", "--ignore", "--force", "--time=0", name) })
	s.Do(slices.Concat([]string{
		"run", "--detach", "--name", name, "--pull=never", "--cgroup-parent=/" + s.cgroup, "--cgroupns=private",
		// Podman's own limits may be above the host's. The timeout ends what a killed test leaves.
		"--ulimit=nofile=16384", "--ulimit=nproc=16384", "--timeout=3600",
	}, args)...)
	return name
}

// Shell runs a script that must succeed in a container.
func (s *Store) Shell(container, script string) string {
	s.t.Helper()
	return s.Do("exec", container, "bash", "-euxo", "pipefail", "-c", script)
}

// ForGuests is the arguments of Start that let a command in the image run VMs.
// They stand in for --privileged, which would also hand over the host's devices, /dev/kvm among them.
func ForGuests(image string, command ...string) []string {
	return append([]string{
		"--cap-add=SYS_ADMIN,NET_ADMIN,NET_RAW,SYS_PTRACE,SYS_NICE,MKNOD", "--pids-limit=-1", "--env=SOUK_HYPERVISOR=qemu-tcg",
		"--device=/dev/net/tun", "--device=/dev/fuse", "--device=/dev/loop-control", "--device-cgroup-rule=b 7:* rwm",
		"--security-opt=seccomp=unconfined", "--security-opt=apparmor=unconfined", "--entrypoint=sh", image, "-ec", `
			test ! -e /dev/kvm
			for dir in $(findmnt -nro TARGET -t cgroup,cgroup2); do mount -o remount,bind,rw "$dir"; done
			mount --bind /proc/sys/net /proc/sys/net
			mount -o remount,bind,rw /proc/sys/net
			exec "$0" "$@"`,
	}, command...)
}

// removeCgroups removes what Podman leaves in each hierarchy.
func (s *Store) removeCgroups() {
	roots, _ := filepath.Glob("/sys/fs/cgroup/*/" + s.cgroup)
	var groups []string
	for _, root := range append(roots, "/sys/fs/cgroup/"+s.cgroup) {
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				groups = append(groups, path)
			}
			return nil
		})
	}
	for _, group := range slices.Backward(groups) {
		testenv.Eventually(s.t, group+" is empty", func() bool {
			err := os.Remove(group)
			return err == nil || os.IsNotExist(err)
		})
	}
}
