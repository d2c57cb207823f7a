package records

import (
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/soukhq/souk/manifests"
)

// Publishers choose how large their manifests are, so what is kept is bounded both ways.
const maxKeptManifests, maxKeptManifestBytes = 1024, 8 << 10

// keptManifests are found by the bytes that were just read, so none can be out of date.
var keptManifests, _ = lru.New[string, manifests.Manifest](maxKeptManifests) // It fails only for a size below 1.

// storedManifest scans a manifest, which every invoke reads once or twice. Its lists and maps are shared: never change them.
type storedManifest struct{ into **manifests.Manifest }

func (s storedManifest) Scan(src any) error {
	data, ok := src.([]byte)
	if !ok || len(data) > maxKeptManifestBytes {
		return document{s.into}.Scan(src)
	}
	if kept, found := keptManifests.Get(string(data)); found {
		*s.into = &kept
		return nil
	}
	err := document{s.into}.Scan(data)
	if err == nil && *s.into != nil {
		keptManifests.Add(string(data), **s.into)
	}
	return err
}
