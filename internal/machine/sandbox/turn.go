package sandbox

import (
	"context"
	"sync"
	"time"
)

// LongestTurn keeps a start that stalls, or never ends, from holding up the others.
const LongestTurn = 400 * time.Millisecond

// turns lets only so many forks start at once, and is nil for no limit. An emulated start is
// all computing, and a guest that waits for a core must serve its timers meanwhile, at a price.
type turns chan struct{}

// await returns once it is the caller's turn. end may be called any number of times.
func (t turns) await(ctx context.Context) (end func(), err error) {
	if t == nil {
		return func() {}, nil
	}
	select {
	case t <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	end = sync.OnceFunc(func() { <-t })
	time.AfterFunc(LongestTurn, end)
	return end, nil
}
