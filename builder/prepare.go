package builder

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/soukhq/souk/guest/runtimes"
	"github.com/soukhq/souk/internal/bundle"
	"github.com/soukhq/souk/internal/image"
	"github.com/soukhq/souk/internal/image/blob"
	"github.com/soukhq/souk/internal/image/layer"
	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/manifests"
)

// prepare fetches the bundle, and adds every layer that exists before the install.
func (b *build) prepare(ctx context.Context) error {
	stored, err := b.config.Store.Get(ctx, blob.BundleKey(b.job.Bundle))
	if err != nil {
		return fmt.Errorf("fetch the bundle: %w", err)
	}
	defer stored.Close()
	if _, err := io.Copy(b.tar, io.LimitReader(stored, bundle.MaxUpload)); err != nil {
		return fmt.Errorf("fetch the bundle: %w", err)
	}
	if b.info, err = bundle.Inspect(b.bundle()); err != nil {
		return fmt.Errorf("read the stored bundle: %w", err)
	}
	if b.info.Digest != b.job.Bundle {
		return errors.New("the stored bundle does not match its digest")
	}
	if b.job.Layers != nil {
		return b.reuseLayers(ctx)
	}
	return b.addOwnLayers(ctx)
}

// addOwnLayers adds the layers that need no install.
func (b *build) addOwnLayers(ctx context.Context) (err error) {
	layers := &b.result.Layers
	if b.info.Manifest.Image != "" {
		err = b.addImage(ctx)
	} else {
		layers.Base, err = b.addShared(ctx, image.Base, b.config.Base.RootDigest, b.config.Base.Root)
	}
	if err != nil {
		return err
	}
	if toolchain := b.toolchain(); toolchain != nil {
		file, digest, err := b.config.Base.Toolchain(ctx, *toolchain, b.progress.stream())
		if err != nil {
			return err
		}
		if layers.Toolchain, err = b.addShared(ctx, image.Toolchain, digest, file); err != nil {
			return err
		}
	}

	if b.info.Manifest.Build != "" {
		return nil // The build command makes the code layer.
	}
	path := filepath.Join(b.dir, image.Code)
	if err := layer.Write(path, b.code); err != nil {
		return err
	}
	if layers.Code, err = b.draft.AddLayer(ctx, image.Code, "", path); err != nil {
		return fmt.Errorf("store the code layer: %w", err)
	}
	return nil
}

// code yields the files of the code layer.
func (b *build) code(add layer.Add) error {
	manifest := b.info.Manifest
	archive := filepath.Join(guestlink.BundleDir, manifest.ImageArchive())
	err := layer.Tar(guestlink.BundleDir, b.bundle())(func(name string, size int64, content io.Reader) error {
		if name == archive {
			return nil // It is the base layer.
		}
		return add(name, size, content)
	})
	if files := runtimes.Files(manifest); files != nil {
		for _, tree := range files {
			err = errors.Join(err, layer.FS(guestlink.RuntimeDir, tree)(add))
		}
		return err
	}
	// Every agent is started in this folder.
	return errors.Join(err, add(guestlink.RuntimeDir+"/.keep", 0, strings.NewReader("")))
}

// addShared adds a layer of Souk's own, which all publishers share.
func (b *build) addShared(ctx context.Context, name, fileDigest, file string) (string, error) {
	key := name + " " + fileDigest
	digest, err := b.draft.FindLayer(ctx, name, key)
	if err == nil && digest == "" {
		b.progress.printf("storing the %s layer, once for all listings", name)
		digest, err = b.draft.AddLayer(ctx, name, key, file)
	}
	if err != nil {
		return "", fmt.Errorf("store the %s layer: %w", name, err)
	}
	return digest, nil
}

// reuseLayers takes a published version's layers, to snapshot it for another kind of host.
func (b *build) reuseLayers(ctx context.Context) error {
	b.result.Layers = *b.job.Layers
	if b.job.Layers.Toolchain == "" && b.info.Manifest.Python != "" {
		// The release that built it may not have read the version from poetry.lock.
		b.info.Manifest.Python = manifests.PythonVersions()[0]
	}
	for name, digest := range b.layerDigests() {
		if *digest == "" {
			continue
		}
		if err := b.draft.UseLayer(ctx, name, *digest); err != nil {
			return fmt.Errorf("fetch the %s layer: %w", name, err)
		}
	}
	return nil
}
