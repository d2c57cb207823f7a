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
func (s *database) expired(ctx context.Context, part string, before time.Time, limit int64) (*Stretch, error) {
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
	x, err := s.expired(ctx, string(part), before, 32)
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
		for _, id := range x.Runs {
			if err := erasePart(ctx, tx, part, id, retentionNote(part)); err != nil && !errors.Is(err, ErrNotFound) {
				return err
			}
		}
		return nil
	})
	if errors.Is(err, ErrChanged) {
		return false, nil // The other gateway goes on.
	}
	return x.More, err
}

// ExpiredRecords returns some of the records that were logged before a time, for a LogBatch to erase, or nil.
func (s AuditLog) ExpiredRecords(ctx context.Context, before time.Time) (*Stretch, error) {
	return s.expired(ctx, "records", before, 50)
}

func erasePart(ctx context.Context, tx transaction, part run.Part, id, note string) error {
	r, err := lockRun(ctx, tx, id)
	if err != nil {
		return err
	}
	if err := dropPieces(ctx, tx, id, partKinds[part]...); err != nil || slices.Contains(r.Outcome.Erased, part) {
		return err
	}
	r.Outcome.Erased, r.Outcome.Notes = append(r.Outcome.Erased, part), append(r.Outcome.Notes, note)
	if part == run.PartResult {
		r.Outcome.Error = ""
	}
	_, err = tx.ExecContext(ctx, `UPDATE runs SET outcome = $2 WHERE id = $1`, id, document{r.Outcome})
	return err
}

// eraseRecords deletes all of the runs but their hashes in the log. The entry with the id erasedBy records that.
func (x *Stretch) eraseRecords(ctx context.Context, tx transaction, erasedBy int64) error {
	ids := x.Runs
	if err := x.pass(ctx, tx); err != nil || len(ids) == 0 {
		return err
	}
	// A lost run's host may be adding content, which would go with the run and never be taken off its tenant's tally.
	among, list := oneOf(tx.postgres, ids)
	if _, err := all(ctx, tx, scalar[string], `SELECT id FROM runs WHERE id`+among+` ORDER BY id`+tx.forUpdate(), list); err != nil {
		return err
	}
	for _, id := range ids {
		if err := dropContent(ctx, tx, id); err != nil {
			return err
		}
	}
	var held conditions
	held.in("holder", ids)
	holders, err := all(ctx, tx, scalar[string], `SELECT DISTINCT holder FROM machine_objects`+held.where(), held.args...)
	for i := 0; i < len(holders) && err == nil; i++ {
		err = dropMachine(ctx, tx, holders[i])
	}
	if err != nil {
		return err
	}
	// Tables that are not named here follow by ON DELETE CASCADE. The queue waits for any batch that has taken one of the runs.
	for _, doomed := range [][2]string{
		{"run_events", "run"}, {"run_recordings", "run"}, {"webhooks", "run"}, {"runs", "id"}, {"log_queue", "run"},
	} {
		var c conditions
		c.in(doomed[1], ids)
		if _, err := tx.ExecContext(ctx, `DELETE FROM `+doomed[0]+c.where(), c.args...); err != nil {
			return err
		}
	}
	keys := conditions{terms: []string{"owner = ''"}}
	keys.add("kind =", RecordingKeyName("").Kind)
	keys.in("name", ids)
	if _, err := tx.ExecContext(ctx, `DELETE FROM sealed`+keys.where(), keys.args...); err != nil {
		return err
	}
	c := conditions{terms: []string{"erased_by = 0"}}
	c.in("subject", ids)
	query := `UPDATE log_entries SET salt = NULL, body = NULL, erased_by = ` + c.bind(erasedBy) + c.where()
	_, err = tx.ExecContext(ctx, query, c.args...)
	return err
}
