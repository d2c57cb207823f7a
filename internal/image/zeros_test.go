package image

import (
	"os"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/soukhq/souk/dev/testenv"
)

// inKernel counts the pages of a stretch that can be read with no request to FUSE.
func inKernel(t *testing.T, path string, n int64) (count int) {
	file, err := os.Open(path)
	must(t, err)
	defer file.Close()
	mapped, err := unix.Mmap(int(file.Fd()), n*chunkSize, chunkSize, unix.PROT_READ, unix.MAP_PRIVATE)
	must(t, err)
	defer func() { must(t, unix.Munmap(mapped)) }()
	var cached [chunkPages]byte
	if _, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&mapped[0])), chunkSize, uintptr(unsafe.Pointer(&cached))); errno != 0 {
		t.Fatal(errno)
	}
	for _, page := range cached {
		count += int(page & 1)
	}
	return count
}

func TestAColdHostIsNotAskedForEachPage(t *testing.T) {
	store, memory := newStore(t), noise(1, 40*chunkSize+100)
	const tried, untried, stored = 5, 34, 36
	clear(memory[tried*chunkSize:][:chunkSize])
	clear(memory[untried*chunkSize:][:chunkSize])
	clear(memory[stored*chunkSize:][:8*pageSize])
	handle := open(t, streamingCache(t, CacheConfig{Store: store}), publishTried(t, store.Store, memory))
	path, arrived := handle.Path(Memory), 0
	for offset, length := range handle.Arrivals(Memory) {
		if offset/chunkSize == tried {
			arrived += length / pageSize
		}
	}
	if cached := inKernel(t, path, tried); arrived != chunkPages || cached != chunkPages || inKernel(t, path, untried) != 0 {
		t.Errorf("of the zero pages that the trial was among, %d arrived and %d are cached", arrived, cached)
	}

	for _, step := range []struct{ page, want int }{{untried * chunkPages, chunkPages}, {stored * chunkPages, 8}, {stored*chunkPages + 9, chunkPages}} {
		wantPage(t, path, memory, step.page)
		testenv.Eventually(t, "the pages around a read are cached", func() bool { return inKernel(t, path, int64(step.page/chunkPages)) == step.want })
	}
	wantGets(t, store, len(handle.Index.WorkingSet)+2)
	wantContent(t, handle, files{Memory: memory})
}

func TestWorkingZerosMustBeZero(t *testing.T) {
	memory := File{Size: 2 * chunkSize, Chunks: []Chunk{{Span: Span{N: 0, Pages: 1}}}}
	for span, valid := range map[Span]bool{{0, 2}: true, {1, 1}: true, {0, 3}: false, {2, 1}: false, {-1, 1}: false, {1 << 62, 1}: false} {
		index := Index{Format: Format, Files: map[string]File{Memory: memory}, WorkingZeros: []Span{span}}
		if err := index.validate(); (err == nil) != valid {
			t.Errorf("%v: got %v", span, err)
		}
	}
}
