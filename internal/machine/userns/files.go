package userns

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/soukhq/souk/internal/plumbing/sparse"
)

// Inside there is one user, who owns every file, so permissions protect none.
// These functions open files in ways that not even their owner can write through.

// OpenReadOnly opens path on a read-only mount of its own.
func OpenReadOnly(path string) (*os.File, error) {
	mount, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return nil, fmt.Errorf("mount %s: %w", path, err)
	}
	defer unix.Close(mount)
	if err := unix.MountSetattr(mount, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
		return nil, fmt.Errorf("mount %s read-only: %w", path, err)
	}
	return os.Open(fmt.Sprintf("/proc/self/fd/%d", mount))
}

// SealedName is what a process's list of mappings calls a SealedCopy.
const SealedName = "souk-image"

// SealedCopy returns a copy of source in memory. It may be opened for writing
// and mapped copy-on-write, and can never change.
func SealedCopy(source *os.File) (*os.File, error) {
	fd, err := unix.MemfdCreate(SealedName, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, fmt.Errorf("make a file in memory: %w", err)
	}
	sealed := os.NewFile(uintptr(fd), source.Name())
	if err = sparse.Fill(sealed, source); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_WRITE|unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("seal %s: %w", source.Name(), err), sealed.Close())
	}
	return sealed, nil
}
