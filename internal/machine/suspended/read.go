package suspended

import (
	"context"
	"fmt"
	"hash/maphash"
	"strings"

	"github.com/soukhq/souk/internal/run"
)

// Opened is a stored machine whose head has been read.
type Opened struct {
	Contents
	vault vault
	index index
	loose []byte
}

// Open reads the head of a machine that must differ from the image with that digest.
func Open(ctx context.Context, store Store, key []byte, machine run.Machine, image string) (*Opened, error) {
	v, err := newVault(store, key)
	if err != nil {
		return nil, err
	}
	h, err := readHead(ctx, v, strings.TrimPrefix(machine.Digest, digestPrefix))
	if err != nil {
		return nil, err
	}
	if h.Image != image {
		return nil, refuse("it is of the image %.100s, not %s", h.Image, image)
	}
	return &Opened{Contents: h.Contents, vault: v, index: h.index, loose: h.loose}, nil
}

const digestPrefix = "sha256:"

// A Parent is what a resumed guest began as, so that its next Write can tell what has changed.
type Parent struct {
	// packs begins with the head's own pages, which have no object to share.
	packs []*pack
	// sums has a hash of each page of each pack. The seed never leaves this process, so no guest can aim at one.
	sums [][]uint64
	seed maphash.Seed
}

// Apply writes the machine's pages into parts that are as the image has them. Call it once.
func (o *Opened) Apply(ctx context.Context, parts Parts) (*Parent, error) {
	parent := &Parent{packs: append([]*pack{{Pages: o.index.Loose}}, o.index.Packs...), seed: maphash.MakeSeed()}
	parent.sums = make([][]uint64, len(parent.packs))
	return parent, each(ctx, len(parent.packs), func(ctx context.Context, i int) (err error) {
		p, content := parent.packs[i], o.loose
		if i > 0 {
			if content, err = o.vault.get(ctx, asPack, p.Name); err != nil {
				return err
			}
		}
		if len(content) != len(p.Pages)*pageSize {
			return refuse("its index does not match its pages")
		}
		parent.sums[i], err = parts.apply(p.Pages, content, parent.seed)
		return err
	})
}

func (ps Parts) apply(pages []page, differences []byte, seed maphash.Seed) ([]uint64, error) {
	sums, spare := make([]uint64, len(pages)), make([]byte, spanPages*pageSize)
	for s, err := range ps.spans(pages) {
		if err != nil {
			return nil, err
		}
		content := differences[s.index*pageSize:][:len(s.pages)*pageSize]
		if err := s.flip(content, spare); err != nil {
			return nil, err
		}
		if _, err := s.Live.WriteAt(content[:s.length], s.offset); err != nil {
			return nil, fmt.Errorf("write the guest's pages: %w", err)
		}
		for i := range s.pages {
			sums[s.index+i] = maphash.Bytes(seed, content[i*pageSize:][:pageSize])
		}
	}
	return sums, nil
}
