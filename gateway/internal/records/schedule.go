package records

import (
	"context"
	"time"
)

// Webhook is an undelivered notice of a run's end or, if Wait is set, of that wait.
type Webhook struct {
	Run, Wait, Tenant string
	// Push is the N of the run's Push that it goes to, if any.
	Push     int64
	Attempts int
	dueAt    time.Time
}

// Due lists the webhooks to try now, longest due first, but for those of some tenants.
func (s Webhooks) Due(ctx context.Context, except []string, limit int) ([]Webhook, error) {
	var c conditions
	c.terms = []string{"due_at <= " + c.bind(at(now()))}
	for _, tenant := range except {
		c.add("tenant <>", tenant)
	}
	query := `SELECT run, wait, push, tenant, attempts, due_at FROM webhooks JOIN runs ON id = run` + c.where() + ` ORDER BY due_at LIMIT ` + c.bind(limit)
	return all(ctx, s.reader, func(w *Webhook) []any {
		return []any{&w.Run, &w.Wait, &w.Push, &w.Tenant, &w.Attempts, micros{&w.dueAt}}
	}, query, c.args...)
}

// Postpone sets a webhook's attempts and when it is next due. It returns
// ErrChanged if another gateway has done so since the webhook was read.
func (s Webhooks) Postpone(ctx context.Context, w *Webhook, by time.Duration) error {
	due := now().Add(by)
	err := change(ctx, s.writer, ErrChanged, `UPDATE webhooks SET attempts = $2, due_at = $3 WHERE run = $1 AND due_at = $4 AND wait = $5 AND push = $6`,
		w.Run, w.Attempts, at(due), at(w.dueAt), w.Wait, w.Push)
	if err == nil {
		w.dueAt = due
	}
	return err
}

// End forgets a webhook that was delivered or given up, and adds a note, if any, to its run.
func (s Webhooks) End(ctx context.Context, w *Webhook, note string) error {
	return s.write(ctx, func(tx transaction) error {
		if n, err := exec(ctx, tx, `DELETE FROM webhooks WHERE run = $1 AND wait = $2 AND push = $3`, w.Run, w.Wait, w.Push); err != nil || n == 0 || note == "" {
			return err
		}
		run, err := lockRun(ctx, tx, w.Run)
		if err != nil {
			return err
		}
		run.Outcome.Notes = append(run.Outcome.Notes, note)
		_, err = tx.ExecContext(ctx, `UPDATE runs SET outcome = $2 WHERE id = $1`, w.Run, document{run.Outcome})
		return err
	})
}

// TakeTurn reports true to one gateway in each interval, for work that one should do.
// The first turn of a name comes one interval after it is first asked for.
func (s *Store) TakeTurn(ctx context.Context, name string, interval time.Duration) (bool, error) {
	next := at(now().Add(interval))
	if _, err := s.writer.ExecContext(ctx, `INSERT INTO turns (name, due_at) VALUES ($1, $2) ON CONFLICT DO NOTHING`, name, next); err != nil {
		return false, err
	}
	n, err := exec(ctx, s.writer, `UPDATE turns SET due_at = $2 WHERE name = $1 AND due_at <= $3`, name, next, at(now()))
	return n > 0, err
}
