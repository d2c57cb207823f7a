package sandbox

import (
	"github.com/soukhq/souk/internal/image"
	"github.com/soukhq/souk/internal/machine/vm"
)

// Image is a snapshot's files on this host.
type Image struct {
	// Digest ties a suspended machine to the image that it differs from.
	Digest    string
	Needs     vm.Identity
	MemoryMiB int
	CPUs      int
	// Layers are the read-only disks, lowest first.
	Layers []string
	// Scratch is the writable disk as it was at the snapshot.
	Scratch  string
	Snapshot vm.Snapshot
}

// ImageOf names an open image's files. They last as long as the handle.
func ImageOf(handle *image.Handle) Image {
	guest := handle.Index.Guest
	files := Image{
		Digest: handle.Digest, Needs: handle.Index.Needs, MemoryMiB: guest.MemoryMiB, CPUs: guest.CPUs,
		Scratch:  handle.Path(image.Scratch),
		Snapshot: vm.Snapshot{Memory: handle.Path(image.Memory), State: handle.Path(image.State), Arrivals: handle.Arrivals(image.Memory)},
	}
	for _, disk := range guest.Disks {
		if disk != image.Scratch {
			files.Layers = append(files.Layers, handle.Path(disk))
		}
	}
	return files
}
