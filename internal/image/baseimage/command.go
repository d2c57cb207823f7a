package baseimage

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/soukhq/souk/internal/machine/userns"
)

// debianPackageOf names the package that provides each program a build runs.
var debianPackageOf = map[string]string{
	"apt-cache":  "apt",
	"apt-config": "apt",
	"apt-get":    "apt",
	"dpkg-deb":   "dpkg",
	"mkfs.erofs": "erofs-utils",
	"mmdebstrap": "mmdebstrap",
	"tar":        "tar",
}

func requirePrograms(names ...string) error {
	for _, name := range names {
		if _, err := exec.LookPath(name); err != nil {
			return fmt.Errorf("%s is not installed: it is in the Debian package %s", name, debianPackageOf[name])
		}
	}
	return nil
}

// command prepares a program that ends, with its children, when ctx does.
func command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = 5 * time.Second
	return cmd
}

// output runs cmd. Its error ends with the last lines that the program printed.
func output(cmd *exec.Cmd) ([]byte, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := runOnOwnThread(cmd); err != nil {
		lines := strings.Split(strings.TrimSpace(stderr.String()), "\n")
		lines = lines[max(0, len(lines)-20):]
		return nil, fmt.Errorf("%s: %w\n%s", cmd.Args[0], err, strings.Join(lines, "\n"))
	}
	return stdout.Bytes(), nil
}

// runOnOwnThread keeps the thread for as long as cmd runs, because Pdeathsig
// fires when the starting thread ends, not the process.
func runOnOwnThread(cmd *exec.Cmd) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if !userns.Inside() {
			defer runtime.UnlockOSThread()
		} else if err := userns.IgnoreChown(); err != nil {
			result <- err
			return
		}
		result <- cmd.Run()
	}()
	return <-result
}

// rootlessArgs are what mmdebstrap needs in a user namespace, where its own way
// to fill /dev does not work.
func rootlessArgs() []string {
	if !userns.Inside() {
		return nil
	}
	return []string{
		"--skip=chroot/mount/dev",
		`--setup-hook=mkdir -p "$1/dev"; for n in null zero random urandom; do touch "$1/dev/$n" && mount --bind "/dev/$n" "$1/dev/$n"; done`,
	}
}

func run(cmd *exec.Cmd) error {
	_, err := output(cmd)
	return err
}
