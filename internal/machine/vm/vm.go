// Package vm is the contract between Souk and a hypervisor. Package vmtest
// holds the suite that every driver must pass.
package vm

import (
	"context"
	"iter"
	"net"

	"github.com/soukhq/souk/guest/proto"
)

// A Driver starts processes of one hypervisor.
type Driver interface {
	// Identity says what this driver's snapshots need in order to be restored.
	Identity() Identity

	// Start launches a blank hypervisor inside cell. It holds no guest yet, so
	// it may be started before anyone knows which image it will run.
	Start(ctx context.Context, cell Cell) (Machine, error)
}

// A Machine is one hypervisor process. It takes one guest, by Boot, Restore or
// Resume. After an error from any method it can only be closed.
type Machine interface {
	// Boot starts a guest from its kernel, and returns once it is executing.
	Boot(ctx context.Context, spec Spec, kernel Kernel) error

	// Restore resumes a snapshot taken under the same Spec. The memory file is
	// mapped copy-on-write; the process can write to neither of the files.
	Restore(ctx context.Context, spec Spec, from Snapshot) error

	// Resume is Restore with the devices that Pause returned of some fork of image, in place
	// of its state. It has fill make the memory what that fork's was, and leaves the guest paused.
	Resume(ctx context.Context, spec Spec, image Snapshot, devices []byte, fill func(*Memory) error) error

	// Pause stops a fork's CPUs, and its clocks unless it is a PauseCounter. It returns all its state but memory and disk, which are then at rest.
	Pause(ctx context.Context) (devices []byte, err error)

	// Memory opens a paused fork's memory.
	Memory() (*Memory, error)

	// Unpause follows Pause or Resume.
	Unpause(ctx context.Context) error

	// Dial returns the control channel to the guest's init, waiting for init if
	// it must. A machine has one channel at a time, and Pause and Snapshot break it.
	Dial(ctx context.Context) (net.Conn, error)

	// Snapshot pauses the guest for good and creates the files that to names.
	// The writable disk is then at rest, and belongs with them.
	Snapshot(ctx context.Context, to Snapshot) error

	// Process is the hypervisor's process. It exits when the guest reboots or
	// its kernel panics.
	Process() *Process

	// Close kills the hypervisor, waits for it, and releases what the driver
	// holds. It is safe to call twice, and beside any other method.
	Close() error
}

// A Prefaulter is a Machine that, while it is blank and has time to spare, can take some of the page faults of its start.
// After an error, that start is only slower.
type Prefaulter interface{ Prefault(context.Context) error }

// A PauseCounter is a Machine whose guest's monotonic clock runs on from Pause or Resume until Unpause.
// Only Resume sets it back, so once one is closed, its driver can start another in the same cell.
type PauseCounter interface{ CountsPauses() }

// Spec is a guest's hardware.
type Spec struct {
	MemoryMiB int
	CPUs      int
	// Disks appear in the guest in this order, from /dev/vda.
	Disks []Disk
}

// Disk is a raw image on the host.
type Disk struct {
	// Path may be on any file system, FUSE included.
	Path string
	// Writable disks belong to this machine alone and lie in its Cell.Dir.
	// The others are shared: they are world-readable, and stay unchanged.
	Writable bool
}

// Kernel is what a guest boots. Both files are shared and world-readable.
type Kernel struct {
	Image  string // uncompressed ELF
	Initrd string
	// Args is the command line. The driver adds what its hypervisor needs.
	Args string
}

// Snapshot names the two files of a paused guest.
type Snapshot struct {
	Memory string
	State  string
	// Arrivals, on a host that is still fetching Memory, yields the offset and length
	// of each part that the guest is likely to touch, once it is there.
	Arrivals iter.Seq2[int64, int]
}

// The one network device and control channel, the same for every guest.
const (
	TapName  = "tap0"
	GuestMAC = "06:00:0a:c8:00:02"
	// VsockPort is where init listens when the machine has no virtio-serial port.
	VsockPort = proto.VsockPort
)
