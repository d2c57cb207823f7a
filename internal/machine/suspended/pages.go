package suspended

import (
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"

	"github.com/soukhq/souk/internal/plumbing/sparse"
)

const (
	pageSize  = 4096
	packPages = 768
	// spanPages is the most that is read or written in one call.
	spanPages = 64
)

// A Part is a guest's memory, or its writable disk.
type Part struct {
	Live interface {
		io.ReaderAt
		io.WriterAt
	}
	Image io.ReaderAt
	Size  int64
	// Touched covers all in which Live may differ from Image. Only Write needs it.
	Touched []sparse.Extent
}

// Parts number their pages as one sequence, with a gap after each so that no span crosses over.
type Parts []Part

// page is a number in that sequence, or unused.
type page int64

const unused page = -1

func (p Part) pages() page { return page((p.Size + pageSize - 1) / pageSize) }

func (ps Parts) touched() (pages []page) {
	first := page(0)
	for _, part := range ps {
		for _, extent := range part.Touched {
			for n := page(extent.Start / pageSize); n < part.pages() && int64(n)*pageSize < extent.End; n++ {
				pages = append(pages, first+n)
			}
		}
		first += part.pages() + 1
	}
	slices.Sort(pages)
	return slices.Compact(pages)
}

// A span is consecutive pages. Only at a part's end is its length not a whole number of them.
type span struct {
	Part
	pages          []page
	offset, length int64
	// index is where its first page stands in the list that it was cut from.
	index int
}

// spans cuts a list of pages, and skips the unused. An error ends it.
func (ps Parts) spans(pages []page) iter.Seq2[span, error] {
	return func(yield func(span, error) bool) {
		for i, n := 0, 0; i < len(pages); i += n {
			if n = 1; pages[i] == unused {
				continue
			}
			for i+n < len(pages) && n < spanPages && pages[i+n] == pages[i]+page(n) {
				n++
			}
			s, err := ps.locate(pages[i : i+n])
			if s.index = i; !yield(s, err) || err != nil {
				return
			}
		}
	}
}

func (ps Parts) locate(pages []page) (span, error) {
	n := pages[0]
	for _, part := range ps {
		if n >= 0 && n <= part.pages()-page(len(pages)) {
			offset := int64(n) * pageSize
			return span{Part: part, pages: pages, offset: offset, length: min(int64(len(pages))*pageSize, part.Size-offset)}, nil
		}
		n -= part.pages() + 1
	}
	return span{}, refuse("its page %d lies outside the guest", pages[0])
}

// read fills the start of buffer with whole pages, and returns them.
func (s span) read(from io.ReaderAt, buffer []byte) ([]byte, error) {
	buffer = buffer[:len(s.pages)*pageSize]
	clear(buffer[s.length:])
	if n, err := from.ReadAt(buffer[:s.length], s.offset); int64(n) < s.length {
		return nil, fmt.Errorf("read the guest's pages: %w", errors.Join(err, io.ErrUnexpectedEOF))
	}
	return buffer, nil
}

// flip turns the span's content into its difference from the image, or back.
func (s span) flip(content, spare []byte) error {
	image, err := s.read(s.Image, spare)
	subtle.XORBytes(content, content, image)
	return err
}
