package sandbox

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/klauspost/compress/zstd"

	"github.com/soukhq/souk/internal/machine/vm"
)

// Evidence in the first format is only read. It is one zstd stream of firstFormat, then a whole
// snapshot: memory, state and disk. Each file is a sequence of steps, a kind byte and a length as a varint.
const firstFormat = "souk-machine 1\n"

const (
	stepEnd     = iota // the length is the file's size
	stepLiteral        // the bytes follow
	stepZeros
	stepBase // an offset in the image's memory follows
)

func (s *Sandbox) restoreFirstFormat(ctx context.Context, capture io.Reader) error {
	if err := s.unpack(capture); err != nil {
		return fmt.Errorf("read the kept machine: %w", err)
	}
	return s.slot.machine.Restore(ctx, s.spec(), s.capturedFiles())
}

func (s *Sandbox) capturedFiles() vm.Snapshot {
	return vm.Snapshot{Memory: filepath.Join(s.slot.cell.Dir, "captured-memory"), State: filepath.Join(s.slot.cell.Dir, "captured-state")}
}

func (s *Sandbox) unpack(capture io.Reader) error {
	base, err := os.Open(s.image.Snapshot.Memory)
	if err != nil {
		return err
	}
	defer base.Close()
	disk, err := os.Stat(s.image.Scratch)
	if err != nil {
		return err
	}
	plain, err := zstd.NewReader(capture, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(64<<20))
	if err != nil {
		return err
	}
	defer plain.Close()
	in := bufio.NewReader(plain)
	if format, err := in.ReadSlice('\n'); err != nil {
		return err
	} else if string(format) != firstFormat {
		return errors.New("it was written by another release of Souk")
	}

	files, memory := s.capturedFiles(), int64(s.image.MemoryMiB)<<20
	for _, file := range []struct {
		path  string
		limit int64
	}{{files.Memory, memory}, {files.State, 2 * memory}, {s.scratch(), disk.Size()}} {
		out, err := os.OpenFile(file.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		// The hypervisor must be able to read it, and the yard keeps everyone else out.
		if err := errors.Join(decodeFile(out, in, base, file.limit), out.Chmod(0o644), out.Close()); err != nil {
			return err
		}
	}
	// Only the end of the stream has the checksum that shows its parts to be whole and in order.
	if _, err := in.ReadByte(); !errors.Is(err, io.EOF) {
		return errors.Join(errDamaged, err)
	}
	return nil
}

var errDamaged = errors.New("it is damaged")

// decodeFile writes in's next file to the empty file out, with holes for its zeros.
// It refuses one of more than limit bytes.
func decodeFile(out *os.File, in *bufio.Reader, base io.ReaderAt, limit int64) error {
	buffered := bufio.NewWriterSize(struct{ io.Writer }{out}, 256<<10) // without ReadFrom, which would bypass the buffer
	for size := int64(0); ; {
		kind, kindErr := in.ReadByte()
		length, err := binary.ReadVarint(in)
		switch err = errors.Join(kindErr, err); {
		case err != nil:
		case kind == stepEnd && length == size:
			return errors.Join(buffered.Flush(), out.Truncate(size))
		case length <= 0 || length > limit-size:
			err = errDamaged
		case kind == stepLiteral:
			_, err = io.CopyN(buffered, in, length)
		case kind == stepZeros:
			if err = buffered.Flush(); err == nil {
				_, err = out.Seek(length, io.SeekCurrent)
			}
		case kind == stepBase:
			var from int64
			if from, err = binary.ReadVarint(in); err == nil {
				_, err = io.CopyN(buffered, io.NewSectionReader(base, from, length), length)
			}
		default:
			err = errDamaged
		}
		if err != nil {
			return err
		}
		size += length
	}
}
