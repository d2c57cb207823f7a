package pid1

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/soukhq/souk/guest/proto"
)

func TestStateMovesWholeAndTakesThePlaceOfWhatWasThere(t *testing.T) {
	must := func(errs ...error) {
		t.Helper()
		if err := errors.Join(errs...); err != nil {
			t.Fatal(err)
		}
	}
	from, to, odd := t.TempDir(), t.TempDir(), "deep/"+strings.Repeat("é", 100)+"\n\xff"
	_, none, err := listState(from)
	must(err, os.Mkdir(from+"/deep", 0o750), os.WriteFile(filepath.Join(from, odd), []byte("kept"), 0o700),
		os.Symlink(odd, from+"/link"), unix.Mkfifo(from+"/pipe", 0o600), os.WriteFile(to+"/of-the-image", nil, 0o600))
	entries, sum, err := listState(from)
	var archive bytes.Buffer
	must(err, packState(&archive, from, entries), unpackState(&archive, to))

	content, err := os.ReadFile(to + "/link")
	info, statErr := os.Stat(to + "/link")
	left, listErr := os.ReadDir(to)
	must(err, statErr, listErr)
	if string(content) != "kept" || info.Mode() != 0o700 || len(left) != 2 || none != (fingerprint{}) || sum == none {
		t.Errorf("got %q with the mode %v, among %v", content, info.Mode(), left)
	}

	must(os.Truncate(from+"/link", proto.MaxStateBytes+1))
	if _, _, err := listState(from); err == nil || !strings.Contains(err.Error(), "may hold 256 MiB") {
		t.Errorf("got %v", err)
	}
}
