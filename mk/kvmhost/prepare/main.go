// Command prepare does what would take the emulated KVM host many minutes.
// It builds the base image and the toolchains, and stores the layers that all listings share in the folder that it is given.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"os"

	"github.com/soukhq/souk/dev/cluster"
	"github.com/soukhq/souk/guest/golang"
	"github.com/soukhq/souk/guest/node"
	"github.com/soukhq/souk/guest/python"
	"github.com/soukhq/souk/internal/image"
	"github.com/soukhq/souk/internal/image/baseimage"
	"github.com/soukhq/souk/internal/image/blob"
	"github.com/soukhq/souk/manifests"
)

func main() {
	drill := flag.Bool("drill", false, "also build what the drills of clocks need")
	if flag.Parse(); flag.NArg() != 1 {
		log.Fatal("usage: prepare [-drill] FOLDER")
	}
	err := prepare(context.Background(), flag.Arg(0))
	if err == nil && *drill {
		err = cluster.BuildSkewable(flag.Arg(0))
	}
	if err != nil {
		log.Fatal(err)
	}
}

func prepare(ctx context.Context, dir string) (err error) {
	base, err := baseimage.Ensure(ctx, os.Stderr)
	if err != nil {
		return err
	}
	for _, toolchain := range []baseimage.Toolchain{golang.Toolchain, *python.Toolchain(&manifests.Manifest{Python: "3.13"})} {
		if _, _, err := base.Toolchain(ctx, toolchain, os.Stderr); err != nil {
			return err
		}
	}
	nodeFile, nodeDigest, err := base.Toolchain(ctx, node.Toolchain, os.Stderr)
	if err != nil {
		return err
	}

	store, err := blob.NewFolder(dir + "/store")
	if err != nil {
		return err
	}
	cache, err := image.NewCache(image.CacheConfig{Dir: dir + "/cache", Store: store})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cache.Close()) }()
	draft := cache.NewDraft()
	defer draft.Close()
	return errors.Join(share(ctx, draft, image.Base, base.RootDigest, base.Root), share(ctx, draft, image.Toolchain, nodeDigest, nodeFile))
}

// share uses the builder's key. Under any other, builds would only be slower.
func share(ctx context.Context, draft *image.Draft, name, digest, file string) error {
	key := name + " " + digest
	found, err := draft.FindLayer(ctx, name, key)
	if err == nil && found == "" {
		_, err = draft.AddLayer(ctx, name, key, file)
	}
	return err
}
