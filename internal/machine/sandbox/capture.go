package sandbox

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/soukhq/souk/guest/proto"
	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/internal/machine/suspended"
)

// ErrGone means that there is no guest left to freeze.
var ErrGone = errors.New("the guest had crashed or shut down")

// Freeze stops the hypervisor where it is, and has the reaper leave it until the given time.
func (s *Sandbox) Freeze(until time.Time) error {
	if err := s.slot.cell.Signal(unix.SIGSTOP); errors.Is(err, os.ErrProcessDone) {
		return ErrGone
	} else if err != nil {
		return err
	}
	return s.slot.cell.Reprieve(until)
}

// Capture ends a frozen fork, and writes it as a suspended machine that needs nothing but its image.
func (s *Sandbox) Capture(ctx context.Context, w io.Writer, key []byte) error {
	if err := s.slot.cell.Signal(unix.SIGCONT); err != nil {
		return fmt.Errorf("reach the hypervisor: %w", err)
	}
	stream, err := suspended.NewStream(w)
	if err == nil {
		_, err = s.store(ctx, stream, key, nil, nil)
	}
	return errors.Join(err, s.slot.machine.Close())
}

// Reopen resumes a copy of what Capture wrote of a fork of image, with every
// process stopped. Its network refuses everything.
func (h *Host) Reopen(ctx context.Context, image Image, capture io.Reader, key []byte, options Options) (*Sandbox, error) {
	if err := h.Identity().CanRestore(image.Needs); err != nil {
		return nil, err
	}
	in := bufio.NewReader(capture)
	format, err := in.Peek(len(suspended.StreamFormat))
	if err != nil {
		return nil, fmt.Errorf("read the kept machine: %w", err)
	}
	return h.occupy(ctx, h.take, image, options, func(s *Sandbox) error {
		s.greet = guestlink.Seize
		if string(format) != suspended.StreamFormat {
			return s.restoreFirstFormat(ctx, in)
		}
		_, _ = in.Discard(len(format)) // It is buffered.
		if err := s.resumeStream(ctx, in, key); err != nil {
			return err
		}
		s.devices = nil
		return s.slot.machine.Unpause(ctx)
	})
}

func (s *Sandbox) resumeStream(ctx context.Context, in io.Reader, key []byte) error {
	file, err := os.CreateTemp(s.slot.cell.Dir, "stream")
	if err != nil {
		return err
	}
	defer file.Close()
	stream, err := suspended.ReadStream(in, file)
	if err != nil {
		return fmt.Errorf("read the kept machine: %w", err)
	}
	opened, err := suspended.Open(ctx, stream, key, stream.Machine, s.image.Digest)
	if err != nil {
		return err
	}
	if err := s.copyDisk(); err != nil {
		return err
	}
	return s.resume(ctx, opened)
}

// Attach runs a command in the guest, and passes on standard input as it comes.
// The sandbox can only be closed afterwards.
func (s *Sandbox) Attach(ctx context.Context, command proto.Command, stdin io.Reader, output guestlink.Output) (proto.Ending, error) {
	ending, err := s.session.Attach(ctx, command, stdin, output)
	return ending, s.explain(err)
}
