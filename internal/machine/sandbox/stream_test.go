package sandbox

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync/atomic"
	"testing"

	"github.com/soukhq/souk/guest/proto"
	"github.com/soukhq/souk/internal/image"
	"github.com/soukhq/souk/internal/image/blob"
	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/internal/machine/suspended/suspendedtest"
	"github.com/soukhq/souk/internal/run"
)

// failingStore loses every object once it is broken.
type failingStore struct {
	blob.Store
	broken atomic.Bool
}

func (s *failingStore) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	if s.broken.Load() {
		return nil, blob.ErrNotFound
	}
	return s.Store.Get(ctx, key)
}

func newCache(t *testing.T, store blob.Store) *image.Cache {
	t.Helper()
	cache, err := image.NewCache(image.CacheConfig{Dir: t.TempDir(), Store: store, FillDelay: BootAllowance})
	must(t, err)
	t.Cleanup(func() { must(t, cache.Close()) })
	return cache
}

// on returns a rig that forks from a handle.
func (r *rig) on(t *testing.T, handle *image.Handle) *rig {
	t.Cleanup(func() { must(t, handle.Close()) })
	return &rig{host: r.host, dir: r.dir, image: ImageOf(handle)}
}

// publish stores the rig's snapshot as the builder would, after one trial.
func (r *rig) publish(t *testing.T, store blob.Store) string {
	draft := newCache(t, store).NewDraft()
	t.Cleanup(func() { must(t, draft.Close()) })
	for name, path := range map[string]string{
		image.Base: r.image.Layers[0], image.Code: r.image.Layers[1], image.Scratch: r.image.Scratch,
		image.Memory: r.image.Snapshot.Memory, image.State: r.image.Snapshot.State,
	} {
		must(t, draft.AddFile(t.Context(), name, path))
	}
	machine := image.Machine{Needs: r.image.Needs, Guest: image.Guest{
		MemoryMiB: r.image.MemoryMiB, CPUs: r.image.CPUs, Disks: []string{image.Base, image.Code, image.Scratch},
	}}
	trial, err := draft.Trial(machine)
	must(t, err)
	r.on(t, trial).run(t, `result = 1`).decode(t, new(int))
	digest, err := draft.Publish(t.Context(), machine)
	must(t, err)
	return digest
}

// testStreamed fails if the hypervisor's way of mapping memory reads far ahead.
func (r *rig) testStreamed(t *testing.T) {
	folder, err := blob.NewFolder(t.TempDir())
	must(t, err)
	digest, store := r.publish(t, folder), &failingStore{Store: folder}
	cache := newCache(t, store)
	handle, err := cache.Open(t.Context(), digest)
	must(t, err)
	cold := r.on(t, handle)

	var answer int
	cold.run(t, `result = 6 * 7`).decode(t, &answer)
	fetched, memory := cache.Stats().FetchedBytes, handle.Index.Files[image.Memory].StoredBytes()
	t.Logf("fetched %d KiB; the memory file holds %d KiB", fetched>>10, memory>>10)
	if answer != 42 || !handle.Cold() || fetched > memory/8 {
		t.Errorf("answer %d, cold %t, or too much fetched", answer, handle.Cold())
	}
	// This reads the disk outside the working set.
	cold.run(t, `import fractions; result = int(fractions.Fraction(84, 2))`).decode(t, &answer)

	// A host that has never had the image resumes a machine of it.
	var machines suspendedtest.Store
	fork := cold.fork(t)
	ran{Outcome: fork.Run(t.Context(), task(`open("/dev/shm/mark", "w").write("kept")`))}.decode(t, new(any))
	stored, err := fork.Suspend(t.Context(), &machines, testKey, nil)
	must(t, errors.Join(err, fork.Close()))
	fresh, err := newCache(t, store).Open(t.Context(), digest)
	must(t, err)
	resumed, _, err := r.host.Resume(t.Context(), r.on(t, fresh).image, Source{&machines, testKey, stored.Machine}, Options{TTL: BootAllowance})
	must(t, err)
	defer resumed.Close()
	must(t, resumed.Unpause(t.Context()))
	var mark bytes.Buffer
	if _, err := resumed.Exec(t.Context(), proto.Command{Args: []string{"/bin/cat", "/dev/shm/mark"}}, nil, guestlink.Output{Stdout: &mark}); err != nil || mark.String() != "kept" || !fresh.Cold() {
		t.Errorf("the machine holds %q: %v", &mark, err)
	}

	store.broken.Store(true)
	got := cold.run(t, `result = len(open("/usr/local/bin/uv", "rb").read(1 << 20))`)
	if got.Status == run.Succeeded || !errors.Is(handle.Err(), blob.ErrNotFound) {
		t.Errorf("without its chunks the run %s, and the handle's error is %v", got.Status, handle.Err())
	}
}
