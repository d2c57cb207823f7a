package records

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/soukhq/souk/internal/run"
	souk "github.com/soukhq/souk/sdk/go"
)

// Why a run's content cannot be erased.
var (
	ErrUnfinished  = errors.New("it has not ended")
	ErrOwnEvidence = errors.New("it is a suspicious run of your own listing")
	ErrInspected   = errors.New("it is a suspicious run that an operator has examined")
)

// dropPieces deletes locked runs' pieces of some kinds, or of all. Their objects are then for Sweep.
func dropPieces(ctx context.Context, tx transaction, runs []*Run, kinds ...string) error {
	statement := `DELETE FROM run_content` + usingRows + `WHERE run = $1`
	if len(kinds) > 0 {
		statement += ` AND kind IN ('` + strings.Join(kinds, "', '") + `')`
	}
	dropped, err := allForRows(ctx, tx, tx.postgres, func(p *piece) []any { return []any{&p.run, &p.kind, &p.Size, &p.Object} },
		statement+` RETURNING run, kind, size, object`, idsOf(runs))
	if err != nil {
		return err
	}
	tenants := make(map[string]string, len(runs))
	for _, r := range runs {
		tenants[r.ID] = r.Tenant
	}
	var tagged [][]any
	var objects []string
	for _, p := range dropped {
		if tx.tallies.countBytes(tenants[p.run], -p.Size); p.kind == kindMetadata {
			tagged = append(tagged, []any{p.run})
		}
		if p.Object != "" {
			objects = append(objects, p.Object)
		}
	}
	if err := tx.store(ctx, `DELETE FROM run_tags`+usingRows+`WHERE run = $1`, tagged...); err != nil {
		return err
	}
	return discard(ctx, tx, objects)
}

// idsOf makes a row of arguments of each run's id.
func idsOf(runs []*Run) [][]any { return Each(runs, func(r *Run) []any { return []any{r.ID} }) }

// dropContent deletes all of locked runs' pieces, and their keys.
func dropContent(ctx context.Context, tx transaction, runs ...*Run) error {
	if err := dropKeys(ctx, tx, kindRunKey, idsOf(runs)...); err != nil {
		return err
	}
	return dropPieces(ctx, tx, runs)
}

func dropKeys(ctx context.Context, tx transaction, kind string, ids ...[]any) error {
	return tx.store(ctx, `DELETE FROM sealed`+usingRows+`WHERE kind = '`+kind+`' AND owner = '' AND name = $1`, ids...)
}

// Erase destroys all of a finished run but its record: its content, its recording and the key of its machine. Unless the caller
// is an operator, it refuses while there is evidence that tells against the caller, or that an operator has examined.
func (c Contents) Erase(ctx context.Context, by Actor, operator bool, id string) (r *Run, err error) {
	defer c.noteErasure()
	err = c.write(ctx, func(tx transaction) error {
		if r, err = lockRun(ctx, tx, id); err != nil {
			return err
		}
		if !r.Status.Done() {
			return ErrUnfinished
		}
		if _, err := findSealed(ctx, tx, runKeyName(id)); errors.Is(err, ErrNotFound) {
			return nil // it was erased before
		} else if err != nil {
			return err
		}
		if err := forgetTurn(ctx, tx, r, operator && by.Account != r.Tenant); err != nil {
			return err
		}
		detail := map[string]string{"tenant": r.Tenant}
		_, err := editEvidence(ctx, tx, id, func(tx transaction, e *Evidence) error {
			e.State, e.Reason, detail["evidence"] = souk.EvidenceErased, "erased with its run's content by "+by.Account, "erased"
			if operator {
				return nil
			}
			return checkUnneeded(ctx, tx, by, r)
		})
		if err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
		if err := dropContent(ctx, tx, r); err != nil {
			return err
		}
		r.Outcome.Erased = []run.Part{run.PartInput, run.PartResult, run.PartLogs}
		r.Outcome.Notes = append(r.Outcome.Notes, fmt.Sprintf("The account %s has erased this run's input, files, result and logs.", by.Account))
		if _, err := tx.ExecContext(ctx, `UPDATE runs SET outcome = $2, request_hash = NULL WHERE id = $1`, id, document{r.Outcome}); err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, `DELETE FROM webhooks WHERE run = $1`, id); err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, `DELETE FROM mcp_calls WHERE tenant = $2 AND idempotency_key = (SELECT idempotency_key FROM runs WHERE id = $1)`, id, r.Tenant); err != nil {
			return err
		}
		return tx.act(ctx, by, "run.erase", id, detail)
	})
	return r, err
}

func checkUnneeded(ctx context.Context, tx transaction, by Actor, r *Run) error {
	if r.Publisher == by.Account {
		return ErrOwnEvidence
	}
	inspected, err := oneValue[bool](ctx, tx, `SELECT EXISTS (SELECT 1 FROM inspections WHERE run = $1)`, r.ID)
	if err == nil && inspected {
		return ErrInspected
	}
	return err
}

func (s *database) noteErasure() {
	if !s.postgres {
		s.erased.Store(true)
	}
}

// Sweep finishes what erasures began: it deletes their objects, and the old pages that hold their keys. Every gateway may do it at once.
func (c Contents) Sweep(ctx context.Context) error {
	return errors.Join(c.wipeErased(ctx), c.DeleteDiscarded(ctx))
}

// wipeErased holds up every writer, so it is not for a request that a stranger can repeat.
func (s *database) wipeErased(ctx context.Context) error {
	if !s.erased.Swap(false) {
		return nil
	}
	emptied, err := s.emptyWAL(ctx, 100*time.Millisecond)
	if !emptied {
		s.noteErasure()
	}
	return err
}

// emptyWAL reports false if a reader outlasts its patience. No write is made while it waits.
func (s *database) emptyWAL(ctx context.Context, patience time.Duration) (emptied bool, err error) {
	conn, err := s.writer.Conn(ctx)
	if err != nil {
		return false, err
	}
	defer conn.Close()
	ctx = context.WithoutCancel(ctx) // the connection must get its own patience back
	var usual, busy, frames, copied int64
	if err := conn.QueryRowContext(ctx, `PRAGMA busy_timeout`).Scan(&usual); err != nil {
		return false, err
	}
	if _, err = conn.ExecContext(ctx, fmt.Sprint(`PRAGMA busy_timeout = `, patience.Milliseconds())); err == nil {
		err = conn.QueryRowContext(ctx, `PRAGMA wal_checkpoint(TRUNCATE)`).Scan(&busy, &frames, &copied)
	}
	_, restoreErr := conn.ExecContext(ctx, fmt.Sprint(`PRAGMA busy_timeout = `, usual))
	return err == nil && busy == 0, errors.Join(err, restoreErr)
}
