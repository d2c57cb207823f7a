package suspended

import (
	"bytes"
	"context"
	"hash/maphash"
	"slices"

	"golang.org/x/sync/errgroup"
)

// settledPages is how many unchanged pages are worth a pack. Fewer are written again with each head.
const settledPages = 256

// Write stores a paused guest. Its parent is nil unless it was resumed, from the same store and under the same key.
func Write(ctx context.Context, store Store, key []byte, contents Contents, parts Parts, parent *Parent) (Stored, error) {
	v, err := newVault(store, key)
	if err != nil {
		return Stored{}, err
	}
	shared, settled, changed, err := parent.compare(parts)
	if err != nil {
		return Stored{}, err
	}

	w := &writer{vault: v, parts: parts, content: make([]byte, 0, min(packPages, len(settled)+len(changed))*pageSize)}
	w.group, w.ctx = errgroup.WithContext(ctx)
	w.group.SetLimit(transfers)
	// Apart, because pages that have lasted one turn tend to last, and those that changed tend to change again.
	if err = w.add(settled); err == nil {
		if len(w.pages) >= settledPages {
			w.flush()
		}
		err = w.add(changed)
	}
	if failure := w.group.Wait(); failure != nil {
		err = failure
	}
	if err != nil {
		return Stored{}, err
	}

	h := head{index: index{Packs: slices.Concat(shared, w.packs), Loose: w.pages}, Contents: contents, loose: w.content}
	objects, err := h.write(ctx, v)
	if err != nil {
		return Stored{}, err
	}
	for _, p := range h.index.Packs {
		objects = append(objects, p.object)
	}
	var stored Stored
	stored.Digest = digestPrefix + objects[0].Name
	for _, o := range objects {
		stored.Objects, stored.Bytes = append(stored.Objects, o.Name), stored.Bytes+o.Bytes
	}
	stored.Added = stored.Bytes
	for _, p := range shared {
		stored.Added -= p.Bytes
	}
	return stored, nil
}

// compare sorts the touched pages: those in packs that are worth sharing, those that are
// unchanged and must yet be written again, and the rest.
func (p *Parent) compare(parts Parts) (shared []*pack, settled, changed []page, err error) {
	changed = parts.touched()
	if p == nil {
		return nil, nil, changed, nil
	}
	var same []page
	buffer := make([]byte, spanPages*pageSize)
	for i, old := range p.packs {
		kept, count := &pack{object: old.object, Pages: slices.Repeat([]page{unused}, len(old.Pages))}, 0
		for s, err := range parts.spans(old.Pages) {
			var content []byte
			if err == nil {
				content, err = s.read(s.Live, buffer)
			}
			if err != nil {
				return nil, nil, nil, err
			}
			for j, n := range s.pages {
				if maphash.Bytes(p.seed, content[j*pageSize:][:pageSize]) == p.sums[i][s.index+j] {
					kept.Pages[s.index+j], same = n, append(same, n)
					count++
				}
			}
		}
		if i > 0 && 2*count >= len(old.Pages) {
			shared = append(shared, kept)
		} else {
			settled = append(settled, slices.DeleteFunc(kept.Pages, func(n page) bool { return n == unused })...)
		}
	}
	slices.Sort(settled)
	slices.Sort(same)
	return shared, settled, slices.DeleteFunc(changed, func(n page) bool {
		_, found := slices.BinarySearch(same, n)
		return found
	}), nil
}

// writer fills packs, and stores each in the background.
type writer struct {
	vault vault
	parts Parts
	ctx   context.Context
	group *errgroup.Group

	packs   []*pack
	pages   []page
	content []byte
}

var noDifference [pageSize]byte

// add leaves out the pages that are as the image has them.
func (w *writer) add(pages []page) error {
	buffer, spare := make([]byte, spanPages*pageSize), make([]byte, spanPages*pageSize)
	for s, err := range w.parts.spans(pages) {
		if err != nil {
			return err
		}
		if err := context.Cause(w.ctx); err != nil {
			return err
		}
		content, err := s.read(s.Live, buffer)
		if err == nil {
			err = s.flip(content, spare)
		}
		if err != nil {
			return err
		}
		for i, n := range s.pages {
			if difference := content[i*pageSize:][:pageSize]; !bytes.Equal(difference, noDifference[:]) {
				w.pages, w.content = append(w.pages, n), append(w.content, difference...)
			}
			if len(w.pages) == packPages {
				w.flush()
			}
		}
	}
	return nil
}

func (w *writer) flush() {
	p, content := &pack{Pages: w.pages}, w.content
	w.packs, w.pages, w.content = append(w.packs, p), nil, make([]byte, 0, cap(content))
	w.group.Go(func() (err error) {
		p.object, err = w.vault.put(w.ctx, asPack, content)
		return err
	})
}
