package wire

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
)

const sealedFormat = 1

// SealOverhead is what sealing adds: the format, a nonce and a tag.
const SealOverhead = 1 + 12 + 16

// A RecordingKey encrypts one run's evidence: its seed, its calls' bodies and its
// machine. The invoker holds it in memory only; the gateway keeps it in
// the vault, and destroys it with the sealed data once the verdict is clean.
type RecordingKey []byte

// Sealed is data encrypted under a RecordingKey: a format byte, then AES-256-GCM.
type Sealed []byte

// NewRecordingKey returns a random key.
func NewRecordingKey() RecordingKey {
	key := make(RecordingKey, 32)
	_, _ = rand.Read(key) // It never fails.
	return key
}

// MachineKey seals the run's suspended machines, unless it is a turn of a session. It is made from k, so that
// a claim stores and reads nothing more for it, and so that it is destroyed with k.
func (k RecordingKey) MachineKey() ([]byte, error) {
	return hkdf.Expand(sha256.New, k, "souk suspended machine", sha256.Size)
}

// Seal encrypts plain.
func (k RecordingKey) Seal(plain []byte) (Sealed, error) {
	aead, err := k.aead()
	if err != nil {
		return nil, err
	}
	return aead.Seal([]byte{sealedFormat}, nil, plain, nil), nil
}

// Open decrypts what Seal returned.
func (k RecordingKey) Open(sealed Sealed) ([]byte, error) {
	aead, err := k.aead()
	if err != nil {
		return nil, err
	}
	if len(sealed) == 0 || sealed[0] != sealedFormat {
		return nil, errors.New("open a recording: unknown format")
	}
	plain, err := aead.Open(nil, nil, sealed[1:], nil)
	if err != nil {
		return nil, fmt.Errorf("open a recording: %w", err)
	}
	return plain, nil
}

func (k RecordingKey) aead() (cipher.AEAD, error) {
	block, err := aes.NewCipher(k)
	if err != nil {
		return nil, fmt.Errorf("recording key: %w", err)
	}
	return cipher.NewGCMWithRandomNonce(block)
}
