package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/internal/machine/sandbox/cgroup"
	"github.com/soukhq/souk/internal/machine/suspended"
	"github.com/soukhq/souk/internal/machine/vm"
	"github.com/soukhq/souk/internal/plumbing/sparse"
	"github.com/soukhq/souk/internal/reach/egress"
	"github.com/soukhq/souk/internal/run"
)

const (
	// hypervisorMiB is what a hypervisor may use beside its guest's memory.
	hypervisorMiB = 192
	settleTime    = 300 * time.Millisecond
)

// Options say whose a sandbox is, and how long it may exist.
type Options struct {
	// TTL counts from now. At its end the reaper kills the VM.
	TTL time.Duration
	// Identity is written to tags.json in the sandbox's folder, so that an
	// operator can tell whose a hypervisor process is.
	run.Identity
}

// Sandbox is one supervised guest. Close and Usage may be called beside its
// other methods.
type Sandbox struct {
	log     *slog.Logger
	driver  vm.Driver
	slot    *slot
	image   Image
	greet   func(net.Conn) *guestlink.Session
	session *guestlink.Session
	// conn is the session's, for Close.
	conn    atomic.Pointer[net.Conn]
	close   func() error
	endTurn func()

	// devices is set while the guest is paused.
	devices []byte
	// pausedHere tells a guest that was paused in this hypervisor from one that was resumed into it.
	pausedHere bool
	// progress is set while a run is paused.
	progress *guestlink.Progress
	// parent is set if the guest was resumed.
	parent *suspended.Parent

	// unpaid is what a ready fork used before it had a run.
	unpaid cgroup.Usage

	rehearses  atomic.Bool
	unpausable atomic.Pointer[error]
	// hypervisor is held to give the cell's process a deadline, to replace it, and to end it.
	hypervisor sync.Mutex
}

// Fork resumes a copy-on-write copy of image. Its agent stays parked until Run.
func (h *Host) Fork(ctx context.Context, image Image, options Options) (*Sandbox, error) {
	return h.fork(ctx, image, options, func(s *Sandbox) error { return s.slot.machine.Restore(ctx, s.spec(), image.Snapshot) })
}

// fork has start put a guest on a copy of the image's disk.
func (h *Host) fork(ctx context.Context, image Image, options Options, start func(*Sandbox) error) (*Sandbox, error) {
	if err := h.Identity().CanRestore(image.Needs); err != nil {
		return nil, err
	}
	endTurn, err := h.turns.await(ctx)
	if err != nil {
		return nil, err
	}
	fork, err := h.occupy(ctx, h.take, image, options, func(s *Sandbox) error {
		if err := s.copyDisk(); err != nil {
			return err
		}
		return start(s)
	})
	if err != nil {
		endTurn()
		return nil, err
	}
	fork.endTurn = endTurn
	return fork, nil
}

// occupy takes a slot, limits it, has start put a guest in it, and connects unless that is paused.
func (h *Host) occupy(ctx context.Context, take func(context.Context) (*slot, error), image Image, options Options, start func(*Sandbox) error) (_ *Sandbox, err error) {
	deadline := time.Now().Add(options.TTL)
	taken, err := take(ctx)
	if err != nil {
		return nil, err
	}
	s := &Sandbox{log: h.log, driver: h.driver, slot: taken, image: image, greet: guestlink.Greet, close: sync.OnceValue(taken.close), endTurn: func() {}}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.Close())
		}
	}()

	limits := cgroup.Limits{CPUs: image.CPUs, MemoryBytes: int64(image.MemoryMiB+hypervisorMiB) << 20}
	if err := taken.cell.Limit(limits, deadline); err != nil {
		return nil, err
	}
	if err := s.tag(options, deadline); err != nil {
		return nil, err
	}
	if err := start(s); err != nil {
		return nil, err
	}
	if s.devices == nil {
		if err := s.connect(ctx); err != nil {
			return nil, err
		}
	}
	s.close = sync.OnceValue(func() error {
		s.endTurn()
		defer h.refillNow()
		s.hangUp()
		s.hypervisor.Lock()
		defer s.hypervisor.Unlock()
		return taken.close()
	})
	return s, nil
}

