package suspended

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/soukhq/souk/internal/run"
)

// StreamFormat begins a machine that is kept as one stream. Its objects follow, each after
// its length as a big-endian 32-bit number, with the head last.
const StreamFormat = "souk-machine 2\n"

const maxObject = 4 << 20

// A StreamWriter is a Store for one machine that has no parent.
type StreamWriter struct {
	mu  sync.Mutex
	out io.Writer
}

// NewStream begins a stream.
func NewStream(out io.Writer) (*StreamWriter, error) {
	_, err := io.WriteString(out, StreamFormat)
	return &StreamWriter{out: out}, err
}

// Put implements Store.
func (w *StreamWriter) Put(_ context.Context, _ string, data []byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	_, err := w.out.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(data))), data...))
	return err
}

// Get implements Store.
func (*StreamWriter) Get(context.Context, string) ([]byte, error) { return nil, errors.ErrUnsupported }

// WriteStream makes a stream of a machine that is stored, as the named objects. It opens none of them.
func WriteStream(ctx context.Context, out io.Writer, machine run.Machine, names []string, get func(name string) ([]byte, error)) error {
	head := strings.TrimPrefix(machine.Digest, digestPrefix)
	stream, err := NewStream(out)
	names = append(slices.DeleteFunc(slices.Sorted(slices.Values(names)), func(name string) bool { return name == head }), head)
	for i := 0; i < len(names) && err == nil; i++ {
		var data []byte
		if data, err = get(names[i]); err == nil {
			err = stream.Put(ctx, names[i], data)
		}
	}
	return err
}

// StreamSize is the length of a stream whose objects have these sizes.
func StreamSize(objects []int64) int64 {
	size := int64(len(StreamFormat))
	for _, object := range objects {
		size += 4 + object
	}
	return size
}

// A Stream is a Store of the one machine that a StreamWriter was given.
type Stream struct {
	Machine run.Machine
	objects map[string]*io.SectionReader
}

// ReadStream copies what follows StreamFormat, still sealed, to an empty file that must stay open.
func ReadStream(in io.Reader, file *os.File) (*Stream, error) {
	s, buffer := &Stream{objects: map[string]*io.SectionReader{}}, make([]byte, maxObject)
	for {
		var length uint32
		err := binary.Read(in, binary.BigEndian, &length)
		switch {
		case errors.Is(err, io.EOF) && len(s.objects) > 0:
			return s, nil
		case length > maxObject:
			return nil, refuse("it is damaged")
		case err == nil:
			_, err = io.ReadFull(in, buffer[:length])
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil, refuse("it is cut short")
		}
		if err == nil {
			_, err = file.Write(buffer[:length])
		}
		if err != nil {
			return nil, err
		}
		name := nameOf(buffer[:length])
		s.objects[name] = io.NewSectionReader(file, s.Machine.Bytes, int64(length))
		s.Machine = run.Machine{Digest: digestPrefix + name, Bytes: s.Machine.Bytes + int64(length)}
	}
}

// Put implements Store.
func (*Stream) Put(context.Context, string, []byte) error { return errors.ErrUnsupported }

// Get implements Store.
func (s *Stream) Get(_ context.Context, name string) ([]byte, error) {
	object := s.objects[name]
	if object == nil {
		return nil, ErrMissing
	}
	data := make([]byte, object.Size())
	_, err := io.ReadFull(io.NewSectionReader(object, 0, object.Size()), data)
	return data, err
}
