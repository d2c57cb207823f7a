package records

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/soukhq/souk/gateway/internal/content"
)

// ContentObjects lists the keys in the object store that runs' content and suspended machines lie under. It needs no key ring.
// An object is stored before the row that names it, and is deleted only after that row is.
func (s Backups) ContentObjects(ctx context.Context) ([]string, error) {
	return all(ctx, s.reader, scalar[string], `SELECT object FROM run_content WHERE object <> '' UNION SELECT object FROM machine_objects ORDER BY object`)
}

// objectBatch is how many objects one statement names.
const objectBatch = 200

// linger is how long an object that a session has replaced is kept. A backup copies the records, and then the objects that they name.
const linger = 10 * time.Minute

// Release deletes those of some new objects that no run has come to hold. outcome is the error, if any, of storing
// the rows. If they may yet be committed, or if this fails, the objects are left to Collect.
func (c Contents) Release(ctx context.Context, objects []string, outcome error) {
	if len(objects) == 0 || inDoubt(outcome) && !errors.Is(outcome, content.ErrStore) {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	_, _ = c.deleteUnused(ctx, objects, 0)
}

// UnusedContent picks out, from some keys in the object store, those of runs' content that no run holds.
func (s Backups) UnusedContent(ctx context.Context, keys []string) ([]string, error) {
	return unusedContent(ctx, s.reader, keys)
}

func unusedContent(ctx context.Context, q querier, keys []string) (unused []string, err error) {
	objects := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !strings.HasPrefix(key, content.Dir+"/") })
	for batch := range slices.Chunk(objects, objectBatch) {
		among := conditions{terms: []string{"object <> ''"}}
		among.in("object", batch)
		used, err := all(ctx, q, scalar[string], `SELECT object FROM run_content`+among.where()+` UNION SELECT object FROM machine_objects`+among.where(), among.args...)
		if err != nil {
			return nil, err
		}
		unused = append(unused, slices.DeleteFunc(batch, func(object string) bool { return slices.Contains(used, object) })...)
	}
	return unused, nil
}

// EraseHolders erases each part of a run that needs one of some objects, which a backup lacks, and each session that does.
func (s Backups) EraseHolders(ctx context.Context, objects []string) error {
	const note = "This run's %s was erased while the backup that the records were restored from was being taken."
	return s.write(ctx, func(tx transaction) error {
		for _, object := range objects {
			if err := dropHolders(ctx, tx, object); err != nil {
				return err
			}
			p, err := one(ctx, tx, func(p *piece) []any { return []any{&p.run, &p.kind} }, `SELECT run, kind FROM run_content WHERE object <> '' AND object = $1`, object)
			for part, kinds := range partKinds {
				if err == nil && slices.Contains(kinds, p.kind) {
					err = erasePart(ctx, tx, part, fmt.Sprintf(note, part), p.run)
				}
			}
			if err != nil && !errors.Is(err, ErrNotFound) {
				return err
			}
		}
		return nil
	})
}

// deleteUnused spares, of at most objectBatch objects, those that were replaced within some time.
func (c Contents) deleteUnused(ctx context.Context, objects []string, spare time.Duration) (deleted []string, err error) {
	unused, err := unusedContent(ctx, c.reader, objects)
	if spare > 0 && len(unused) > 0 {
		var young conditions
		young.in("object", unused)
		young.terms = append(young.terms, "replaced_at > "+young.bind(at(now().Add(-spare))))
		spared, err := all(ctx, c.reader, scalar[string], `SELECT object FROM discarded_objects`+young.where(), young.args...)
		if err != nil {
			return nil, err
		}
		unused = slices.DeleteFunc(unused, func(object string) bool { return slices.Contains(spared, object) })
	}
	for i, object := range unused {
		if err := c.blobs.Delete(ctx, object); err != nil {
			return unused[:i], err
		}
	}
	return unused, err
}

// DeleteDiscarded deletes the objects of what has been erased or withdrawn.
func (c Contents) DeleteDiscarded(ctx context.Context) error {
	for {
		due := at(now().Add(-linger))
		batch, err := all(ctx, c.reader, scalar[string], `SELECT object FROM discarded_objects WHERE replaced_at < $1 LIMIT $2`, due, objectBatch)
		if err != nil || len(batch) == 0 {
			return err
		}
		deleted, err := c.deleteUnused(ctx, batch, linger)
		if err != nil {
			return err
		}
		var done conditions
		done.in("object", batch)
		done.terms = append(done.terms, "replaced_at < "+done.bind(due))
		kept := slices.DeleteFunc(batch, func(object string) bool { return slices.Contains(deleted, object) })
		err = c.write(ctx, func(tx transaction) error {
			if _, err := tx.ExecContext(ctx, `DELETE FROM discarded_objects`+done.where(), done.args...); err != nil {
				return err
			}
			// Their last holder may have let go since they were looked at.
			abandoned, err := unusedContent(ctx, tx, kept)
			if err != nil {
				return err
			}
			return discard(ctx, tx, abandoned)
		})
		if err != nil {
			return err
		}
	}
}

// discard has DeleteDiscarded look at objects. It locks a row that is there already, so that a sweep which removes that row sees this transaction.
func discard(ctx context.Context, tx transaction, objects []string) error {
	return insertRows(ctx, tx, `INSERT INTO discarded_objects (object)`, `ON CONFLICT (object) DO UPDATE SET session = discarded_objects.session`,
		slices.Compact(slices.Sorted(slices.Values(objects))), func(object string) []any { return []any{object} })
}

// Collect deletes the objects, older than grace, that a crash or an outage left with no row.
func (c Contents) Collect(ctx context.Context, grace time.Duration) (objects int, bytes int64, err error) {
	sizes := map[string]int64{}
	flush := func() error {
		deleted, err := c.deleteUnused(ctx, slices.Collect(maps.Keys(sizes)), min(grace, linger))
		for _, object := range deleted {
			objects, bytes = objects+1, bytes+sizes[object]
		}
		clear(sizes)
		return err
	}
	for object, err := range c.blobs.List(ctx, content.Dir) {
		if err == nil && time.Since(object.Created) > grace {
			if sizes[object.Key] = object.Size; len(sizes) == objectBatch {
				err = flush()
			}
		}
		if err != nil {
			return objects, bytes, err
		}
	}
	err = flush()
	return objects, bytes, err
}
