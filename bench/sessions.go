package bench

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/soukhq/souk/bench/internal/report"
	"github.com/soukhq/souk/cmd/souk/server"
	"github.com/soukhq/souk/internal/image/blob"
	souk "github.com/soukhq/souk/sdk/go"
)

// A conversation is a session of the trial's listing, which adds 1 KiB to its memory in each turn.
type conversation struct {
	*trial
	name  string
	turns int
}

func (t *trial) newConversation() *conversation {
	return &conversation{trial: t, name: "bench-" + strings.ToLower(rand.Text())}
}

// sessions sets a session's second turn, and a late one, beside a hot invoke. So that they can be
// taken by turns, each sample is the one turn of a new fork of a session that has had all the turns before.
func (t *trial) sessions(ctx context.Context) (err error) {
	young, old := t.newConversation(), t.newConversation()
	defer func() { err = errors.Join(err, young.delete(ctx), old.delete(ctx)) }()
	if _, err := young.turn(ctx); err != nil {
		return err
	}
	for old.turns < t.Turns-1 {
		if _, err := old.turn(ctx); err != nil {
			return err
		}
		if old.turns%50 == 0 {
			t.progressf("  turn %d of %d", old.turns, t.Turns)
		}
	}
	timings, err := t.byTurns(ctx, t.Samples, t.hot(1), subject{name: "second_turn", take: young.nextTurn}, subject{name: "late_turn", take: old.nextTurn})
	if err != nil {
		return err
	}
	t.ratio(report.Figure{Name: "turn_over_hot", Label: "A turn on a stored session against a hot invoke", AtMost: 2.5}, 50, timings[1], timings[0])
	t.ratio(report.Figure{
		Name: "late_turn_over_second", Label: fmt.Sprintf("Turn %d against turn 2", t.Turns), AtMost: 1.2, Needs: needs(t.Turns, fullTurns, "turns"),
	}, 50, timings[2], timings[1])
	if t.private == nil {
		return nil
	}
	if err := t.weighTurns(ctx, young, old); err != nil {
		return err
	}
	return t.atRest(ctx, "idle session", func(ctx context.Context) (func(context.Context) error, error) {
		c := t.newConversation()
		_, err := c.turn(ctx)
		return c.delete, err
	})
}

// turn fails unless the agent remembers every earlier one.
func (c *conversation) turn(ctx context.Context) (sample, error) {
	q, start := c.listing.ask(0), time.Now()
	run, err := c.client.Invoke(ctx, c.listing.name, q.input, &souk.InvokeOptions{Session: c.name})
	if err != nil {
		return sample{}, err
	}
	s, err := q.judge(run, start)
	if err != nil {
		return s, err
	}
	c.turns++
	var result struct{ Turns int }
	if json.Unmarshal(run.Result, &result) != nil || result.Turns != c.turns {
		return s, fmt.Errorf("%w: turn %d, run %s, gave %.200q", report.ErrWrongResult, c.turns, run.ID, run.Result)
	}
	return s, nil
}

// nextTurn leaves the session as it is.
func (c *conversation) nextTurn(ctx context.Context) (sample, error) {
	fork := c.newConversation()
	if _, err := c.client.ForkSession(ctx, c.unversioned(), c.name, fork.name); err != nil {
		return sample{}, err
	}
	fork.turns = c.turns
	s, err := fork.turn(ctx)
	return s, errors.Join(err, fork.delete(ctx))
}

func (c *conversation) delete(ctx context.Context) error {
	if c.turns == 0 || ctx.Err() != nil {
		return nil
	}
	return c.client.DeleteSession(ctx, c.unversioned(), c.name)
}

func (c *conversation) unversioned() string {
	name, _, _ := strings.Cut(c.listing.name, "@")
	return name
}

// weighTurns finds the most that any of a few more turns adds to the object store, by listing that.
func (t *trial) weighTurns(ctx context.Context, conversations ...*conversation) error {
	store, seen := blob.ReadFolder(filepath.Join(t.private.dir, server.StoreDir)), map[string]bool{}
	added := func() (bytes int64, _ error) {
		for object, err := range store.List(ctx, blob.Everything) {
			if err != nil {
				return 0, err
			}
			if !seen[object.Key] {
				seen[object.Key], bytes = true, bytes+object.Size
			}
		}
		return bytes, nil
	}
	if _, err := added(); err != nil {
		return err
	}
	var most, total int64
	turns := t.SlowSamples * len(conversations)
	for i := range turns {
		if _, err := conversations[i%len(conversations)].turn(ctx); err != nil {
			return err
		}
		bytes, err := added()
		if err != nil {
			return err
		}
		most, total = max(most, bytes), total+bytes
	}
	t.figure(report.Figure{
		Name: "stored_per_turn", Label: "Stored for a turn that adds 1 KiB to the agent's memory", Value: mebibytes(most), Unit: "MiB", AtMost: 2,
		Basis: fmt.Sprintf("the most of %d; the mean is %s MiB", turns, report.Number(mebibytes(total)/float64(turns))),
	})
	return nil
}
