package broker

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/soukhq/souk/internal/plumbing/sleep"
	"github.com/soukhq/souk/internal/reach/broker/inference"
	"github.com/soukhq/souk/internal/reach/policy"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// A tree keeps a run within the budget and the history that it has in common with the runs above and beneath it. Those may
// be on other hosts, so a gateway is told of each call before it is sent. A nil tree, of a run that stands alone, allows all.
type tree struct {
	session *Session

	// mu orders the messages, and is held while the run's history has a call in it that the gateway may yet refuse.
	mu       sync.Mutex
	standing wire.Standing
	// seen is the revision of what the judge knows of the others.
	seen int64
}

var errTreeStopped = errors.New("a run above this one has ended")

// tell sends the run's totals with a message, and takes in the others' history. It needs t.mu.
func (t *tree) tell(ctx context.Context, message wire.Share) (reply wire.ShareReply, err error) {
	s := t.session
	message.Run, message.Standing = s.run.ID, t.standing
	if message.History, err = json.Marshal(s.judge.History()); err != nil {
		return reply, err
	}
	if reply, err = s.run.Share(ctx, message); err != nil {
		return reply, err
	} else if reply.Stopped {
		return reply, errTreeStopped
	}
	var others policy.History
	if err := json.Unmarshal(reply.History, &others); err != nil {
		return reply, err
	}
	t.seen = reply.Revision
	s.judge.Learn(others)
	if reply.Stored {
		t.standing.Grant(message.Ask)
	}
	return reply, nil
}

func (t *tree) refusal(err error) *refusal {
	s := t.session
	switch {
	case err == nil:
		return nil
	case errors.Is(err, errTreeStopped), s.checkGate() != nil:
		return runStopped()
	}
	s.broker.logger.Warn("a tree's budget could not be checked", "run", s.run.ID, "error", err)
	return refuse(ReasonUnavailable, "What the run shares with its tree could not be checked, so the call was not sent.")
}

func (t *tree) ask(amount run.Budget) (wire.ShareReply, *refusal) {
	t.mu.Lock()
	defer t.mu.Unlock()
	reply, err := t.tell(t.session.ctx, wire.Share{Ask: amount})
	return reply, t.refusal(err)
}

// catchUp has the tree know all that the run has done, and the run all that the tree has.
func (t *tree) catchUp() (refused *refusal) {
	if t != nil {
		_, refused = t.ask(run.Budget{})
	}
	return refused
}

// judge gives a verdict that holds whatever the tree's other runs do at the same moment.
func (t *tree) judge(call *policy.Call, weigh func(*policy.Call) policy.Verdict) (policy.Verdict, *refusal) {
	if t == nil {
		return weigh(call), nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	judge := t.session.judge
	if !judge.HasRules(call) {
		return weigh(call), nil // The tree hears of it when it is counted.
	}
	for before := judge.History(); ; {
		verdict := weigh(call)
		reply, err := t.tell(t.session.ctx, wire.Share{Seen: new(t.seen)})
		if err == nil && reply.Stored {
			return verdict, nil
		}
		if judge.Recall(before); err != nil {
			return verdict, t.refusal(err)
		}
	}
}

// hold takes the most that fit makes of what is left, once no other call holds that. Fit returns nothing if what is left is too little.
func (t *tree) hold(ctx context.Context, wanted run.Budget, fit func(left run.Budget) run.Budget) (run.Budget, *refusal) {
	if t == nil {
		return wanted, nil
	}
	for pause := (sleep.Backoff{Next: 20 * time.Millisecond, Longest: 500 * time.Millisecond}); ; {
		reply, refused := t.ask(wanted)
		if refused != nil {
			return run.Budget{}, refused
		} else if reply.Stored {
			return wanted, nil
		}
		next := fit(reply.Left)
		if next == (run.Budget{}) {
			return next, refuse(ReasonBudgetExhausted, "The run and those above and beneath it have too little left of the limits.tool_calls or limits.model_tokens that they share.")
		}
		if next == wanted && pause.Wait(ctx) != nil {
			return run.Budget{}, refuse(ReasonBudgetExhausted, "Other calls hold all that the run's tree has left.")
		}
		wanted = next
	}
}

// holdCalls takes up to so many calls, and at least one.
func (t *tree) holdCalls(ctx context.Context, calls int64) (run.Budget, *refusal) {
	return t.hold(ctx, run.Budget{Calls: calls}, func(left run.Budget) run.Budget { return run.Budget{Calls: max(min(calls, left.Calls), 0)} })
}

// holdTokens holds the worst of the demand that it returns.
func (t *tree) holdTokens(ctx context.Context, wanted demand) (d demand, held run.Budget, refused *refusal) {
	d = wanted
	held, refused = t.hold(ctx, run.Budget{Tokens: d.worst().Total()}, func(left run.Budget) run.Budget {
		var fits bool
		if d, fits = wanted.shrink(func(most inference.Tokens) bool { return most.Total() <= left.Tokens }); !fits {
			return run.Budget{}
		}
		return run.Budget{Tokens: d.worst().Total()}
	})
	return d, held, refused
}

// settle follows a hold with what was used of it. The agent does not wait for the gateway to hear of that.
func (t *tree) settle(held, used run.Budget) {
	if t == nil || held.Tokens == 0 && used == held || !t.session.enter() {
		return
	}
	go func() {
		defer t.session.active.Done()
		t.mu.Lock()
		defer t.mu.Unlock()
		t.standing.Grant(run.Budget{}.Minus(held))
		t.standing.Used = t.standing.Used.Plus(used)
		_, _ = t.tell(t.session.ctx, wire.Share{}) // The next message, or the attempt's end, makes up for one that fails.
	}()
}
