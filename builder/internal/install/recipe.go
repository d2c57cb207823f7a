package install

import (
	"github.com/soukhq/souk/internal/image/baseimage"
	"github.com/soukhq/souk/internal/image/layer"
)

// Recipe is how one runtime installs one bundle.
type Recipe struct {
	// Doing completes "... failed", as in "installing requirements.txt".
	Doing string
	// Script runs under sh, in the bundle's folder. What it leaves in $LAYER
	// becomes the layer, with that folder as the root.
	Script string
	Env    []string
	// Files are all that the build VM sees of the bundle, so that a change of
	// code installs nothing. If it is nil, the VM sees the whole bundle.
	Files map[string][]byte
	// Tools are files of Souk's own, which go in guest.RuntimeDir.
	Tools map[string][]byte
	// Inputs, if set, are more files. Unlike the rest, they are not in the key.
	Inputs layer.Source
	// KeepMetadata keeps the owners and extended attributes of what is in $LAYER.
	KeepMetadata bool
	// KeepTimes keeps when its files were changed, which bytecode is checked against.
	KeepTimes bool
	// Compiler, if set, is in the build VM and in no image.
	Compiler *baseimage.Toolchain
	// Cache, if set, is the file of a layer that only makes the script faster. It is in neither the key nor the image.
	Cache string
	// Registries, if set, are reached in place of Python's index, wherever they are.
	Registries []string
	// Offline gives the build VM no network at all.
	Offline bool

	debs []string
}

func (r Recipe) script() string {
	flags := "--quiet -U 00000000-0000-0000-0000-000000000000 "
	if !r.KeepMetadata {
		flags += "--all-root -x -1 "
	}
	if !r.KeepTimes {
		flags += "-T 946684800 "
	}
	return "set -eu\nmkdir -p $LAYER\n" + r.Script + `
echo "Packing the layer"
mkfs.erofs ` + flags + layerFile + " $LAYER"
}
