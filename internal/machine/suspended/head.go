package suspended

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
)

// A head is a list of fields, each after its length as a varint. What does not fit in one object
// continues in others, which the first lists in a field of its own.
type head struct {
	index index
	Contents
	// loose is the pages of index.Loose.
	loose []byte
}

type index struct {
	Image string  `json:"image"`
	Packs []*pack `json:"packs"`
	Loose []page  `json:"loose"`
}

type pack struct {
	object
	// Pages says where each of its pages belongs.
	Pages []page `json:"pages"`
}

// write returns the objects that it wrote, the first of which names the machine.
func (h *head) write(ctx context.Context, v vault) ([]object, error) {
	h.index.Image = h.Image
	index, err := json.Marshal(h.index)
	if err != nil {
		return nil, err
	}
	body := joinFields(index, h.Devices, h.Progress, h.Extra, h.loose)
	if len(body) > maxContents {
		return nil, fmt.Errorf("the machine cannot be stored: it has more than %d MiB of state beside its memory and disk", maxContents>>20)
	}
	pieces := slices.Collect(slices.Chunk(body, packPages*pageSize))
	objects := make([]object, len(pieces))
	if err := each(ctx, len(pieces)-1, func(ctx context.Context, i int) (err error) {
		objects[i+1], err = v.put(ctx, asRest, pieces[i+1])
		return err
	}); err != nil {
		return nil, err
	}
	rest, err := json.Marshal(objects[1:])
	if err != nil {
		return nil, err
	}
	objects[0], err = v.put(ctx, asHead, joinFields(rest, pieces[0]))
	return objects, err
}

func readHead(ctx context.Context, v vault, name string) (*head, error) {
	first, err := v.get(ctx, asHead, name)
	if err != nil {
		return nil, err
	}
	malformed := refuse("its object %s is malformed", name)
	var list, body []byte
	var rest []object
	if !splitFields(first, &list, &body) || json.Unmarshal(list, &rest) != nil || len(rest) > maxContents/(packPages*pageSize) {
		return nil, malformed
	}
	pieces := make([][]byte, len(rest))
	if err := each(ctx, len(rest), func(ctx context.Context, i int) (err error) {
		pieces[i], err = v.get(ctx, asRest, rest[i].Name)
		return err
	}); err != nil {
		return nil, err
	}
	for _, piece := range pieces {
		body = append(body, piece...)
	}
	var h head
	var index []byte
	if !splitFields(body, &index, &h.Devices, &h.Progress, &h.Extra, &h.loose) || json.Unmarshal(index, &h.index) != nil || slices.Contains(h.index.Packs, nil) {
		return nil, malformed
	}
	// The caller may keep these, and need not keep the pages with them.
	h.Image, h.Progress, h.Extra = h.index.Image, bytes.Clone(h.Progress), bytes.Clone(h.Extra)
	return &h, nil
}

func joinFields(fields ...[]byte) []byte {
	var parts [][]byte
	for _, field := range fields {
		parts = append(parts, binary.AppendUvarint(nil, uint64(len(field))), field)
	}
	return bytes.Join(parts, nil)
}

func splitFields(data []byte, fields ...*[]byte) bool {
	for _, field := range fields {
		length, n := binary.Uvarint(data)
		if n <= 0 || length > uint64(len(data)-n) {
			return false
		}
		*field, data = data[n:][:length], data[n:][length:]
	}
	return len(data) == 0
}

// each calls do for 0 to n-1, a few at once.
func each(ctx context.Context, n int, do func(context.Context, int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(transfers)
	for i := range n {
		group.Go(func() error {
			if err := context.Cause(ctx); err != nil {
				return err
			}
			return do(ctx, i)
		})
	}
	return group.Wait()
}
