package auditlog

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"strings"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/soukhq/souk/gateway/internal/records"
)

// Checkpoint returns the newest signed checkpoint, without waiting for what is yet to be logged.
func (l *Log) Checkpoint(ctx context.Context) (checkpoint string, err error) {
	err = l.view(ctx, func(t *tree) (err error) {
		if checkpoint = t.checkpoint; t.N == 0 {
			checkpoint, err = l.sign(t.Tree)
		}
		return err
	})
	return checkpoint, err
}

// Tile is a tile or an entry bundle of c2sp.org/tlog-tiles.
type Tile struct {
	// Entries means the bundle of the leaves that the tile has the hashes of.
	Entries bool
	hashes  tlog.Tile
}

// ParseTile reads what follows "tile/" in a path, and returns records.ErrNotFound if that names none.
func ParseTile(path string) (Tile, error) {
	// The paths of package tlog differ only in naming the height, and in its word for the entries.
	index, entries := strings.CutPrefix(path, "entries/")
	if entries {
		path = "0/" + index
	}
	tile, err := tlog.ParseTilePath(fmt.Sprintf("tile/%d/%s", tileHeight, path))
	if err != nil || tile.L < 0 || tile.L >= records.TileLevels {
		return Tile{}, records.ErrNotFound
	}
	return Tile{entries, tile}, nil
}

// Read returns a tile, once it is checked against the signed root. It returns records.ErrNotFound if the tree is too small to have it.
func (l *Log) Read(ctx context.Context, tile Tile) (data []byte, err error) {
	err = l.view(ctx, func(t *tree) (err error) {
		n, width := tile.hashes.N, int64(tile.hashes.W)
		if atLevel := t.N >> (tile.hashes.L * tileHeight); n > atLevel/tileWidth || n*tileWidth+width > atLevel {
			return records.ErrNotFound
		}
		if data, err = tlog.ReadTileData(tile.hashes, t.hashReader(ctx)); err == nil && tile.Entries {
			data, err = t.bundle(ctx, n*tileWidth, width, data)
		}
		return err
	})
	return data, err
}

func (t *tree) bundle(ctx context.Context, first, width int64, hashes []byte) (bundle []byte, err error) {
	entries, _, err := t.Leaves(ctx, first, first+width)
	if err != nil {
		return nil, err
	}
	for i := range width {
		if int64(len(entries)) < width || !inTile(&entries[i], hashes) {
			return nil, fmt.Errorf("%w: its entries from %d on do not match their hashes", ErrBroken, first)
		}
		data := leaf(&entries[i])
		bundle = append(binary.BigEndian.AppendUint16(bundle, uint16(len(data))), data...)
	}
	return bundle, nil
}

// inTile reports whether an entry has its hash in the tile that covers it.
func inTile(e *records.LogEntry, hashes []byte) bool {
	hash := tlog.RecordHash(leaf(e))
	return bytes.HasPrefix(hashes[e.Index%tileWidth*tlog.HashSize:], hash[:])
}
