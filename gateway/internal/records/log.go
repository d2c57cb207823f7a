package records

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"time"

	souk "github.com/soukhq/souk/sdk/go"
)

// The kinds of a LogEntry.
const (
	EntryRun     = "run"
	EntryAction  = "action"
	EntryErasure = "erasure"
)

// LogEntry is one leaf of the audit log. Package auditlog gives it its meaning.
type LogEntry struct {
	// ID names its row, and Index is its place in the tree, or -1 if it has none.
	ID, Index int64
	Kind      string
	// Subject is the id of what Body describes.
	Subject  string
	LoggedAt time.Time
	Digest   []byte
	// Salt and Body are empty once the entry with the id ErasedBy has erased them.
	Salt, Body []byte
	ErasedBy   int64
}

// entryIndex is the SQL for the place of the entry e, or NULL.
const entryIndex = `e.id + (SELECT first_idx - first_id FROM log_batches WHERE first_id <= e.id ORDER BY first_id DESC LIMIT 1)`

const (
	leafColumns   = `id, kind, subject, logged_at, digest, erased_by`
	selectEntries = `SELECT ` + leafColumns + `, salt, body, COALESCE(` + entryIndex + `, -1) AS idx FROM log_entries e`
)

func leafFields(e *LogEntry) []any {
	return []any{&e.ID, &e.Kind, &e.Subject, micros{&e.LoggedAt}, &e.Digest, &e.ErasedBy}
}

func entryFields(e *LogEntry) []any { return append(leafFields(e), &e.Salt, &e.Body, &e.Index) }

// TileID names a tile of c2sp.org/tlog-tiles, whatever its width.
type TileID struct {
	Level int
	Index int64
}

// TileLevels is how many a tree of any size can need.
const TileLevels = 8

func (t TileID) key() int64 { return t.Index*TileLevels + int64(t.Level) }

// LogView reads the audit log and the records.
type LogView struct {
	q        querier
	postgres bool
}

// View calls fn with a view of one moment, which holds up no writer.
func (s AuditLog) View(ctx context.Context, fn func(LogView) error) error {
	options := &sql.TxOptions{ReadOnly: true}
	if s.postgres {
		options.Isolation = sql.LevelRepeatableRead
	}
	tx, err := s.reader.BeginTx(ctx, options)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	return fn(LogView{tx, s.postgres})
}

// Checkpoint returns the newest checkpoint, which is empty before the first entry.
func (v LogView) Checkpoint(ctx context.Context) (string, error) {
	checkpoint, err := oneValue[string](ctx, v.q, `SELECT checkpoint FROM log_head WHERE id = 1`)
	if errors.Is(err, ErrNotFound) {
		return "", nil
	}
	return checkpoint, err
}

// Tiles returns the hashes of those of some tiles that are there.
func (v LogView) Tiles(ctx context.Context, ids []TileID) (map[TileID][]byte, error) {
	type row struct {
		key    int64
		hashes []byte
	}
	among, keys := oneOf(v.postgres, Each(ids, TileID.key))
	rows, err := all(ctx, v.q, func(r *row) []any { return []any{&r.key, &r.hashes} }, `SELECT id, hashes FROM log_tiles WHERE id`+among, keys)
	tiles := map[TileID][]byte{}
	for _, r := range rows {
		tiles[TileID{int(r.key % TileLevels), r.key / TileLevels}] = r.hashes
	}
	return tiles, err
}

// Leaves lists in order the entries that are there from one index up to another, without their salts and bodies.
// It also returns where the log ends, if that is sooner, or else the second index.
func (v LogView) Leaves(ctx context.Context, from, to int64) (leaves []LogEntry, end int64, err error) {
	type batch struct{ index, id, entries int64 }
	batches, err := all(ctx, v.q, func(b *batch) []any { return []any{&b.index, &b.id, &b.entries} }, `SELECT first_idx, first_id, entries FROM log_batches
		WHERE first_idx >= COALESCE((SELECT MAX(first_idx) FROM log_batches WHERE first_idx <= $1), $1) AND first_idx < $2 ORDER BY first_idx`, from, to)
	if err != nil {
		return nil, 0, err
	}
	end = from
	for i, b := range batches {
		if end = min(b.index+b.entries, to); i+1 < len(batches) {
			end = min(end, batches[i+1].index)
		}
		for index := max(b.index, from); index < end; index++ {
			leaves = append(leaves, LogEntry{ID: b.id + index - b.index, Index: index})
		}
	}
	if len(leaves) == 0 {
		return nil, from, nil
	}
	among, ids := oneOf(v.postgres, Each(leaves, func(e LogEntry) int64 { return e.ID }))
	rows, err := all(ctx, v.q, leafFields, `SELECT `+leafColumns+` FROM log_entries WHERE id`+among, ids)
	stored := make(map[int64]LogEntry, len(rows))
	for _, e := range rows {
		stored[e.ID] = e
	}
	found := leaves[:0]
	for _, place := range leaves {
		if e, ok := stored[place.ID]; ok {
			e.Index = place.Index
			found = append(found, e)
		}
	}
	return found, end, err
}

