package runs

import (
	"context"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/soukhq/souk/gateway/internal/placement"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/wire"
)

const maxKnownVersions = 10_000

// knownSnapshots remembers the snapshots of the versions that were run lately. A version only ever gains snapshots,
// so what is remembered can be too few, but never wrong. It has no say in whether a version may run.
type knownSnapshots struct {
	made sync.Once
	of   *lru.Cache[string, []records.Snapshot]
}

func (k *knownSnapshots) cache() *lru.Cache[string, []records.Snapshot] {
	k.made.Do(func() { k.of, _ = lru.New[string, []records.Snapshot](maxKnownVersions) }) // It fails only for a size below 1.
	return k.of
}

// placeAnywhere places a run that is not a turn. It reads the version's snapshots only if more of them could have helped.
func (d *Dispatcher) placeAnywhere(ctx context.Context, offer wire.Offer, version *records.Version, mode placement.Mode) (result placement.Result, err error) {
	known, tried := d.known.cache().Get(version.String())
	if tried {
		if result = d.Fleet.Place(ctx, offer, known, mode); result.Placed() && len(result.Wanted) == 0 {
			return result, nil
		}
	}
	snapshots, err := d.Versions.Snapshots(ctx, version)
	if err != nil {
		return result, err
	}
	switch d.known.cache().Add(version.String(), snapshots); {
	case tried && len(snapshots) == len(known):
		return result, nil
	case tried && result.Placed():
		result.Wanted = nil // They may have theirs by now. If not, the next run asks.
		return result, nil
	}
	return d.Fleet.Place(ctx, offer, snapshots, mode), nil
}
