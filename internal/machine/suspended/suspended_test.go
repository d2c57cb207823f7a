package suspended_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/soukhq/souk/dev/testenv/frozen"
	"github.com/soukhq/souk/internal/machine/suspended"
	"github.com/soukhq/souk/internal/machine/suspended/suspendedtest"
	"github.com/soukhq/souk/internal/plumbing/sparse"
	"github.com/soukhq/souk/internal/run"
)

const page = 4096

var key = bytes.Repeat([]byte("k"), 32)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func noise(seed byte, n int) []byte {
	data := make([]byte, n)
	must(rand.NewChaCha8([32]byte{seed}).Read(data))
	return data
}

// overlay is a copy-on-write mapping, which knows its written pages as the kernel does.
type overlay struct {
	image   []byte
	written map[int64][]byte
}

func (o *overlay) page(n int64) []byte {
	if own := o.written[n]; own != nil {
		return own
	}
	return o.image[n*page : min(int64(len(o.image)), (n+1)*page)]
}

func (o *overlay) ReadAt(p []byte, offset int64) (n int, _ error) {
	for n < len(p) {
		n += copy(p[n:], o.page((offset+int64(n))/page))
	}
	return n, nil
}

// WriteAt is only ever called for different pages at once, but a map cannot know that.
func (o *overlay) WriteAt(p []byte, offset int64) (int, error) {
	writing <- struct{}{}
	defer func() { <-writing }()
	for i, content := range slices.Collect(slices.Chunk(p, page)) {
		o.written[offset/page+int64(i)] = bytes.Clone(content)
	}
	return len(p), nil
}

var writing = make(chan struct{}, 1)

type guest []*overlay

func fork(images ...[]byte) (g guest) {
	for _, image := range images {
		g = append(g, &overlay{image, map[int64][]byte{}})
	}
	return g
}

func (g guest) parts() (parts suspended.Parts) {
	for _, o := range g {
		part := suspended.Part{Live: o, Image: bytes.NewReader(o.image), Size: int64(len(o.image))}
		for n := range o.written {
			part.Touched = append(part.Touched, sparse.Extent{Start: n * page, End: (n + 1) * page})
		}
		parts = append(parts, part)
	}
	return parts
}

func (g guest) write(t *testing.T, store suspended.Store, parent *suspended.Parent, extra []byte) suspended.Stored {
	return must(suspended.Write(t.Context(), store, key, suspended.Contents{Image: "image", Devices: []byte("devices"), Progress: []byte("progress"), Extra: extra}, g.parts(), parent))
}

// resume checks that the stored machine is g.
func (g guest) resume(t *testing.T, store suspended.Store, machine run.Machine, extra []byte) (guest, *suspended.Parent) {
	t.Helper()
	opened, next := must(suspended.Open(t.Context(), store, key, machine, "image")), fork(g[0].image, g[1].image)
	parent := must(opened.Apply(t.Context(), next.parts()))
	if string(opened.Devices) != "devices" || string(opened.Progress) != "progress" || !bytes.Equal(opened.Extra, extra) {
		t.Fatalf("it came back with %q, %q and %d extra bytes", opened.Devices, opened.Progress, len(opened.Extra))
	}
	for i := range g {
		for _, written := range []map[int64][]byte{g[i].written, next[i].written} {
			for n := range written {
				if !bytes.Equal(g[i].page(n), next[i].page(n)) {
					t.Fatalf("page %d of part %d came back changed", n, i)
				}
			}
		}
	}
	return next, parent
}

func TestNothingIsLostOverManyCyclesAndNoChainGrows(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	g, store := fork(noise(1, 1500*page), noise(2, 300*page+100)), new(suspendedtest.Store)
	for n := range int64(1000) {
		g[0].written[n] = noise(byte(n), page)
	}
	var parent *suspended.Parent
	for cycle := range 60 {
		for range 30 {
			o := g[random.IntN(2)]
			n := random.Int64N(int64(len(o.image)+page-1) / page)
			if cycle%10 == 0 {
				n = int64(len(o.image)-1) / page
			}
			content := bytes.Clone(o.page(n))
			switch random.IntN(4) {
			case 0:
				clear(content)
			case 1:
				copy(content, o.image[n*page:])
			default:
				content[random.IntN(len(content))]++
			}
			o.written[n] = content
		}
		stored := g.write(t, store, parent, nil)
		// As a collector would.
		store.Range(func(name, _ any) bool {
			if !slices.Contains(stored.Objects, name.(string)) {
				store.Delete(name)
			}
			return true
		})
		g, parent = g.resume(t, store, stored.Machine, nil)
		pages := len(g[0].written) + len(g[1].written)
		if len(stored.Objects) > pages/128+1 || stored.Bytes > int64(2*pages*page) || cycle > 0 && stored.Added > 3<<20 {
			t.Fatalf("cycle %d added %d bytes, and %d pages take %d in %d objects", cycle, stored.Added, pages, stored.Bytes, len(stored.Objects))
		}
	}
}

