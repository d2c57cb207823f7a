package builder

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/codes"

	"github.com/soukhq/souk/internal/bundle"
	"github.com/soukhq/souk/internal/image"
	"github.com/soukhq/souk/internal/image/blob"
	"github.com/soukhq/souk/internal/machine/sandbox"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// build is one attempt at one job.
type build struct {
	*Builder
	job      wire.BuildJob
	progress *progress

	dir    string
	tar    *os.File // the canonical bundle
	info   *bundle.Info
	draft  *image.Draft
	taken  taking
	result wire.BuildResult
}

// A rejection is a failure that the publisher's files caused, so that trying
// again would not help.
type rejection struct{ error }

func reject(format string, args ...any) error { return rejection{fmt.Errorf(format, args...)} }

// run publishes nothing runnable unless every step succeeds. Each step is in the file of its name.
func (b *build) run(ctx context.Context) (err error) {
	ctx = blob.ForBundle(ctx, b.job.Bundle)
	if b.dir, err = os.MkdirTemp(b.config.Dir, ""); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	if b.tar, err = os.CreateTemp(b.dir, "bundle"); err != nil {
		return err
	}
	defer b.tar.Close()
	b.draft = b.config.Images.NewDraft()
	defer func() { _ = b.draft.Close() }() // Warming may put another in its place.

	for _, step := range []struct {
		name string
		do   func(context.Context) error
	}{
		{"prepare", b.prepare},
		{"install", b.install},
		{"snapshot", b.snapshot},
		{"selftest", b.selftest},
		{"publish", b.publish},
	} {
		if err := b.step(ctx, step.name, step.do); err != nil {
			return err
		}
	}
	return nil
}

func (b *build) step(ctx context.Context, name string, do func(context.Context) error) error {
	ctx, span := otel.Tracer("souk/builder").Start(ctx, "build."+name)
	defer span.End()
	b.progress.begin(name)
	start := time.Now()
	err := do(ctx)
	b.result.Phases = append(b.result.Phases, run.Phase{Name: name, DurationMS: time.Since(start).Seconds() * 1000})
	if err != nil {
		span.SetStatus(codes.Error, name+" failed")
	}
	return err
}

func (b *build) bundle() io.Reader { return io.NewSectionReader(b.tar, 0, bundle.MaxUpload) }

func (b *build) machine() image.Machine {
	limits := b.info.Manifest.Limits
	return image.Machine{
		Needs:  b.config.Sandboxes.Identity(),
		Kernel: b.config.Base.KernelDigest,
		Guest: image.Guest{
			MemoryMiB: int(limits.Memory >> 20), CPUs: limits.CPUs,
			Disks: append(b.layerNames(), image.Scratch),
		},
	}
}

// options tags the build's VMs, which act for no tenant.
func (b *build) options(ttl time.Duration) sandbox.Options {
	return sandbox.Options{TTL: ttl, Identity: run.Identity{ID: b.job.Build, Listing: b.job.Listing, Version: b.job.Version, Publisher: b.job.Publisher}}
}

// layerDigests points at where the result holds each layer's digest.
func (b *build) layerDigests() map[string]*string {
	l := &b.result.Layers
	return map[string]*string{
		image.Base: &l.Base, image.Toolchain: &l.Toolchain, image.Packages: &l.Packages, image.Deps: &l.Deps, image.Code: &l.Code,
	}
}

// layerNames puts the code above the dependencies, so that none can replace a file of it.
func (b *build) layerNames() []string {
	return slices.DeleteFunc([]string{image.Base, image.Toolchain, image.Packages, image.Deps, image.Code}, func(name string) bool {
		return b.draft.Path(name) == ""
	})
}
