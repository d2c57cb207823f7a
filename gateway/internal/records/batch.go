package records

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	batchSize = 64
	// batchPatience is how long a batch waits for the one ahead, which may be waiting for a lock.
	batchPatience = 25 * time.Millisecond
	batchTimeout  = 30 * time.Second
)

// A batcher gathers the jobs that arrive while an earlier one is in the database, and does them together.
// PostgreSQL spends most of a small statement on starting it, so a busy gateway's runs cost a fraction of an idle one's.
// A job that finds nothing ahead of it starts at once. The zero value is ready.
type batcher[Job comparable] struct {
	mu sync.Mutex
	// open takes more jobs. last is closed when the newest batch has ended.
	open *batch[Job]
	last chan struct{}
}

type batch[Job comparable] struct {
	jobs, done  []Job
	callers     []context.Context
	full, ended chan struct{}
	err         error
}

// ways says how to do a job in a batch, and how on its own.
type ways[Job any] struct {
	// fits, if set, says whether the job can be in one batch with these.
	fits func(others []Job) bool
	// together does the jobs that go well, and returns them. It leaves those whose run, tenant or listing is locked.
	together func(ctx context.Context, jobs []Job) (done []Job, err error)
	// alone does a job that has no company, or that together left.
	alone func() error
}

// oneOfEach fits a job in a batch that has no other for the same run.
func oneOfEach[Job any](job Job, runOf func(Job) string) func([]Job) bool {
	return func(others []Job) bool {
		return !slices.ContainsFunc(others, func(other Job) bool { return runOf(other) == runOf(job) })
	}
}

func (q *batcher[Job]) do(ctx context.Context, job Job, w ways[Job]) error {
	b, ahead, first := q.join(ctx, job, w.fits)
	switch {
	case b == nil:
		return w.alone()
	case !first:
		<-b.ended
	default:
		if q.awaitTurn(ctx, b, ahead); len(b.jobs) == 1 {
			defer close(b.ended)
			return w.alone()
		}
		b.run(ctx, w.together)
	}
	refusal, refused := errors.AsType[*pgconn.PgError](b.err)
	switch {
	case refused && refusal.SeverityUnlocalized == "ERROR": // It was rolled back, perhaps for one job's sake.
	case inDoubt(b.err):
		return b.err
	case b.err == nil && slices.Contains(b.done, job):
		return nil
	}
	return w.alone()
}

// join returns the job's batch, if it fits in one. The first job of a batch must see it through.
func (q *batcher[Job]) join(ctx context.Context, job Job, fits func([]Job) bool) (b *batch[Job], ahead chan struct{}, first bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if first = q.open == nil; first {
		q.open = &batch[Job]{full: make(chan struct{}), ended: make(chan struct{})}
		ahead, q.last = q.last, q.open.ended
	} else if fits != nil && !fits(q.open.jobs) {
		return nil, nil, false
	}
	b = q.open
	if b.jobs, b.callers = append(b.jobs, job), append(b.callers, ctx); len(b.jobs) == batchSize {
		q.open = nil
		close(b.full)
	}
	return b, ahead, first
}

// awaitTurn returns once the batch takes no more jobs.
func (q *batcher[Job]) awaitTurn(ctx context.Context, b *batch[Job], ahead chan struct{}) {
	if ahead != nil {
		select {
		case <-ahead:
		case <-b.full:
		case <-ctx.Done():
		case <-time.After(batchPatience):
		}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.open == b {
		q.open = nil
	}
}

func (b *batch[Job]) run(ctx context.Context, together func(context.Context, []Job) ([]Job, error)) {
	defer close(b.ended)
	// It goes on for as long as any of its callers waits.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), batchTimeout)
	defer cancel()
	go func() {
		for _, caller := range b.callers {
			select {
			case <-caller.Done():
			case <-b.ended:
				return
			}
		}
		cancel()
	}()
	b.done, b.err = together(ctx, b.jobs)
}

// inDoubt reports whether a transaction that failed may have been committed all the same.
func inDoubt(err error) bool {
	return Unreachable(err) || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}