// Entry finds an entry by its id. A body can have megabytes, so they are read one at a time.
func (v LogView) Entry(ctx context.Context, id int64) (*LogEntry, error) {
	return one(ctx, v.q, entryFields, selectEntries+` WHERE id = $1`, id)
}

// NextEntry finds the first entry about e's subject that follows e.
func (v LogView) NextEntry(ctx context.Context, e *LogEntry) (*LogEntry, error) {
	return one(ctx, v.q, entryFields, selectEntries+` WHERE subject = $1 AND `+entryIndex+` > $2 ORDER BY idx LIMIT 1`, e.Subject, e.Index)
}

// FirstEntry finds the oldest entry about a subject.
func (v LogView) FirstEntry(ctx context.Context, subject string) (*LogEntry, error) {
	return v.NextEntry(ctx, &LogEntry{Subject: subject, Index: -1})
}

// LastEntry finds the newest entry about a subject.
func (v LogView) LastEntry(ctx context.Context, subject string) (*LogEntry, error) {
	return one(ctx, v.q, entryFields, selectEntries+` WHERE subject = $1 ORDER BY idx DESC LIMIT 1`, subject)
}

// Unplaced looks at some entries from an id on, and returns those that Leaves does not list in a tree of a size.
// next is the id to go on from, if there may be more.
func (v LogView) Unplaced(ctx context.Context, size, from int64, limit int) (unplaced []LogEntry, next *int64, err error) {
	rows, err := all(ctx, v.q, func(e *LogEntry) []any { return []any{&e.ID, &e.Subject, &e.Index} },
		`SELECT id, subject, CASE WHEN id = idx + (SELECT first_id - first_idx FROM log_batches WHERE first_idx <= idx ORDER BY first_idx DESC LIMIT 1) THEN idx ELSE -1 END
		FROM (SELECT id, subject, `+entryIndex+` AS idx FROM log_entries e WHERE id >= $1 ORDER BY id LIMIT $2) placed ORDER BY id`, from, limit+1)
	if len(rows) > limit {
		rows, next = rows[:limit], new(rows[limit].ID)
	}
	return slices.DeleteFunc(rows, func(e LogEntry) bool { return e.Index >= 0 && e.Index < size }), next, err
}

// Run finds a run.
func (v LogView) Run(ctx context.Context, id string) (*Run, error) {
	return findRun(ctx, v.q, id)
}

// Record assembles a run's record.
func (v LogView) Record(ctx context.Context, run *Run) (*Record, error) {
	return record(ctx, v.q, run)
}

// Action finds an action.
func (v LogView) Action(ctx context.Context, id string) (*souk.Action, error) {
	return one(ctx, v.q, actionFields, `SELECT `+actionColumns+` FROM actions WHERE id = $1`, id)
}

// Strays looks at some runs or actions after an id, and returns the finished ones that the log
// neither holds nor is about to. last is the id to go on from, or empty at the end.
func (v LogView) Strays(ctx context.Context, kind, after string, limit int) (strays []string, last string, err error) {
	table, due := "actions", "unlogged <= 0"
	if kind == EntryRun {
		table, due = "runs", "NOT "+isUnfinished+" AND NOT EXISTS (SELECT 1 FROM log_queue q WHERE q.run = t.id)"
	}
	type row struct {
		id    string
		stray bool
	}
	rows, err := all(ctx, v.q, func(r *row) []any { return []any{&r.id, &r.stray} },
		`SELECT id, `+due+` AND NOT EXISTS (SELECT 1 FROM log_entries e WHERE e.subject = t.id)
		FROM `+table+` t WHERE id > $1 ORDER BY id LIMIT $2`, after, limit)
	for _, r := range rows {
		if r.stray {
			strays = append(strays, r.id)
		}
	}
	if len(rows) == limit {
		last = rows[limit-1].id
	}
	return strays, last, err
}