func (s *Sandbox) connect(ctx context.Context) error {
	s.hangUp()
	conn, err := s.slot.machine.Dial(ctx)
	if err != nil {
		return fmt.Errorf("reach the guest: %w", err)
	}
	s.conn.Store(&conn)
	s.session = s.greet(conn)
	return nil
}

func (s *Sandbox) hangUp() {
	if conn := s.conn.Swap(nil); conn != nil {
		_ = (*conn).Close() // Its other end is broken, or about to be killed.
	}
}

// Reprieve has the reaper kill the guest at that time, and at no earlier one. It may be called beside Run.
func (s *Sandbox) Reprieve(until time.Time) error {
	s.hypervisor.Lock()
	defer s.hypervisor.Unlock()
	return s.slot.cell.Reprieve(until)
}

func (s *Sandbox) tag(options Options, deadline time.Time) error {
	tags, err := json.Marshal(map[string]any{
		"run": options.ID, "listing": options.Listing, "listing_version": options.Version, "publisher": options.Publisher, "tenant": options.Tenant,
		"trust": run.Trust, "expires": deadline,
	})
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(s.slot.cell.Dir, "tags.json"), tags, 0o600)
}

func (s *Sandbox) scratch() string { return filepath.Join(s.slot.cell.Dir, "scratch") }

func (s *Sandbox) copyDisk() error {
	if err := sparse.Copy(s.scratch(), s.image.Scratch); err != nil {
		return fmt.Errorf("copy the disk: %w", err)
	}
	return nil
}

// spec lists the layers, then the scratch disk.
func (s *Sandbox) spec() vm.Spec {
	spec := vm.Spec{MemoryMiB: s.image.MemoryMiB, CPUs: s.image.CPUs}
	for _, layer := range s.image.Layers {
		spec.Disks = append(spec.Disks, vm.Disk{Path: layer})
	}
	spec.Disks = append(spec.Disks, vm.Disk{Path: s.scratch(), Writable: true})
	return spec
}

// Network is the sandbox's namespace, which refuses everything until it is served.
func (s *Sandbox) Network() *egress.Namespace { return s.slot.cell.Network }

// PID is the hypervisor's process.
func (s *Sandbox) PID() int { return s.slot.machine.Process().PID() }

// Usage is what the hypervisor has consumed, by the host's count, but for a rehearsal.
func (s *Sandbox) Usage() (cgroup.Usage, error) {
	used, err := s.slot.cell.Usage()
	used.CPU, used.PeakMemoryBytes = max(0, used.CPU-s.unpaid.CPU), max(0, used.PeakMemoryBytes-s.unpaid.PeakMemoryBytes)
	return used, err
}

// Snapshot pauses the guest for good, and writes its memory, state and scratch
// disk to dir.
func (s *Sandbox) Snapshot(ctx context.Context, dir string) (Image, error) {
	// Timers and work that the guest still has pending would run in every fork.
	time.Sleep(settleTime)
	image := s.image
	image.Scratch = filepath.Join(dir, "scratch")
	image.Snapshot = vm.Snapshot{Memory: filepath.Join(dir, "memory"), State: filepath.Join(dir, "state")}
	if err := s.slot.machine.Snapshot(ctx, image.Snapshot); err != nil {
		return Image{}, err
	}
	if err := sparse.Copy(image.Scratch, s.scratch()); err != nil {
		return Image{}, fmt.Errorf("copy the disk: %w", err)
	}
	return image, nil
}

// Close kills the guest and removes every trace of it. It is safe to call twice.
func (s *Sandbox) Close() error { return s.close() }
