package records

import (
	"context"
	"slices"
	"time"

	souk "github.com/soukhq/souk/sdk/go"
)

// queueForLog has the audit log take in a locked, finished run. again says that it had ended before this transaction.
// A row that is there already is updated, and so locked: no batch can take it, and read the run as it was.
// Its time moves back, since a mark from Backlog must go on covering it.
func queueForLog(ctx context.Context, tx transaction, id string, again bool) error {
	return tx.store(ctx, enqueueForLog, []any{id, at(now()), flag(again)})
}

var enqueueForLog = insertOf(`INSERT INTO log_queue (run, queued_at, again)`, 3, `ON CONFLICT (run) DO UPDATE SET queued_at = log_queue.queued_at - 1`)

// queuedRun is a row of the log's queue.
type queuedRun struct {
	id    string
	since int64
	again bool
}

func queuedFields(q *queuedRun) []any { return []any{&q.id, &q.since, &q.again} }

// backlog is the SQL for when each thing began to wait for the log.
const backlog = `(SELECT queued_at FROM log_queue UNION ALL SELECT happened_at FROM actions WHERE unlogged > 0 UNION ALL SELECT queued_at FROM log_signals) waiting`

// Backlog returns a mark that covers all that the log is yet to take in.
func (s AuditLog) Backlog(ctx context.Context) (mark int64, err error) {
	return oneValue[int64](ctx, s.reader, `SELECT COALESCE(MAX(queued_at), 0) FROM `+backlog)
}

// Behind reports whether the log is yet to take in something that a mark covers.
func (s AuditLog) Behind(ctx context.Context, mark int64) (bool, error) {
	return oneValue[bool](ctx, s.reader, `SELECT EXISTS (SELECT 1 FROM `+backlog+` WHERE queued_at <= $1)`, mark)
}

// Awaits reports whether the log lacks a finished run's record in its present form.
func (s AuditLog) Awaits(ctx context.Context, run string) (bool, error) {
	return LogView{q: s.reader}.Awaits(ctx, run)
}

// Awaits is that of AuditLog.
func (v LogView) Awaits(ctx context.Context, run string) (bool, error) {
	return oneValue[bool](ctx, v.q, `SELECT EXISTS (SELECT 1 FROM log_queue WHERE run = $1)`, run)
}

// Taken is some of what the log lacks, oldest first.
type Taken struct {
	Actions []souk.Action
	Records []Record
	// More means that there was no room for all.
	More bool

	queued []queuedRun
}

// Take chooses what a batch is to log. On PostgreSQL the view must be that of Append, and no other gateway is then given the same.
func (v LogView) Take(ctx context.Context) (t Taken, err error) {
	// A batch is small on SQLite, because an invoke waits while one is written.
	entries, events, claim := 50, 2000, ``
	if v.postgres {
		entries, events, claim = maxBatch, 20_000, ` FOR UPDATE SKIP LOCKED`
		// The queue is nearly empty whenever it is analyzed. A plan from then would compare every row of a backlog with every id of a batch.
		if _, err := v.q.ExecContext(ctx, `SELECT set_config($1, 'off', true)`, "enable_seqscan"); err != nil {
			return t, err
		}
	}
	t.Actions, err = all(ctx, v.q, actionFields, `SELECT `+actionColumns+` FROM actions WHERE unlogged > 0 ORDER BY id LIMIT $1`+claim, entries)
	if err != nil {
		return t, err
	}
	t.queued, err = all(ctx, v.q, queuedFields, `SELECT run, queued_at, again FROM log_queue ORDER BY run LIMIT $1`+claim, entries-len(t.Actions))
	if t.More = len(t.Actions)+len(t.queued) == entries; err != nil || len(t.queued) == 0 {
		return t, err
	}
	among, ids := oneOf(v.postgres, t.queuedIDs())
	runs, err := all(ctx, v.q, runFields, `SELECT `+runColumns+` FROM runs WHERE id`+among+` ORDER BY id`, ids)
	if err != nil {
		return t, err
	}
	if t.Records, err = firstRecords(ctx, v.q, v.postgres, runs, events); err == nil && len(t.Records) < len(runs) {
		t.queued, t.More = slices.DeleteFunc(t.queued, func(q queuedRun) bool { return q.id >= runs[len(t.Records)].ID }), true
	}
	t.Records = slices.DeleteFunc(t.Records, func(r Record) bool { return !r.Status.Done() })
	return t, err
}

