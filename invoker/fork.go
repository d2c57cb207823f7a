package invoker

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/soukhq/souk/internal/image"
	"github.com/soukhq/souk/internal/machine/sandbox"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/manifests"
)

const (
	// These two bound all that comes before the agent's own timeout begins.
	startTimeout = 90 * time.Second
	filesTimeout = 2 * time.Minute
	// reaperMargin lets the invoker end a run, and say why, before the reaper would.
	reaperMargin = 5 * time.Second
)

// A fork is a run's VM and its hold on the image's files.
type fork struct {
	*sandbox.Sandbox
	files *image.Handle
	log   *slog.Logger
}

// restore sets a.fork as far as it comes, for tearDown to release.
func (a *attempt) restore(ctx context.Context, start func(context.Context, sandbox.Image, sandbox.Options) (*sandbox.Sandbox, error)) error {
	s, offer := a.server, a.offer
	end := a.phases.begin(ctx, "image")
	files, err := s.cfg.Images.Open(ctx, offer.SnapshotDigest)
	end()
	if err != nil {
		return unreadable(err)
	}
	a.fork = &fork{files: files, log: a.log}
	if files.Cold() {
		s.lease.hurry() // The next run of this image should come here.
		go a.stopIfUnreadable(files)
	}

	defer a.phases.begin(ctx, "restore")()
	a.fork.Sandbox, err = start(ctx, sandbox.ImageOf(files), sandbox.Options{
		TTL:      startTimeout + filesTimeout + time.Duration(offer.Manifest.Limits.Timeout) + reaperMargin,
		Identity: offer.Identity,
	})
	return err
}

// stopIfUnreadable keeps a guest from hanging on a page that will never come.
func (a *attempt) stopIfUnreadable(files *image.Handle) {
	select {
	case <-files.Failed():
		a.log.Error("cannot read the image", "snapshot", a.offer.SnapshotDigest, "error", files.Err())
		a.stop(&stopped{run.Ending{Status: run.Failed, Error: unreadable(files.Err()).Error()}})
	case <-a.ctx.Done():
	}
}

func unreadable(cause error) error { return fmt.Errorf("the host cannot read the image: %w", cause) }

// imageErr says why the guest was refused a part of its image or given a damaged one, if it was. f may be nil.
func (f *fork) imageErr() error {
	if f == nil {
		return nil
	}
	// A run that was stopped is judged too, so its own context will not do.
	return f.files.Check(context.Background())
}

func (f *fork) cpu() (time.Duration, error) {
	used, err := f.Usage()
	return used.CPU, err
}

func (f *fork) usage(took time.Duration, memory manifests.Size) run.Usage {
	used, err := f.Usage()
	if err != nil {
		f.log.Warn("cannot measure the run's CPU and memory", "error", err)
	}
	return run.Usage{
		DurationMS: took.Milliseconds(), CPUMS: used.CPU.Milliseconds(),
		PeakMemoryBytes: used.PeakMemoryBytes, MemoryMiBMS: int64(memory/manifests.MiB) * took.Milliseconds(),
	}
}

// tearDown runs while the caller is being answered.
func (a *attempt) tearDown() {
	if a.fork == nil {
		return
	}
	defer a.phases.begin(a.ctx, "teardown")()
	if a.fork.Sandbox != nil {
		if err := a.fork.Close(); err != nil {
			a.log.Error("cannot remove the run's sandbox", "error", err)
		}
	}
	_ = a.fork.files.Close() // It never fails.
}
