package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/soukhq/souk/internal/machine/suspended"
	"github.com/soukhq/souk/internal/machine/vm"
	"github.com/soukhq/souk/internal/plumbing/sparse"
	"github.com/soukhq/souk/internal/plumbing/undo"
	"github.com/soukhq/souk/internal/run"
)

// suspendAllowance is how long the reaper leaves a guest that is being stored.
const suspendAllowance = 10 * time.Minute

// Source is a suspended machine, and what it takes to read it.
type Source struct {
	Store   suspended.Store
	Key     []byte
	Machine run.Machine
}

// Pause stops a fork between runs. A run is paused by its Task.Pause.
func (s *Sandbox) Pause(ctx context.Context) (err error) {
	if s.devices == nil {
		s.devices, err = s.slot.machine.Pause(ctx)
		s.pausedHere = true
	}
	return err
}

// Unpause lets a paused guest execute again. Deliver, Run and Continue do that by themselves.
func (s *Sandbox) Unpause(ctx context.Context) error {
	if s.devices == nil {
		return nil
	}
	s.devices = nil
	if err := s.slot.machine.Unpause(ctx); err != nil {
		return err
	}
	return s.connect(ctx)
}

// Suspend pauses a fork, and stores it under a key of 32 bytes, with extra for Resume to return. A fork that was
// resumed shares objects with its source, whose store and key it needs. The guest stays paused, whatever the
// outcome: it can be closed, suspended again, or go on.
func (s *Sandbox) Suspend(ctx context.Context, store suspended.Store, key, extra []byte) (suspended.Stored, error) {
	if err := s.Reprieve(time.Now().Add(suspendAllowance)); err != nil {
		return suspended.Stored{}, err
	}
	return s.store(ctx, store, key, extra, s.parent)
}

func (s *Sandbox) store(ctx context.Context, store suspended.Store, key, extra []byte, parent *suspended.Parent) (stored suspended.Stored, err error) {
	if err := s.Pause(ctx); err != nil {
		return stored, err
	}
	contents := suspended.Contents{Image: s.image.Digest, Devices: s.devices, Extra: extra}
	if contents.Progress, err = json.Marshal(s.progress); err != nil {
		return stored, err
	}
	memory, err := s.slot.machine.Memory()
	if err != nil {
		return stored, err
	}
	defer memory.Close()
	err = s.withParts(memory, func(parts suspended.Parts, disks []*os.File) (err error) {
		if parts[0].Touched, err = memory.Written(); err != nil {
			return err
		}
		// The image's too: a file system may turn zeros that were written into a hole.
		for _, disk := range disks {
			for extent, err := range sparse.Extents(disk) {
				if err != nil {
					return err
				}
				parts[1].Touched = append(parts[1].Touched, extent)
			}
		}
		stored, err = suspended.Write(ctx, store, key, contents, parts, parent)
		return err
	})
	return stored, err
}

// Resume makes a fork of image into the machine that Suspend stored, and returns its extra bytes. The guest
// is paused. Continue goes on with a run that was paused in it, and Run gives a parked runtime its next task.
func (h *Host) Resume(ctx context.Context, image Image, from Source, options Options) (*Sandbox, []byte, error) {
	opened, err := suspended.Open(ctx, from.Store, from.Key, from.Machine, image.Digest)
	if err != nil {
		return nil, nil, err
	}
	fork, err := h.fork(ctx, image, options, func(s *Sandbox) error { return s.resume(ctx, opened) })
	return fork, opened.Extra, err
}

func (s *Sandbox) resume(ctx context.Context, opened *suspended.Opened) error {
	if err := json.Unmarshal(opened.Progress, &s.progress); err != nil {
		return fmt.Errorf("%w: %w", suspended.ErrRefused, err)
	}
	s.devices = []byte(string(opened.Devices)) // A copy, which keeps no pages alive and is never nil.
	return s.slot.machine.Resume(ctx, s.spec(), s.image.Snapshot, opened.Devices, func(memory *vm.Memory) error {
		return s.withParts(memory, func(parts suspended.Parts, _ []*os.File) (err error) {
			s.parent, err = opened.Apply(ctx, parts)
			return err
		})
	})
}

// withParts calls use with the memory and the disk, and with the disk's file and the image's.
func (s *Sandbox) withParts(memory *vm.Memory, use func(parts suspended.Parts, disks []*os.File) error) (err error) {
	var opened undo.Stack
	defer func() { err = errors.Join(err, opened.Unwind()) }()
	open := func(path string, flag int) *os.File {
		file, failure := os.OpenFile(path, flag, 0)
		if err = errors.Join(err, failure); failure == nil {
			opened.Push(file.Close)
		}
		return file
	}
	imageMemory, imageDisk, disk := open(s.image.Snapshot.Memory, os.O_RDONLY), open(s.image.Scratch, os.O_RDONLY), open(s.scratch(), os.O_RDWR)
	if err != nil {
		return err
	}
	// The image's size bounds the disk, whatever the hypervisor has made of its file.
	info, err := imageDisk.Stat()
	if err != nil {
		return err
	}
	return use(suspended.Parts{
		{Live: memory, Image: imageMemory, Size: int64(s.image.MemoryMiB) << 20},
		{Live: disk, Image: imageDisk, Size: info.Size()},
	}, []*os.File{disk, imageDisk})
}
