package records

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/soukhq/souk/dev/testenv/postgres"
)

// The fixtures' logs are too short to fill a tile.
func TestALongLogOfTheFirstReleaseBecomesTiles(t *testing.T) {
	t.Run("sqlite", func(t *testing.T) { migrateLog(t, must(openSQLite(filepath.Join(t.TempDir(), "souk.db")))) })
	t.Run("postgres", func(t *testing.T) {
		s := must(openPostgres(postgres.Start(t).NewDatabase(t)))
		migrateLog(t, s)
		wantNoScans(t, s)
	})
}

// wantNoScans has a batch take from tables that are known to be small.
func wantNoScans(t *testing.T, s *Store) {
	ctx := t.Context()
	must(s.writer.ExecContext(ctx, `ANALYZE`))
	check(s.write(ctx, func(tx transaction) error {
		const scans = `SELECT CAST(SUM(seq_scan) AS BIGINT) FROM pg_stat_xact_user_tables`
		before := must(oneValue[int64](ctx, tx, scans))
		taken := must(LogView{tx, true}.Take(ctx))
		check(taken.dequeue(ctx, tx))
		equal(t, "records taken, and tables scanned", [2]int64{int64(len(taken.Records)), must(oneValue[int64](ctx, tx, scans)) - before}, [2]int64{2, 0})
		return nil
	}))
}

func migrateLog(t *testing.T, s *Store) {
	t.Cleanup(func() { check(s.Close()) })
	const released, size = 4, 600
	var stored []tlog.Hash
	var reader tlog.HashReaderFunc = func(indexes []int64) ([]tlog.Hash, error) {
		return Each(indexes, func(i int64) tlog.Hash { return stored[i] }), nil
	}
	ctx, rows := t.Context(), [][]any{}
	for i := range int64(size) {
		hashes := must(tlog.StoredHashes(i, fmt.Append(nil, i), reader))
		stored = append(stored, hashes...)
		rows = append(rows, []any{i, EntryRun, fmt.Sprint("run_", i), 1, []byte{}, slices.Concat(Each(hashes, func(h tlog.Hash) []byte { return h[:] })...), flag(i < 3)})
	}
	check(s.write(ctx, func(tx transaction) error {
		must(tx.ExecContext(ctx, createMigrations))
		for i, file := range must(migrations.ReadDir("migrations"))[:released] {
			check(apply(ctx, tx, i+1, file.Name()))
		}
		for id, unlogged := range map[string]int{"run_5": 1, "run_6": 0, "run_new": 1} {
			must(tx.ExecContext(ctx, `INSERT INTO runs (id, tenant, publisher, listing, version, trust, status, snapshot, created_at, ended_at, terms, unlogged)
				VALUES ($1, '', '', '', '', '', 'lost', '', 1, 1, $3, $2)`, id, unlogged, document{Terms{}}))
		}
		return insertRows(ctx, tx, `INSERT INTO log_entries (idx, kind, subject, logged_at, digest, hashes, erased_by)`, "", rows, func(row []any) []any { return row })
	}))
	check(s.migrate(ctx))

	v, want := LogView{s.reader, s.postgres}, tlog.NewTiles(8, 0, size)
	equal(t, "tiles", count(t, s, "log_tiles"), len(want))
	for _, tile := range want {
		id := TileID{tile.L, tile.N}
		equal(t, tile.Path()+" is right", bytes.Equal(must(v.Tiles(ctx, []TileID{id}))[id], must(tlog.ReadTileData(tile, reader))), true)
	}
	equal(t, "the last entry's place", must(v.LastEntry(ctx, "run_599")).Index, 599)
	equal(t, "the queue", fmt.Sprint(must(all(ctx, s.reader, queuedFields, `SELECT run, queued_at, again FROM log_queue ORDER BY run`))), "[{run_5 1 true} {run_new 1 false}]")
	equal(t, "where retention goes on", must(s.AuditLog.ExpiredRecords(ctx, now())).from, 3)
}
