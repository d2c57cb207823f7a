package auditlog_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

var errCrash = errors.New("the gateway dies")

// stall has another gateway stop in the middle of a batch, with all that is queued in hand, until the returned function kills it.
func (b *books) stall() (crash func()) {
	taken, killed, dead := make(chan struct{}), make(chan struct{}), make(chan struct{})
	other := b.anotherGateway()
	go func() {
		defer close(dead)
		_, _ = other.store.AuditLog.Append(b.Context(), func(v records.LogView) (*records.LogBatch, error) {
			batch := &records.LogBatch{Taken: must(v.Take(b.Context())), Entries: []records.LogEntry{{Digest: []byte{0}}}}
			close(taken)
			<-killed
			return batch, nil
		}, func(records.LogView, string) (records.TreeGrowth, error) { return records.TreeGrowth{}, errCrash })
	}()
	<-taken
	return func() { close(killed); <-dead }
}

func (b *books) runsThatCalled() int64 {
	return must(b.store.Signals.List(b.Context(), time.Unix(1, 0)))[0].Reaches[0].Runs
}

func testACrash(b *books) {
	first := b.finish(b.start())
	b.act()
	crash := b.stall()
	second := b.finish(b.start())
	if !records.IsPostgres(b.source) {
		crash()
	} else {
		// Other gateways go on beside it, and wait only for what it has.
		if index := b.receipt(second).Index; index != 0 {
			b.Errorf("the second run is entry %d", index)
		}
		soon, cancel := context.WithTimeout(b.Context(), 50*time.Millisecond)
		defer cancel()
		if err := b.log.Sequence(soon); err == nil {
			b.Error("the log passes for up to date while another gateway has a run")
		}
		crash()
	}
	must(b.receipt(first).Verify(b.key))
	b.wantSound(3, 0)
	if runs := b.runsThatCalled(); runs != 2 {
		b.Errorf("the signals count %d runs", runs)
	}
}

// A lost host's last event comes after a batch has read its run.
func testLateEventsDuringABatch(b *books) {
	ctx, id, reported := b.Context(), b.start(), make(chan struct{})
	must(b.store.Runs.Lose(ctx, -time.Hour))
	_, err := b.store.AuditLog.Append(ctx, func(v records.LogView) (*records.LogBatch, error) {
		batch := &records.LogBatch{Taken: must(v.Take(ctx))}
		go func() { defer close(reported); b.finish(id) }()
		if records.IsPostgres(b.source) {
			testenv.Eventually(b, "the event waits for the batch", func() bool { return b.count(`pg_locks WHERE NOT granted`) > 0 })
		} else {
			<-reported
		}
		return batch, nil
	}, nil)
	if <-reported; err != nil && !errors.Is(err, records.ErrChanged) {
		b.Fatal(err)
	}
	if must(b.receipt(id).Verify(b.key)).Incomplete {
		b.Error("the log lacks the last event")
	}
}

// More events than a batch reads at once must not cut a record short, wherever the limit falls.
func TestRunsWithManyCallsAreLoggedWhole(t *testing.T) {
	b, calls := onSQLite(t), map[string]int{}
	for _, n := range []int{1200, 1200, 2100, 0} {
		id, events := b.start(), make([]wire.Event, n+1)
		for i := range events {
			events[i] = wire.Event{Seq: int64(i + 3), Call: &wire.ToolCall{Call: run.Call{Tool: oddName, Decision: run.Allow}}}
		}
		events[n].Call, events[n].Finish = nil, &wire.Finish{Ending: run.Ending{Status: run.Succeeded}}
		b.send(id, events...)
		calls[id] = n + 1
	}
	must(0, b.log.Advance(t.Context()))
	for id, want := range calls {
		if got := len(must(b.receipt(id).Verify(b.key)).ToolCalls); got != want {
			t.Errorf("got %d calls, want %d", got, want)
		}
	}
	if size := must(b.log.Head(t.Context(), 0)).Size; size != 4 {
		t.Errorf("got %d entries", size)
	}
}

// seedActions adds many at once, with ids that begin with a prefix.
func (b *books) seedActions(prefix string, n int) {
	b.tamper(fmt.Sprintf(`WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < %d)
		INSERT INTO actions SELECT 'action_%s' || i, 1, 'root', '', 'test.act', '', detail, 1 FROM n, (SELECT detail FROM actions LIMIT 1) a`, n, prefix))
}

func testALongLog(b *books) {
	b.act()
	b.seedActions("a", 1100)
	id, ctx := b.finish(b.start()), b.Context()
	advanced := make(chan error)
	for range 3 {
		g := b.anotherGateway()
		go func() { advanced <- g.log.Advance(ctx) }()
	}
	must(0, errors.Join(<-advanced, <-advanced, <-advanced))
	must(b.receipt(id).Verify(b.key))
	must(0, b.log.Erase(ctx, time.Now()))
	b.wantSound(1103, 1)

	b.tamper(`DELETE FROM log_entries WHERE id = ` + entryAt(1024) + `; UPDATE log_tiles SET hashes = (SELECT hashes FROM log_tiles WHERE id = 0) WHERE id = 8`)
	b.wantFindings(souk.Finding{Kind: souk.FindingRemoved, Detail: "1024 to 1024"}, souk.Finding{Kind: souk.FindingBrokenLog, Detail: "256 to 511"})
}

// entryAt is the SQL for the id of an entry.
func entryAt(index int) string {
	return fmt.Sprintf(`(SELECT first_id + %[1]d - first_idx FROM log_batches WHERE first_idx <= %[1]d ORDER BY first_idx DESC LIMIT 1)`, index)
}
