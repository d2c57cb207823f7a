package builder

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/soukhq/souk/builder/internal/install"
	"github.com/soukhq/souk/internal/image"
)

// install makes the layers that need a build VM. Each is cached by itself, so
// that a change of code runs only the build command again.
func (b *build) install(ctx context.Context) error {
	manifest := b.info.Manifest
	packages, deps := install.Packages(manifest), b.recipe()
	if b.job.Layers != nil || packages == nil && deps == nil && manifest.Build == "" {
		b.progress.printf("nothing to install")
		return nil
	}
	if err := b.installLayer(ctx, image.Packages, packages, "Debian packages"); err != nil {
		return err
	}
	aside := b.config.Images.NewDraft()
	defer aside.Close()
	if err := b.installCache(ctx, aside); err != nil {
		return err
	}
	if deps != nil {
		deps.Cache = aside.Path(cacheLayer)
	}
	if err := b.installLayer(ctx, image.Deps, deps, "dependencies"); err != nil {
		return err
	}
	command, err := install.Command(manifest, b.code)
	if err != nil {
		return err
	}
	return b.installLayer(ctx, image.Code, command, "the build command's inputs")
}

// installLayer does nothing for a nil recipe.
func (b *build) installLayer(ctx context.Context, name string, recipe *install.Recipe, inputs string) error {
	if recipe == nil {
		return nil
	}
	request, err := b.requestOnLayers(ctx, recipe)
	if err == nil {
		*b.layerDigests()[name], err = b.findOrMake(ctx, b.draft, name, request, inputs)
	}
	return err
}

// requestOnLayers gives a recipe all that has been installed so far.
func (b *build) requestOnLayers(ctx context.Context, recipe *install.Recipe) (install.Request, error) {
	request, digests := b.request(recipe), b.layerDigests()
	for _, beneath := range b.layerNames() {
		if beneath != image.Base && beneath != image.Code {
			request.Layers, request.Beneath = append(request.Layers, b.draft.Path(beneath)), append(request.Beneath, *digests[beneath])
		}
	}
	if recipe.Compiler != nil {
		file, digest, err := b.config.Base.Toolchain(ctx, *recipe.Compiler, b.progress.stream())
		if err != nil {
			return request, err
		}
		request.Layers, request.Beneath = append(request.Layers, file), append(request.Beneath, digest)
	}
	if recipe.Cache != "" {
		request.Layers = append(request.Layers, recipe.Cache)
	}
	return request, nil
}

// findOrMake adds a layer to a draft. inputs is what the log calls those that decide it.
func (b *build) findOrMake(ctx context.Context, draft *image.Draft, name string, request install.Request, inputs string) (string, error) {
	key := b.installer.Key(request)
	digest, err := draft.FindLayer(ctx, name, key)
	if err != nil {
		return "", fmt.Errorf("look for the %s layer: %w", name, err)
	}
	if digest != "" {
		b.progress.printf("%s are unchanged: using the cached layer", inputs)
		return digest, nil
	}
	return b.makeLayer(ctx, draft, name, key, request)
}

// request starts from Souk's own base, even if the agent will run on another.
func (b *build) request(recipe *install.Recipe) install.Request {
	return install.Request{
		Recipe: *recipe, Bundle: b.info, Tar: b.bundle(), Publisher: b.job.Publisher,
		Layers: []string{b.config.Base.Root}, Options: b.options(0), Output: b.progress.stream(),
	}
}

// makeLayer has a build VM make a layer, and stores it under key.
func (b *build) makeLayer(ctx context.Context, draft *image.Draft, name, key string, request install.Request) (digest string, err error) {
	b.progress.printf("%s in a build VM", request.Doing)
	if request.Dir, err = os.MkdirTemp(b.dir, name); err != nil {
		return "", err
	}
	defer os.RemoveAll(request.Dir)
	installed, err := b.installer.Install(ctx, request)
	b.result.Hosts = slices.Compact(slices.Sorted(slices.Values(append(b.result.Hosts, installed.Hosts...))))
	if failure, ok := errors.AsType[*install.Failure](err); ok {
		return "", reject("%s failed: %w", request.Doing, failure)
	} else if err != nil {
		return "", err
	}
	if len(installed.Hosts) > 0 {
		b.progress.printf("contacted %s", strings.Join(installed.Hosts, ", "))
	}
	if digest, err = draft.AddLayer(ctx, name, key, installed.Layer); err != nil {
		return "", fmt.Errorf("store the %s layer: %w", name, err)
	}
	return digest, nil
}
