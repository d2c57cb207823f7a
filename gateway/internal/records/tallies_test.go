package records

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/run/fair"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

// checkTallies compares each with the rows that it stands for.
func checkTallies(t *testing.T, s *Store) {
	t.Helper()
	wrong := must(all(t.Context(), s.reader, scalar[string], `SELECT owner FROM (SELECT owner, active, bytes FROM tallies
		UNION ALL SELECT 'tenant ' || tenant, -1, 0 FROM runs WHERE `+isActive+`
		UNION ALL SELECT 'listing ' || listing, -1, 0 FROM runs WHERE `+isActive+`
		UNION ALL SELECT 'tenant ' || tenant, 0, -size FROM run_content JOIN runs ON id = run
		UNION ALL SELECT 'tenant ' || tenant, 0, -size FROM machine_objects
		) AS parts GROUP BY owner HAVING SUM(active) <> 0 OR SUM(bytes) <> 0`))
	if len(wrong) > 0 {
		t.Errorf("these tallies are wrong: %q", wrong)
	}
}

// stallCommits holds each transaction that stores a piece of a run, just before its commit, until release is called.
func stallCommits(t *testing.T, s *Store) (waiting func() int, release func()) {
	ctx := t.Context()
	check(s.write(ctx, func(tx transaction) error {
		return execAll(ctx, tx, nil,
			`CREATE OR REPLACE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END'`,
			`DROP TRIGGER IF EXISTS stall ON run_content`,
			`CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON run_content INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION stall()`)
	}))
	gate := must(s.writer.BeginTx(ctx, nil))
	must(exec(ctx, gate, `SELECT pg_advisory_xact_lock($1)`, 1))
	return func() int {
		return must(oneValue[int](ctx, s.reader, `SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`))
	}, func() { check(gate.Rollback()) }
}

// Every run here is judged, or waits for a lock, before any is committed: the worst that a race can do.
func testLimitsAmongUnseenRuns(t *testing.T, source string) {
	const racers, room = 8, 3
	s, ctx := open(t, source), t.Context()
	gateways := Each(make([]string, racers), func(string) *Store { return open(t, source) }) // One gateway would batch them.
	occupy := func(owner string, active, bytes int64) {
		must(exec(ctx, s.writer, `INSERT INTO tallies VALUES ($1, 0, $2, $3)`, owner, active, bytes))
	}
	admitted := func(limits Concurrency, make func(i int) *Run) int {
		waiting, release := stallCommits(t, s)
		var won, done atomic.Int32
		var calls sync.WaitGroup
		for i := range racers {
			calls.Go(func() {
				defer done.Add(1)
				var limit *LimitError
				var over *CapError
				var full *FullError
				if err := gateways[i].Runs.Add(ctx, make(i), []byte(`{}`), "", limits); err == nil {
					won.Add(1)
				} else if !errors.As(err, &limit) && !errors.As(err, &over) && !errors.As(err, &full) {
					t.Error(err)
				}
			})
		}
		testenv.Eventually(t, "all of them wait", func() bool { return waiting()+int(done.Load()) == racers })
		release()
		calls.Wait()
		return int(won.Load())
	}
	bare := func(tenant, listing string, price souk.Micros) *Run {
		return &Run{Identity: run.Identity{Tenant: tenant, Listing: listing}, Price: price}
	}

	occupy(ofTenant("busy"), 1000-room, 0)
	equal(t, "runs of a tenant", admitted(Concurrency{1000, 1 << 20}, func(i int) *Run { return bare("busy", fmt.Sprint("a/", i), 0) }), room)

	occupy(ofListing("a/busy"), 1000-room, 0)
	equal(t, "runs of a listing", admitted(Concurrency{1 << 20, 1000}, func(i int) *Run { return bare(fmt.Sprint("t", i), "a/busy", 0) }), room)

	held := lanes
	for range held {
		check(s.Runs.Add(ctx, bare("greedy", "a/shared", 0), nil, "", wide))
	}
	equal(t, "a tenant's share", admitted(Concurrency{1 << 20, fair.Room(held + room)}, func(int) *Run { return bare("greedy", "a/shared", 0) }), room)

	for tenant, price := range map[string]souk.Micros{"large": 1_000_000 / room, "small": 1} {
		check(s.Billing.SetCap(ctx, tenant, new(souk.Micros(1_000_000))))
		check(s.Runs.Add(ctx, bare(tenant, "a/paid", 1_000_000-room*price), nil, "", wide))
		equal(t, "runs under a cap, at a price that is "+tenant, admitted(wide, func(int) *Run { return bare(tenant, "a/paid", price) }), room)
	}

	for _, gateway := range gateways {
		gateway.Holdings.TenantBytes = 1 << 20
	}
	occupy(ofTenant("full"), 0, 1<<20-room*int64(len(`{}`)))
	equal(t, "runs within a tenant's storage", admitted(wide, func(int) *Run { return bare("full", "a/a", 0) }), room)

	equal(t, "first turns of a session", admitted(wide, func(int) *Run {
		r := bare("talker", "a/a", 0)
		r.Terms.Turn = &Turn{Name: "chat"}
		return r
	}), racers)
	equal(t, "their places", must(oneValue[int](ctx, s.reader, `SELECT COUNT(DISTINCT place) FROM runs WHERE tenant = 'talker'`)), racers)
}

