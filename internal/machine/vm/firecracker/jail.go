package firecracker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/soukhq/souk/internal/machine/vm"
)

// A snapshot records the paths of its disks and its vsock socket, so every
// jail uses the same names.
const (
	apiSocket   = "api.sock"
	vsockSocket = "vsock.sock"
	kernelFile  = "kernel"
	initrdFile  = "initrd"
	memoryFile  = "memory"
	stateFile   = "state"
	// A restored guest can be snapshotted again, while it maps memoryFile.
	newMemoryFile = "memory.new"
	newStateFile  = "state.new"
)

func diskFile(index int) string { return "disk" + strconv.Itoa(index) }

// A jail is the hypervisor's root directory. The hypervisor owns it and may be
// hostile, so names in it are only ever one level deep and never followed.
type jail struct {
	root  string
	uid   int
	nodev bool
	// The hypervisor's mount namespace and its root there are held open, so that
	// they cannot be confused with those of a later process with the same id.
	mounts, inside *os.File
}

func newJail(cell vm.Cell, firecracker string) (*jail, error) {
	if cell.UID <= 0 {
		return nil, fmt.Errorf("the jail needs an unprivileged uid, not %d", cell.UID)
	}
	var fs unix.Statfs_t
	if err := unix.Statfs(cell.Dir, &fs); err != nil {
		return nil, &os.PathError{Op: "statfs", Path: cell.Dir, Err: err}
	}
	if fs.Flags&unix.ST_NOEXEC != 0 {
		return nil, fmt.Errorf("%s is mounted noexec, and the jailer runs a copy of Firecracker from it: choose another data directory", cell.Dir)
	}
	root := filepath.Join(cell.Dir, filepath.Base(firecracker), cell.ID, "root")
	// The cell may have had another hypervisor.
	return &jail{root: root, uid: cell.UID, nodev: fs.Flags&unix.ST_NODEV != 0}, os.RemoveAll(root)
}

// adopt takes hold of the mount namespace of pid, which the jailer has finished with.
func (j *jail) adopt(pid int) (err error) {
	if j.mounts, err = os.Open(fmt.Sprintf("/proc/%d/ns/mnt", pid)); err != nil {
		return err
	}
	if j.inside, err = os.Open(fmt.Sprintf("/proc/%d/root", pid)); err != nil {
		return err
	}
	if j.nodev {
		// /tmp often is. Only the jail's view changes, where the jailer made the only nodes.
		return j.enter(func() error { return remount(".", unix.MS_NOSUID) })
	}
	return nil
}

func (j *jail) close() {
	// Either may be nil or closed already, which Close only reports.
	_, _ = j.mounts.Close(), j.inside.Close()
}

// An entry is a host file that the hypervisor sees as /name.
type entry struct {
	name     string
	source   string
	writable bool
}

// add makes the files appear in the jail. They are never copied, because guests
// share pages only through one inode. Writable ones become the jail user's.
func (j *jail) add(entries ...entry) error {
	var unlinked []entry
	for _, e := range entries {
		linked, err := j.link(e)
		if err != nil {
			return fmt.Errorf("put %s in the jail: %w", e.source, err)
		}
		if !linked {
			unlinked = append(unlinked, e)
		}
	}
	return j.bind(unlinked)
}

// link tries a hard link, which is far cheaper than a mount.
func (j *jail) link(e entry) (bool, error) {
	info, err := os.Stat(e.source)
	if err != nil {
		return false, err
	}
	if !info.Mode().IsRegular() {
		return false, errors.New("it is not a regular file")
	}
	if e.writable {
		if err := os.Chown(e.source, j.uid, j.uid); err != nil {
			return false, err
		}
	} else if int(info.Sys().(*syscall.Stat_t).Uid) == j.uid || info.Mode().Perm()&0o022 != 0 {
		// Only the inode's own permissions would protect a link.
		return false, nil
	}
	err = unix.Linkat(unix.AT_FDCWD, e.source, unix.AT_FDCWD, filepath.Join(j.root, e.name), unix.AT_SYMLINK_FOLLOW)
	if errors.Is(err, unix.EEXIST) {
		return false, fmt.Errorf("/%s: %w", e.name, err)
	}
	return err == nil, nil // Another file system, too many links, or none allowed.
}

// dial connects to a socket in the jail. Going through a descriptor refuses a
// link to some socket of the host's, and lifts the 107-byte limit on the path.
func (j *jail) dial(ctx context.Context, name string) (net.Conn, error) {
	path := filepath.Join(j.root, name)
	fd, err := unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return nil, &os.PathError{Op: "stat", Path: path, Err: err}
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFSOCK {
		return nil, fmt.Errorf("%s is not a socket", path)
	}
	var dialer net.Dialer
	return dialer.DialContext(ctx, "unix", "/proc/self/fd/"+strconv.Itoa(fd))
}
