package records

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/dev/testenv/postgres"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	"github.com/soukhq/souk/manifests"
	souk "github.com/soukhq/souk/sdk/go"
)

const hostile = "a\x00b\xff'; --"

var roomy = Concurrency{PerTenant: 1000, PerListing: 1000}

func TestConformance(t *testing.T) {
	testenv.ClearOfMidnight()
	suite := map[string]func(*testing.T, string){
		"migrations": testMigrations, "lanes": testMigratingToLanes, "limits": testLimits, "claims": testClaims, "events": testEvents, "recordings": testRecordings,
		"losing": testLosing, "withdrawing": testWithdrawing, "publishing": testPublishing, "build log": testBuildLog,
		"version order": testVersionOrder, "sealed": testSealed, "schedules": testSchedules, "sweeping": testAnObjectLetGoDuringASweep,
		"fields": testFields, "reviews": testReviews, "installs": testInstalls, "keys": testKeys, "grants": testDroppingAGrantThatIsBeingRenewed,
		"dropped twice": testAMachineDroppedTwice, "out of order": testSignalsOutOfOrder, "amended": testAMarkCoversAnAmendedRun,
	}
	maps.Copy(suite, ledgerSuite)
	maps.Copy(suite, fairSuite)
	t.Run("sqlite", func(t *testing.T) {
		for name, test := range suite {
			t.Run(name, func(t *testing.T) { test(t, filepath.Join(t.TempDir(), "odd ?#%name.db")) })
		}
	})
	t.Run("postgres", func(t *testing.T) {
		server := postgres.Start(t)
		maps.Copy(suite, postgresSuite)
		maps.Copy(suite, batchSuite)
		for name, test := range suite {
			t.Run(name, func(t *testing.T) { test(t, server.NewDatabase(t)) })
		}
		t.Run("pgbouncer", func(t *testing.T) {
			pooled := server.Pooler(t)
			delete(suite, "standby") // Which server a pooler's connections lead to is its own affair.
			for name, test := range suite {
				t.Run(name, func(t *testing.T) {
					direct := server.NewDatabase(t)
					administer(t, direct)(`default_transaction_isolation = 'serializable'`)
					test(t, pooled(direct))
				})
			}
			t.Run("sessions are left as they were", func(t *testing.T) { testSessionsStayClean(t, pooled(server.NewDatabase(t))) })
		})
	})
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func open(t testing.TB, source string) *Store {
	s := must(Open(t.Context(), source))
	t.Cleanup(func() { check(s.Close()) })
	unlock(t, s)
	return s
}

// race calls f from two gateways at once, and counts the calls that return nil.
func race(t *testing.T, source string, f func(s *Store, i int) error) int {
	stores := []*Store{open(t, source), open(t, source)}
	var won atomic.Int32
	var calls sync.WaitGroup
	for i := range 12 {
		calls.Go(func() {
			var limit *LimitError
			if err := f(stores[i%2], i); err == nil {
				won.Add(1)
			} else if !errors.As(err, &limit) && !slices.Contains([]error{ErrExists, ErrChanged, ErrNotYours, ErrNotFound}, err) {
				t.Errorf("call %d: %v", i, err)
			}
		})
	}
	calls.Wait()
	return int(won.Load())
}

func newRun(tenant, listing string) *Run {
	return &Run{Identity: run.Identity{Tenant: tenant, Listing: listing}, Given: Given{WebhookURL: "https://hooks.test"}}
}

func queued(t *testing.T, s *Store, key string) string {
	run := newRun("acme", "acme/echo")
	check(s.Runs.Add(t.Context(), run, []byte(`{}`), key, roomy))
	return run.ID
}

func claim(t *testing.T, s *Store, host, id, key string) (*Sealed, error) {
	_, stored, err := s.Runs.Claim(t.Context(), host, wire.Claim{Run: id}, &Sealed{SealedName: RecordingKeyName(id), Data: []byte(key)})
	return stored, err
}

func running(t *testing.T, s *Store) string {
	id := queued(t, s, "")
	must(claim(t, s, "host", id, "key"))
	return id
}

func send(t *testing.T, s *Store, id string, events ...wire.Event) (ended bool) {
	_, ended, err := s.Runs.AddEvents(t.Context(), "host", wire.EventBatch{Run: id, Events: events})
	check(err)
	return ended
}

func count(t *testing.T, s *Store, table string) int {
	return *must(one(t.Context(), s.reader, scalar[int], `SELECT COUNT(*) FROM `+table))
}

func testMigrations(t *testing.T, source string) {
	var starts sync.WaitGroup
	for range 4 {
		starts.Go(func() {
			s, err := Open(t.Context(), source)
			if err == nil {
				err = s.Close()
			}
			equal(t, "a concurrent start", err, nil)
		})
	}
	starts.Wait()

	s := open(t, source)
	listTables := `SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY 1`
	if s.postgres {
		listTables = `SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1`
	}
	equal(t, "the tables that a copy covers",
		fmt.Sprint(slices.Sorted(slices.Values(append([]string{"migrations"}, tables...)))), fmt.Sprint(must(all(t.Context(), s.reader, scalar[string], listTables))))

	must(exec(t.Context(), s.writer, `INSERT INTO migrations VALUES (999, 0)`))
	if _, err := Open(t.Context(), source); err == nil || !strings.Contains(err.Error(), "version 999") {
		t.Errorf("opening a newer schema: %v", err)
	}
}

func testLimits(t *testing.T, source string) {
	limits, input := Concurrency{PerTenant: 3, PerListing: 5}, []byte(`{}`)
	equal(t, "runs of one tenant", race(t, source, func(s *Store, i int) error {
		return s.Runs.Add(t.Context(), newRun("acme", fmt.Sprint(i)), input, "", limits)
	}), 3)
	equal(t, "runs of one listing", race(t, source, func(s *Store, i int) error {
		return s.Runs.Add(t.Context(), newRun(fmt.Sprint(i), "shared"), input, "", limits)
	}), 5)
	equal(t, "runs of one key", race(t, source, func(s *Store, _ int) error {
		return s.Runs.Add(t.Context(), newRun("other", "other"), input, "key", limits)
	}), 1)
	equal(t, "rows", count(t, open(t, source), "runs"), 9)
}

func testClaims(t *testing.T, source string) {
	s := open(t, source)
	id := queued(t, s, "")
	equal(t, "claims granted", race(t, source, func(s *Store, i int) error {
		_, err := claim(t, s, fmt.Sprint(i), id, fmt.Sprint("key ", i))
		return err
	}), 1)
	winner := must(s.Runs.Get(t.Context(), id)).Host
	equal(t, "the key of a repeated claim", string(must(claim(t, s, winner, id, "another")).Data), "key "+winner)

	cancelled := queued(t, s, "")
	_, ended, err := s.Runs.Cancel(t.Context(), cancelled, hostile)
	equal(t, "cancelling ends a queued run", ended && err == nil, true)
	_, err = claim(t, s, "host", cancelled, "key")
	equal(t, "claiming it", err, ErrNotYours)
}

func testEvents(t *testing.T, source string) {
	s, ctx := open(t, source), t.Context()
	id := running(t, s)
	events := []wire.Event{
		{Seq: 1, Log: &wire.Log{Stream: run.Stdout, Data: []byte(hostile)}},
		{Seq: 2, Log: &wire.Log{Stream: run.Stdout}},
		{Seq: 3, Denial: &run.Denial{Host: hostile, Count: 1}},
		{Seq: 4, Finish: &wire.Finish{Ending: run.Ending{Status: run.Failed, Error: hostile, Result: []byte(`"\u0000"`)}, Stderr: []byte(hostile)}},
	}
	equal(t, "batches that ended the run", race(t, source, func(s *Store, i int) error {
		if !send(t, s, id, events[:1+i%4]...) {
			return ErrChanged
		}
		return nil
	}), 1)
	send(t, s, id, wire.Event{Seq: wire.RecoverySeq, Finish: &wire.Finish{Ending: run.Ending{Status: run.Lost}, Incomplete: true}})

	logs, _, err := s.Transcripts.Logs(ctx, id, 0)
	check(err)
	equal(t, "log", fmt.Sprint(len(logs), string(logs[0].Data)), fmt.Sprint(2, hostile))
	equal(t, "audit events", len(must(auditEvents(ctx, s.reader, id))), 1)
	timeline, _, err := s.Transcripts.Timeline(ctx, id, 0)
	check(err)
	equal(t, "timeline", len(timeline), 3)
	equal(t, "webhooks", count(t, s, "webhooks"), 1)
	stored := must(s.Runs.Get(ctx, id))
	r, readable := must(s.Transcripts.WithOutput(ctx, stored)), strings.ToValidUTF8(hostile, "\uFFFD")
	equal(t, "the run", fmt.Sprint(r.Status, r.Outcome.Error, r.Stderr, string(r.Result), stored.Incomplete()), fmt.Sprint(run.Failed, readable, readable, `"\u0000"`, false))

	gapped := running(t, s)
	send(t, s, gapped, events[0], events[3])
	equal(t, "a record with a gap is incomplete", must(s.Runs.Get(ctx, gapped)).Incomplete(), true)
}

func testRecordings(t *testing.T, source string) {
	s := open(t, source)
	record := func(suspicious bool, body []byte) {
		id := running(t, s)
		events := []wire.Event{
			{Seq: 1, Start: &wire.Start{Seed: []byte("seed")}},
			{Seq: 2, Call: &wire.ToolCall{Request: body}},
			{Seq: 3, Outcome: &wire.CallOutcome{Call: 2, Response: []byte("response")}},
			{Seq: 4, Finish: &wire.Finish{Ending: run.Ending{Status: run.Succeeded}, Suspicious: suspicious}},
		}
		send(t, s, id, events[:3]...)
		send(t, s, id, events...)
		send(t, s, id, events...)
		for _, event := range must(auditEvents(t.Context(), s.reader, id)) {
			equal(t, "the audit holds a body", event.Call != nil && event.Call.Request != nil || event.Outcome != nil && event.Outcome.Response != nil, false)
		}
	}
	kept := func() string {
		return fmt.Sprint(count(t, s, "run_recordings"), count(t, s, "sealed WHERE kind = 'recording-key'"))
	}
	record(false, []byte("request"))
	equal(t, "parts and keys after a clean run", kept(), "0 0")
	record(true, []byte("request"))
	equal(t, "after a suspicious one", kept(), "3 1")
	record(true, make([]byte, maxRecordingBytes))
	equal(t, "after one with a part past the limit", kept(), "5 2")
}

func testLosing(t *testing.T, source string) {
	s, ctx := open(t, source), t.Context()
	alive, dead, waiting := running(t, s), running(t, s), queued(t, s, "")
	must(exec(ctx, s.writer, `UPDATE runs SET seen_at = seen_at - $1`, time.Hour.Microseconds()))
	equal(t, "sightings", len(must(s.Runs.See(ctx, "host", wire.Heartbeat{Runs: []string{alive, waiting, "run_unknown"}}, time.Second))), 2)
	must(s.Runs.See(ctx, "another host", wire.Heartbeat{Runs: []string{dead}}, time.Second))
	equal(t, "sweeps that lost a run", race(t, source, func(s *Store, _ int) error {
		lost, err := s.Runs.Lose(ctx, 30*time.Minute)
		if err == nil && len(lost) == 0 {
			return ErrNotFound
		}
		return err
	}), 1)
	for id, want := range map[string]run.Status{alive: run.Running, dead: run.Lost, waiting: run.Queued} {
		equal(t, "status", must(s.Runs.Get(ctx, id)).Status, want)
	}
}

func testWithdrawing(t *testing.T, source string) {
	s, ctx := open(t, source), t.Context()
	equal(t, "a queued run", must(s.Runs.Withdraw(ctx, queued(t, s, "key"))), true)
	equal(t, "its input", count(t, s, "run_content"), 0)
	equal(t, "a claimed run", must(s.Runs.Withdraw(ctx, running(t, s))), false)
	id := queued(t, s, "key")
	equal(t, "the retry's run", must(s.Runs.Retried(ctx, "acme", "key")).ID, id)
	equal(t, "a run that a retry was told of", must(s.Runs.Withdraw(ctx, id)), false)
}

func addBuild(t *testing.T, s *Store, version, bundle string, limit int) (*Build, error) {
	job := wire.BuildJob{Publisher: "acme", Listing: "acme/echo", Version: version, Bundle: bundle}
	return s.Builds.Add(t.Context(), job, &manifests.Manifest{Description: hostile}, &Schemas{Input: []byte(hostile)}, limit)
}

func testPublishing(t *testing.T, source string) {
	s, ctx := open(t, source), t.Context()
	must(s.Accounts.Create(ctx, Policy, "acme", nil))
	equal(t, "builds that published", race(t, source, func(s *Store, i int) error {
		build, err := addBuild(t, s, "1.0.0", fmt.Sprint("bundle", i), 100)
		if err == nil {
			build, err = s.Builds.Finish(ctx, build.Job.Build, wire.BuildResult{Digest: fmt.Sprint("digest", i), SnapshotDigest: fmt.Sprint("snapshot", i), Layers: wire.Layers{Base: "base"}}, ReviewWider)
		}
		if err == nil && build.Status == souk.BuildFailed {
			return ErrExists
		}
		return err
	}), 1)
	version := must(s.Versions.Get(ctx, "acme/echo", ""))
	equal(t, "schema", string(version.InputSchema), hostile)
	equal(t, "snapshots", fmt.Sprint(must(s.Versions.Snapshots(ctx, version))), fmt.Sprint([]Snapshot{{Digest: version.Snapshot}}))
	_, err := s.Builds.Finish(ctx, version.Build, wire.BuildResult{Error: "late"}, ReviewWider)
	equal(t, "a second result", err, ErrChanged)

	late := must(s.Builds.Finish(ctx, must(addBuild(t, s, "1.0.0", version.Bundle, 1)).Job.Build, wire.BuildResult{Digest: "other", SnapshotDigest: "other"}, ReviewWider)).Public()
	equal(t, "a late build of the same bundle", late.Digest+late.SnapshotDigest, version.Digest+version.Snapshot)

	must(addBuild(t, s, "2.0.0", "building", 1))
	if _, err := addBuild(t, s, "3.0.0", "one too many", 1); !errors.As(err, new(*LimitError)) {
		t.Errorf("a build past the limit: %v", err)
	}
	bundles, images, err := s.Versions.Roots(ctx)
	equal(t, "roots", fmt.Sprint(bundles, images, err), fmt.Sprint([]string{"building", version.Bundle}, []string{version.Snapshot, "base"}, nil))
	equal(t, "listings", len(must(s.Versions.Listings(ctx, "acme", Paging{Limit: 5})).Items), 1)
}

func testVersionOrder(t *testing.T, source string) {
	s, ctx := open(t, source), t.Context()
	must(s.Accounts.Create(ctx, Policy, "acme", nil))
	for i, version := range []string{"1.0.0", "2.0.0", "3.0.0"} {
		must(s.Builds.Finish(ctx, must(addBuild(t, s, version, version, 1)).Job.Build, wire.BuildResult{Digest: version, SnapshotDigest: version}, ReviewWider))
		equal(t, "the current version", must(s.Versions.Get(ctx, "acme/echo", "")).Version, version)
		if i == 0 {
			// As a gateway whose clock is fast would have made it.
			must(exec(ctx, s.writer, `UPDATE versions SET id = $1`, idAt("version", time.Now().Add(time.Hour))))
		}
	}
}

func testBuildLog(t *testing.T, source string) {
	s, ctx := open(t, source), t.Context()
	must(s.Accounts.Create(ctx, Policy, "acme", nil))
	id := must(addBuild(t, s, "1.0.0", "bundle", 1)).Job.Build
	race(t, source, func(s *Store, i int) error {
		_, err := s.Builds.AddProgress(ctx, id, wire.BuildProgress{Attempt: 1 + i%2, Seq: 1, Step: hostile, Text: hostile})
		return err
	})
	events, _, err := s.Builds.Events(ctx, id, 0)
	equal(t, "events", fmt.Sprint(events, err), fmt.Sprint([]souk.BuildEvent{{Seq: 1, Step: hostile, Message: hostile}, {Seq: 2, Step: hostile, Message: hostile}}, nil))

	for seq := range int64(70) {
		must(s.Builds.AddProgress(ctx, id, wire.BuildProgress{Attempt: 3, Seq: seq, Text: strings.Repeat("x", 1<<20)}))
	}
	events, _, err = s.Builds.Events(ctx, id, 2)
	if err != nil || len(events) != 64 || !strings.Contains(events[63].Message, "not kept") {
		t.Errorf("a log past the limit has %d events: %v", len(events), err)
	}
}

func testSealed(t *testing.T, source string) {
	s, ctx := open(t, source), t.Context()
	value := &Sealed{SealedName: SealedName{"grant", "acme", "books"}, Data: []byte(hostile)}
	expired := &Sealed{SealedName: SealedName{Kind: "consent"}, Data: []byte{0}, ExpiresAt: time.Now().Add(-time.Second)}
	check(s.Secrets.Put(ctx, value, expired))
	check(s.Secrets.DropExpired(ctx))
	equal(t, "holds taken", race(t, source, func(s *Store, _ int) error {
		read := *value
		return s.Secrets.Hold(ctx, &read, time.Now().Add(time.Minute), "")
	}), 1)

	// A rotation in the middle of a refresh must lose neither.
	equal(t, "rewritten", must(s.Secrets.Rewrite(ctx, func(v Sealed) []byte { return bytes.ToUpper(v.Data) })), 1)
	check(s.Secrets.Renew(ctx, value, []byte("renewed")))
	equal(t, "renewing what was replaced", s.Secrets.Renew(ctx, value, []byte("stale")), ErrChanged)
	equal(t, "data", string(must(s.Secrets.Get(ctx, value.SealedName)).Data), "renewed")
	equal(t, "takers", race(t, source, func(s *Store, _ int) error {
		_, err := s.Secrets.Take(ctx, value.SealedName)
		return err
	}), 1)
}

func testSchedules(t *testing.T, source string) {
	s, ctx := open(t, source), t.Context()
	must(s.Runs.FailQueued(ctx, queued(t, s, ""), "no host"))
	equal(t, "due, but for a busy tenant's", len(must(s.Webhooks.Due(ctx, []string{"acme"}, 10))), 0)
	due := must(s.Webhooks.Due(ctx, nil, 10))[0]
	equal(t, "senders", race(t, source, func(s *Store, _ int) error {
		read := due
		return s.Webhooks.Postpone(ctx, &read, time.Hour)
	}), 1)
	equal(t, "due during the attempt", len(must(s.Webhooks.Due(ctx, nil, 10))), 0)

	must(s.TakeTurn(ctx, "gc", time.Hour))
	must(exec(ctx, s.writer, `UPDATE turns SET due_at = 1`))
	equal(t, "turns", race(t, source, func(s *Store, _ int) error {
		if !must(s.TakeTurn(ctx, "gc", time.Hour)) {
			return ErrChanged
		}
		return nil
	}), 1)
}
