package invoker

import (
	"bytes"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/soukhq/souk/dev/testenv/frozen"
	"github.com/soukhq/souk/internal/wire"
	"github.com/soukhq/souk/internal/wire/parcel"
)

func TestStoredEvidenceOpens(t *testing.T) {
	key := wire.RecordingKey(bytes.Repeat([]byte("k"), 32))
	seed := bytes.Repeat([]byte("s"), 64)
	reply := body{Header: http.Header{"Content-Type": {"text/plain"}}, Truncated: true, data: []byte("two\nlines\x00")}
	dir := frozen.Fixture(t, "evidence-1", func(_ *testing.T, dir string) {
		var machine bytes.Buffer
		w := parcel.NewWriter(&machine, key, wire.MachinePartBytes)
		must(io.WriteString(w, "machine"))
		must(0, w.Close())
		for name, data := range map[string][]byte{"seed": must(key.Seal(seed)), "body": must(reply.seal(key)), "machine": machine.Bytes()} {
			must(0, os.WriteFile(filepath.Join(dir, name), data, 0o600))
		}
	})
	read := func(name string) wire.Sealed { return must(os.ReadFile(filepath.Join(dir, name))) }

	if got := must(openRecording(key, read("seed"))).seed; !bytes.Equal(got[:], seed) {
		t.Errorf("the seed is %q", got)
	}
	if got := must(openBody(key, read("body"))); !reflect.DeepEqual(got, reply) {
		t.Errorf("the body is %+v", got)
	}
	part := read("machine")
	machine := &parcel.Reader{Key: key, Size: int64(len(part)), Fetch: func(int64) (wire.Sealed, error) { return part, nil }}
	if got := must(io.ReadAll(machine)); string(got) != "machine" {
		t.Errorf("the machine is %q", got)
	}
	if wire.MachinePartBytes != 1<<20 {
		t.Error("machines of several parts were stored in parts of 1 MiB")
	}
}
