package records

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// Each of a run's pushes is a sealed piece, numbered from 1.
const kindPush = "push"

// maxPushes counts those that were replaced or deleted too, or a run that has ended could be sent for ever.
const maxPushes = 10

// ErrTooManyPushes refuses one more.
var ErrTooManyPushes = fmt.Errorf("it has been given %d", maxPushes)

// Push is an address at which an A2A client is told that a run waits for a person, or has ended.
type Push struct {
	ID          string `json:"id"`
	URL         string `json:"url"`
	Token       string `json:"token,omitempty"`
	Scheme      string `json:"scheme,omitempty"`
	Credentials string `json:"credentials,omitempty"`
	N           int64  `json:"-"`
}

// Pushes lists a run's, oldest first.
func (s Webhooks) Pushes(ctx context.Context, id string) ([]Push, error) {
	return s.pushes(ctx, s.reader, id)
}

func (s Webhooks) pushes(ctx context.Context, q querier, id string) ([]Push, error) {
	pieces, err := s.Content.load(ctx, q, `c.run = $1 AND c.kind = $2`, id, kindPush)
	pushes := make([]Push, len(pieces))
	for i := 0; i < len(pieces) && err == nil; i++ {
		pushes[i].N = pieces[i].seq
		err = s.Content.decode(ctx, pieces[i], &pushes[i])
	}
	return pushes, err
}

// SetPush gives a run a push, in place of any with its id. If the run already waits or has ended, that is told too.
func (s Webhooks) SetPush(ctx context.Context, id string, push Push) (err error) {
	given := draft{Contents: s.Content}
	defer func() { s.Content.Release(ctx, given.objects, err) }()
	if given.addJSON(ctx, piece{kind: kindPush}, push); given.err != nil {
		return given.err
	}
	return s.write(ctx, func(tx transaction) error {
		r, earlier, err := s.lockPush(ctx, tx, id, push.ID)
		if push.N = earlier.N; err != nil || push == earlier {
			return err
		}
		key, err := s.Content.key(ctx, tx, id)
		switch {
		case errors.Is(err, ErrNotFound):
			return ErrErased
		case err != nil:
			return err
		case r.Outcome.Pushes >= maxPushes:
			return ErrTooManyPushes
		}
		r.Outcome.Pushes++
		given.pieces[0].seq = r.Outcome.Pushes
		if err := dropPush(ctx, tx, id, earlier); err != nil {
			return err
		}
		if err := insertPieces(ctx, tx, id, key, given.pieces); err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, `UPDATE runs SET outcome = $2 WHERE id = $1`, id, document{r.Outcome}); err != nil {
			return err
		}
		if r.Status.Done() {
			return queuePushes(ctx, tx, r, "", r.Outcome.Pushes)
		}
		waits, err := waitsForPeople(ctx, tx, r)
		if err != nil || len(waits) == 0 {
			return err
		}
		return queuePushes(ctx, tx, r, waits[0].ID, r.Outcome.Pushes)
	})
}

// DeletePush forgets a push, if the run has it, with all that is undelivered.
func (s Webhooks) DeletePush(ctx context.Context, id, pushID string) error {
	return s.write(ctx, func(tx transaction) error {
		_, push, err := s.lockPush(ctx, tx, id, pushID)
		if err != nil {
			return err
		}
		return dropPush(ctx, tx, id, push)
	})
}

// lockPush returns the zero Push if the run has none of that id.
func (s Webhooks) lockPush(ctx context.Context, tx transaction, id, pushID string) (*Run, Push, error) {
	r, err := lockRun(ctx, tx, id)
	if err != nil {
		return nil, Push{}, err
	}
	pushes, err := s.pushes(ctx, tx, id)
	if i := slices.IndexFunc(pushes, func(p Push) bool { return p.ID == pushID }); i >= 0 {
		return r, pushes[i], err
	}
	return r, Push{}, err
}

// dropPush has no object to discard: a push is too small for one.
func dropPush(ctx context.Context, tx transaction, id string, push Push) error {
	if push.N == 0 {
		return nil
	}
	if _, err := tx.ExecContext(ctx, `DELETE FROM webhooks WHERE run = $1 AND push = $2`, id, push.N); err != nil {
		return err
	}
	size, err := oneValue[int64](ctx, tx, `DELETE FROM run_content WHERE run = $1 AND kind = $2 AND seq = $3 RETURNING size`, id, kindPush, push.N)
	if err != nil {
		return err
	}
	return countStored(ctx, tx, id, -size)
}

// queuePushes has a locked run's pushes, from the Nth on, told of a wait or else of its end.
func queuePushes(ctx context.Context, tx transaction, r *Run, wait string, from int64) error {
	if r.Outcome.Pushes == 0 {
		return nil
	}
	_, err := tx.ExecContext(ctx, `INSERT INTO webhooks (run, wait, push, due_at) SELECT run, CAST($2 AS TEXT), seq, CAST($3 AS BIGINT) FROM run_content
		WHERE run = $1 AND kind = $4 AND seq >= $5 AND NOT `+isDisabled("$6"), r.ID, wait, at(now()), kindPush, from, r.Tenant)
	return err
}
