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

// ErasePart erases a part from some of the runs that were logged before a time, and reports whether more may be left.
// It follows the audit log, which has each run in order of its end, and again after any late events.
func (s Transcripts) ErasePart(ctx context.Context, part run.Part, before time.Time) (more bool, err error) {
	const batch = 32
	entries, err := all(ctx, s.reader, func(e *LogEntry) []any { return []any{&e.Index, &e.Subject, micros{&e.LoggedAt}} },
		`SELECT idx, subject, logged_at FROM log_entries WHERE kind = 'run' AND erased_by = 0
		AND idx >= COALESCE((SELECT next_idx FROM retention_marks WHERE part = $1), 0) ORDER BY idx LIMIT $2`, string(part), batch)
	if entries = LoggedBefore(entries, before); err != nil || len(entries) == 0 {
		return false, err
	}
	defer s.noteErasure()
	return len(entries) == batch, s.writeLocked(ctx, "retention", func(tx transaction) error {
		for _, e := range entries {
			if err := erasePart(ctx, tx, part, e.Subject, retentionNote(part)); err != nil && !errors.Is(err, ErrNotFound) {
				return err
			}
		}
		_, err := tx.ExecContext(ctx, `INSERT INTO retention_marks (part, next_idx) VALUES ($1, $2) ON CONFLICT (part) DO UPDATE SET next_idx = $2`,
			string(part), entries[len(entries)-1].Index+1)
		return err
	})
}

// LoggedBefore cuts entries at the first that is too young.
func LoggedBefore(entries []LogEntry, t time.Time) []LogEntry {
	if young := slices.IndexFunc(entries, func(e LogEntry) bool { return !e.LoggedAt.Before(t) }); young >= 0 {
		return entries[:young]
	}
	return entries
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

// eraseRuns deletes all of some runs but their hashes in the log. The entry at erasedBy records that.
func eraseRuns(ctx context.Context, tx transaction, ids []string, erasedBy int64) error {
	if err := tx.lock(ctx, "retention"); err != nil {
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
	// Tables that are not named here follow by ON DELETE CASCADE.
	for _, doomed := range [][2]string{
		{"run_events", "run"}, {"run_recordings", "run"}, {"webhooks", "run"}, {"runs", "id"},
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
