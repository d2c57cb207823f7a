package auditlog

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/soukhq/souk/gateway/internal/records"
)

const (
	tileHeight = 8
	tileWidth  = 1 << tileHeight
)

// tree is the log at one moment, as its signed checkpoint describes it.
type tree struct {
	records.LogView
	tlog.Tree
	checkpoint string
	// tiles caches those that have been read.
	tiles map[records.TileID][]byte
}

// view calls fn with the tree.
func (l *Log) view(ctx context.Context, fn func(*tree) error) error {
	return l.store.View(ctx, func(v records.LogView) error {
		checkpoint, err := v.Checkpoint(ctx)
		if err != nil {
			return err
		}
		t, err := l.treeOf(v, checkpoint)
		if err != nil {
			return err
		}
		return fn(t)
	})
}

// treeOf checks a checkpoint's signature.
func (l *Log) treeOf(v records.LogView, checkpoint string) (*tree, error) {
	signed, err := l.open(checkpoint)
	return &tree{LogView: v, Tree: signed, checkpoint: checkpoint, tiles: map[records.TileID][]byte{}}, err
}

// edgeOf is treeOf for a tree that is to grow.
func (l *Log) edgeOf(ctx context.Context, v records.LogView, checkpoint string) (*tree, error) {
	t, err := l.treeOf(v, checkpoint)
	if err == nil {
		err = t.checkRoot(ctx)
	}
	if err != nil {
		return nil, err
	}
	return t, nil
}

// sign writes a checkpoint in the format of c2sp.org/tlog-checkpoint.
func (l *Log) sign(t tlog.Tree) (string, error) {
	signed, err := note.Sign(&note.Note{Text: fmt.Sprintf("%s\n%d\n%s\n", l.signer.Name(), t.N, t.Hash)}, l.signer)
	return string(signed), err
}

func (l *Log) open(checkpoint string) (t tlog.Tree, err error) {
	if checkpoint == "" {
		t.Hash, err = tlog.TreeHash(0, nil)
		return t, err
	}
	opened, err := note.Open([]byte(checkpoint), note.VerifierList(l.verifier))
	if err != nil {
		return t, fmt.Errorf("%w: its checkpoint is not signed by its key", ErrBroken)
	}
	// The key signs nothing but checkpoints.
	lines := strings.Split(opened.Text, "\n")
	if t.N, err = strconv.ParseInt(lines[1], 10, 64); err == nil {
		t.Hash, err = tlog.ParseHash(lines[2])
	}
	return t, err
}

// hashReader gives the tree's hashes, or ErrBroken if their tiles are not those that were signed.
func (t *tree) hashReader(ctx context.Context) tlog.HashReaderFunc {
	return func(indexes []int64) ([]tlog.Hash, error) {
		tiles := &tileReader{ctx: ctx, tree: t}
		hashes, err := tlog.TileHashReader(t.Tree, tiles).ReadHashes(indexes)
		if err != nil && tiles.failure == nil {
			err = fmt.Errorf("%w: its hashes do not add up to its checkpoint", ErrBroken)
		}
		return hashes, err
	}
}

// tileReader is a tlog.TileReader.
type tileReader struct {
	ctx  context.Context
	tree *tree
	// failure is the database's.
	failure error
}

func (*tileReader) Height() int                     { return tileHeight }
func (*tileReader) SaveTiles([]tlog.Tile, [][]byte) {}

func (r *tileReader) ReadTiles(tiles []tlog.Tile) ([][]byte, error) {
	cache := r.tree.tiles
	if missing := slices.DeleteFunc(records.Each(tiles, tileID), func(id records.TileID) bool { return cache[id] != nil }); len(missing) > 0 {
		var found map[records.TileID][]byte
		found, r.failure = r.tree.Tiles(r.ctx, missing)
		maps.Copy(cache, found)
	}
	return records.Each(tiles, func(tile tlog.Tile) []byte { return cache[tileID(tile)] }), r.failure
}

func tileID(tile tlog.Tile) records.TileID { return records.TileID{Level: tile.L, Index: tile.N} }

// checkRoot reads the tiles along the tree's right edge, from which it grows, and makes sure that they are those that were signed.
func (t *tree) checkRoot(ctx context.Context) (err error) {
	if t.N > 0 {
		_, err = t.hashReader(ctx)(nil)
	}
	return err
}

// grow adds leaves to a tree from edgeOf, and returns the tiles that they change.
func (t *tree) grow(leaves []tlog.Hash) (changed map[records.TileID][]byte, err error) {
	changed = map[records.TileID][]byte{}
	var edge tlog.HashReaderFunc = func(indexes []int64) (hashes []tlog.Hash, err error) {
		hashes = make([]tlog.Hash, len(indexes))
		for i := 0; i < len(indexes) && err == nil; i++ {
			tile := tlog.TileForIndex(tileHeight, indexes[i])
			hashes[i], err = tlog.HashFromTile(tile, t.tiles[tileID(tile)], indexes[i])
		}
		return hashes, err
	}
	for _, hash := range leaves {
		for level, n := 0, t.N; ; level, n = level+1, n/tileWidth {
			id := records.TileID{Level: level, Index: n / tileWidth}
			t.tiles[id] = append(t.tiles[id], hash[:]...)
			if changed[id] = t.tiles[id]; (n+1)%tileWidth != 0 {
				break
			}
			// A full tile's root goes in the tile above.
			top := (level+1)*tileHeight - 1
			halves, err := edge([]int64{tlog.StoredHashIndex(top, 2*id.Index), tlog.StoredHashIndex(top, 2*id.Index+1)})
			if err != nil {
				return nil, err
			}
			hash = tlog.NodeHash(halves[0], halves[1])
		}
		t.N++
	}
	t.Hash, err = tlog.TreeHash(t.N, edge)
	return changed, err
}
