package suspended

import (
	"context"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"iter"

	"github.com/restic/chunker"

	"github.com/soukhq/souk/internal/run"
)

const (
	asArchive = "souk session files"

	// An archive is cut where its content says, so that a change in one file leaves the other chunks as they were.
	minChunk, averageChunkBits, maxChunk = 64 << 10, 18, 1 << 20
	// polynomial is irreducible. Another would only cut in other places.
	polynomial = chunker.Pol(0x3DA3358B4DC173)
)

// An ArchiveWriter stores bytes that must outlive a machine's image: they can be read with nothing but the key.
type ArchiveWriter struct {
	ctx     context.Context
	vault   vault
	sumKey  []byte
	cutter  *chunker.BaseChunker
	pending []byte
	// known has the objects that are stored already, by their sums.
	known  map[string]string
	chunks []run.Chunk
}

// NewArchive begins one that stores again nothing of an earlier one, which was written under the same key.
func NewArchive(ctx context.Context, store Store, key []byte, earlier []run.Chunk) (w *ArchiveWriter, err error) {
	w = &ArchiveWriter{ctx: ctx, known: map[string]string{}}
	w.cutter = chunker.NewBase(polynomial, chunker.WithBaseBoundaries(minChunk, maxChunk), chunker.WithBaseAverageBits(averageChunkBits))
	for _, chunk := range earlier {
		w.known[chunk.Sum] = chunk.Object
	}
	if w.vault, err = newVault(store, key); err == nil {
		w.sumKey, err = hkdf.Expand(sha256.New, key, asArchive, sha256.Size)
	}
	return w, err
}

func (w *ArchiveWriter) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0; {
		cut := w.cutter.NextSplitPoint(rest)
		if cut < 0 {
			w.pending = append(w.pending, rest...)
			break
		}
		w.pending, rest = append(w.pending, rest[:cut]...), rest[cut:]
		if err := w.flush(); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}

func (w *ArchiveWriter) flush() error {
	if len(w.pending) == 0 {
		return nil
	}
	mac := hmac.New(sha256.New, w.sumKey)
	mac.Write(w.pending)
	sum := hex.EncodeToString(mac.Sum(nil)[:16])
	if w.known[sum] == "" {
		stored, err := w.vault.put(w.ctx, asArchive, w.pending)
		if err != nil {
			return err
		}
		w.known[sum] = stored.Name
	}
	w.chunks, w.pending = append(w.chunks, run.Chunk{Object: w.known[sum], Sum: sum}), w.pending[:0]
	return nil
}

// Finish stores the rest, and returns all the chunks.
func (w *ArchiveWriter) Finish() ([]run.Chunk, error) {
	err := w.flush()
	return w.chunks, err
}

// ReadArchive yields an archive's content, a chunk at a time.
func ReadArchive(ctx context.Context, store Store, key []byte, chunks []run.Chunk) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		v, err := newVault(store, key)
		for i := 0; i < len(chunks) && err == nil; i++ {
			var data []byte
			if data, err = v.get(ctx, asArchive, chunks[i].Object); err == nil && !yield(data, nil) {
				return
			}
		}
		if err != nil {
			yield(nil, err)
		}
	}
}
