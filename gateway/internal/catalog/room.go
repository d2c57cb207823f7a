package catalog

import (
	"context"
	"errors"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/image"
	"github.com/soukhq/souk/internal/image/blob"
	"github.com/soukhq/souk/internal/wire"
)

// failedUploadLife is about how long the bundle of a failed build waits for garbage collection.
const failedUploadLife = 2 * image.DefaultGrace

// makeRoom refuses a new version for which its publisher has none. It first counts what was built since it was last asked.
func (c *Catalog) makeRoom(ctx context.Context, job wire.BuildJob, bundleBytes int64) error {
	uncounted, err := c.Store.Bundles.Uncounted(ctx, job.Publisher)
	for i := 0; i < len(uncounted) && err == nil; i++ {
		err = c.count(ctx, uncounted[i])
	}
	if err != nil {
		return err
	}
	return c.Store.Bundles.AdmitUpload(ctx, job, bundleBytes, failedUploadLife)
}

func (c *Catalog) count(ctx context.Context, u records.Uncounted) error {
	sizes := map[string]int64{}
	for _, digest := range []string{u.Snapshot, u.Layers.Cache} {
		if digest == "" {
			continue
		}
		index, err := image.ReadIndex(ctx, c.Blobs, digest)
		if errors.Is(err, blob.ErrNotFound) || errors.Is(err, image.ErrCorrupt) {
			continue // Deploying again is how a damaged image is mended.
		} else if err != nil {
			return err
		}
		for name, file := range index.Files {
			if soukOwn := name == image.Toolchain || name == image.Base && u.Layers.Image == ""; !soukOwn {
				sizes[file.ID().String()] = file.StoredBytes()
			}
		}
	}
	return c.Store.Bundles.CountFiles(ctx, u, sizes)
}
