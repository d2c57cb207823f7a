package builder

import (
	"archive/tar"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/soukhq/souk/builder/internal/install"
	"github.com/soukhq/souk/builder/internal/oci"
	"github.com/soukhq/souk/guest/tools"
	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/image"
	"github.com/soukhq/souk/internal/wire"
)

// addImage makes the manifest's OCI image the base layer. A tag is resolved in
// every build, so a publisher who has lost access cannot go on using the cache.
func (b *build) addImage(ctx context.Context) (err error) {
	name, layers := b.info.Manifest.Image, &b.result.Layers
	dir, err := os.MkdirTemp(b.dir, "image")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	fetching, cancel := context.WithTimeoutCause(ctx, b.config.InstallTimeout, fmt.Errorf("it did not arrive within %s", b.config.InstallTimeout))
	defer cancel()
	source, err := b.openImage(fetching, filepath.Join(dir, "blobs"))
	if err != nil {
		return err
	}
	layers.Image = source.Digest
	b.progress.printf("pinned %s to %s", name, source.Digest)

	key := fmt.Sprintf("image 1 %q %s %s", b.job.Publisher, source.Digest, b.config.Base.RootDigest)
	if layers.Base, err = b.draft.FindLayer(ctx, image.Base, key); err != nil {
		return fmt.Errorf("look for the image's layer: %w", err)
	}
	if layers.Base != "" {
		b.progress.printf("the image is unchanged: using the cached layer")
		return nil
	}
	tars, err := source.Fetch(fetching, dir, b.progress.printf)
	if err != nil {
		return reject("the image %s: %w", name, err)
	}
	config := tools.ImageConfig{Env: source.Config.Env, Entrypoint: source.Config.Entrypoint, Cmd: source.Config.Cmd, WorkingDir: source.Config.WorkingDir}
	layers.Base, err = b.makeLayer(ctx, b.draft, image.Base, key, b.request(install.Image(config, tars)))
	return err
}

func (b *build) openImage(ctx context.Context, dir string) (source *oci.Image, err error) {
	manifest := b.info.Manifest
	if name := manifest.ImageArchive(); name != "" {
		var archive io.Reader
		if archive, err = b.bundleFile(name); err != nil {
			return nil, err
		}
		source, err = oci.Import(ctx, archive, dir)
	} else {
		registry := oci.Registry{Guard: b.config.Guard, Authorities: b.installer.Index.CABundle}
		if registry.Credential, err = b.registryCredential(ctx, oci.Host(manifest.Image)); err != nil {
			return nil, err
		}
		source, err = registry.Resolve(ctx, manifest.Image, dir)
	}
	if err != nil {
		return nil, reject("the image %s: %w", manifest.Image, err)
	}
	return source, nil
}

// registryCredential is asked for, so that it never rests in the queue.
func (b *build) registryCredential(ctx context.Context, host string) (string, error) {
	credential, err := bus.RequestWithin(ctx, 30*time.Second, b.config.Bus, wire.RegistryCredentials, b.job.Build, wire.RegistryCredentialRequest{Host: host})
	if err != nil {
		return "", fmt.Errorf("ask a gateway for the registry's credential: %w", err)
	}
	return credential.Value, nil
}

func (b *build) bundleFile(name string) (io.Reader, error) {
	files := tar.NewReader(b.bundle())
	for {
		header, err := files.Next()
		if err != nil {
			return nil, fmt.Errorf("find %s in the bundle: %w", name, err)
		}
		if header.Name == name {
			return files, nil
		}
	}
}
