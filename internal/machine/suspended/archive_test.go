package suspended_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"slices"
	"testing"

	"github.com/soukhq/souk/internal/machine/suspended"
	"github.com/soukhq/souk/internal/machine/suspended/suspendedtest"
	"github.com/soukhq/souk/internal/run"
)

func TestAnArchiveStoresOnlyWhatChanged(t *testing.T) {
	var store suspendedtest.Store
	key, content := bytes.Repeat([]byte{1}, 32), make([]byte, 8<<20)
	rand.Read(content)
	write := func(content []byte, earlier []run.Chunk) []run.Chunk {
		w, err := suspended.NewArchive(t.Context(), &store, key, earlier)
		for part := range slices.Chunk(content, 50_000) {
			if err == nil {
				_, err = w.Write(part)
			}
		}
		chunks, finishErr := w.Finish()
		if err := errors.Join(err, finishErr); err != nil {
			t.Fatal(err)
		}
		return chunks
	}
	read := func(key []byte, chunks []run.Chunk) (all []byte, err error) {
		for part, err := range suspended.ReadArchive(t.Context(), &store, key, chunks) {
			if err != nil {
				return nil, err
			}
			all = append(all, part...)
		}
		return all, nil
	}

	first := write(content, nil)
	longer := slices.Insert(content, 1000, []byte("one more line")...)
	second := write(longer, first)
	if added := slices.DeleteFunc(slices.Clone(second), func(c run.Chunk) bool { return slices.Contains(first, c) }); len(added) > len(second)/3 {
		t.Errorf("%d of %d chunks are new", len(added), len(second))
	}
	if got, err := read(key, second); err != nil || !bytes.Equal(got, longer) {
		t.Errorf("read %d of %d bytes: %v", len(got), len(longer), err)
	}
	if _, err := read(bytes.Repeat([]byte{2}, 32), second); !errors.Is(err, suspended.ErrRefused) {
		t.Errorf("another key gave %v", err)
	}
}
