package image

import (
	"errors"
	"maps"
	"slices"
)

// maxZeroSpans bounds what a cold host clears ahead for a guest, at 64 MiB.
const maxZeroSpans = 256

// zeroPages are those of stretch n that lie in the file and in no chunk.
func (f File) zeroPages(n int64) pageSet {
	pages := f.pages(n)
	if i, stored := f.find(n); stored {
		pages &^= f.Chunks[i].Pages
	}
	return pages
}

// pages are those of stretch n that lie in the file.
func (f File) pages(n int64) pageSet {
	if n < 0 || n > f.Size/chunkSize {
		return 0
	}
	return pageRange(0, int(min(chunkPages, (f.Size-n*chunkSize+pageSize-1)/pageSize)))
}

// recordZeros notes a read of memory. The caller holds t.mu.
func (t *trace) recordZeros(memory File, span Span) {
	zeros := memory.zeroPages(span.N)
	// Forks take their free pages from the same stretches, but not quite the same ones.
	if zeros&span.Pages == 0 || len(t.zeros) == maxZeroSpans {
		return
	}
	if t.zeros == nil {
		t.zeros = map[int64]pageSet{}
	}
	t.zeros[span.N] = zeros
}

func (t *trace) zeroSpans() (spans []Span) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, n := range slices.Sorted(maps.Keys(t.zeros)) {
		spans = append(spans, Span{N: n, Pages: t.zeros[n]})
	}
	return spans
}

func validateZeros(memory File, spans []Span) error {
	if len(spans) > maxZeroSpans || slices.ContainsFunc(spans, func(span Span) bool { return span.Pages&^memory.zeroPages(span.N) != 0 }) {
		return errors.New("its working zeros are too many, or are not zero")
	}
	return nil
}

// clearAhead gives the kernel a working set's zero pages, as a prefetch that needs no fetch.
func (c *Cache) clearAhead(s *stream, spans []Span) prefetch {
	p := prefetch{file: Memory, transfer: &transfer{object: object{spans: spans}}, ended: make(chan struct{})}
	s.mu.Lock()
	n := s.node
	for _, span := range spans {
		s.given[span.N] |= span.Pages
	}
	s.mu.Unlock()
	give := func() {
		defer close(p.ended)
		zeros := make([]byte, chunkSize)
		for _, span := range spans {
			c.mount.preload(n, zeros, []Span{span})
		}
	}
	if n == nil || !c.spawn(give) {
		close(p.ended)
	}
	return p
}
