package image

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/dev/testenv/minio"
	"github.com/soukhq/souk/internal/image/blob"
)

// coldHost publishes content, and returns a cache that has none of it.
func coldHost(t *testing.T, content files) (*Cache, *watchedStore, string) {
	t.Helper()
	store := newStore(t)
	c := streamingCache(t, CacheConfig{Store: store})
	return c, store, publish(t, plainCache(t, store.Store), content)
}

func wantGets(t *testing.T, store *watchedStore, want int) {
	t.Helper()
	if gets, _ := store.counts(); gets != want {
		t.Errorf("%d objects were fetched, want %d", gets, want)
	}
}

func TestStreamedFilesReadTrue(t *testing.T) {
	content := awkwardFiles()
	c, _, digest := coldHost(t, content)
	handle := open(t, c, digest)
	for name, want := range map[string]bool{Memory: true, Base: true, State: false, Scratch: false} {
		if got := strings.HasPrefix(handle.Path(name), c.mount.dir); got != want {
			t.Errorf("%s on FUSE: %v", name, got)
		}
	}
	wantContent(t, handle, content)
}

func TestFetchOnTouchThenFill(t *testing.T) {
	memory := noise(1, 20*chunkSize)
	clear(memory[:8*pageSize])
	c, store, digest := coldHost(t, files{Memory: memory})
	first, second := open(t, c, digest), open(t, c, digest)
	wantPage(t, first.Path(Memory), memory, 1)
	wantGets(t, store, 0)
	wantPage(t, first.Path(Memory), memory, 5*chunkPages+3)
	wantPage(t, first.Path(Memory), memory, 5*chunkPages+40)
	wantGets(t, store, 1)
	if fetched := c.Stats().FetchedBytes; !first.Cold() || fetched < chunkSize || fetched > 2*chunkSize {
		t.Errorf("cold = %v, with %d bytes fetched", first.Cold(), fetched)
	}

	first.Close()
	hot := awaitHot(t, c, digest)
	if filepath.Dir(hot.Path(Memory)) != c.path(filesDir) {
		t.Errorf("a complete file is served as %s", hot.Path(Memory))
	}
	wantContent(t, hot, files{Memory: memory})
	wantContent(t, second, files{Memory: memory})
	wantGets(t, store, 20)

	second.Close()
	testenv.Eventually(t, "the stream is gone", func() bool {
		_, err := os.Stat(second.Path(Memory))
		left, _ := os.ReadDir(c.path(partialDir))
		return err != nil && len(left) == 0
	})
}

func TestLongFirstRunDoesNotHoldUpTheFill(t *testing.T) {
	c, store, digest := coldHost(t, files{Memory: noise(1, 4*chunkSize)})
	c.config.FillDelay = time.Millisecond
	open(t, c, digest)
	testenv.Eventually(t, "all is fetched", func() bool { gets, _ := store.counts(); return gets == 4 })
}

// scattered is every ninth page of 32 chunks.
func scattered() (pages []int) {
	for page := 0; page < 32*chunkPages; page += 9 {
		pages = append(pages, page)
	}
	return pages
}

// publishTried publishes an image whose trial touched the scattered pages.
func publishTried(t *testing.T, store blob.Store, memory []byte) string {
	t.Helper()
	d := newDraft(t, streamingCache(t, CacheConfig{Store: store}), files{Memory: memory, State: {1}})
	trial, err := d.Trial(testMachine)
	must(t, err)
	touch(t, trial.Path(Memory), memory)
	trial.Close()
	return finish(t, d)
}

// touch reads the scattered pages.
func touch(t *testing.T, path string, memory []byte) {
	for _, page := range scattered() {
		wantPage(t, path, memory, page)
	}
}

