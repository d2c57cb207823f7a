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
	// stock is its image's ready forks, if any are kept, and wasReady says whether it was one of them.
	stock    *stock
	wasReady bool
	// started ends the time in which no ready fork is begun on its core.
	started func()
}

// wakeOrFork starts a new guest for a run, from a ready fork if there is one that answers.
func (a *attempt) wakeOrFork(ctx context.Context, image sandbox.Image, options sandbox.Options) (*sandbox.Sandbox, error) {
	s := a.server
	var ready *sandbox.Ready
	if a.fork.stock, ready = s.ready.take(image.Digest, image.MemoryMiB, options.Identity); ready != nil {
		woken, err := ready.Wake(ctx, options)
		if ctx.Err() == nil {
			s.ready.tried(a.fork.stock, err == nil, time.Now())
		}
		if a.fork.wasReady = err == nil; a.fork.wasReady {
			s.metrics.forks.WithLabelValues("true").Inc()
			return woken, nil
		}
		a.log.Info("cannot wake a ready fork", "snapshot", image.Digest, "error", err)
	}
	s.metrics.forks.WithLabelValues("false").Inc()
	return s.cfg.Sandboxes.Fork(ctx, image, options)
}

// resumed follows the guest's first words, which tell whether its image can have ready forks.
func (f *fork) resumed() {
	if f.stock != nil && f.Rehearses() {
		f.stock.proven.Store(f.files)
	}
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
	a.fork = &fork{files: files, log: a.log, started: s.ready.giveWay()}
	if files.Cold() {
		s.lease.hurry() // The next run of this image should come here.
		go a.stopIfUnreadable(files)
	}

	begun := time.Now()
	a.fork.Sandbox, err = start(ctx, sandbox.ImageOf(files), sandbox.Options{
		TTL:      startTimeout + filesTimeout + time.Duration(offer.Manifest.Limits.Timeout) + reaperMargin,
		Identity: offer.Identity,
	})
	if a.fork.wasReady {
		a.phases.add(ctx, run.ReadyForkPhase, begun, time.Since(begun))
	} else {
		a.phases.add(ctx, "restore", begun, time.Since(begun))
		s.ready.poke() // The run may have taken their room.
	}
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
	defer a.fork.started()
	defer a.phases.begin(a.ctx, "teardown")()
	if a.fork.Sandbox != nil {
		if err := a.fork.Close(); err != nil {
			a.log.Error("cannot remove the run's sandbox", "error", err)
		}
	}
	_ = a.fork.files.Close() // It never fails.
}
