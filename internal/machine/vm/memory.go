package vm

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/soukhq/souk/internal/plumbing/sparse"
)

const pageSize = 4096

// Memory is a paused fork's memory, reached in its hypervisor's process. Offsets are those of the image's file.
//
// Every hypervisor maps that file copy-on-write, so the host's kernel already knows which
// pages the guest has written, and a page written from here costs only itself.
type Memory struct {
	mem, pagemap *os.File
	regions      []region
}

type region struct{ address, offset, size int64 }

// OpenMemory finds the process's private mappings of the file whose path ends in name. They must cover size bytes.
func (p *Process) OpenMemory(name string, size int64) (*Memory, error) {
	m, proc := &Memory{}, fmt.Sprintf("/proc/%d/", p.PID())
	maps, err := os.ReadFile(proc + "maps")
	if err == nil {
		m.mem, err = os.OpenFile(proc+"mem", os.O_RDWR, 0)
	}
	if err == nil {
		m.pagemap, err = os.Open(proc + "pagemap")
	}
	if err == nil {
		// While it lives, its id was not another's.
		err = p.cmd.Process.Signal(syscall.Signal(0))
	}
	if err == nil {
		m.regions, err = findRegions(string(maps), name, size)
	}
	if err != nil {
		m.Close()
		return nil, fmt.Errorf("reach the guest's memory: %w", err)
	}
	return m, nil
}

func findRegions(maps, name string, size int64) (regions []region, err error) {
	for line := range strings.Lines(maps) {
		var start, end, offset int64
		if strings.HasSuffix(strings.TrimSuffix(strings.TrimSpace(line), " (deleted)"), name) {
			if _, err := fmt.Sscanf(line, "%x-%x rw-p %x", &start, &end, &offset); err == nil {
				regions = append(regions, region{start, offset, end - start})
			}
		}
	}
	slices.SortFunc(regions, func(a, b region) int { return cmp.Compare(a.offset, b.offset) })
	covered := int64(0)
	for _, r := range regions {
		if r.offset != covered {
			return nil, errors.New("the hypervisor's mappings of it overlap or leave a gap")
		}
		covered += r.size
	}
	if covered != size {
		return nil, fmt.Errorf("the hypervisor maps %d of its %d bytes copy-on-write", covered, size)
	}
	return regions, nil
}

// Written lists the pages that are no longer the image's own. It reads the page tables, and no page.
func (m *Memory) Written() (written []sparse.Extent, err error) {
	// Bits of an entry in the kernel's pagemap.
	const present, swapped, fromFile = 1 << 63, 1 << 62, 1 << 61
	buffer := make([]byte, 64<<10)
	for _, r := range m.regions {
		for at := int64(0); at < r.size; {
			entries := buffer[:min(int64(len(buffer)), (r.size-at)/pageSize*8)]
			if _, err := m.pagemap.ReadAt(entries, (r.address+at)/pageSize*8); err != nil {
				return nil, fmt.Errorf("read the guest's page tables: %w", err)
			}
			for ; len(entries) > 0; entries, at = entries[8:], at+pageSize {
				switch entry, last := binary.NativeEndian.Uint64(entries), len(written)-1; {
				case entry&(present|swapped) == 0, entry&fromFile != 0:
				case last >= 0 && written[last].End == r.offset+at:
					written[last].End += pageSize
				default:
					written = append(written, sparse.Extent{Start: r.offset + at, End: r.offset + at + pageSize})
				}
			}
		}
	}
	return written, nil
}

// ReadAt implements io.ReaderAt.
func (m *Memory) ReadAt(p []byte, offset int64) (int, error) { return m.move(m.mem.ReadAt, p, offset) }

// WriteAt implements io.WriterAt.
func (m *Memory) WriteAt(p []byte, offset int64) (int, error) {
	return m.move(m.mem.WriteAt, p, offset)
}

func (m *Memory) move(call func([]byte, int64) (int, error), p []byte, offset int64) (done int, err error) {
	for _, r := range m.regions {
		if at := offset + int64(done) - r.offset; done < len(p) && at >= 0 && at < r.size {
			n, err := call(p[done:][:min(int64(len(p)-done), r.size-at)], r.address+at)
			if done += n; err != nil {
				return done, err
			}
		}
	}
	if done < len(p) {
		return done, io.EOF
	}
	return done, nil
}

// Close leaves the guest as it is.
func (m *Memory) Close() {
	_, _ = m.mem.Close(), m.pagemap.Close() // Nothing is buffered, and a nil one only says so.
}
