package builder

import (
	"context"

	"github.com/soukhq/souk/builder/internal/install"
	"github.com/soukhq/souk/internal/image"
	"github.com/soukhq/souk/manifests"
)

// cacheLayer lies under the install, and in no image.
const cacheLayer = "cache"

// installCache makes or finds a Go agent's compiled dependencies, in a draft that is not the image's.
func (b *build) installCache(ctx context.Context, draft *image.Draft) error {
	if b.info.Manifest.Runtime != manifests.RuntimeGo {
		return nil
	}
	recipe, err := install.GoCache(b.info, b.bundle)
	if err != nil || recipe == nil {
		return err
	}
	request, err := b.requestOnLayers(ctx, recipe)
	if err == nil {
		b.result.Layers.Cache, err = b.findOrMake(ctx, draft, cacheLayer, request, "the modules and their imports")
	}
	return err
}
