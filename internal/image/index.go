// Package image stores a guest's memory and disks as chunks named by their
// content, and serves them to a host as ordinary files.
//
// A builder makes an image with a Draft. A host runs it through a Handle from its
// Cache, which fetches what it lacks while the guest is already running.
package image

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math/bits"
	"regexp"
	"slices"

	"github.com/soukhq/souk/internal/machine/vm"
)

// Format is the version of the index, and of the chunks that it names.
const Format = 1

// The files of a snapshot.
const (
	Memory    = "memory"
	State     = "state"
	Base      = "base"
	Toolchain = "toolchain"
	Packages  = "packages"
	Deps      = "deps"
	Code      = "code"
	Scratch   = "scratch"
)

// LayerFile is the only file in a layer's index.
const LayerFile = "layer"

const (
	pageSize = 4096
	// A chunk has as many pages as a pageSet has bits.
	chunkPages = 64
	chunkSize  = chunkPages * pageSize

	maxPackPages = 1024
	maxFiles     = 32
	maxFileSize  = 1 << 40
	maxIndexSize = 64 << 20
)

// Index describes an image. Its digest is the image's name.
type Index struct {
	Format int `json:"format"`
	Machine
	Files map[string]File `json:"files"`
	// WorkingSet is what the self-test read, in the order that it needed it.
	WorkingSet []Pack `json:"working_set,omitempty"`
	// WorkingZeros are the zero pages of memory where the self-test took its free ones.
	WorkingZeros []Span `json:"working_zeros,omitempty"`
}

// Machine is what restoring a snapshot must match. A layer has none.
type Machine struct {
	Needs  vm.Identity `json:"needs,omitzero"`
	Kernel string      `json:"kernel,omitempty"` // the guest kernel's digest
	Guest  Guest       `json:"guest,omitzero"`
}

// Guest is the snapshotted machine's shape.
type Guest struct {
	MemoryMiB int `json:"memory_mib"`
	CPUs      int `json:"cpus"`
	// Disks names files of the index, in the order of the guest's devices.
	Disks []string `json:"disks"`
}

// File lists the parts of a file that are not zero.
type File struct {
	Size   int64   `json:"size"`
	Chunks []Chunk `json:"chunks"`
}

// Chunk is a stored object that holds all of one span's non-zero pages.
type Chunk struct {
	Span
	Sum Sum `json:"sha256"`
}

// Span selects pages from the Nth stretch of 64 in a file.
type Span struct {
	N     int64   `json:"n"`
	Pages pageSet `json:"pages"`
}

// Pack is a stored object that repeats pages from all over one file, so that a
// cold host gets a scattered working set in a few requests.
type Pack struct {
	File  string `json:"file"`
	Spans []Span `json:"spans"`
	Sum   Sum    `json:"sha256"`
}

// StoredBytes is the size of the file less its zero pages: the room that it
// takes on a host.
func (f File) StoredBytes() int64 {
	var pages int64
	for _, chunk := range f.Chunks {
		pages += int64(chunk.Pages.count())
	}
	return pages * pageSize
}

// find returns the position in f.Chunks of the chunk for stretch n.
func (f File) find(n int64) (int, bool) {
	return slices.BinarySearchFunc(f.Chunks, n, func(c Chunk, n int64) int { return cmp.Compare(c.N, n) })
}

// layer is the index that holds f alone. Its sum identifies f's content.
func (f File) layer() *Index {
	return &Index{Format: Format, Files: map[string]File{LayerFile: f}}
}

func (f File) ID() Sum { return sumOf(f.layer().encode()) }

func (ix *Index) encode() []byte {
	data, err := json.Marshal(ix)
	if err != nil {
		panic(err) // Nothing in an Index can fail to encode.
	}
	return data
}

func decodeIndex(data []byte) (*Index, error) {
	var ix Index
	err := json.Unmarshal(data, &ix)
	// Before the error, which a newer format's other fields may well cause.
	if ix.Format > Format {
		return nil, fmt.Errorf("it has format %d, and this Souk reads format %d: upgrade Souk", ix.Format, Format)
	}
	if err != nil {
		return nil, err
	}
	return &ix, ix.validate()
}

var fileName = regexp.MustCompile(`^[a-z][a-z0-9-]{0,31}$`)

func (ix *Index) validate() error {
	if ix.Format != Format {
		return fmt.Errorf("its format, %d, is unknown", ix.Format)
	}
	if len(ix.Files) == 0 || len(ix.Files) > maxFiles {
		return fmt.Errorf("it has %d files, and may have 1 to %d", len(ix.Files), maxFiles)
	}
	for name, file := range ix.Files {
		if !fileName.MatchString(name) {
			return fmt.Errorf("%.64q is not a valid file name", name)
		}
		if err := file.validate(); err != nil {
			return fmt.Errorf("the file %s: %w", name, err)
		}
	}
	for _, disk := range ix.Guest.Disks {
		if _, ok := ix.Files[disk]; !ok {
			return fmt.Errorf("the disk %.64q is not among its files", disk)
		}
	}
	for _, pack := range ix.WorkingSet {
		if err := pack.validate(ix.Files[pack.File]); err != nil {
			return fmt.Errorf("the working set of %.64q: %w", pack.File, err)
		}
	}
	return validateZeros(ix.Files[Memory], ix.WorkingZeros)
}

func (f File) validate() error {
	if f.Size < 0 || f.Size > maxFileSize {
		return fmt.Errorf("its size, %d, is out of range", f.Size)
	}
	previous := int64(-1)
	for _, chunk := range f.Chunks {
		lastPage := chunk.N*chunkPages + int64(bits.Len64(uint64(chunk.Pages))) - 1
		if chunk.N <= previous || chunk.N > f.Size/chunkSize || chunk.Pages == 0 || lastPage*pageSize >= f.Size {
			return fmt.Errorf("chunk %d is empty, out of order or past the end", chunk.N)
		}
		previous = chunk.N
	}
	return nil
}

func (p Pack) validate(file File) error {
	for _, span := range p.Spans {
		if i, ok := file.find(span.N); !ok || span.Pages == 0 || span.Pages&^file.Chunks[i].Pages != 0 {
			return errors.New("it has pages that the file does not")
		}
	}
	if pages := countPages(p.Spans); pages == 0 || pages > maxPackPages {
		return fmt.Errorf("a pack has %d pages, and may have 1 to %d", pages, maxPackPages)
	}
	return nil
}
