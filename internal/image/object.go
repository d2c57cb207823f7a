package image

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/soukhq/souk/internal/image/blob"
)

// ErrCorrupt is wrapped by the error for an object that does not match its
// name. One that is missing gives blob.ErrNotFound.
var ErrCorrupt = errors.New("the stored bytes do not match their digest")

// Where the store keeps each kind of object.
const (
	chunkDir = "chunks"
	indexDir = "indexes"
	refDir   = "refs"
)

// Sum is the SHA-256 of an object. For a chunk or an index it is taken before
// compression, so that a better compressor changes no name. For a pack it is
// taken after, since hashing is the largest cost of a cold start.
type Sum [sha256.Size]byte

func sumOf(data []byte) Sum { return sha256.Sum256(data) }

func (s Sum) String() string { return hex.EncodeToString(s[:]) }

// MarshalText writes hexadecimal.
func (s Sum) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, s[:]), nil }

// UnmarshalText reads hexadecimal.
func (s *Sum) UnmarshalText(text []byte) error {
	if len(text) == hex.EncodedLen(len(s)) {
		if _, err := hex.Decode(s[:], text); err == nil {
			return nil
		}
	}
	return fmt.Errorf("%.80q is not a SHA-256", text)
}

func (s Sum) digest() string { return "sha256:" + s.String() }

func parseDigest(digest string) (Sum, error) {
	var sum Sum
	if text, ok := strings.CutPrefix(digest, "sha256:"); !ok || sum.UnmarshalText([]byte(text)) != nil {
		return Sum{}, fmt.Errorf("%.80q is not an image digest", digest)
	}
	return sum, nil
}

func (s Sum) indexKey() string { return indexDir + "/" + s.String() }

func (s Sum) chunkKey() string {
	name := s.String()
	return chunkDir + "/" + name[:2] + "/" + name
}

func (s Sum) packKey() string { return chunkDir + "/packs/" + s.String() }

func refKey(key string) string { return refDir + "/" + sumOf([]byte(key)).String() }

// The options are constant, so these cannot fail.
var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderCRC(false), zstd.WithWindowSize(1<<20))
		return e
	})
	chunkDecoder = sync.OnceValue(func() *zstd.Decoder { return newDecoder(maxPackPages * pageSize) })
	indexDecoder = sync.OnceValue(func() *zstd.Decoder { return newDecoder(maxIndexSize) })
)

func newDecoder(limit uint64) *zstd.Decoder {
	d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecoderMaxMemory(limit))
	return d
}

func compress(data []byte) []byte { return encoder().EncodeAll(data, nil) }

// An object is a stored thing whose content is known by its sum.
type object struct {
	key string
	sum Sum
	// spans are the pages in a chunk or pack. An index has none.
	spans  []Span
	isPack bool
	// turns, if set, bounds how many objects are decompressed at once.
	turns chan struct{}
}

func indexObject(sum Sum) object { return object{key: sum.indexKey(), sum: sum} }

func (c Chunk) object() object {
	return object{key: c.Sum.chunkKey(), sum: c.Sum, spans: []Span{c.Span}}
}

func (p Pack) object() object {
	return object{key: p.Sum.packKey(), sum: p.Sum, spans: p.Spans, isPack: true}
}

// matches checks an object's content, given in both of its forms.
func (o object) matches(data, stored []byte) bool {
	if o.isPack {
		return sumOf(stored) == o.sum
	}
	return sumOf(data) == o.sum
}

// corruptError names the object, so that a builder can replace it.
type corruptError struct{ key string }

func (e *corruptError) Error() string { return e.key + ": " + ErrCorrupt.Error() }
func (e *corruptError) Unwrap() error { return ErrCorrupt }

// get returns the object's verified content, and how many bytes were transferred.
func (o object) get(ctx context.Context, store blob.Store) (data []byte, transferred int, err error) {
	size := countPages(o.spans) * pageSize
	decoder, limit := chunkDecoder, size
	if size == 0 {
		decoder, limit = indexDecoder, maxIndexSize
	}
	// What does not compress grows by its frame's headers.
	stored, err := blob.GetBytes(ctx, store, o.key, int64(limit+limit/64+1024))
	if errors.Is(err, blob.ErrTooLarge) {
		return nil, 0, &corruptError{o.key}
	} else if err != nil {
		return nil, 0, err
	}
	if o.turns != nil {
		o.turns <- struct{}{}
		defer func() { <-o.turns }()
	}
	// The spare room lets the decoder take its fast path to the very end.
	data, err = decoder().DecodeAll(stored, make([]byte, 0, size+64))
	if err != nil || !o.matches(data, stored) || (size != 0 && len(data) != size) {
		return nil, len(stored), &corruptError{o.key}
	}
	return data, len(stored), nil
}

// ReadIndex fetches and checks an image's index, without any of its files.
func ReadIndex(ctx context.Context, store blob.Store, digest string) (*Index, error) {
	sum, err := parseDigest(digest)
	if err != nil {
		return nil, err
	}
	var ix *Index
	data, _, err := indexObject(sum).get(ctx, store)
	if err == nil {
		ix, err = decodeIndex(data)
	}
	if err != nil {
		return nil, fmt.Errorf("read the image %s: %w", digest, err)
	}
	return ix, nil
}