// With commits that take for ever, one tenant's runs of one listing still all get as far as theirs.
func testRunsDoNotQueueForEachOther(t *testing.T, source string) {
	const runs = 8
	s, ctx := open(t, source), t.Context()
	s.Holdings.TenantBytes = 100 << 30
	check(s.Billing.SetCap(ctx, "acme", new(souk.Micros(1_000_000))))
	together := func(what string, do func(i int)) {
		_, release := stallCommits(t, s)
		var calls sync.WaitGroup
		defer calls.Wait()
		defer release()
		for i := range runs {
			// One at a time, since two that drew the same new lane would rightly take turns.
			calls.Go(func() { do(i) })
			testenv.Eventually(t, what, func() bool {
				return must(oneValue[int](ctx, s.reader, `SELECT COUNT(*) FROM pg_locks l JOIN pg_database d ON d.oid = l.database
					WHERE datname = current_database() AND locktype = 'advisory' AND classid = 0 AND objid = 1 AND NOT granted`)) == i+1
			})
		}
	}
	for lane := range runs {
		must(exec(ctx, s.writer, `INSERT INTO tallies VALUES ('tenant acme', $1, 0, 0), ('listing acme/echo', $1, 0, 0)`, lane))
		must(exec(ctx, s.writer, `INSERT INTO usage_days (tenant, day, listing, publisher, lane, `+eachTotal("%s")+`) VALUES ('acme', $1, 'acme/echo', '', $2, `+eachTotal("0%.0s")+`)`, day(now()), lane))
	}
	ids := make([]string, runs)
	together("each admission reaches its commit", func(i int) {
		r := newRun("acme", "acme/echo")
		r.Price = 10
		check(s.Runs.Add(ctx, r, []byte(`{}`), "", Concurrency{PerTenant: 256, PerListing: 512}))
		ids[i] = r.ID
	})
	for _, id := range ids {
		must(claim(t, s, "host", id, "key"))
	}
	together("each end reaches its commit", func(i int) {
		send(t, s, ids[i], wire.Event{Seq: 1, Finish: &wire.Finish{Ending: run.Ending{Status: run.Succeeded, Result: []byte(`1`)}}})
	})
	equal(t, "charged", must(s.Billing.Spending(ctx, "acme")).Charged, 10*runs)
	checkTallies(t, s)
}

func testAHeldBackStatementThatFails(t *testing.T, source string) {
	s, ctx := open(t, source), t.Context()
	for cause, bad := range map[string]any{"the server refuses": nil, "the driver cannot send": struct{}{}} {
		err := s.write(ctx, func(tx transaction) error {
			must(exec(ctx, tx, `INSERT INTO spending_caps VALUES ('first', $1)`, 1))
			must(tx.ExecContext(ctx, `INSERT INTO spending_caps VALUES ('second', $1)`, bad))
			_, _ = oneValue[int](ctx, tx, `SELECT 1`) // A careless caller.
			return nil
		})
		equal(t, "committed with a statement that "+cause, err == nil || count(t, s, "spending_caps") > 0, false)
	}
	check(s.write(ctx, func(tx transaction) error {
		roles := []string{"then"}
		must(tx.ExecContext(ctx, `INSERT INTO accounts (name, roles, created_at) VALUES ('a', $1, 1)`, document{&roles}))
		roles[0] = "later"
		return nil
	}))
	equal(t, "a value that changed while it was held back", must(oneValue[string](ctx, s.reader, `SELECT roles FROM accounts`)), `["then"]`)
}

func testMigratingToLanes(t *testing.T, source string) {
	const before = 19
	ctx, connect := t.Context(), openSQLite
	if IsPostgres(source) {
		connect = openPostgres
	}
	old := must(connect(source))
	check(old.write(ctx, func(tx transaction) error {
		must(exec(ctx, tx, createMigrations))
		for i, file := range must(migrations.ReadDir("migrations"))[:before] {
			check(apply(ctx, tx, i+1, file.Name()))
		}
		for _, status := range []run.Status{run.Queued, run.Running, run.Suspended, run.Succeeded} {
			must(exec(ctx, tx, `INSERT INTO runs (id, tenant, publisher, listing, version, trust, status, snapshot, created_at, terms)
				VALUES ($1, 'acme', 'p', 'p/l', '1', '', $1, '', 1, $2)`, string(status), []byte(`{}`)))
			must(exec(ctx, tx, `INSERT INTO run_content VALUES ($1, 'input', 0, 0, 5, '', $2)`, string(status), []byte("x")))
			must(exec(ctx, tx, `INSERT INTO stored_bytes VALUES ('acme', $1, 5)`, string(status)))
		}
		usage := `(tenant, day, listing, publisher, ` + eachTotal("%s")
		values := `VALUES ('acme', '2030-01-01', 'p/l', 'p', 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14`
		return execAll(ctx, tx, nil, `INSERT INTO usage_days `+usage+`) `+values+`)`, `INSERT INTO tree_usage_days `+usage+`, root) `+values+`, 'p/root')`)
	}))
	check(old.Close())

	s := open(t, source)
	checkTallies(t, s)
	for _, by := range []string{souk.ByListing, souk.ByRoot} {
		line := must(s.Billing.Statement(ctx, souk.StatementFilter{Tenant: "acme", From: "2030", To: "2031", By: []string{by}}, 9)).Lines[0]
		equal(t, "usage by "+by, fmt.Sprint(Each(totalsFields(&line.Totals), func(n *int64) int64 { return *n })), "[1 2 3 4 5 6 7 8 9 10 11 12 13 14]")
		equal(t, "its name", line.Listing+line.Root, map[string]string{souk.ByListing: "p/l", souk.ByRoot: "p/root"}[by])
	}
}
