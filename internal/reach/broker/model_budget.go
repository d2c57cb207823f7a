package broker

import (
	"context"
	"sort"
	"sync"

	"github.com/soukhq/souk/internal/reach/broker/inference"
)

// A demand is what a call may come to, for any cap on its replies.
type demand struct {
	request *inference.Request
	// input bounds the input, and summary what a compaction writes.
	input, summary int64
	// reply is the cap that is wanted.
	reply int64
}

func (d demand) worst() inference.Tokens { return d.request.Worst(d.input, d.reply, d.summary) }

// shrink lowers the cap as little as it takes to fit, and reports whether the call is then still worth making.
func (d demand) shrink(fits func(inference.Tokens) bool) (demand, bool) {
	least := min(d.reply, d.request.LeastOutput())
	tooMany := sort.Search(int(d.reply-least)+1, func(more int) bool { return !fits(d.request.Worst(d.input, least+int64(more), d.summary)) })
	d.reply = least + int64(tooMany) - 1
	return d, tooMany > 0
}

// tokenBudget keeps a run within limits.model_tokens, though a call's cost is known only afterwards.
//
// Each call holds the most that it could cost until it is settled. One that does not fit waits for the
// others, and then goes alone, with its reply capped at what is left.
type tokenBudget struct {
	mu   sync.Mutex
	left int64
	held int64
	// settled is closed when a hold ends. It is nil while nobody waits.
	settled chan struct{}
}

// reserve holds the worst of the demand that it returns.
func (b *tokenBudget) reserve(ctx context.Context, d demand) (demand, *refusal) {
	for {
		granted, wait, refused := b.tryReserve(d)
		if wait == nil {
			return granted, refused
		}
		select {
		case <-wait: // The end of the session ends every hold, and so comes this way.
		case <-ctx.Done():
			return d, refuse(ReasonBudgetExhausted, "The run's other model calls hold all of its tokens.")
		}
	}
}

func (b *tokenBudget) tryReserve(d demand) (demand, <-chan struct{}, *refusal) {
	b.mu.Lock()
	defer b.mu.Unlock()
	granted, fits := d.shrink(func(t inference.Tokens) bool { return t.Total() <= b.left })
	switch {
	case !fits:
		return d, nil, refuse(ReasonBudgetExhausted,
			"The run has %d model tokens left (limits.model_tokens), too few for this request, whose input may take %d.", max(b.left, 0), d.input)
	case b.held > 0 && granted.worst().Total() > b.left-b.held:
		if b.settled == nil {
			b.settled = make(chan struct{})
		}
		return d, b.settled, nil
	}
	b.held += granted.worst().Total()
	return granted, nil, nil
}

// settle ends a hold with what the call cost.
func (b *tokenBudget) settle(held, cost int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.held -= held
	b.left -= cost
	if b.settled != nil {
		close(b.settled)
		b.settled = nil
	}
}

func (b *tokenBudget) spent() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.left <= 0
}
