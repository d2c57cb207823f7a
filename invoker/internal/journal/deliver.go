package journal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/soukhq/souk/internal/plumbing/sleep"
	"github.com/soukhq/souk/internal/wire"
)

const (
	// linger lets a short run reach the database in a single commit.
	linger     = 200 * time.Millisecond
	batchBytes = 1 << 20
	batchCount = 500
	firstRetry = 50 * time.Millisecond
	lastRetry  = 2 * time.Second
)

// ErrRejected means that the gateways will never take this run's events.
var ErrRejected = errors.New("the gateway rejected the run's events")

// SendFunc offers a batch to any gateway. After an error it is offered again.
type SendFunc func(context.Context, wire.EventBatch) (wire.EventsAck, error)

// Deliver sends events in order, as they come. It returns nil once the last is
// acknowledged, ErrRejected, or the context's error.
func (j *Journal) Deliver(ctx context.Context, send SendFunc) error {
	for {
		if err := j.awaitEvents(ctx); err != nil {
			return err
		}
		// What comes during a send lingers in its turn, or a steady stream would cost a commit for every few events.
		for more := true; more; {
			var events []wire.Event
			if events, more = j.nextBatch(); len(events) == 0 {
				break
			}
			if err := j.sendUntilStored(ctx, send, events); err != nil {
				return err
			}
			if isLast(events[len(events)-1]) {
				return nil
			}
			j.acknowledge(len(events))
		}
	}
}

func (j *Journal) awaitEvents(ctx context.Context) error {
	select {
	case <-j.added:
	case <-j.finished:
	case <-ctx.Done():
	}
	select {
	case <-time.After(linger):
	case <-j.urgent:
	case <-j.finished:
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (j *Journal) nextBatch() (events []wire.Event, more bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.flushLog()
	size := 0
	for _, e := range j.pending {
		size += e.bytes
		if len(events) == batchCount || len(events) > 0 && size > batchBytes {
			break
		}
		events = append(events, e.event)
	}
	return events, len(events) < len(j.pending)
}

func (j *Journal) acknowledge(count int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, e := range j.pending[:count] {
		if e.event.Stream != nil {
			j.stream.unstored -= e.event.Stream.Weight()
		}
	}
	j.pending = slices.Delete(j.pending, 0, count)
}

func (j *Journal) sendUntilStored(ctx context.Context, send SendFunc, events []wire.Event) error {
	for pause := (sleep.Backoff{Next: firstRetry, Longest: lastRetry}); ; {
		ack, err := send(ctx, wire.EventBatch{Run: j.run, Events: events})
		switch {
		case err == nil && ack.Rejected != "":
			return fmt.Errorf("%w: %s", ErrRejected, ack.Rejected)
		case err == nil:
			return nil
		}
		if err := pause.Wait(ctx); err != nil {
			return err
		}
	}
}
