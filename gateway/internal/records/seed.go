package records

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/soukhq/souk/internal/run"
)

// Seed is what a benchmark wants in a database of its own.
type Seed struct {
	// Listing and Version are copied, with their publisher, from the SQLite file From.
	From, Listing, Version string
	// Listings and Runs are made up around that version, unless the database has runs already.
	Listings, Runs int
}

const (
	// seedAge is how far back made-up runs go.
	seedAge = 6 * 24 * time.Hour
	// seedAccounts is how many listings there are to each made-up account.
	seedAccounts = 10
)

// Seed fills a SQLite database. The made-up accounts are seed-0 and on. The made-up runs have usage, and inputs and results that no key opens, and are not in the audit log.
func (s *Store) Seed(ctx context.Context, seed Seed) error {
	if s.postgres {
		return errors.New("only SQLite is seeded")
	}
	if _, err := s.writer.ExecContext(ctx, `ATTACH $1 AS origin`, seed.From); err != nil {
		return err
	}
	err := s.write(ctx, func(tx transaction) error {
		const isIt = `listing = $1 AND version = $2`
		return execAll(ctx, tx, []any{seed.Listing, seed.Version},
			`INSERT OR IGNORE INTO accounts SELECT * FROM origin.accounts WHERE name IN (SELECT publisher FROM origin.versions WHERE `+isIt+`)`,
			`INSERT OR IGNORE INTO builds SELECT * FROM origin.builds WHERE ended_at > 0 AND `+isIt,
			`INSERT OR IGNORE INTO versions SELECT * FROM origin.versions WHERE `+isIt,
			`INSERT OR IGNORE INTO snapshots SELECT * FROM origin.snapshots WHERE `+isIt)
	})
	// A transaction locks every attached file, and the next one is long.
	if _, detachErr := s.writer.ExecContext(ctx, `DETACH origin`); err != nil || detachErr != nil || seed.Listings == 0 {
		return errors.Join(err, detachErr)
	}
	return s.write(ctx, func(tx transaction) error {
		if used, err := oneValue[bool](ctx, tx, `SELECT EXISTS (SELECT 1 FROM runs)`); err != nil || used {
			return err
		}
		model, err := findVersion(ctx, tx, seed.Listing, seed.Version)
		if err == nil {
			err = seedListings(ctx, tx, model, seed.Listings)
		}
		if err != nil || seed.Runs == 0 {
			return err
		}
		return withoutIndexes(ctx, tx, "runs", func() error { return seedRuns(ctx, tx, model, seed) })
	})
}

func execAll(ctx context.Context, tx transaction, args []any, statements ...string) error {
	for _, statement := range statements {
		if _, err := tx.ExecContext(ctx, statement, args...); err != nil {
			return err
		}
	}
	return nil
}

// counting gives the statement that follows a table n, whose i runs from 0 to just under count.
func counting(count int) string {
	return fmt.Sprintf(`WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < %d) `, count)
}

// seededAccount and seededListing are the SQL for the names that go with a listing's number.
func seededAccount(number string) string {
	return fmt.Sprintf(`'seed-' || (%s / %d)`, number, seedAccounts)
}

func seededListing(number string) string { return seededAccount(number) + ` || '/agent-' || ` + number }

func seedListings(ctx context.Context, tx transaction, model *Version, n int) error {
	return execAll(ctx, tx, []any{model.id},
		counting(n)+`INSERT OR IGNORE INTO accounts (name, roles, created_at)
			SELECT `+seededAccount("i")+`, a.roles, a.created_at FROM n, versions v JOIN accounts a ON a.name = v.publisher WHERE v.id = $1`,
		counting(n)+`INSERT INTO versions (id, publisher, listing, version, bundle, digest, snapshot, build, created_at, layers, manifest, permissions, review, precedence)
			SELECT id || printf('%07d', i), `+seededAccount("i")+`, `+seededListing("i")+`, '1.0.0',
				bundle, digest, snapshot, build, created_at, layers, manifest, permissions, 'approved', '`+precedenceOf("1.0.0")+`' FROM n, versions WHERE id = $1`,
		// No store has these snapshots, so only a host with no VMs can run them.
		counting(n)+`INSERT INTO snapshots (listing, version, target, digest, needs)
			SELECT `+seededListing("i")+`, '1.0.0', target, substr(s.digest, 1, length(s.digest) - 7) || printf('%07d', i), needs
			FROM n, versions v JOIN snapshots s USING (listing, version) WHERE v.id = $1`)
}

