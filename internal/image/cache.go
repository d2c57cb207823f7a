package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/soukhq/souk/internal/image/blob"
)

// ErrClosed is the cause of what fails because its Cache was closed.
var ErrClosed = errors.New("the image cache is closed")

// CacheConfig sets up a host's cache. Only Dir and Store are required.
type CacheConfig struct {
	// Dir belongs to one Cache at a time.
	Dir   string
	Store blob.Store
	// MaxBytes bounds the room that images take. Open images are kept even
	// past it. The default is 20 GiB.
	MaxBytes int64
	// StallTimeout is how long one object may take to arrive, retries included.
	// The default is 15 seconds.
	StallTimeout time.Duration
	// FillDelay is how long a cold image's first run has the store to itself.
	// The rest is fetched when that run ends or this passes. The default is 3 seconds.
	FillDelay time.Duration
	// NoStreaming makes Open download whole images, as it does where FUSE
	// cannot be mounted.
	NoStreaming bool
	// Log defaults to slog.Default.
	Log *slog.Logger
}

// Cache holds images on one host, each distinct file once.
type Cache struct {
	config CacheConfig
	lock   *os.File
	mount  *mount // nil without streaming

	ctx     context.Context // ends with the cache
	cancel  context.CancelCauseFunc
	workers sync.WaitGroup
	// unpacking leaves a core to the guests that wait for packs, and has those ready in the order that they came.
	unpacking chan struct{}
	loads     singleflight.Group

	fetchedBytes, fetchedObjects, evictions atomic.Int64

	// mu guards the fields below, and those of every cachedImage and cachedFile.
	mu     sync.Mutex
	closed bool
	images map[Sum]*cachedImage
	files  map[Sum]*cachedFile
	bytes  int64 // what files will take once they are complete
}

type cachedImage struct {
	sum   Sum
	index *Index
	files map[string]*cachedFile
	// allFiles are the values of files.
	allFiles []*cachedFile

	handles int
	used    time.Time
	stamped time.Time // used, as last written to disk
	filling func()    // set while a fill is scheduled or under way: see scheduleFill
}

type cachedFile struct {
	id   Sum
	spec File
	path string

	// holders counts the images and drafts that keep the file.
	holders   int
	complete  bool
	stream    *stream // while it is being fetched
	verified  stamp   // unset for a file that an earlier process left
	rechecked time.Time
	drops     int // how often it was found damaged
}

// NewCache opens the cache in config.Dir, keeping the complete files that an
// earlier process left there, to be verified at their first use, and clearing away the rest.
func NewCache(config CacheConfig) (*Cache, error) {
	if config.Dir == "" || config.Store == nil {
		return nil, errors.New("an image cache needs a folder and a store")
	}
	dir, err := filepath.Abs(config.Dir)
	if err != nil {
		return nil, err
	}
	config.Dir = dir
	config.MaxBytes = cmp.Or(config.MaxBytes, 20<<30)
	config.StallTimeout = cmp.Or(config.StallTimeout, 15*time.Second)
	config.FillDelay = cmp.Or(config.FillDelay, 3*time.Second)
	config.Log = cmp.Or(config.Log, slog.Default())

	c := &Cache{config: config, images: map[Sum]*cachedImage{}, files: map[Sum]*cachedFile{}}
	c.unpacking = make(chan struct{}, max(1, runtime.GOMAXPROCS(0)-1))
	if c.lock, err = lockDir(dir); err != nil {
		return nil, fmt.Errorf("open the image cache %s: %w", dir, err)
	}
	if err := c.restore(); err != nil {
		return nil, fmt.Errorf("open the image cache %s: %w", dir, errors.Join(err, c.lock.Close()))
	}
	if !config.NoStreaming {
		if c.mount, err = newMount(c.path(mountDir), config.Log); err != nil {
			config.Log.Warn("FUSE is unavailable, so images are downloaded whole before they run", "error", err)
		}
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	return c, nil
}

// Close stops all fetching and unmounts. Files being streamed become unreadable,
// so end the runs first. It is safe to call twice.
func (c *Cache) Close() error {
	c.mu.Lock()
	closed := c.closed
	c.closed = true
	c.mu.Unlock()
	if closed {
		return nil
	}
	c.cancel(ErrClosed)
	c.workers.Wait()
	var err error
	if c.mount != nil {
		err = c.mount.close()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, file := range c.files {
		file.dropStream()
	}
	return errors.Join(err, c.lock.Close())
}

// Stats counts what a cache holds, and what it has done since it was opened.
type Stats struct {
	Images int
	// Bytes is the room that they take, or will once they are complete.
	Bytes int64
	// FetchedBytes is counted as transferred: compressed.
	FetchedBytes   int64
	FetchedObjects int64
	Evictions      int64
}

// Stats returns the current counts.
func (c *Cache) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	return Stats{
		Images:         len(c.images),
		Bytes:          c.bytes,
		FetchedBytes:   c.fetchedBytes.Load(),
		FetchedObjects: c.fetchedObjects.Load(),
		Evictions:      c.evictions.Load(),
	}
}

// Images lists the digests of the snapshots that this host holds or is
// fetching, the most recently used first.
func (c *Cache) Images() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var digests []string
	for _, image := range slices.Backward(c.imagesByAge()) {
		if _, isLayer := image.files[LayerFile]; !isLayer && (image.complete() || image.filling != nil) {
			digests = append(digests, image.sum.digest())
		}
	}
	return digests
}

