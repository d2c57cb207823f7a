package image

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
)

// A stream is a file on its way into the cache. Only verified pages are written
// to it, and a read waits for the pages that it covers.
type stream struct {
	cache *Cache
	spec  File
	data  *os.File

	mu sync.Mutex
	// users counts its cachedFile, its handles and its transfers.
	users   int
	node    *node // made for the first handle that reads through FUSE
	handles map[*Handle]bool
	// These two run parallel to spec.Chunks.
	missing []pageSet
	coming  [][]*transfer
	// given are the pages that the kernel has been handed unasked, by their stretch.
	given map[int64]pageSet
}

// A transfer fetches one chunk or pack, for everyone who needs its pages.
type transfer struct {
	object
	done chan struct{}
	err  error // set before done is closed
}

// openStream returns file's stream for the caller to release, or nil if the
// file is complete. The caller holds c.mu.
func (c *Cache) openStream(file *cachedFile) (*stream, error) {
	if file.complete {
		return nil, nil
	}
	if c.closed {
		return nil, ErrClosed
	}
	if file.stream == nil {
		data, err := c.createPartial(file.spec.Size)
		if err != nil {
			return nil, err
		}
		s := &stream{cache: c, spec: file.spec, data: data, users: 1, handles: map[*Handle]bool{}, given: map[int64]pageSet{}}
		s.coming = make([][]*transfer, len(file.spec.Chunks))
		for _, chunk := range file.spec.Chunks {
			s.missing = append(s.missing, chunk.Pages)
		}
		file.stream = s
	}
	file.stream.mu.Lock()
	defer file.stream.mu.Unlock()
	file.stream.users++
	return file.stream, nil
}

func (file *cachedFile) dropStream() {
	if file.stream != nil {
		file.stream.release()
		file.stream = nil
	}
}

func (s *stream) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users--; s.users > 0 {
		return
	}
	if s.node != nil {
		s.cache.mount.remove(s.node)
	}
	_ = s.data.Close() // What mattered was synced by install.
	s.cache.remove(s.data.Name())
}

// attach returns the path through which handle reads the stream.
func (s *stream) attach(handle *Handle) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handles[handle] = true
	if s.node == nil {
		s.node = s.cache.mount.add(s.data, s.spec.Size, s.beforeRead)
	}
	return s.node.path
}

func (s *stream) detach(handle *Handle) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.handles, handle)
}

// beforeRead waits for a range. The kernel does not say which run is reading,
// so a failure is that of every handle on the file.
func (s *stream) beforeRead(offset int64, length int) error {
	for span := range spansOf(offset, length) {
		i, stored := s.spec.find(span.N)
		if !stored {
			s.giveRest(span)
			continue
		}
		if err := s.await(s.cache.ctx, i, span.Pages); err != nil {
			s.mu.Lock()
			defer s.mu.Unlock()
			for handle := range s.handles {
				handle.fail(fmt.Errorf("stream the image: %w", err))
			}
			return err
		}
		s.giveRest(span)
	}
	return nil
}

// giveRest hands the kernel, in the background, the pages around a read that need no fetch. It would otherwise ask
// for each by itself, since its own reading ahead cannot tell them from those that do.
func (s *stream) giveRest(read Span) {
	s.mu.Lock()
	rest := Span{N: read.N, Pages: s.spec.pages(read.N) &^ read.Pages &^ s.given[read.N]}
	if i, stored := s.spec.find(read.N); stored {
		rest.Pages &^= s.missing[i]
	}
	s.given[read.N] |= rest.Pages | read.Pages
	n := s.node
	s.users++
	s.mu.Unlock()
	give := func() {
		defer s.release()
		if data, err := readSpans(s.data, rest); err == nil {
			s.cache.mount.preload(n, data, []Span{rest})
		}
	}
	if rest.Pages == 0 || !s.cache.spawn(give) {
		s.release()
	}
}

