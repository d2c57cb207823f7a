package image

import (
	"maps"
	"os"
	"slices"
	"sync"
)

const (
	// packPages makes packs large enough that requests cost little, and small
	// enough that a guest can start on the first while the others arrive.
	packPages = 256
	// maxWorkingSet keeps a self-test that reads everything from making cold
	// hosts fetch everything. What it read first is kept.
	maxWorkingSet = 96 << 20
)

// Trial opens the draft's files as a cold host would serve them, and records
// what is read: Publish makes that the working set. Fork the self-test from it.
// Without FUSE the files are plain, and the image gets no working set.
func (d *Draft) Trial(machine Machine) (*Handle, error) {
	index, err := d.index(machine)
	if err != nil {
		return nil, err
	}
	handle, mount := newHandle(index), d.cache.mount
	for name, file := range d.files {
		handle.paths[name] = file.path
		if mount == nil || !streamed(name, file.spec) {
			continue
		}
		data, err := os.Open(file.path)
		if err != nil {
			_ = handle.Close()
			return nil, err
		}
		// A new node has no pages in the kernel, so every first read is seen.
		n := mount.add(data, file.spec.Size, func(offset int64, length int) error {
			d.trace.record(name, file.spec, offset, length)
			return nil
		})
		handle.paths[name] = n.path
		handle.undo.PushFunc(func() {
			mount.remove(n)
			_ = data.Close()
		})
	}
	return handle, nil
}

// A trace is the pages that trials have read.
type trace struct {
	mu    sync.Mutex
	order []place // by first read
	read  map[place]pageSet
	pages int
	zeros map[int64]pageSet
}

type place struct {
	file string
	n    int64
}

func (t *trace) record(name string, file File, offset int64, length int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.read == nil {
		t.read = map[place]pageSet{}
	}
	for span := range spansOf(offset, length) {
		if name == Memory {
			t.recordZeros(file, span)
		}
		i, stored := file.find(span.N)
		if !stored || t.pages >= maxWorkingSet/pageSize {
			continue
		}
		at := place{name, span.N}
		fresh := span.Pages & file.Chunks[i].Pages &^ t.read[at]
		if fresh == 0 {
			continue
		}
		if t.read[at] == 0 {
			t.order = append(t.order, at)
		}
		t.read[at] |= fresh
		t.pages += fresh.count()
	}
}

// packs lays out the working set, leaving each Sum to the caller. Files that
// are needed whole come first, where packing them saves requests.
func (t *trace) packs(index *Index) []Pack {
	t.mu.Lock()
	defer t.mu.Unlock()
	var p packer
	for _, name := range slices.Sorted(maps.Keys(index.Files)) {
		file := index.Files[name]
		if !streamed(name, file) && len(file.Chunks) > 1 && file.StoredBytes() <= maxPackPages*pageSize {
			for _, chunk := range file.Chunks {
				p.add(name, chunk.Span)
			}
		}
	}
	for _, at := range t.order {
		p.add(at.file, Span{N: at.n, Pages: t.read[at]})
	}
	return p.packs
}

type packer struct{ packs []Pack }

// add puts span in its file's latest pack, or a new one if that is full.
func (p *packer) add(file string, span Span) {
	for i := len(p.packs) - 1; i >= 0; i-- {
		if pack := &p.packs[i]; pack.File == file {
			if countPages(pack.Spans) >= packPages {
				break
			}
			pack.Spans = append(pack.Spans, span)
			return
		}
	}
	p.packs = append(p.packs, Pack{File: file, Spans: []Span{span}})
}
