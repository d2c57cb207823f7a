package records

import (
	"fmt"
	"runtime"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/soukhq/souk/dev/testenv"
	souk "github.com/soukhq/souk/sdk/go"
)

// postgresSuite has what SQLite, with its one writer and no settings, cannot show.
var postgresSuite = map[string]func(*testing.T, string){
	"deadlock": testDeadlock, "strict default": testStrictDefaultIsolation, "standby": testStandby, "passing errors": testPassingErrors,
	"unseen runs": testLimitsAmongUnseenRuns, "no queue": testRunsDoNotQueueForEachOther, "held back": testAHeldBackStatementThatFails, "pool": testPoolSize,
	"late content": testContentAddedWhileItsRecordIsErased,
}

func testDeadlock(t *testing.T, source string) {
	s, ctx := open(t, source), t.Context()
	var holding, both sync.WaitGroup
	holding.Add(2)
	for _, names := range [][2]string{{"a", "b"}, {"b", "a"}} {
		meet := sync.OnceFunc(func() { holding.Done(); holding.Wait() })
		both.Go(func() {
			equal(t, "a write that deadlocked", s.write(ctx, func(tx transaction) error {
				check(tx.act(ctx, Policy, "test.write", names[0], nil))
				if err := tx.lock(ctx, names[0]); err != nil {
					return err
				}
				meet()
				return tx.lock(ctx, names[1])
			}), nil)
		})
	}
	both.Wait()
	equal(t, "writes stored", count(t, s, "actions"), 2)
}

// administer returns a way to change a setting of the database, for the sessions that begin afterwards.
func administer(t *testing.T, source string) func(setting string) {
	conn := must(pgx.Connect(t.Context(), source))
	t.Cleanup(func() { _ = conn.PgConn().Conn().Close() })
	return func(setting string) {
		must(conn.Exec(t.Context(), `ALTER DATABASE `+pgx.Identifier{conn.Config().Database}.Sanitize()+` SET `+setting))
	}
}

func testStrictDefaultIsolation(t *testing.T, source string) {
	administer(t, source)(`default_transaction_isolation = 'repeatable read'`)
	s, ctx := open(t, source), t.Context()
	check(s.write(ctx, func(tx transaction) error {
		check(tx.lock(ctx, "anything"))
		queued(t, s, "")
		equal(t, "runs seen after the lock", *must(one(ctx, tx, scalar[int], `SELECT COUNT(*) FROM runs`)), 1)
		equal(t, "the limit on a frozen writer", setting(t, tx, "idle_in_transaction_session_timeout"), "1min")
		return nil
	}))
	equal(t, "the level of a lone statement", setting(t, s.writer, "transaction_isolation"), "read committed")
	check(s.AuditLog.View(ctx, func(v LogView) error {
		equal(t, "a view", setting(t, v.q, "transaction_isolation")+" "+setting(t, v.q, "transaction_read_only"), "repeatable read on")
		equal(t, "the limit on a frozen reader", setting(t, v.q, "idle_in_transaction_session_timeout"), "1min")
		return nil
	}))

	// At the server's level, the statement that waits would fail once the transaction commits.
	limit := souk.Micros(1)
	check(s.Billing.SetCap(ctx, "acme", &limit))
	waited := make(chan error, 1)
	check(s.write(ctx, func(tx transaction) error {
		must(exec(ctx, tx, `UPDATE spending_caps SET monthly = 2`))
		go func() {
			_, err := exec(ctx, s.writer, `UPDATE spending_caps SET monthly = monthly + $1`, 1)
			waited <- err
		}()
		const waiting = `SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`
		testenv.Eventually(t, "the statement waits", func() bool { return *must(one(ctx, s.reader, scalar[int], waiting)) == 1 })
		return nil
	}))
	equal(t, "a lone statement that waited for a row", <-waited, nil)
}

func setting(t *testing.T, q querier, name string) string {
	return *must(one(t.Context(), q, scalar[string], `SELECT current_setting($1)`, name))
}

// A pooler hands the same sessions to other programs.
func testSessionsStayClean(t *testing.T, source string) {
	queued(t, open(t, source), "")
	conn := must(pgx.Connect(t.Context(), source))
	defer conn.Close(t.Context())
	for range 4 {
		var left string
		check(conn.QueryRow(t.Context(), `SELECT current_setting('idle_in_transaction_session_timeout') || ' ' || (SELECT COUNT(*) FROM pg_prepared_statements)`,
			pgx.QueryExecModeExec).Scan(&left))
		equal(t, "the timeout, and the prepared statements", left, "0 0")
	}
}

func testStandby(t *testing.T, source string) {
	open(t, source)
	set := administer(t, source)
	s := must(openPostgres(source))
	defer s.Close()
	write := func() error { return s.AuditLog.Act(t.Context(), Policy, "test.write", "", nil) }

	set(`default_transaction_read_only = on`)
	if err := write(); !Unreachable(err) {
		t.Errorf("a write to a standby: got %v, want it out of reach", err)
	}
	set(`default_transaction_read_only = off`)
	equal(t, "a write after the failover", write(), nil)
}

func testPassingErrors(t *testing.T, source string) {
	s, ctx := open(t, source), t.Context()
	attempt := func(setting string, then func(transaction) error) error {
		return s.write(ctx, func(tx transaction) error {
			must(tx.ExecContext(ctx, `SET LOCAL `+setting))
			return then(tx)
		})
	}
	act := func(tx transaction) error { return tx.act(ctx, Policy, "test.write", "", nil) }
	for cause, err := range map[string]error{
		"read-only": attempt(`transaction_read_only = on`, act),
		"lock timeout": attempt(`lock_timeout = 1`, func(tx transaction) error {
			return s.write(ctx, func(other transaction) error {
				check(other.lock(ctx, "taken"))
				return tx.lock(ctx, "taken")
			})
		}),
		"stalled": attempt(`idle_in_transaction_session_timeout = 1`, func(tx transaction) error {
			const stalled = `SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database() AND state = 'idle in transaction'`
			testenv.Eventually(t, "the server hangs up", func() bool { return *must(one(ctx, s.reader, scalar[int], stalled)) == 0 })
			return act(tx)
		}),
	} {
		if !Unreachable(err) {
			t.Errorf("%s: got %v, want it out of reach", cause, err)
		}
	}
	if _, err := exec(ctx, s.writer, `SELECT 1 / 0`); err == nil || Unreachable(err) {
		t.Errorf("a wrong statement: got %v", err)
	}
}

func testPoolSize(t *testing.T, source string) {
	s := open(t, source)
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for _, c := range []struct{ cores, asked, want int }{{2, 0, 16}, {6, 0, 24}, {64, 0, 200 / 6}, {2, 100, 100}} {
		runtime.GOMAXPROCS(c.cores)
		check(s.SetConnections(t.Context(), c.asked))
		equal(t, fmt.Sprint("connections for ", c), s.writer.Stats().MaxOpenConnections, c.want)
	}
}
