package agent

import (
	"context"
	"sync"
	"time"
)

// clock is a context that ends when the run's time is up. It counts on the monotonic
// clock, which stands still while the run is suspended, and stops while a question is open.
type clock struct {
	done chan struct{}

	mu    sync.Mutex
	timer *time.Timer
	due   time.Time
	// asking counts the open questions, of which the first was asked at pausedAt.
	asking   int
	pausedAt time.Time
	err      error
}

type clockKey struct{}

func startClock(deadline time.Time) (ctx context.Context, cancel func()) {
	left := time.Until(deadline)
	c := &clock{done: make(chan struct{}), due: time.Now().Add(left)}
	c.timer = time.AfterFunc(left, func() { c.end(context.DeadlineExceeded) })
	return c, func() { c.timer.Stop(); c.end(context.Canceled) }
}

func (c *clock) end(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		c.err = err
		close(c.done)
	}
}

func (c *clock) pause() (resume func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.asking++; c.asking == 1 {
		c.timer.Stop()
		c.pausedAt = time.Now()
	}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.asking--; c.asking == 0 {
			c.due = c.due.Add(time.Since(c.pausedAt))
			c.timer.Reset(time.Until(c.due))
		}
	}
}

// Deadline moves as the run waits.
func (c *clock) Deadline() (time.Time, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.asking > 0 {
		return time.Now().Add(c.due.Sub(c.pausedAt)), true
	}
	return time.Now().Add(time.Until(c.due)), true
}

func (c *clock) Done() <-chan struct{} { return c.done }

func (c *clock) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

func (c *clock) Value(key any) any {
	if key == (clockKey{}) {
		return c
	}
	return nil
}
