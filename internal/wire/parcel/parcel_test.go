package parcel

import (
	"bytes"
	"errors"
	"io"
	"testing"

	"github.com/soukhq/souk/internal/wire"
)

func TestAParcelIsSealedInPartsOfTheAgreedSize(t *testing.T) {
	key := wire.NewRecordingKey()
	for _, size := range []int{7, plainBytes, 2*plainBytes + 7} {
		plain := bytes.Repeat([]byte("secret!"), size)[:size]
		var stored bytes.Buffer
		w := NewWriter(&stored, key, 3*wire.MachinePartBytes)
		if _, err := w.Write(plain); errors.Join(err, w.Close()) != nil || bytes.Contains(stored.Bytes(), []byte("secret!")) {
			t.Fatalf("%d bytes were not sealed: %v", size, err)
		}
		read := func(key wire.RecordingKey) ([]byte, error) {
			return io.ReadAll(&Reader{Key: key, Size: int64(stored.Len()), Fetch: func(n int64) (wire.Sealed, error) {
				rest := stored.Bytes()[n*wire.MachinePartBytes:]
				return rest[:min(len(rest), wire.MachinePartBytes)], nil
			}})
		}
		if got, err := read(key); err != nil || !bytes.Equal(got, plain) {
			t.Errorf("%d bytes came back as %d, %v", size, len(got), err)
		}
		if _, err := read(wire.NewRecordingKey()); err == nil {
			t.Error("another run's key opened it")
		}
	}
	if _, err := NewWriter(io.Discard, key, 1000).Write(make([]byte, 2*plainBytes)); !errors.Is(err, ErrTooLarge) {
		t.Errorf("past the limit: got %v", err)
	}
}
