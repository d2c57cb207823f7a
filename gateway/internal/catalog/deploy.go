package catalog

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/watch"
	"github.com/soukhq/souk/internal/bundle"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

// maxBuilds is how many one publisher may have under way.
const maxBuilds = 32

// Deploy reads an uploaded archive and queues its build. If the version is already
// published from the same files, it returns the build that did that.
func (c *Catalog) Deploy(ctx context.Context, publisher string, upload io.Reader) (souk.Build, error) {
	canonical, err := bundle.TempFile()
	if err != nil {
		return souk.Build{}, err
	}
	defer canonical.Close()
	info, err := canonicalize(canonical, upload)
	if err != nil {
		return souk.Build{}, err
	}

	job := wire.BuildJob{Publisher: publisher, Listing: publisher + "/" + info.Manifest.Name, Version: info.Manifest.Version, Bundle: info.Digest}
	published, err := c.Store.Versions.Get(ctx, job.Listing, job.Version)
	if err == nil {
		return c.redeploy(ctx, published, job)
	}
	if !errors.Is(err, records.ErrNotFound) {
		return souk.Build{}, err
	}
	if err := c.Brokers.checkOffered(info.Manifest); err != nil {
		return souk.Build{}, err
	}
	if err := c.makeRoom(ctx, job, info.Size); err != nil {
		return souk.Build{}, err
	}
	if err := c.storeBundle(ctx, info, canonical); err != nil {
		c.Log.Error("could not store a bundle", "listing", job.Listing, "error", err)
		return souk.Build{}, problem.New(souk.CodeUnavailable, "the bundle could not be written to the image store")
	}
	job.Trace = traceOf(ctx)
	build, err := c.Store.Builds.Add(ctx, job, info.Manifest, &records.Schemas{Input: info.InputSchema, Output: info.OutputSchema}, maxBuilds)
	if err != nil {
		return souk.Build{}, err
	}
	return c.DescribeBuild(ctx, build)
}

func canonicalize(w io.Writer, upload io.Reader) (*bundle.Info, error) {
	info, err := bundle.Canonicalize(w, upload)
	switch {
	case errors.Is(err, bundle.ErrTooLarge):
		return nil, problem.New(souk.CodeTooLarge, "%v", err)
	case errors.Is(err, bundle.ErrInvalid):
		return nil, problem.New(souk.CodeInvalidBundle, "%v", err)
	case err != nil:
		return nil, fmt.Errorf("read the upload: %w", err)
	}
	return info, nil
}

func (c *Catalog) redeploy(ctx context.Context, published *records.Version, job wire.BuildJob) (souk.Build, error) {
	if published.Purged {
		return souk.Build{}, problem.New(souk.CodeVersionImmutable, "%s was purged, and its number cannot be used again: change the version in souk.yaml", published)
	}
	if published.Bundle != job.Bundle {
		return souk.Build{}, problem.New(souk.CodeVersionImmutable, "%s", records.Immutable(job.Listing, job.Version))
	}
	build, err := c.Store.Builds.Get(ctx, published.Build)
	if err != nil {
		return souk.Build{}, err
	}
	unchanged, err := c.DescribeBuild(ctx, build)
	unchanged.Unchanged = true
	return unchanged, err
}

// Events waits, while patience lasts, for more of a build's log or for its end.
func (c *Catalog) Events(ctx, patience context.Context, id string, after int64) (souk.Feed[souk.BuildEvent], error) {
	return watch.Follow(ctx, patience, c.Hub, id, after, c.buildEnded, c.Store.Builds.Events)
}

func (c *Catalog) buildEnded(ctx context.Context, id string) (bool, error) {
	build, err := c.Store.Builds.Get(ctx, id)
	return err == nil && build.Status.Done(), err
}
