package records

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"math"
	"slices"

	"github.com/soukhq/souk/internal/reach/policy"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// share is the last wire.Share that was stored of a run. It is sealed under the root's recording key, and dropped when the root ends.
type share struct {
	Epoch int64 `json:"epoch,omitempty"`
	Seq   int64 `json:"seq"`
	wire.Standing
	// Revision counts the changes to History.
	History  json.RawMessage `json:"history,omitempty"`
	Revision int64           `json:"revision,omitempty"`
}

// standing is what a run has used and holds. Once it has left its host, what that reported counts, or else the worst.
func (s share) standing(r *Run) (used, held run.Budget) {
	switch held = (run.Budget{Tokens: s.HeldTokens}); {
	case r.Status == run.Running && r.Epoch == s.Epoch:
		return s.Used, held
	case r.Incomplete():
		return s.Used.Plus(held), run.Budget{}
	}
	return run.Budget{Calls: r.Outcome.Usage.ToolCalls, Tokens: r.Outcome.Usage.ModelTokens}, run.Budget{}
}

// Share stores a run's totals and, if every run from it up to the root has room for what it asks, holds that too.
// It takes turns with the tree's other runs, on any gateway.
func (s Trees) Share(ctx context.Context, host string, m wire.Share) (reply wire.ShareReply, err error) {
	asker, err := liveRun(findRun(ctx, s.reader, m.Run))(host, m.Epoch)
	if err != nil {
		return reply, err
	} else if !asker.InTree() {
		return reply, ErrNotYours
	}
	root := asker.TreeID()
	err = s.writeLocked(ctx, "tree "+root, func(tx transaction) error {
		tree, err := treeRuns(ctx, tx, root)
		if err != nil {
			return err
		}
		key, shares, err := s.shares(ctx, tx, root)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(tree, func(r Run) bool {
			return r.ID == m.Run && !r.Live(host, m.Epoch) || asker.under(r.ID) && r.stopping()
		}) {
			return ErrNotYours
		}
		before := shares[m.Run]
		next := share{m.Epoch, m.Seq, m.Standing, m.History, before.Revision + flag(!bytes.Equal(before.History, m.History))}
		shares[m.Run] = next
		left, free := room(asker, tree, shares)
		if reply, err = ofOthers(m.Run, shares); err != nil {
			return err
		}
		overtaken := before.Epoch == m.Epoch && m.Seq < before.Seq
		reply.Left, reply.Stored = left, !overtaken && free.Covers(m.Ask) && (m.Seen == nil || *m.Seen == reply.Revision)
		if !reply.Stored {
			return nil
		}
		next.Grant(m.Ask)
		return saveShare(ctx, tx, asker, key, next)
	})
	return reply, err
}

// room returns the least that the run, or any above it, has left of its limits; and of that, what no call holds.
func room(asker *Run, tree []Run, shares map[string]share) (left, free run.Budget) {
	left = run.Budget{Calls: math.MaxInt64, Tokens: math.MaxInt64}
	free = left
	for _, above := range tree {
		if !asker.under(above.ID) {
			continue
		}
		unused, held := above.Terms.Tree.Budget, run.Budget{}
		for _, r := range tree {
			if r.under(above.ID) {
				used, holds := shares[r.ID].standing(&r)
				unused, held = unused.Minus(used), held.Plus(holds)
			}
		}
		left, free = left.Least(unused), free.Least(unused.Minus(held))
	}
	return left, free
}

func ofOthers(id string, shares map[string]share) (reply wire.ShareReply, err error) {
	var sum policy.History
	for other, s := range shares {
		if other == id || s.History == nil {
			continue
		}
		var history policy.History
		if err := json.Unmarshal(s.History, &history); err != nil {
			return reply, err
		}
		sum, reply.Revision = sum.Plus(history), reply.Revision+s.Revision
	}
	reply.History, err = json.Marshal(sum)
	return reply, err
}

// shares returns a tree's, by run, with their key.
func (s Trees) shares(ctx context.Context, tx transaction, root string) (key wire.RecordingKey, shares map[string]share, err error) {
	sealed, err := findSealed(ctx, tx, RecordingKeyName(root))
	if errors.Is(err, ErrNotFound) {
		return nil, nil, ErrNotYours // The root has ended.
	} else if err != nil {
		return nil, nil, err
	}
	if key, err = s.Content.open(sealed.SealedName, sealed.Data); err != nil {
		return nil, nil, err
	}
	type row struct {
		run    string
		sealed []byte
	}
	rows, err := all(ctx, tx, func(r *row) []any { return []any{&r.run, &r.sealed} }, `SELECT run, share FROM tree_runs WHERE root = $1 AND share IS NOT NULL`, root)
	shares = map[string]share{}
	for _, r := range rows {
		var opened share
		plain, err := key.Open(r.sealed)
		if err == nil {
			err = json.Unmarshal(plain, &opened)
		}
		if err != nil {
			return nil, nil, err
		}
		shares[r.run] = opened
	}
	return key, shares, err
}

func saveShare(ctx context.Context, tx transaction, r *Run, key wire.RecordingKey, s share) error {
	plain, err := json.Marshal(s)
	if err != nil {
		return err
	}
	sealed, err := key.Seal(plain)
	if err == nil { // Only a root can lack its row.
		_, err = tx.ExecContext(ctx, `INSERT INTO tree_runs (run, root, parent, share) VALUES ($1, $2, '', $3) ON CONFLICT (run) DO UPDATE SET share = $3`,
			r.ID, r.TreeID(), []byte(sealed))
	}
	return err
}

// dropShares follows the end of a locked run. A turn leaves its tree's history to its session, however it has ended.
func dropShares(ctx context.Context, tx transaction, r *Run) error {
	if !r.InTree() || r.Parent() != "" {
		return nil
	}
	if err := tx.lock(ctx, "tree "+r.ID); err != nil {
		return err
	}
	if r.Terms.Turn != nil {
		// It may never have started, its session may be gone, or the records may be in the middle of a restore.
		if err := (Trees{tx.records}).leaveHistory(ctx, tx, r); err != nil && !errors.Is(err, ErrNotYours) && !errors.Is(err, ErrNotFound) && !errors.Is(err, errLocked) {
			return err
		}
	}
	_, err := tx.ExecContext(ctx, `UPDATE tree_runs SET share = NULL WHERE root = $1`, r.ID)
	return err
}

func (s Trees) leaveHistory(ctx context.Context, tx transaction, turn *Run) error {
	_, shares, err := s.shares(ctx, tx, turn.ID)
	if err != nil || shares[turn.ID].History == nil { // The turn's own share has the earlier turns in it.
		return err
	}
	whole, err := ofOthers("", shares)
	if err != nil {
		return err
	}
	key, err := Sessions(s).key(ctx, tx, turn.sessionID())
	if err != nil {
		return err
	}
	var end wire.TurnEnd
	if end.History, err = wire.RecordingKey(key).Seal(whole.History); err != nil {
		return err
	}
	return keepHistory(ctx, tx, turn, &end)
}
