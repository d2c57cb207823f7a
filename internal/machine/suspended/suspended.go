// Package suspended stores a paused guest as its difference from its image.
//
// A machine is a head and any number of packs. A pack is pages, each XORed with the image's
// page at the same place. The head has the index of all pages, the device state, and the
// pages that did not fill a pack. A machine that was resumed shares the packs that are still
// at least half right, and never an older head, so there is no chain to follow.
package suspended

import (
	"context"
	"errors"

	"github.com/soukhq/souk/internal/run"
)

// A Store holds objects of less than 4 MiB. A name is the SHA-256 of its object, in hex.
// Both methods are called concurrently.
type Store interface {
	Put(ctx context.Context, name string, data []byte) error
	// Get wraps ErrMissing if there is no such object.
	Get(ctx context.Context, name string) ([]byte, error)
}

var (
	// ErrMissing means that a Store lacks an object.
	ErrMissing = errors.New("it is not in the store")
	// ErrRefused is wrapped by every error that another try would repeat.
	ErrRefused = errors.New("the stored machine was refused")
)

// Contents is all of a machine but its pages.
type Contents struct {
	// Image is the digest of the image that it differs from.
	Image string
	// Devices is the hypervisor's state.
	Devices []byte
	// Progress is what the host had heard of a run that was paused, or nothing.
	Progress []byte
	// Extra is the caller's own.
	Extra []byte
}

// maxContents bounds a head, with all that continues it.
const maxContents = 256 << 20

// Stored is a machine that has been written.
type Stored struct {
	run.Machine
	// Objects names all that it needs, those that it shares with its parent too.
	Objects []string
	// Added is how many of its bytes it does not share.
	Added int64
}
