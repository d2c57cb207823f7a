package auditlog

import (
	"bytes"
	"fmt"
	"maps"
	"testing"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/soukhq/souk/gateway/internal/records"
)

func TestTilesGrowAsTlogSays(t *testing.T) {
	var stored []tlog.Hash
	var reader tlog.HashReaderFunc = func(indexes []int64) ([]tlog.Hash, error) {
		return records.Each(indexes, func(i int64) tlog.Hash { return stored[i] }), nil
	}
	grown, tiles := &tree{tiles: map[records.TileID][]byte{}}, map[records.TileID][]byte{}
	for _, size := range []int64{1, 255, 256, 257, 1024, 65535, 65536, 70000} {
		var leaves []tlog.Hash
		for i := grown.N; i < size; i++ {
			hashes, _ := tlog.StoredHashes(i, fmt.Append(nil, i), reader)
			stored, leaves = append(stored, hashes...), append(leaves, hashes[0])
		}
		changed, err := grown.grow(leaves)
		if root, _ := tlog.TreeHash(size, reader); err != nil || grown.Tree != (tlog.Tree{N: size, Hash: root}) {
			t.Fatalf("at %d: got %v (%v), want the root %v", size, grown.Tree, err, root)
		}
		maps.Copy(tiles, changed)
		for _, tile := range tlog.NewTiles(tileHeight, 0, size) {
			if want, _ := tlog.ReadTileData(tile, reader); !bytes.Equal(tiles[tileID(tile)], want) {
				t.Errorf("at %d: %s is wrong", size, tile.Path())
			}
		}
	}
}
