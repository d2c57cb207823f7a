package records

import (
	"context"

	"github.com/soukhq/souk/internal/run"
)

// A batch of a feed is bounded both ways, and holds at least one item if there is any.
const (
	feedItems = 1000
	feedBytes = 1 << 20
)

// logSizes selects the log entries of the run $1 after $2.
const logSizes = `SELECT seq, size FROM run_content WHERE run = $1 AND kind = '` + kindLog + `' AND seq > $2`

// Logs returns the next batch of a run's output, and whether more is stored after it.
func (s Transcripts) Logs(ctx context.Context, id string, after int64) (entries []run.LogEntry, more bool, err error) {
	last, more, err := s.batchEnd(ctx, logSizes+` ORDER BY seq LIMIT $3`, id, after)
	if err != nil || last == 0 {
		return nil, false, err
	}
	entries, err = s.Content.logsBetween(ctx, id, after, last)
	return entries, more, err
}

// batchEnd returns the last seq of a feed's next batch, or 0, given a query for the items' seqs and sizes.
func (s Transcripts) batchEnd(ctx context.Context, query, id string, after int64) (last int64, more bool, err error) {
	type sized struct{ seq, size int64 }
	sizes, err := all(ctx, s.reader, func(e *sized) []any { return []any{&e.seq, &e.size} }, query, id, after, feedItems+1)
	n, total := 0, int64(0)
	for ; n < min(len(sizes), feedItems) && total < feedBytes; n++ {
		last, total = sizes[n].seq, total+sizes[n].size
	}
	return last, n < len(sizes), err
}