func TestOnlyWhatChangedIsStored(t *testing.T) {
	g, store := fork(noise(1, 4000*page), noise(2, page)), new(suspendedtest.Store)
	for n := range int64(4000) {
		g[0].written[n] = bytes.Clone(g[0].page(n))
	}
	if stored := g.write(t, store, nil, nil); stored.Bytes > 1000 {
		t.Errorf("pages that are as the image has them took %d bytes", stored.Bytes)
	}
	must(g[0].WriteAt(noise(3, 3500*page), 0))
	var parent *suspended.Parent
	var stored suspended.Stored
	for range 3 {
		g[0].written[7][0]++
		stored = g.write(t, store, parent, nil)
		g, parent = g.resume(t, store, stored.Machine, nil)
	}
	if stored.Added > 32<<10 || stored.Bytes < 3500*page {
		t.Errorf("one changed page added %d bytes to %d", stored.Added, stored.Bytes)
	}
}

func TestObjectsAreSealedAndFitAMessage(t *testing.T) {
	g, store, extra := fork(make([]byte, 2000*page), make([]byte, page)), new(suspendedtest.Store), noise(4, 9<<20)
	must(g[0].WriteAt(noise(3, 1535*page), 0))
	stored, total := g.write(t, store, nil, extra), 0
	for _, name := range stored.Objects {
		object := must(store.Get(t.Context(), name))
		if total += len(object); len(object) >= 4<<20 || bytes.Contains(object, extra[:32]) || bytes.Contains(object, g[0].page(1)[:32]) {
			t.Errorf("an object has %d bytes, or is not sealed", len(object))
		}
	}
	if int64(total) != stored.Bytes {
		t.Errorf("its objects have %d bytes, and it says %d", total, stored.Bytes)
	}
	g.resume(t, store, stored.Machine, extra)
}

type failing struct{ suspended.Store }

var errAway = errors.New("away")

func (failing) Put(context.Context, string, []byte) error   { return errAway }
func (failing) Get(context.Context, string) ([]byte, error) { return nil, errAway }

func TestABadMachineIsRefusedByName(t *testing.T) {
	g, store := fork(make([]byte, 1600*page), make([]byte, page)), new(suspendedtest.Store)
	must(g[0].WriteAt(bytes.Repeat([]byte("12345678"), 1600*page/8), 0))
	stored := g.write(t, store, nil, nil)
	refused := func(what, cause string, key []byte, machine run.Machine, image string, memory int) {
		t.Helper()
		opened, err := suspended.Open(t.Context(), store, key, machine, image)
		if err == nil {
			_, err = opened.Apply(t.Context(), fork(g[0].image[:memory*page]).parts())
		}
		if !errors.Is(err, suspended.ErrRefused) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want %q", what, err, cause)
		}
	}
	for i, name := range stored.Objects {
		whole := must(store.Get(t.Context(), name))
		flipped := bytes.Clone(whole)
		flipped[len(flipped)/2] ^= 1
		for what, bad := range map[string][]byte{
			"flipped": flipped, "cut": whole[:len(whole)-1], "empty": {}, "swapped": must(store.Get(t.Context(), stored.Objects[(i+1)%3])),
		} {
			store.Store(name, bad)
			refused(what, name+" is damaged", key, stored.Machine, "image", 1600)
		}
		store.Delete(name)
		refused("deleted", name+" is missing", key, stored.Machine, "image", 1600)
		store.Store(name, whole)
	}
	refused("another key", "sealed for another tenant", bytes.Repeat([]byte("x"), 32), stored.Machine, "image", 1600)
	refused("a pack for a head", "another use", key, run.Machine{Digest: stored.Objects[1]}, "image", 1600)
	refused("another image", "it is of the image image, not other", key, stored.Machine, "other", 1600)
	refused("a smaller guest", "outside the guest", key, stored.Machine, "image", 1000)

	_, readErr := suspended.Open(t.Context(), failing{}, key, stored.Machine, "image")
	_, writeErr := suspended.Write(t.Context(), failing{}, key, suspended.Contents{}, g.parts(), nil)
	for _, err := range []error{readErr, writeErr} {
		if !errors.Is(err, errAway) || errors.Is(err, suspended.ErrRefused) {
			t.Errorf("a store that is away gave %v", err)
		}
	}
}

func TestStoredMachineOpens(t *testing.T) {
	g := fork(bytes.Repeat([]byte("image of memory "), 900*page/16), []byte("a short disk"))
	for n := range int64(800) {
		g[0].written[n+50] = append(fmt.Appendf(nil, "%8d", n), g[0].page(n)[8:]...)
	}
	g[1].written[0] = []byte("A SHORT DISK")
	dir := frozen.Fixture(t, "machine-2", func(t *testing.T, dir string) {
		var stream bytes.Buffer
		g.write(t, must(suspended.NewStream(&stream)), nil, []byte("extra"))
		must(0, os.WriteFile(filepath.Join(dir, "stream"), stream.Bytes(), 0o600))
	})
	objects, ok := bytes.CutPrefix(must(os.ReadFile(filepath.Join(dir, "stream"))), []byte(suspended.StreamFormat))
	if !ok {
		t.Fatal("it does not begin with its format")
	}
	read := func(objects []byte) (*suspended.Stream, error) {
		file := must(os.CreateTemp(t.TempDir(), ""))
		t.Cleanup(func() { file.Close() })
		return suspended.ReadStream(bytes.NewReader(objects), file)
	}
	stream := must(read(objects))
	g.resume(t, stream, stream.Machine, []byte("extra"))
	for _, cut := range []int{0, 2, 4, len(objects) - 1} {
		if _, err := read(objects[:cut]); !errors.Is(err, suspended.ErrRefused) {
			t.Errorf("cut at %d: %v", cut, err)
		}
	}
}
