package image

import (
	"context"
	"fmt"
)

// A Draft assembles one image on a builder. Its files go straight into the
// cache, so a host that builds an image never fetches it. Only layers reach the
// store before Publish. A Draft is for one goroutine.
type Draft struct {
	cache *Cache
	files map[string]*cachedFile
	// layers are the files already stored and pinned.
	layers map[*cachedFile]bool
	trace  trace
}

// NewDraft starts an image. The caller must close the draft.
func (c *Cache) NewDraft() *Draft {
	return &Draft{cache: c, files: map[string]*cachedFile{}, layers: map[*cachedFile]bool{}}
}

// Layers starts another draft, which has this one's layers and no snapshot. Each is closed by itself.
func (d *Draft) Layers() *Draft {
	other := d.cache.NewDraft()
	d.cache.mu.Lock()
	defer d.cache.mu.Unlock()
	for name, file := range d.files {
		if d.layers[file] {
			other.files[name], other.layers[file] = d.cache.holdFile(file.id, file.spec), true
		}
	}
	return other
}

// Close lets go of the draft's files. Close its trials first. It is safe to call
// twice, and its error is always nil.
func (d *Draft) Close() error {
	d.cache.mu.Lock()
	defer d.cache.mu.Unlock()
	for _, file := range d.files {
		d.cache.releaseFile(file)
	}
	clear(d.files)
	d.cache.trim()
	return nil
}

// AddFile adds a copy of the regular file at path, which may then be deleted.
func (d *Draft) AddFile(ctx context.Context, name, path string) error {
	if err := d.checkName(name); err != nil {
		return err
	}
	file, err := d.cache.adopt(ctx, path)
	if err != nil {
		return fmt.Errorf("add the image's %s: %w", name, err)
	}
	d.files[name] = file
	return nil
}

func (d *Draft) checkName(name string) error {
	if !fileName.MatchString(name) || name == LayerFile {
		return fmt.Errorf("%q is not a valid name for an image's file", name)
	}
	if d.files[name] != nil {
		return fmt.Errorf("the image already has a file named %s", name)
	}
	return nil
}

// Path returns a plain, read-only, world-readable file, or "" if none of that
// name has been added. It lasts until Close.
func (d *Draft) Path(name string) string {
	if file := d.files[name]; file != nil {
		return file.path
	}
	return ""
}

func (d *Draft) index(machine Machine) (*Index, error) {
	index := &Index{Format: Format, Machine: machine, Files: map[string]File{}}
	for name, file := range d.files {
		index.Files[name] = file.spec
	}
	if err := index.validate(); err != nil {
		return nil, fmt.Errorf("the image is not valid: %w", err)
	}
	return index, nil
}

// Publish stores the image, with what its trials read as its working set, and
// returns its digest. Garbage collection spares it for the grace period, by
// which time the caller must have recorded it as a root.
func (d *Draft) Publish(ctx context.Context, machine Machine) (string, error) {
	index, err := d.index(machine)
	if err != nil {
		return "", err
	}
	pending := upload{}
	for _, file := range d.files {
		if !d.layers[file] {
			pending.addFile(file)
		}
	}
	index.WorkingSet, index.WorkingZeros = d.trace.packs(index), d.trace.zeroSpans()
	for i := range index.WorkingSet {
		pack := &index.WorkingSet[i]
		data, err := readPiece(d.Path(pack.File), pack.Spans)
		if err != nil {
			return "", fmt.Errorf("pack the working set: %w", err)
		}
		pack.Sum = sumOf(compress(data))
		pending.add(pack.object(), d.Path(pack.File))
	}
	sum, err := d.cache.publish(ctx, index, pending)
	if err != nil {
		return "", fmt.Errorf("publish the image: %w", err)
	}
	return sum.digest(), nil
}

// publish stores an index and the pending objects, and keeps it in the cache.
func (c *Cache) publish(ctx context.Context, index *Index, pending upload, alsoPin ...string) (Sum, error) {
	data := index.encode()
	if len(data) > maxIndexSize {
		return Sum{}, fmt.Errorf("its index takes %d bytes, and may take %d", len(data), maxIndexSize)
	}
	parsed, err := parseIndex(data)
	if err != nil {
		return Sum{}, err
	}
	if err := pending.send(ctx, c.config.Store, data, alsoPin...); err != nil {
		return Sum{}, err
	}
	image, err := c.admit(parsed)
	if err != nil {
		return Sum{}, err
	}
	c.release(image)
	return parsed.sum, nil
}