func TestConcurrentFirstRunsShareOneWorkingSet(t *testing.T) {
	store, memory := newStore(t), noise(1, 32*chunkSize)
	digest := publishTried(t, store.Store, memory)
	c := streamingCache(t, CacheConfig{Store: store})
	// Nothing arrives until every run has asked for the image, and no pack until every run has opened it.
	asked, opened := make(chan struct{}), make(chan struct{})
	store.onGet(func(ctx context.Context, key string) error {
		gate := asked
		if strings.HasPrefix(key, chunkDir+"/packs/") {
			gate = opened
		}
		select {
		case <-gate:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	var wg, opening sync.WaitGroup
	defer wg.Wait()
	handles := make([]*Handle, 8)
	opening.Add(len(handles))
	for i := range handles {
		wg.Go(func() {
			func() {
				defer opening.Done()
				handles[i] = open(t, c, digest)
			}()
			touch(t, handles[i].Path(Memory), memory)
		})
	}
	sum, err := parseDigest(digest)
	must(t, err)
	testenv.Eventually(t, "every run has asked for the image", func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.images[sum] != nil && c.images[sum].handles == len(handles)
	})
	close(asked)
	opening.Wait()
	close(opened)
	wg.Wait()
	if !sameFile(t, handles[0].Path(Memory), handles[7].Path(Memory)) {
		t.Error("concurrent runs do not share their pages")
	}
	wantGets(t, store, len(handles[0].Index.WorkingSet)+1)
	if fetched := c.Stats().FetchedBytes; fetched > int64(len(memory)/3) {
		t.Errorf("fetched %d bytes to read a ninth of %d", fetched, len(memory))
	}
	wantContent(t, handles[0], files{Memory: memory})
}

func TestArrivalsAreTheWorkingSetAndNeedNoFetch(t *testing.T) {
	store, memory := newStore(t), noise(1, 32*chunkSize)
	digest := publishTried(t, store.Store, memory)
	handle := open(t, streamingCache(t, CacheConfig{Store: store}), digest)
	arrived := map[int]bool{}
	for offset, length := range handle.Arrivals(Memory) {
		for page := int(offset) / pageSize; page < (int(offset)+length)/pageSize; page++ {
			arrived[page] = true
			wantPage(t, handle.Path(Memory), memory, page)
		}
	}
	for _, page := range scattered() {
		if !arrived[page] {
			t.Fatalf("page %d of the working set never arrived", page)
		}
	}
	wantGets(t, store, len(handle.Index.WorkingSet)+1)
}

func TestLostPackOnlyCostsTime(t *testing.T) {
	store, memory := newStore(t), noise(1, 32*chunkSize)
	digest := publishTried(t, store.Store, memory)
	index, err := ReadIndex(t.Context(), store, digest)
	must(t, err)
	store.overwrite(t, index.WorkingSet[0].Sum.packKey(), compress(noise(2, countPages(index.WorkingSet[0].Spans)*pageSize)))
	handle := open(t, streamingCache(t, CacheConfig{Store: store}), digest)
	touch(t, handle.Path(Memory), memory)
	must(t, handle.Err())
}

func TestBadChunksAreNeverServed(t *testing.T) {
	memory := noise(1, 4*chunkSize)
	for name, test := range map[string]struct {
		stored []byte
		want   error
	}{
		"missing":       {nil, blob.ErrNotFound},
		"other content": {compress(noise(2, chunkSize)), ErrCorrupt},
		"cut short":     {compress(memory[chunkSize : 2*chunkSize])[:1000], ErrCorrupt},
		"a bomb":        {compress(make([]byte, 32<<20)), ErrCorrupt},
		"oversized":     {noise(3, 2*chunkSize), ErrCorrupt},
	} {
		t.Run(name, func(t *testing.T) {
			c, store, digest := coldHost(t, files{Memory: memory})
			key := chunkKey(t, store, digest, Memory, 1)
			store.overwrite(t, key, test.stored)
			if test.stored == nil {
				must(t, store.Delete(t.Context(), key))
			}
			if _, err := plainCache(t, store).Open(t.Context(), digest); !errors.Is(err, test.want) {
				t.Errorf("a whole download: %v", err)
			}

			handle := open(t, c, digest)
			wantPage(t, handle.Path(Memory), memory, 2)
			must(t, handle.Err())
			if _, err := readPage(handle.Path(Memory), chunkPages+2); !errors.Is(err, syscall.EIO) {
				t.Errorf("reading the chunk: %v", err)
			}
			if err := handle.Err(); !errors.Is(err, test.want) || !strings.Contains(err.Error(), key) {
				t.Errorf("the handle's error: %v", err)
			}
			handle.Close()

			store.overwrite(t, key, compress(memory[chunkSize:2*chunkSize]))
			wantContent(t, awaitHot(t, c, digest), files{Memory: memory})
		})
	}
}

func TestBriefFaultIsRetried(t *testing.T) {
	content := files{Memory: noise(1, 2*chunkSize)}
	c, store, digest := coldHost(t, content)
	var calls atomic.Int32
	store.onGet(func(context.Context, string) error {
		if calls.Add(1) <= 2 {
			return errors.New("connection reset")
		}
		return nil
	})
	handle := open(t, c, digest)
	wantContent(t, handle, content)
	must(t, handle.Err())
}

func TestFrozenMinIOFailsTheHandle(t *testing.T) {
	t.Parallel()
	server, memory := minio.Start(t), noise(1, 32*chunkSize)
	store, _ := server.NewBucket(t)
	digest := publishTried(t, store, memory)
	c := streamingCache(t, CacheConfig{Store: store, StallTimeout: 8 * time.Second})
	handle := open(t, c, digest)
	touch(t, handle.Path(Memory), memory)

	must(t, server.Process.Signal(syscall.SIGSTOP))
	go readPage(handle.Path(Memory), 5) //nolint:errcheck // The handle has the verdict.
	<-handle.Failed()
	if err := handle.Err(); !errors.Is(err, ErrStalled) || strings.Contains(err.Error(), server.Endpoint) {
		t.Errorf("the handle's error: %v", handle.Err())
	}
	must(t, server.Process.Signal(syscall.SIGCONT))
	handle.Close()
	wantContent(t, awaitHot(t, c, digest), files{Memory: memory})
}

func TestCloseFreesAWaitingReader(t *testing.T) {
	c, store, digest := coldHost(t, files{Memory: noise(1, 2*chunkSize)})
	handle, reached := open(t, c, digest), make(chan struct{})
	store.onGet(func(ctx context.Context, _ string) error {
		close(reached)
		<-ctx.Done()
		return ctx.Err()
	})
	read := make(chan error)
	go func() {
		_, err := readPage(handle.Path(Memory), 2)
		read <- err
	}()
	<-reached
	must(t, c.Close())
	if err := <-read; err == nil {
		t.Error("the read succeeded")
	}
}

func TestStreamedFileCannotBeWritten(t *testing.T) {
	c, _, digest := coldHost(t, files{Memory: noise(1, 2*chunkSize)})
	path := open(t, c, digest).Path(Memory)
	if _, err := os.OpenFile(path, os.O_RDWR, 0); !errors.Is(err, syscall.EROFS) {
		t.Errorf("opening for writing: %v", err)
	}
}

func TestChildrenDoNotInheritTheMountsDevice(t *testing.T) {
	streamingCache(t, CacheConfig{Store: newStore(t)})
	out, err := exec.Command("ls", "-l", "/proc/self/fd/").Output()
	if err != nil || bytes.Contains(out, []byte("/dev/fuse")) {
		t.Errorf("%v\n%s", err, out)
	}
}

// This is how a jailed hypervisor gets its files.
func TestOtherUserReadsThroughBindMount(t *testing.T) {
	memory := noise(1, 2*chunkSize)
	c, _, digest := coldHost(t, files{Memory: memory})
	jail := t.TempDir()
	must(t, os.Chmod(jail, 0o755))
	target := filepath.Join(jail, "memory")
	must(t, os.WriteFile(target, nil, 0o600))
	must(t, unix.Mount(open(t, c, digest).Path(Memory), target, "", unix.MS_BIND, ""))
	defer func() { must(t, unix.Unmount(target, unix.MNT_DETACH)) }()
	must(t, unix.Mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))

	cat := exec.Command("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "cat", "memory")
	cat.Dir = jail
	if got, err := cat.Output(); err != nil || !bytes.Equal(got, memory) {
		t.Errorf("read %d bytes: %v", len(got), err)
	}
}
