package firecracker

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The test binary doubles as both programs. It builds a real jail, so that the
// driver's links and mounts meet the real kernel, but it runs no guest.
func TestMain(m *testing.M) {
	if len(os.Args) < 3 || os.Args[1] != "stand-in" {
		os.Exit(m.Run())
	}
	stage, args := os.Args[2], os.Args[3:]
	if err := runStandIn(stage, args); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// script writes a program that reports a version, and otherwise runs body.
func script(t *testing.T, name, version, body string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	text := fmt.Sprintf("#!/bin/sh\nif [ \"$1\" = --version ]; then echo '%s'; exit; fi\n%s\n", version, body)
	// A concurrent fork must not inherit the descriptor, or running the file fails.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	check(t, os.WriteFile(path, []byte(text), 0o755))
	return path
}

// standInPrograms imitates a release build, or with the flag --unfiltered a GNU one.
func standInPrograms(t *testing.T, flags string) Options {
	t.Helper()
	self, err := os.Executable()
	check(t, err)
	return Options{
		Firecracker: script(t, "firecracker-v1.16.1-x86_64", "Firecracker v1.16.1", "exit 1"),
		Jailer:      script(t, "jailer", "Jailer v1.16.1", fmt.Sprintf(`exec '%s' stand-in outside %s "$@"`, self, flags)),
	}
}

func runStandIn(stage string, args []string) error {
	if stage == "outside" {
		// Only by exec does a whole Go process get into a new mount namespace.
		runtime.LockOSThread()
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return err
		}
		// Every thread inherits this one, as it would a real cell's, which Souk itself lacks.
		if err := installFilter(); err != nil {
			return err
		}
		return unix.Exec("/proc/self/exe", append([]string{"jailer", "stand-in", "inside"}, args...), nil)
	}

	// Flags that are left undefined, such as --daemonize and --no-seccomp, are refused.
	jailer := flag.NewFlagSet("jailer", flag.ContinueOnError)
	id, program, base := jailer.String("id", "", ""), jailer.String("exec-file", "", ""), jailer.String("chroot-base-dir", "", "")
	uid, gid := jailer.Int("uid", 0, ""), jailer.Int("gid", 0, "")
	unfiltered := jailer.Bool("unfiltered", false, "")
	firecracker := flag.NewFlagSet("firecracker", flag.ContinueOnError)
	socket := firecracker.String("api-sock", "/run/firecracker.socket", "")
	firecracker.String("level", "", "")
	if err := errors.Join(jailer.Parse(args), firecracker.Parse(jailer.Args())); err != nil {
		return err
	}
	if !regexp.MustCompile(`^[A-Za-z0-9-]{1,64}$`).MatchString(*id) {
		return fmt.Errorf("invalid instance id %q", *id)
	}
	resolved, err := filepath.EvalSymlinks(*program)
	if err != nil {
		return err
	}
	root := filepath.Join(*base, filepath.Base(resolved), *id, "root")
	for _, step := range []func() error{
		func() error { return os.MkdirAll(root, 0o700) },
		func() error { return os.Chown(root, *uid, *gid) },
		func() error { return unix.Mount("", "/", "", unix.MS_SLAVE|unix.MS_REC, "") },
		func() error { return unix.Mount(root, root, "", unix.MS_BIND|unix.MS_REC, "") },
		func() error { return os.Chdir(root) },
		func() error { return unix.PivotRoot(".", ".") },
		func() error { return unix.Unmount(".", unix.MNT_DETACH) },
		func() error { return unix.Mknod("/null", unix.S_IFCHR|0o444, int(unix.Mkdev(1, 3))) },
		func() error { return syscall.Setgroups(nil) },
		func() error { return syscall.Setgid(*gid) },
		func() error { return syscall.Setuid(*uid) },
	} {
		if err := step(); err != nil {
			return fmt.Errorf("build the jail: %w", err)
		}
	}
	if !*unfiltered {
		if err := installFilter(); err != nil {
			return err
		}
	}
	return serveStandIn(*socket)
}

func installFilter() error {
	runtime.LockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	program := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW}}
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}