func (t *Taken) queuedIDs() []string {
	return Each(t.queued, func(q queuedRun) string { return q.id })
}

// dequeue returns ErrChanged if something has been logged, or has changed, since it was taken.
func (t *Taken) dequeue(ctx context.Context, tx transaction) error {
	if len(t.Actions) > 0 {
		among, ids := oneOf(tx.postgres, Each(t.Actions, func(a souk.Action) string { return a.ID }))
		if n, err := exec(ctx, tx, `UPDATE actions SET unlogged = 0 WHERE unlogged > 0 AND id`+among, ids); err != nil {
			return err
		} else if n != int64(len(t.Actions)) {
			return ErrChanged
		}
	}
	if len(t.queued) == 0 {
		return nil
	}
	among, ids := oneOf(tx.postgres, t.queuedIDs())
	deleted, err := all(ctx, tx, queuedFields, `DELETE FROM log_queue WHERE run`+among+` RETURNING run, queued_at, again`, ids)
	if err != nil {
		return err
	}
	found := make(map[string]queuedRun, len(deleted))
	for _, q := range deleted {
		found[q.id] = q
	}
	if slices.ContainsFunc(t.queued, func(q queuedRun) bool { return found[q.id] != q }) {
		return ErrChanged
	}
	return t.queueSignals(ctx, tx, found)
}

// signalCounts are a row of log_signals. Every batch adds to the same busy rows of reaches, so batches would
// run one at a time if they did that themselves. These are few, and sorted so that no two deadlock.
type signalCounts struct {
	Reaches []*reachRow `json:"reaches,omitempty"`
	Fields  []fieldRow  `json:"fields,omitempty"`
}

const signalsAtOnce = 100

func (t *Taken) queueSignals(ctx context.Context, tx transaction, queued map[string]queuedRun) error {
	reaches, fields, since := reachCounts{}, fieldCounts{}, time.Now().UnixMicro()
	for i := range t.Records {
		record := &t.Records[i]
		q := queued[record.ID]
		since = min(since, q.since)
		if reaches.add(record, q.again); !q.again {
			fields.add(record)
		}
	}
	var rows []signalCounts
	for some := range slices.Chunk(reaches.sorted(), signalsAtOnce) {
		rows = append(rows, signalCounts{Reaches: some})
	}
	for some := range slices.Chunk(fields.sorted(), signalsAtOnce) {
		rows = append(rows, signalCounts{Fields: some})
	}
	return insertRows(ctx, tx, `INSERT INTO log_signals (id, queued_at, counts)`, "", rows, func(counts signalCounts) []any {
		return []any{NewID("signals"), since, document{counts}}
	})
}

// CountSignals adds some of what logged runs have tried to Signals and Fields. It returns ErrNotFound if none is left for this gateway.
func (s AuditLog) CountSignals(ctx context.Context) error {
	return s.write(ctx, func(tx transaction) error {
		claim := ``
		if tx.postgres {
			claim = ` FOR UPDATE SKIP LOCKED`
		}
		counts, err := one(ctx, tx, func(c *signalCounts) []any { return []any{document{c}} },
			`DELETE FROM log_signals WHERE id = (SELECT id FROM log_signals ORDER BY id LIMIT 1`+claim+`) RETURNING counts`)
		if err == nil {
			err = storeReaches(ctx, tx, counts.Reaches)
		}
		if err == nil {
			err = storeFields(ctx, tx, counts.Fields)
		}
		return err
	})
}