// await returns once the given pages of chunk i are in the file.
func (s *stream) await(ctx context.Context, i int, pages pageSet) error {
	chunk := s.spec.Chunks[i]
	for {
		s.mu.Lock()
		need := s.missing[i] & pages
		if need == 0 {
			s.mu.Unlock()
			return nil
		}
		t := s.bringing(i, need)
		fresh := t == nil
		if fresh {
			t = s.promise(chunk.object())
		}
		s.mu.Unlock()
		if fresh && !s.cache.spawn(func() { s.run(t) }) {
			s.settle(t, ErrClosed)
		}
		select {
		case <-t.done:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		// A lost pack only costs time, since the chunks have its pages too.
		if t.err != nil && (!t.isPack || errors.Is(t.err, ErrStalled)) {
			return t.err
		}
	}
}

// bringing returns a transfer worth waiting for, or nil unless those under way
// bring all of need between them.
func (s *stream) bringing(i int, need pageSet) *transfer {
	for _, t := range s.coming[i] {
		for _, span := range t.spans {
			if span.N == s.spec.Chunks[i].N {
				need &^= span.Pages
			}
		}
		if need == 0 {
			return t
		}
	}
	return nil
}

// promise registers a transfer, which must be run or settled. The caller holds s.mu.
func (s *stream) promise(o object) *transfer {
	t := &transfer{object: o, done: make(chan struct{})}
	s.users++
	for _, span := range o.spans {
		i, _ := s.spec.find(span.N)
		s.coming[i] = append(s.coming[i], t)
	}
	return t
}

// promisePack is promise for a pack, or nil if the pack would bring nothing new.
func (s *stream) promisePack(pack Pack) *transfer {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, span := range pack.Spans {
		i, _ := s.spec.find(span.N)
		if need := s.missing[i] & span.Pages; need != 0 && s.bringing(i, need) == nil {
			o := pack.object()
			o.turns = s.cache.unpacking
			return s.promise(o)
		}
	}
	return nil
}

// run carries out a transfer, and returns its pages unless it failed.
func (s *stream) run(t *transfer) []byte {
	data, err := s.cache.fetch(s.cache.ctx, t.object)
	if err == nil {
		err = writeSpans(s.data, s.spec.Size, data, t.spans...)
	}
	s.settle(t, err)
	if err != nil {
		return nil
	}
	return data
}

// runPack also hands the pages to the kernel, which saves a request for each.
func (s *stream) runPack(t *transfer) {
	s.mu.Lock()
	n := s.node
	for _, span := range t.spans {
		s.given[span.N] |= span.Pages
	}
	s.mu.Unlock()
	// Only once t is settled: a read that waits for it holds its page's lock.
	if data := s.run(t); data != nil && n != nil {
		s.cache.mount.preload(n, data, t.spans)
	}
}

func (s *stream) settle(t *transfer, err error) {
	s.mu.Lock()
	for _, span := range t.spans {
		i, _ := s.spec.find(span.N)
		s.coming[i] = slices.DeleteFunc(s.coming[i], func(other *transfer) bool { return other == t })
		if err == nil {
			s.missing[i] &^= span.Pages
		}
	}
	s.mu.Unlock()
	t.err = err
	close(t.done)
	s.release()
}

// awaitAll fetches what is missing, so many chunks at a time.
func (s *stream) awaitAll(ctx context.Context, parallel int) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	for i, chunk := range s.spec.Chunks {
		group.Go(func() error {
			if groupCtx.Err() != nil {
				return context.Cause(groupCtx)
			}
			return s.await(groupCtx, i, chunk.Pages)
		})
	}
	return group.Wait()
}

// download completes a file that the caller holds.
func (c *Cache) download(ctx context.Context, file *cachedFile, parallel int) error {
	if err := c.verify(ctx, file); err != nil {
		return err
	}
	c.mu.Lock()
	s, err := c.openStream(file)
	c.mu.Unlock()
	if s == nil {
		return err
	}
	defer s.release()
	if err := s.awaitAll(ctx, parallel); err != nil {
		return err
	}
	return c.install(file, s.data)
}
