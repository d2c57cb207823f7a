package records

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/soukhq/souk/internal/run"
)

// partKinds has the pieces of each part. The remarks go with the result, since the error may be the agent's traceback.
var partKinds = map[run.Part][]string{
	run.PartInput:  {kindInput, kindInputFile, kindSettings, kindMetadata, kindWaitReply, kindVouch, kindDeed},
	run.PartResult: {kindResult, kindArtifact, kindRemarks, kindWait},
	run.PartLogs:   {kindLog, kindTails, kindStream},
}

func retentionNote(part run.Part) string {
	return fmt.Sprintf("The retention policy has erased this run's %s.", part)
}

// Stretch is the next piece of the audit log whose time is up, for a part of runs or for their records.
// The log has each run in order of its end, and again after any late events.
type Stretch struct {
	Runs []string
	// More means that the next stretch may be up too.
	More bool

	part     string
	from, to int64
}

// expired returns nil if the next entry was not logged before a time.
func (s *database) expired(ctx context.Context, part string, before time.Time) (*Stretch, error) {
	limit := int64(32) // On SQLite, invokes wait while a stretch is erased.
	if s.postgres {
		limit = 1000
	}
	from, err := oneValue[int64](ctx, s.reader, `SELECT COALESCE(MAX(next_idx), 0) FROM retention_marks WHERE part = $1`, part)
	if err != nil {
		return nil, err
	}
	entries, end, err := LogView{s.reader, s.postgres}.Leaves(ctx, from, from+limit)
	x := &Stretch{part: part, from: from, to: end}
	for _, e := range entries {
		if !e.LoggedAt.Before(before) {
			x.to = e.Index
			break
		}
		if e.Kind == EntryRun && e.ErasedBy == 0 {
			x.Runs = append(x.Runs, e.Subject)
		}
	}
	if x.More = x.to == from+limit; err != nil || x.to == from {
		return nil, err
	}
	return x, nil
}

// pass moves the part's mark past the stretch, or returns ErrChanged if another gateway has moved it.
func (x *Stretch) pass(ctx context.Context, tx transaction) error {
	if err := tx.lock(ctx, "retention"); err != nil {
		return err
	}
	return change(ctx, tx, ErrChanged, `INSERT INTO retention_marks (part, next_idx) VALUES ($1, $2)
		ON CONFLICT (part) DO UPDATE SET next_idx = $2 WHERE retention_marks.next_idx = $3`, x.part, x.to, x.from)
}

// ErasePart erases a part from some of the runs that were logged before a time, and reports whether more may be left.
func (s Transcripts) ErasePart(ctx context.Context, part run.Part, before time.Time) (more bool, err error) {
	x, err := s.expired(ctx, string(part), before)
	if x == nil {
		return false, err
	}
	if len(x.Runs) > 0 {
		defer s.noteErasure()
	}
	err = s.write(ctx, func(tx transaction) error {
		if err := x.pass(ctx, tx); err != nil {
			return err
		}
		return erasePart(ctx, tx, part, retentionNote(part), x.Runs...)
	})
	if errors.Is(err, ErrChanged) {
		return false, nil // The other gateway goes on.
	}
	return x.More, err
}

// ExpiredRecords returns some of the records that were logged before a time, for a LogBatch to erase, or nil.
func (s AuditLog) ExpiredRecords(ctx context.Context, before time.Time) (*Stretch, error) {
	return s.expired(ctx, "records", before)
}

// lockRuns returns those that exist.
func lockRuns(ctx context.Context, tx transaction, ids []string) ([]*Run, error) {
	among, list := oneOf(tx.postgres, ids)
	return all(ctx, tx, func(r **Run) []any {
		*r = &Run{}
		return runFields(*r)
	}, `SELECT `+runColumns+` FROM runs WHERE id`+among+` ORDER BY id`+tx.forUpdate(), list)
}

func erasePart(ctx context.Context, tx transaction, part run.Part, note string, ids ...string) error {
	runs, err := lockRuns(ctx, tx, ids)
	if err == nil {
		err = dropPieces(ctx, tx, runs, partKinds[part]...)
	}
	if err != nil {
		return err
	}
	runs = slices.DeleteFunc(runs, func(r *Run) bool { return slices.Contains(r.Outcome.Erased, part) })
	return tx.store(ctx, `UPDATE runs SET outcome = $2`+fromRows+`WHERE id = $1`, Each(runs, func(r *Run) []any {
		r.Outcome.Erased, r.Outcome.Notes = append(r.Outcome.Erased, part), append(r.Outcome.Notes, note)
		if part == run.PartResult {
			r.Outcome.Error = ""
		}
		return []any{r.ID, document{r.Outcome}}
	})...)
}

// eraseRecords deletes all of the runs but their hashes in the log. The entry with the id erasedBy records that.
func (x *Stretch) eraseRecords(ctx context.Context, tx transaction, erasedBy int64) error {
	if err := x.pass(ctx, tx); err != nil || len(x.Runs) == 0 {
		return err
	}
	// A lost run's host may be adding content, which would go with the run and never be taken off its tenant's tally.
	runs, err := lockRuns(ctx, tx, x.Runs)
	if err == nil {
		err = errors.Join(dropContent(ctx, tx, runs...), dropKeys(ctx, tx, kindRecordingKey, idsOf(runs)...))
	}
	if err != nil {
		return err
	}
	among, list := oneOf(tx.postgres, x.Runs)
	holders, err := all(ctx, tx, scalar[string], `SELECT DISTINCT holder FROM machine_objects WHERE holder`+among, list)
	for i := 0; i < len(holders) && err == nil; i++ {
		err = dropMachine(ctx, tx, holders[i])
	}
	// Tables that are not named here follow by ON DELETE CASCADE. The queue waits for any batch that has taken one of the runs.
	for _, doomed := range [][2]string{
		{"run_events", "run"}, {"run_recordings", "run"}, {"webhooks", "run"}, {"runs", "id"}, {"log_queue", "run"},
	} {
		if err == nil {
			_, err = tx.ExecContext(ctx, `DELETE FROM `+doomed[0]+` WHERE `+doomed[1]+among, list)
		}
	}
	if err == nil {
		_, err = tx.ExecContext(ctx, `UPDATE log_entries SET salt = NULL, body = NULL, erased_by = $2 WHERE erased_by = 0 AND subject`+among, list, erasedBy)
	}
	return err
}
