package suspended

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"sync"

	"github.com/klauspost/compress/zstd"
)

const (
	// format is an object's first byte. AES-256-GCM over zstd follows.
	format = 1
	// maxPlain leaves an object under 4 MiB even if it does not compress.
	maxPlain = packPages*pageSize + 64<<10
	// transfers is how many objects of one machine are in memory at once.
	transfers = 4
)

// What an object is for is sealed into it, so that a guest's pages can never pass for a head.
const (
	asHead = "souk machine head"
	asRest = "souk machine rest"
	asPack = "souk machine pack"
)

// The options are constant, so neither can fail.
var (
	compressor = sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false),
			zstd.WithEncoderConcurrency(transfers), zstd.WithWindowSize(1<<20))
		return encoder
	})
	decompressor = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxPlain))
		return decoder
	})
)

type object struct {
	Name  string `json:"name"`
	Bytes int64  `json:"bytes"`
}

// vault is a Store under one key.
type vault struct {
	store Store
	aead  cipher.AEAD
}

func newVault(store Store, key []byte) (vault, error) {
	if len(key) != 32 {
		return vault{}, fmt.Errorf("a machine's key has 32 bytes, not %d", len(key))
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return vault{}, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return vault{store, aead}, err
}

func (v vault) put(ctx context.Context, purpose string, plain []byte) (object, error) {
	sealed := v.aead.Seal([]byte{format}, nil, compressor().EncodeAll(plain, make([]byte, 0, len(plain)/8)), []byte(purpose))
	stored := object{nameOf(sealed), int64(len(sealed))}
	if err := v.store.Put(ctx, stored.Name, sealed); err != nil {
		return object{}, fmt.Errorf("store the machine: %w", err)
	}
	return stored, nil
}

func (v vault) get(ctx context.Context, purpose, name string) ([]byte, error) {
	sealed, err := v.store.Get(ctx, name)
	switch {
	case errors.Is(err, ErrMissing):
		return nil, refuse("its object %s is missing", name)
	case err != nil:
		return nil, fmt.Errorf("fetch the stored machine: %w", err)
	case len(sealed) == 0 || nameOf(sealed) != name:
		return nil, refuse("its object %s is damaged", name)
	case sealed[0] != format:
		return nil, refuse("its object %s was written by a later release of Souk", name)
	}
	compressed, err := v.aead.Open(nil, nil, sealed[1:], []byte(purpose))
	if err != nil {
		return nil, refuse("its object %s was sealed for another tenant or another use", name)
	}
	plain, err := decompressor().DecodeAll(compressed, nil)
	if err != nil {
		return nil, refuse("its object %s is malformed: %v", name, err)
	}
	return plain, nil
}

func nameOf(sealed []byte) string {
	sum := sha256.Sum256(sealed)
	return hex.EncodeToString(sum[:])
}

func refuse(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrRefused, fmt.Sprintf(format, args...))
}
