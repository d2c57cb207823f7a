package image

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/soukhq/souk/internal/plumbing/undo"
)

// How many objects are fetched at once: when someone is waiting for them all,
// for a working set, and in the background.
const (
	urgentFetches   = 16
	prefetchFetches = 8
	fillFetches     = 2
)

// A Handle keeps an image's files on this host until it is closed.
type Handle struct {
	// Index is shared with other handles, and must not be changed.
	Index *Index
	// Digest is empty for a draft's trial.
	Digest string

	// image is nil for a draft's trial. drops is its count when it was opened.
	cache *Cache
	image *cachedImage
	drops int

	paths map[string]string
	cold  bool
	// prefetches are the packs that this handle was the first to want.
	prefetches []prefetch

	// sound ends, with the cause, at the first read that could not be served.
	sound context.Context
	fail  context.CancelCauseFunc

	undo undo.Stack
}

func newHandle(index *Index) *Handle {
	sound, fail := context.WithCancelCause(context.Background())
	return &Handle{Index: index, paths: make(map[string]string, len(index.Files)), sound: sound, fail: fail}
}

// Path returns a read-only, world-readable file, or "" if the image has none of
// that name. Once the host holds all of it, every handle gets the same inode.
// Until then it may be on FUSE, except for State and Scratch.
func (h *Handle) Path(name string) string { return h.paths[name] }

// Cold reports whether the host lacked part of the image when it was opened.
func (h *Handle) Cold() bool { return h.cold }

// Failed is closed when a read could not be served, just before the reader gets
// its I/O error. The guest is then unsound, and the run should end with Err.
func (h *Handle) Failed() <-chan struct{} { return h.sound.Done() }

// Err is nil until Failed is closed, and then the cause.
func (h *Handle) Err() error { return context.Cause(h.sound) }

// Close ends the handle. Call it once nothing has the files open or mapped. It
// is safe to call twice, and its error is always nil.
func (h *Handle) Close() error { return h.undo.Unwind() }

// Open handles an image. For one that the host holds and has verified, it costs a stat of each file.
// Otherwise it returns once the small files are in, and the rest is fetched as
// it is read. ctx bounds only the call.
func (c *Cache) Open(ctx context.Context, digest string) (*Handle, error) {
	sum, err := parseDigest(digest)
	if err != nil {
		return nil, err
	}
	image, err := c.acquire(ctx, sum)
	if err != nil {
		return nil, fmt.Errorf("open the image %s: %w", digest, err)
	}
	handle := newHandle(image.index)
	handle.Digest = digest
	handle.undo.PushFunc(func() { c.release(image) })
	if err := c.verify(ctx, image.allFiles...); err != nil {
		_ = handle.Close()
		return nil, fmt.Errorf("verify the image %s: %w", digest, err)
	}

	c.mu.Lock()
	handle.cache, handle.image, handle.drops, handle.cold = c, image, image.drops(), !image.complete()
	c.mu.Unlock()
	for name, file := range image.files {
		handle.paths[name] = file.path
	}
	if handle.cold {
		if err := c.openCold(ctx, image, handle); err != nil {
			_ = handle.Close()
			return nil, fmt.Errorf("open the image %s: %w", digest, err)
		}
	}
	return handle, nil
}

func (c *Cache) openCold(ctx context.Context, image *cachedImage, handle *Handle) error {
	streams, err := c.openStreams(image, handle)
	if err != nil {
		return err
	}
	for name, s := range streams {
		if c.mount != nil && streamed(name, s.spec) {
			handle.paths[name] = s.attach(handle)
			handle.undo.PushFunc(func() { s.detach(handle) })
		}
	}
	handle.prefetches = c.prefetch(image.index.WorkingSet, streams)
	if s := streams[Memory]; s != nil && len(handle.prefetches) > 0 {
		handle.prefetches = append(handle.prefetches, c.clearAhead(s, image.index.WorkingZeros))
	}

	group, groupCtx := errgroup.WithContext(ctx)
	for name, s := range streams {
		switch {
		case c.mount == nil:
			group.Go(func() error { return c.download(groupCtx, image.files[name], urgentFetches) })
		case !streamed(name, s.spec):
			// Used where it lies: syncing it can wait for the background.
			handle.paths[name] = s.data.Name()
			group.Go(func() error { return s.awaitAll(groupCtx, urgentFetches) })
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if c.mount != nil {
		handle.undo.PushFunc(c.scheduleFill(image))
	}
	return nil
}

// streamed says whether a file is worth serving before all of it has arrived.
// The state and the scratch disk are read whole by every fork.
func streamed(name string, file File) bool {
	return name != State && name != Scratch && file.StoredBytes() > chunkSize
}

// openStreams returns the streams of image's incomplete files, held by handle.
func (c *Cache) openStreams(image *cachedImage, handle *Handle) (map[string]*stream, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	streams := map[string]*stream{}
	for name, file := range image.files {
		s, err := c.openStream(file)
		if err != nil {
			return nil, err
		}
		if s != nil {
			streams[name] = s
			handle.undo.PushFunc(s.release)
		}
	}
	return streams, nil
}

// scheduleFill sees to it that an image, which the caller handles, is completed in the
// background. begin ends the wait that gives the first run its turn.
func (c *Cache) scheduleFill(image *cachedImage) (begin func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if image.filling != nil {
		return image.filling
	}
	turn, begin := context.WithTimeout(c.ctx, c.config.FillDelay)
	if c.closed {
		return begin
	}
	image.filling = begin
	image.handles++
	c.workers.Go(func() {
		<-turn.Done()
		c.fill(image)
		c.mu.Lock()
		image.filling = nil
		c.mu.Unlock()
		c.release(image)
	})
	return begin
}

// fill downloads what it can. The next Open tries again for the rest.
func (c *Cache) fill(image *cachedImage) {
	start := time.Now()
	for name, file := range image.files {
		if err := c.download(c.ctx, file, fillFetches); c.ctx.Err() != nil {
			return
		} else if err != nil {
			c.config.Log.Warn("cannot finish fetching an image", "image", image.sum.digest(), "file", name, "error", err)
		}
	}
	c.config.Log.Debug("filled an image", "image", image.sum.digest(), "took", time.Since(start))
}
