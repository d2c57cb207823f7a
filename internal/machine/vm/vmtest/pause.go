package vmtest

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/internal/machine/vm"
	"github.com/soukhq/souk/internal/plumbing/sparse"
)

// testPauseAndResume moves a fork from one hypervisor to the next, by its devices and written pages alone.
func testPauseAndResume(t *testing.T, r *rig, image saved) {
	fork, want := r.restore(t, image), "parent"
	for cycle := range 3 {
		fork.expect(t, fmt.Sprintf("echo %[1]d >>/on-disk; echo %[1]d >>/dev/shm/in-memory; sync", cycle), "")
		want += fmt.Sprint("\n", cycle)
		if cycle == 1 {
			fork.expectClockOverPause(t)
			fork.expect(t, "cat /dev/shm/in-memory", want)
		}

		devices, err := fork.Pause(r.ctx)
		must(t, err)
		pages, size := fork.written(t)
		if size == 0 || size > memoryMiB<<20/4 || len(devices) > 1<<20 {
			t.Errorf("the fork has written %d bytes of memory, and has %d of devices", size, len(devices))
		}
		next := r.blank(t, image.cpus)
		must(t, sparse.Copy(next.disk(), fork.disk()))
		must(t, fork.Close())
		must(t, next.Resume(r.ctx, next.spec(), image.Snapshot, devices, func(memory *vm.Memory) error {
			for offset, content := range pages {
				if _, err := memory.WriteAt(content, offset); err != nil {
					return err
				}
			}
			return nil
		}))
		// It has not run, and shares all else with the image.
		held, heldSize := next.written(t)
		for offset, content := range pages {
			if again, ok := held[offset]; ok && len(again) == len(content) && !bytes.Equal(again, content) {
				t.Errorf("the memory at %#x changed while the guest was paused", offset)
			}
		}
		if heldSize < size || heldSize > size+64<<10 {
			t.Errorf("%d bytes were written to its memory, and %d are its own", size, heldSize)
		}

		fork = next
		fork.unpause(t)
		fork.expect(t, "echo 1 >/proc/sys/vm/drop_caches; cat /on-disk /dev/shm/in-memory; kill -0 $(cat /dev/shm/pid)", want+"\n"+want)
		fork.ping(t)
	}
}

// expectClockOverPause holds the machine to what it says of itself. The bounds hold however slow the host is.
func (s *subject) expectClockOverPause(t *testing.T) {
	t.Helper()
	const pause, tick = time.Second, 20 * time.Millisecond
	began, before := time.Now(), s.uptime(t)
	_, err := s.Pause(s.rig.ctx)
	must(t, err)
	time.Sleep(pause) // how long it is paused is the subject
	s.unpause(t)
	counted := s.uptime(t) - before
	if _, counts := s.Machine.(vm.PauseCounter); counts && counted < pause || !counts && counted > time.Since(began)-pause+tick {
		t.Errorf("its clock counted %s of %s, with a pause of %s; it is a PauseCounter: %t", counted, time.Since(began), pause, counts)
	}
}

func (s *subject) uptime(t *testing.T) time.Duration {
	t.Helper()
	var output bytes.Buffer
	_, err := s.session.Exec(s.rig.ctx, shell("read up _ </proc/uptime; printf ${up}s"), nil, guestlink.Output{Stdout: &output})
	must(t, err)
	up, err := time.ParseDuration(output.String())
	must(t, err)
	return up
}

func (s *subject) unpause(t *testing.T) {
	t.Helper()
	must(t, s.Unpause(s.rig.ctx))
	if s.session != nil {
		must(t, s.session.Close())
	}
	s.dial(t)
}

func (s *subject) written(t *testing.T) (pages map[int64][]byte, size int) {
	t.Helper()
	memory, err := s.Memory()
	must(t, err)
	defer memory.Close()
	extents, err := memory.Written()
	must(t, err)
	pages = map[int64][]byte{}
	for _, extent := range extents {
		pages[extent.Start] = make([]byte, extent.End-extent.Start)
		n, err := memory.ReadAt(pages[extent.Start], extent.Start)
		must(t, err)
		size += n
	}
	return pages, size
}
