// Package parcel encrypts a stream in parts of a fixed size, each of which fits in a message.
package parcel

import (
	"errors"
	"io"

	"github.com/soukhq/souk/internal/wire"
)

const plainBytes = wire.MachinePartBytes - wire.SealOverhead

// ErrTooLarge means that a Writer has reached its limit.
var ErrTooLarge = errors.New("it is larger than the room left in the quota")

// Size is how much a Writer makes of so many bytes.
func Size(plain int64) int64 { return plain + (plain+plainBytes-1)/plainBytes*wire.SealOverhead }

// Writer seals what it is given, and writes each part at once. Close it to write the last.
type Writer struct {
	out     io.Writer
	key     wire.RecordingKey
	room    int64
	pending []byte
}

// NewWriter writes at most limit bytes to out.
func NewWriter(out io.Writer, key wire.RecordingKey, limit int64) *Writer {
	return &Writer{out: out, key: key, room: limit}
}

func (w *Writer) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		n := min(len(rest), plainBytes-len(w.pending))
		if w.pending, rest = append(w.pending, rest[:n]...), rest[n:]; len(w.pending) == plainBytes {
			if err := w.flush(); err != nil {
				return 0, err
			}
		}
	}
	return len(p), nil
}

// Close leaves the underlying writer open.
func (w *Writer) Close() error {
	if len(w.pending) == 0 {
		return nil
	}
	return w.flush()
}

func (w *Writer) flush() error {
	sealed, err := w.key.Seal(w.pending)
	if err != nil {
		return err
	}
	if w.room -= int64(len(sealed)); w.room < 0 {
		return ErrTooLarge
	}
	w.pending = w.pending[:0]
	_, err = w.out.Write(sealed)
	return err
}

// Reader opens the parts of a parcel as they are needed.
type Reader struct {
	Key wire.RecordingKey
	// Size is what the Writer wrote.
	Size  int64
	Fetch func(n int64) (wire.Sealed, error)

	next  int64
	plain []byte
}

func (r *Reader) Read(p []byte) (int, error) {
	if len(r.plain) == 0 {
		if r.next*wire.MachinePartBytes >= r.Size {
			return 0, io.EOF
		}
		sealed, err := r.Fetch(r.next)
		if err != nil {
			return 0, err
		}
		if r.plain, err = r.Key.Open(sealed); err != nil {
			return 0, err
		}
		r.next++
	}
	n := copy(p, r.plain)
	r.plain = r.plain[n:]
	return n, nil
}
