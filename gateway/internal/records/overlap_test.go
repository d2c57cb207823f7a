package records

import (
	"slices"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// Two transactions have each read the machine's objects before either deletes them.
func testAMachineDroppedTwice(t *testing.T, source string) {
	s, ctx := open(t, source), t.Context()
	objects := []machineObject{{name: "a", tenant: "acme", object: "x", size: 3}, {name: "b", tenant: "acme", object: "y", size: 4}}
	for _, holder := range []string{"run", "session"} {
		check(s.write(ctx, func(tx transaction) error { return addMachineObjects(ctx, tx, holder, objects) }))
	}
	for range 2 {
		check(s.write(ctx, func(tx transaction) error { return dropMachineObjects(ctx, tx, "run", objects) }))
	}
	equal(t, "bytes", must(storedBytes(ctx, s.reader, "acme")), 7)
	checkTallies(t, s)
}

func testContentAddedWhileItsRecordIsErased(t *testing.T, source string) {
	s, ctx := open(t, source), t.Context()
	id := running(t, s)
	must(s.Runs.Lose(ctx, -time.Hour))
	waiting, release := stallCommits(t, s)
	done := make(chan error, 2)
	go func() {
		_, _, err := s.Runs.AddEvents(ctx, "host", wire.EventBatch{Run: id, Events: []wire.Event{{Seq: 1, Log: &wire.Log{Stream: run.Stdout, Data: []byte("late")}}}})
		done <- err
	}()
	testenv.Eventually(t, "the event is about to commit", func() bool { return waiting() == 1 })
	go func() {
		done <- s.write(ctx, func(tx transaction) error {
			return (&Stretch{Runs: []string{id}, part: "records", to: 1}).eraseRecords(ctx, tx, 1)
		})
	}()
	testenv.Eventually(t, "the erasure waits for it", func() bool { return waiting() == 2 })
	release()
	check(<-done)
	check(<-done)
	equal(t, "runs", count(t, s, "runs"), 0)
	checkTallies(t, s)
}

func testSignalsOutOfOrder(t *testing.T, source string) {
	s, ctx, latest := open(t, source), t.Context(), now()
	ended := func(id string, ago time.Duration) *Record {
		return &Record{
			Run:   &Run{Identity: run.Identity{ID: id, Listing: "pub/a"}, EndedAt: latest.Add(-ago)},
			Calls: []run.Call{{Tool: "openai", Decision: run.Allow, RefusedFields: []string{"wide"}}},
		}
	}
	for batch := range slices.Chunk([]*Record{ended("latest", 0), ended("old", time.Hour), ended("older", 2*time.Hour)}, 2) {
		reaches, fields := reachCounts{}, fieldCounts{}
		for _, record := range batch {
			reaches.add(record, false)
			fields.add(record)
		}
		check(s.write(ctx, func(tx transaction) error { return storeReaches(ctx, tx, reaches.sorted()) }))
		check(s.write(ctx, func(tx transaction) error { return storeFields(ctx, tx, fields.sorted()) }))
	}
	equal(t, "when the tool was last tried", must(oneValue[int64](ctx, s.reader, `SELECT last_seen FROM reaches`)), latest.UnixMicro())
	field := must(s.Fields.List(ctx))[0]
	equal(t, "the last refusal", field.Run == "latest" && field.LastSeen.Equal(latest), true)
	equal(t, "runs refused", field.Runs, 3)
}

func testAMarkCoversAnAmendedRun(t *testing.T, source string) {
	s, ctx := open(t, source), t.Context()
	id := running(t, s)
	must(s.Runs.Lose(ctx, -time.Hour))
	mark := must(s.AuditLog.Backlog(ctx))
	send(t, s, id, wire.Event{Seq: 1, Finish: &wire.Finish{Ending: run.Ending{Status: run.Succeeded}}})
	equal(t, "the log is behind", must(s.AuditLog.Behind(ctx, mark)), true)
}
