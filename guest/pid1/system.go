package pid1

import (
	"fmt"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/soukhq/souk/guest/proto"
)

const (
	newRoot  = "/root"
	hostname = "souk"
)

type mount struct {
	source, target, fstype string
	flags                  uintptr
	options                string
}

var kernelMounts = []mount{
	{source: "dev", target: "/dev", fstype: "devtmpfs"},
	{source: "proc", target: "/proc", fstype: "proc"},
	{source: "sys", target: "/sys", fstype: "sysfs"},
}

func mountAll(mounts []mount) error {
	for _, m := range mounts {
		if err := os.MkdirAll(m.target, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(m.source, m.target, m.fstype, m.flags, m.options); err != nil {
			return fmt.Errorf("mount %s on %s: %w", m.source, m.target, err)
		}
	}
	return nil
}

func setUp(system proto.System) error {
	if err := mountRoot(system); err != nil {
		return err
	}
	if err := enterRoot(); err != nil {
		return err
	}
	if err := furnish(system.Network); err != nil {
		return err
	}
	quietenDisks()
	if err := connect(system.Network); err != nil {
		return err
	}
	return rehearseNetwork()
}

func mountRoot(system proto.System) error {
	// noinit_itable: or every fork would go on zeroing inode tables.
	if err := mountAll([]mount{{system.Scratch, "/scratch", "ext4", unix.MS_NOATIME, "noinit_itable,nobarrier"}}); err != nil {
		return err
	}
	var lower []string
	for i, layer := range system.Layers {
		target := fmt.Sprintf("/layer%d", i)
		if mountAll([]mount{{layer, target, "erofs", unix.MS_RDONLY, ""}}) != nil {
			if err := mountAll([]mount{{layer, target, "ext4", unix.MS_RDONLY, ""}}); err != nil {
				return err
			}
		}
		lower = append([]string{target}, lower...)
	}
	for _, dir := range []string{"/scratch/upper" + proto.StateDir, "/scratch/upper" + proto.ArtifactDir, "/scratch/work", "/scratch/run"} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	// An agent's files are all on one mount, and a layer's folders may be redirected, so that anything can be renamed to anywhere.
	overlay := "redirect_dir=on,upperdir=/scratch/upper,workdir=/scratch/work,lowerdir=" + strings.Join(lower, ":")
	mounts := []mount{{"overlay", newRoot, "overlay", unix.MS_NOATIME, overlay}}
	if system.PlainRun {
		mounts = append(mounts, mount{"/scratch/run", newRoot + "/run", "", unix.MS_BIND, ""})
	}
	for _, m := range kernelMounts {
		mounts = append(mounts, mount{source: m.target, target: newRoot + m.target, flags: unix.MS_MOVE})
	}
	return mountAll(mounts)
}

func enterRoot() error {
	if err := os.Chdir(newRoot); err != nil {
		return err
	}
	if err := unix.Mount(".", "/", "", unix.MS_MOVE, ""); err != nil {
		return fmt.Errorf("move the root: %w", err)
	}
	if err := unix.Chroot("."); err != nil {
		return fmt.Errorf("enter the root: %w", err)
	}
	return mountAll([]mount{
		{source: "shm", target: "/dev/shm", fstype: "tmpfs"},
		{source: "devpts", target: "/dev/pts", fstype: "devpts", options: "ptmxmode=0666"},
	})
}

// furnish adds what programs expect of any Linux system.
func furnish(network proto.Network) error {
	for name, target := range map[string]string{"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"} {
		if err := os.Symlink("/proc/self/fd"+target, "/dev/"+name); err != nil {
			return err
		}
	}
	for _, dir := range []string{"/tmp", "/var/tmp", "/run/lock"} {
		if _, err := os.Stat(dir); err != nil && os.MkdirAll(dir, 0o755) == nil {
			_ = os.Chmod(dir, os.ModeSticky|0o777) // An image that has something else there keeps it.
		}
	}
	_ = os.Symlink("/proc/self/mounts", "/etc/mtab") // The same.
	// As Debian's init does. The kernel's own ceiling is 4096.
	if err := syscall.Setrlimit(unix.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 1024, Max: 512 << 10}); err != nil {
		return fmt.Errorf("raise the limit on open files: %w", err)
	}
	address, _, _ := strings.Cut(network.Address, "/")
	for name, content := range map[string]string{
		"/etc/resolv.conf": "nameserver " + network.Gateway + "\n",
		"/etc/hostname":    hostname + "\n",
		// Its own address is here too, since asking the resolver for its name would be a denial.
		"/etc/hosts": "127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n127.0.1.1 " + hostname + "\n" + address + " guest." + hostname + "\n",
		// Never refuse an allocation, so that running out always ends one way.
		"/proc/sys/vm/overcommit_memory": "1",
		// Periodic work would wake every idle fork.
		"/proc/sys/vm/compaction_proactiveness": "0",
		"/proc/sys/vm/stat_interval":            "3600",
		// Neighbour discovery would show up as denied traffic.
		"/proc/sys/net/ipv6/conf/" + nic + "/disable_ipv6": "1",
	} {
		if _, err := os.Readlink(name); err == nil {
			_ = os.Remove(name) // In an image it may lead into /run, which is empty.
		}
		if err := os.WriteFile(name, []byte(content), 0o644); err != nil {
			return err
		}
	}
	return unix.Sethostname([]byte(hostname))
}
