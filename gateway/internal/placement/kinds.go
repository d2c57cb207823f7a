package placement

import (
	"time"

	"github.com/soukhq/souk/internal/machine/vm"
)

// kinds is when each kind of host was last heard.
type kinds struct {
	heardAt map[vm.Identity]time.Time
	// Heartbeats have come without a break from since until last. A kind's silence at any other time may be this gateway's deafness.
	since, last time.Time
}

func (k *kinds) hear(kind vm.Identity, now time.Time) {
	if now.Sub(k.last) > silence {
		k.since, k.heardAt = now, map[vm.Identity]time.Time{}
	}
	k.last, k.heardAt[kind] = now, now
}

// Lacks reports whether, for all of some time, other hosts were heard but none that can restore a snapshot.
func (f *Fleet) Lacks(needs vm.Identity, patience time.Duration) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	for kind, heardAt := range f.kinds.heardAt {
		if kind.CanRestore(needs) == nil && f.kinds.last.Sub(heardAt) < max(patience, silence) {
			return false
		}
	}
	return f.kinds.last.Sub(f.kinds.since) >= patience
}