// seedRuns gives the model's publisher a tenth of the runs as a tenant, and the model a tenth as a listing. The
// rest fall at random on the made-up accounts and listings. One in a hundred failed, and one is suspicious.
func seedRuns(ctx context.Context, tx transaction, model *Version, seed Seed) error {
	outcome := Outcome{ExitCode: new(0), Reported: true, LastSeq: 2, Usage: run.Usage{DurationMS: 100, CPUMS: 100, PeakMemoryBytes: 20 << 20}}
	for _, name := range []string{"queue", "image", "claim", "restore", "resume", "agent", "disconnect"} {
		outcome.Phases = append(outcome.Phases, run.Phase{Name: name, DurationMS: 12.345})
	}
	first := now().Add(-seedAge)
	// Ids that begin with this one's time sort in order, and before every real one.
	prefix := firstID("run", first)[:len("run_")+12]
	_, err := tx.ExecContext(ctx, counting(seed.Runs)+`, drawn AS MATERIALIZED (
			SELECT i, $1 + i * $2 AS began, abs(random() % $3) AS l, abs(random() % $3) AS t, abs(random() % 10) = 0 AS ours, abs(random() % 100) AS luck FROM n)
		INSERT INTO runs (id, tenant, publisher, listing, version, trust, status, suspicious, idempotency_key, request_hash,
			host, hypervisor, snapshot, created_at, started_at, ended_at, terms, outcome)
		SELECT $4 || printf('%012d', i), iif(i % 10 = 0, $5, `+seededAccount("t")+`), iif(ours, $5, `+seededAccount("l")+`), iif(ours, $6, `+seededListing("l")+`),
			'1.0.0', 'none', iif(luck = 1, 'failed', 'succeeded'), luck = 0, hex(randomblob(13)), randomblob(32),
			'host-' || (i % 20), 'firecracker', $7, began, began, began, $8, $9 FROM drawn`,
		at(first), seedAge.Microseconds()/int64(seed.Runs), seed.Listings, prefix, model.Publisher, model.Listing, model.Snapshot, document{Terms{}}, document{outcome})
	if err != nil {
		return err
	}
	return execAll(ctx, tx, nil,
		`INSERT INTO run_content SELECT id, column1, 0, 0, 2, '', randomblob(32) FROM runs, (VALUES ('`+kindInput+`'), ('`+kindResult+`'))`,
		`INSERT INTO usage_days (tenant, day, listing, publisher, `+eachTotal("%s")+`)
			SELECT tenant, date(created_at / 1000000, 'unixepoch'), listing, publisher, `+eachTotal("COUNT(*) AS %s")+` FROM runs GROUP BY 1, 2, 3`)
}

// withoutIndexes builds a table's indexes after fill, which is many times quicker than keeping them up.
func withoutIndexes(ctx context.Context, tx transaction, table string, fill func() error) error {
	type index struct{ name, sql string }
	indexes, err := all(ctx, tx, func(i *index) []any { return []any{&i.name, &i.sql} },
		`SELECT name, sql FROM sqlite_schema WHERE type = 'index' AND tbl_name = $1 AND sql IS NOT NULL`, table)
	var drops, creates []string
	for _, i := range indexes {
		drops, creates = append(drops, `DROP INDEX `+i.name), append(creates, i.sql)
	}
	if err := errors.Join(err, execAll(ctx, tx, nil, drops...)); err != nil {
		return err
	}
	if err := fill(); err != nil {
		return err
	}
	return execAll(ctx, tx, nil, creates...)
}
