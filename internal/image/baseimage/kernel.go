package baseimage

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"github.com/pierrec/lz4/v4"
)

const (
	// kernelPackage depends on the newest build of 6.1: the archive drops old ones. Of the series
	// that Firecracker supports as guests, Debian 12 keeps only this one patched.
	kernelPackage = "linux-image-cloud-amd64"
	kernelFile    = "vmlinux"
)

func kernelPart() part {
	return part{
		name:   "kernel",
		recipe: append([]string{"1", suite, kernelPackage}, guestModules...),
		file:   kernelFile,
		build:  buildKernel,
	}
}

func buildKernel(ctx context.Context, out, scratch string, report *reporter) error {
	if err := requirePrograms("apt-cache", "dpkg-deb"); err != nil {
		return err
	}
	if err := report.step("downloading Debian's cloud kernel", func() error { return downloadKernel(ctx, scratch) }); err != nil {
		return err
	}
	return report.step("unpacking the kernel", func() error {
		deb, err := findOne(scratch, "*.deb")
		if err != nil {
			return err
		}
		tree := filepath.Join(scratch, "tree")
		if err := run(command(ctx, "dpkg-deb", "--extract", deb, tree)); err != nil {
			return err
		}
		bzImage, err := findOne(tree, "boot/vmlinuz-*")
		if err != nil {
			return err
		}
		if err := unpackBzImage(bzImage, filepath.Join(out, kernelFile)); err != nil {
			return err
		}
		return collectModules(tree, filepath.Join(out, modulesDir))
	})
}

var kernelDependency = regexp.MustCompile(`Depends: (linux-image-\S+)`)

// downloadKernel leaves the kernel's .deb in dir.
func downloadKernel(ctx context.Context, dir string) error {
	apt, err := privateApt(ctx, dir, nil)
	if err != nil {
		return err
	}
	depends, err := output(apt("apt-cache", "depends", kernelPackage))
	if err != nil {
		return err
	}
	match := kernelDependency.FindSubmatch(depends)
	if match == nil {
		return fmt.Errorf("the package %s depends on no kernel", kernelPackage)
	}
	return run(apt("apt-get", "download", string(match[1])))
}

// unpackBzImage extracts the ELF kernel, which hypervisors load directly and
// which spares an emulated guest its own decompression.
func unpackBzImage(from, to string) error {
	image, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	// Offsets in the x86 boot protocol's header.
	const setupSectors, magic, payloadOffset, payloadLength, headerEnd = 0x1f1, 0x202, 0x248, 0x24c, 0x250
	if len(image) < headerEnd || string(image[magic:magic+4]) != "HdrS" {
		return fmt.Errorf("%s is not a bzImage", filepath.Base(from))
	}
	start := (int(image[setupSectors])+1)*512 + int(binary.LittleEndian.Uint32(image[payloadOffset:]))
	// The last four bytes hold the unpacked size.
	end := start + int(binary.LittleEndian.Uint32(image[payloadLength:])) - 4
	if end < start || end > len(image) {
		return fmt.Errorf("%s is cut short", filepath.Base(from))
	}
	kernel, err := io.ReadAll(lz4.NewReader(bytes.NewReader(image[start:end])))
	if err != nil {
		return fmt.Errorf("unpack %s: %w", filepath.Base(from), err)
	}
	return os.WriteFile(to, kernel, 0o644)
}

// findOne returns the one path under dir that matches pattern.
func findOne(dir, pattern string) (string, error) {
	matches, err := fs.Glob(os.DirFS(dir), pattern)
	if err != nil {
		return "", err
	}
	if len(matches) != 1 {
		return "", fmt.Errorf("found %d files like %s, and expected one", len(matches), pattern)
	}
	return filepath.Join(dir, matches[0]), nil
}