func (c *Cache) imagesByAge() []*cachedImage {
	return slices.SortedFunc(maps.Values(c.images), func(a, b *cachedImage) int { return a.used.Compare(b.used) })
}

func (image *cachedImage) complete() bool {
	for _, file := range image.files {
		if !file.complete {
			return false
		}
	}
	return true
}

// acquire opens an image's entry, fetching its index if need be.
func (c *Cache) acquire(ctx context.Context, sum Sum) (*cachedImage, error) {
	c.mu.Lock()
	image, closed := c.images[sum], c.closed
	if image != nil && !closed {
		image.handles++
	}
	c.mu.Unlock()
	if closed {
		return nil, ErrClosed
	}
	if image != nil {
		return image, nil
	}

	// Under the cache's context, since other callers may be waiting on it too.
	loading := c.loads.DoChan(sum.String(), func() (any, error) {
		data, err := c.fetch(c.ctx, indexObject(sum))
		if err != nil {
			return nil, err
		}
		return parseIndex(data)
	})
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case result := <-loading:
		if result.Err != nil {
			return nil, result.Err
		}
		return c.admit(result.Val.(*parsedIndex))
	}
}

// parsedIndex is an index with all that is slow to derive from it.
type parsedIndex struct {
	sum   Sum
	data  []byte
	index *Index
	ids   map[string]Sum
}

func parseIndex(data []byte) (*parsedIndex, error) {
	index, err := decodeIndex(data)
	if err != nil {
		return nil, err
	}
	parsed := &parsedIndex{sum: sumOf(data), data: data, index: index, ids: map[string]Sum{}}
	for name, file := range index.Files {
		parsed.ids[name] = file.ID()
	}
	return parsed, nil
}

// admit opens the entry for an index, adding it if it is new.
func (c *Cache) admit(parsed *parsedIndex) (*cachedImage, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, ErrClosed
	}
	if image := c.images[parsed.sum]; image != nil {
		image.handles++
		return image, nil
	}
	image := c.addImage(parsed, time.Now())
	image.handles++
	c.makeRoom(0)
	// Not synced, and not required: without a sound copy the next start only
	// forgets the image.
	if err := os.WriteFile(c.path(indexesDir, parsed.sum.String()), parsed.data, 0o600); err != nil {
		c.config.Log.Warn("cannot keep an image's index", "error", err)
	}
	return image, nil
}

func (c *Cache) addImage(parsed *parsedIndex, used time.Time) *cachedImage {
	image := &cachedImage{sum: parsed.sum, index: parsed.index, files: map[string]*cachedFile{}, used: used, stamped: used}
	for name, spec := range parsed.index.Files {
		image.files[name] = c.holdFile(parsed.ids[name], spec)
	}
	image.allFiles = slices.Collect(maps.Values(image.files))
	c.images[image.sum] = image
	return image
}

func (c *Cache) release(image *cachedImage) {
	c.mu.Lock()
	defer c.mu.Unlock()
	image.handles--
	image.used = time.Now()
	if !c.closed && image.used.Sub(image.stamped) > time.Minute {
		image.stamped = image.used
		// A failure only blurs the order of eviction after a restart.
		_ = os.Chtimes(c.path(indexesDir, image.sum.String()), image.used, image.used)
	}
	c.trim()
}

func (c *Cache) holdFile(id Sum, spec File) *cachedFile {
	file := c.files[id]
	if file == nil {
		file = &cachedFile{id: id, spec: spec, path: c.path(filesDir, id.String())}
		c.files[id] = file
		c.bytes += spec.StoredBytes()
	}
	file.holders++
	return file
}

func (c *Cache) releaseFile(file *cachedFile) {
	if file.holders--; file.holders > 0 || c.closed {
		return
	}
	delete(c.files, file.id)
	c.bytes -= file.spec.StoredBytes()
	file.dropStream()
	c.remove(file.path)
}

func (c *Cache) remove(path string) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		c.config.Log.Warn("cannot remove a file from the image cache", "error", err)
	}
}

// spawn runs work in the background, unless the cache is closed.
func (c *Cache) spawn(work func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closed {
		c.workers.Go(work)
	}
	return !c.closed
}
