package sandbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/soukhq/souk/guest/proto"
	"github.com/soukhq/souk/internal/image/baseimage"
	"github.com/soukhq/souk/internal/machine/guestlink"
)

// BootAllowance is what to add to a TTL for booting and snapshotting, on the
// slowest host that works at all.
const BootAllowance = 10 * time.Minute

// Blueprint is a guest to boot from nothing.
type Blueprint struct {
	// Base gives the kernel and init.
	Base      *baseimage.Base
	MemoryMiB int
	CPUs      int
	// Layers are the read-only disks, lowest first.
	Layers    []string
	DiskBytes int64
	// PlainRun is as in proto.System.
	PlainRun bool
}

// Boot starts a new guest with an empty scratch disk and no program running.
func (h *Host) Boot(ctx context.Context, blueprint Blueprint, options Options) (*Sandbox, error) {
	image := Image{Needs: h.Identity(), MemoryMiB: blueprint.MemoryMiB, CPUs: blueprint.CPUs, Layers: blueprint.Layers}
	s, err := h.occupy(ctx, h.take, image, options, func(s *Sandbox) error {
		if err := guestlink.FormatScratch(ctx, s.scratch(), blueprint.DiskBytes); err != nil {
			return err
		}
		return s.slot.machine.Boot(ctx, s.spec(), guestlink.Kernel(blueprint.Base))
	})
	if err != nil {
		return nil, err
	}
	err = s.session.SetUp(ctx, len(blueprint.Layers), blueprint.PlainRun)
	if err == nil {
		err = s.session.Renew(ctx, time.Now())
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("boot the guest: %w", s.slot.machine.Process().Explain(err)), s.Close())
	}
	return s, nil
}

// Exec runs a command in the guest, to its end.
func (s *Sandbox) Exec(ctx context.Context, command proto.Command, stdin []byte, output guestlink.Output) (proto.Ending, error) {
	ending, err := s.session.Exec(ctx, command, stdin, output)
	return ending, s.explain(err)
}
