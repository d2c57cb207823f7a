package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"time"

	"github.com/soukhq/souk/internal/image"
	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/internal/machine/sandbox"
	"github.com/soukhq/souk/internal/plumbing/sleep"
	"github.com/soukhq/souk/internal/run"
)

const bareTTL = 10 * time.Minute

// bare runs a published image on newly started hypervisors, with no gateway, database, broker,
// namespace or cgroup. It maps the very files that Souk does, and so has the same page cache.
type bare struct {
	*trial
	handle *image.Handle
	// idle holds the hosts, each of which takes one guest at a time.
	idle chan *sandbox.Host
}

// hasBaselines says whether the listing can answer with no Souk around it, and notes it if not.
func (t *trial) hasBaselines() bool {
	if t.private == nil {
		t.notef("the floor is left out: it needs the host itself")
		return false
	}
	m := t.listing.manifest
	if len(m.Scopes) > 0 || !t.listing.bundled && len(m.Egress.Allow)+len(m.Settings) > 0 {
		t.notef("the baselines are left out: the listing declares scopes, hosts or settings, which only Souk serves")
		return false
	}
	return true
}

// openWhole handles the listing's image once all of it is in plain files.
func openWhole(ctx context.Context, p *privateSouk, l *listing) (*image.Handle, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, bareTTL, errors.New("the image was never fetched whole"))
	defer cancel()
	for {
		handle, err := p.Images().Open(ctx, l.snapshot)
		if err != nil || !handle.Cold() {
			return handle, err
		}
		if errors.Join(handle.Close(), sleep.For(ctx, 50*time.Millisecond)) != nil {
			return nil, context.Cause(ctx)
		}
	}
}

// withBare lends use a bare that can have so many guests at once.
func (t *trial) withBare(ctx context.Context, guests int, use func(*bare) error) (err error) {
	b := &bare{trial: t, idle: make(chan *sandbox.Host, guests)}
	if b.handle, err = openWhole(ctx, t.private, t.listing); err != nil {
		return err
	}
	defer func() {
		for len(b.idle) > 0 {
			err = errors.Join(err, (<-b.idle).Close())
		}
		err = errors.Join(err, b.handle.Close())
	}()
	for i := range guests {
		host, err := sandbox.OpenBare(filepath.Join(t.private.dir, "bare", strconv.Itoa(i)), t.private.Driver())
		if err != nil {
			return err
		}
		b.idle <- host
	}
	return use(b)
}

// floor is the least that a fork can cost: start, disk copy, restore, reseed and handler.
func (b *bare) floor(ctx context.Context) (_ sample, err error) {
	host := <-b.idle
	defer func() { b.idle <- host }()
	watch := startStopwatch()
	fork, err := host.Fork(ctx, sandbox.ImageOf(b.handle), sandbox.Options{TTL: bareTTL})
	if err != nil {
		return sample{}, err
	}
	defer func() { err = errors.Join(err, fork.Close()) }() // after the clock has stopped
	watch.lap("restore", time.Now())
	return b.answer(ctx, fork, watch)
}

// boot is the same listing with no snapshot: boot, import and handler.
func (b *bare) boot(ctx context.Context) (_ sample, err error) {
	host := <-b.idle
	defer func() { b.idle <- host }()
	published := sandbox.ImageOf(b.handle)
	watch := startStopwatch()
	booted, err := host.Boot(ctx, sandbox.Blueprint{
		Base:      b.base,
		MemoryMiB: published.MemoryMiB,
		CPUs:      published.CPUs,
		Layers:    published.Layers,
		DiskBytes: int64(b.listing.manifest.Limits.Disk),
	}, sandbox.Options{TTL: bareTTL})
	if err != nil {
		return sample{}, err
	}
	defer func() { err = errors.Join(err, booted.Close()) }()
	watch.lap("boot", time.Now())
	if err := booted.Warm(ctx, b.listing.manifest, nil, guestlink.Output{}); err != nil {
		return sample{}, err
	}
	watch.lap("import", time.Now())
	return b.answer(ctx, booted, watch)
}

// answer runs the parked agent, and stops the clock at its verified result.
func (b *bare) answer(ctx context.Context, parked *sandbox.Sandbox, watch *stopwatch) (sample, error) {
	q := b.listing.ask(0)
	task := guestlink.Task{Identity: run.Identity{ID: rand.Text()}, Deadline: time.Now().Add(bareTTL), Seed: guestlink.NewSeed(), Input: q.input}
	outcome := parked.Run(ctx, task)
	if outcome.Status != run.Succeeded {
		return sample{}, fmt.Errorf("the run ended as %s: %s", outcome.Status, outcome.Error)
	}
	if err := q.verify(task.ID, outcome.Result); err != nil {
		return sample{}, err
	}
	watch.lap("resume", outcome.ResumedAt)
	watch.lap("agent", time.Now())
	return watch.sample, nil
}
