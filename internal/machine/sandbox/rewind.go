package sandbox

import (
	"context"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/soukhq/souk/internal/machine/vm"
	"github.com/soukhq/souk/internal/plumbing/sparse"
)

// rewinding bounds the copies of guests' memory, which no cell's limit counts.
var rewinding = make(chan struct{}, 2)

// countsPauses reports whether the guest's monotonic clock goes on while it is paused.
func (s *Sandbox) countsPauses() bool {
	_, counts := s.slot.machine.(vm.PauseCounter)
	return counts
}

// rewind takes a pause off such a clock, or the agent's timeouts would expire as it went on. The guest moves
// to a new hypervisor in the same cell, so it keeps its disk, its connections and its account of usage.
func (s *Sandbox) rewind(ctx context.Context) error {
	select {
	case rewinding <- struct{}{}:
		defer func() { <-rewinding }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	// Not on the disk, which may be full, and holds a tenant's content only sealed.
	fd, err := unix.MemfdCreate("guest", unix.MFD_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("memfd_create", err)
	}
	pages := os.NewFile(uintptr(fd), "guest")
	defer pages.Close()
	written, err := s.copyWritten(pages)
	if err != nil {
		return err
	}
	if err := s.replaceHypervisor(ctx); err != nil {
		return err
	}
	return s.slot.machine.Resume(ctx, s.spec(), s.image.Snapshot, s.devices, func(memory *vm.Memory) error {
		return copyExtents(memory, pages, written)
	})
}

func (s *Sandbox) copyWritten(to io.WriterAt) ([]sparse.Extent, error) {
	memory, err := s.slot.machine.Memory()
	if err != nil {
		return nil, err
	}
	defer memory.Close()
	written, err := memory.Written()
	if err != nil {
		return nil, err
	}
	return written, copyExtents(to, memory, written)
}

func (s *Sandbox) replaceHypervisor(ctx context.Context) error {
	s.hypervisor.Lock()
	defer s.hypervisor.Unlock()
	if !s.slot.alive() {
		return ErrGone // Close may have removed the cell.
	}
	if err := s.slot.machine.Close(); err != nil {
		return err
	}
	machine, err := s.driver.Start(ctx, s.slot.cell.Cell)
	if err == nil {
		s.slot.machine = machine
	}
	return err
}

func copyExtents(to io.WriterAt, from io.ReaderAt, extents []sparse.Extent) error {
	buffer := make([]byte, 1<<20)
	for _, extent := range extents {
		if _, err := io.CopyBuffer(io.NewOffsetWriter(to, extent.Start), io.NewSectionReader(from, extent.Start, extent.End-extent.Start), buffer); err != nil {
			return fmt.Errorf("copy the guest's memory: %w", err)
		}
	}
	return nil
}
