//go:build slow

package records

import (
	"database/sql"
	"encoding/hex"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/dev/testenv/postgres"
	"github.com/soukhq/souk/gateway/internal/content"
	"github.com/soukhq/souk/internal/run"
	souk "github.com/soukhq/souk/sdk/go"
)

const crowd = 100_000

// seedUsers gives the tenant acme a crowd of users, each with a credential, a session, a run with an approval, and usage.
func seedUsers(t *testing.T, s *Store) {
	ctx := t.Context()
	must(exec(ctx, s.writer, `INSERT INTO accounts (name, roles, created_at, users) VALUES ('acme', $1, 1, $2)`, []byte(`[]`), crowd-1))
	must(s.Users.Ensure(ctx, "acme", "u-0"))
	key := content.Key(must(s.Content.open(tagKeyName("acme"), must(s.Secrets.Get(ctx, tagKeyName("acme"))).Data)))
	var users []User
	for i := 1; i < crowd; i++ {
		users = append(users, User{ID: NewID(userKind), Name: fmt.Sprint("u-", i)})
	}
	check(s.write(ctx, func(tx transaction) error {
		for some := range slices.Chunk(users, 50) {
			var rows, names conditions
			for _, u := range some {
				tag := must(key.Fingerprint(fmt.Appendf(nil, "%q %q", "", u.Name)))
				rows.terms = append(rows.terms, rows.row(u.ID, "acme", hex.EncodeToString(tag[:16]), 1))
				names.terms = append(names.terms, "('user-name', '', '', '', 0, 0, 0, "+names.row(u.ID, s.ring.Seal([]byte(u.Name), "user-name", u.ID, ""))[1:])
			}
			must(exec(ctx, tx, `INSERT INTO users (id, tenant, tag, created_at) VALUES `+strings.Join(rows.terms, ", "), rows.args...))
			must(exec(ctx, tx, `INSERT INTO sealed (kind, name, label, revision, updated_at, expires_at, held_until, owner, data) VALUES `+strings.Join(names.terms, ", "), names.args...))
		}
		for _, statement := range []string{
			`sealed SELECT 'secret', id, 'mail:read', $1, '', '', 0, 0, 0`,
			`sealed SELECT 'oauth-grant', id, 'mail', $1, '', '', 0, 0, 0`,
			`sessions (id, tenant, listing, end_user, name, publisher, origin, bytes, kept, created_at, used_at, expires_at) SELECT 's' || id, 'acme', 'p/l', id, 'chat', 'p', id, 9, $1, 1, 1, 1`,
			`runs (id, end_user, tenant, publisher, listing, version, trust, status, snapshot, created_at, ended_at, terms) SELECT 'r' || id, id, 'acme', 'p', 'p/l', '1.0.0', 'none', 'succeeded', '', 1, 1, $1`,
			`waits (id, run, n, tenant, kind, host_key, opened_at, expires_at, facts) SELECT 'w' || id, 'r' || id, 1, 'acme', 'approval', $1, 1, 1, $1`,
		} {
			must(exec(ctx, tx, `INSERT INTO `+statement+` FROM users`, []byte(`{}`)))
		}
		_, err := exec(ctx, tx, `INSERT INTO user_usage_days SELECT id, 'acme', '2030-01-01', 'p/l', 'p'`+strings.Repeat(", 1", len(totalsColumns))+` FROM users`)
		return err
	}))
}

// useOne does all that is done for one user, from its first run to its deletion.
func useOne(t *testing.T, s *Store) {
	ctx, by, page, began := t.Context(), Actor{Account: "acme"}, Paging{Limit: 50}, time.Now()
	must(s.Users.Ensure(ctx, "acme", "newcomer"))
	id := must(s.Users.Ensure(ctx, "acme", "u-54321"))
	equal(t, "the newest user", must(s.Users.List(ctx, "acme", page)).Items[0].Name, "newcomer")
	check(s.Secrets.PutSecret(ctx, &Sealed{SealedName: SealedName{"secret", id, "invoices:read"}, Data: []byte("x")}))
	equal(t, "credentials", len(must(s.Secrets.Among(ctx, "secret", id, []string{"mail:read", "invoices:read"}))), 2)
	must(s.Policies.Vouch(ctx, by, id, []string{"a"}, nil))
	r := &Run{Identity: run.Identity{Tenant: "acme", Publisher: "p", Listing: "p/l"}, UserID: id, Terms: Terms{Turn: &Turn{Name: "chat"}}}
	check(s.Runs.Add(ctx, r, []byte(`{}`), "", roomy))
	_, _, err := s.Runs.Cancel(ctx, r.ID, "")
	check(err)
	runs := must(s.Runs.List(ctx, RunFilter{Tenant: "acme", UserID: id}, page)).Items
	equal(t, "runs", fmt.Sprint(len(runs), runs[0].User), "2u-54321")
	equal(t, "runs of a listing", len(must(s.Runs.List(ctx, RunFilter{Tenant: "acme", UserID: id, Listing: "p/l", Status: run.Succeeded}, page)).Items), 1)
	equal(t, "turns", len(must(s.Runs.List(ctx, RunFilter{Tenant: "acme", UserID: id, Session: "chat"}, page)).Items), 1)
	equal(t, "sessions", len(must(s.Sessions.List(ctx, "acme", id, "", page)).Items)+len(must(s.Sessions.List(ctx, "acme", "", "p/l", page)).Items), 1)
	equal(t, "approvals", len(must(s.Waits.Approvals(ctx, ApprovalFilter{Tenant: "acme", UserID: id}, page)).Items), 1)
	equal(t, "usage", must(s.Billing.Statement(ctx, souk.StatementFilter{Tenant: "acme", User: "u-54321", From: "2000", To: "3000", By: []string{souk.ByListing}}, 9)).Total.Runs, 2)
	check(s.Users.Delete(ctx, by, id))
	deleted := must(s.Users.ToErase(ctx))[0]
	check(s.Users.EachRun(ctx, id, false, func(run string) error { return s.Users.EraseRun(ctx, deleted, run) }))
	check(s.Users.Forget(ctx, id, 0))
	equal(t, "grants to revoke", len(must(s.Secrets.AbandonedGrants(ctx))), 1)
	equal(t, "what is left", fmt.Sprint(len(must(s.Users.ToErase(ctx))), must(s.Users.Find(ctx, "acme", "u-54321"))), "0"+Nobody)
	t.Log("all of it took", time.Since(began))
}

func TestOneUserAmong100000OnSQLite(t *testing.T) {
	source := filepath.Join(t.TempDir(), "souk.db")
	seedUsers(t, open(t, source))
	s := open(t, source)
	s.reader.SetMaxOpenConns(1)
	useOne(t, s)
	// Each connection keeps the statements that it ran.
	var queries []string
	for _, pool := range []*sql.DB{s.reader, s.writer} {
		conn := must(pool.Conn(t.Context()))
		check(conn.Raw(func(c any) error {
			queries = slices.AppendSeq(queries, maps.Keys(c.(*preparedConn).idle))
			return nil
		}))
		check(conn.Close())
	}
	crowded := regexp.MustCompile(`SCAN (users|sealed|sessions|runs|waits|user_usage_days)\b|SEARCH (users|sealed|sessions|runs|waits|user_usage_days) .*\((tenant|kind|listing|status)=\?( AND (listing=|kind=|day>.*)\?)?\)`)
	for _, query := range queries {
		args := make([]any, len(slices.Compact(slices.Sorted(slices.Values(regexp.MustCompile(`\$\d+`).FindAllString(query, -1))))))
		plan := must(all(t.Context(), s.writer, func(detail *string) []any { return []any{new(int), new(int), new(int), detail} }, "EXPLAIN QUERY PLAN "+query, args...))
		if slices.ContainsFunc(plan, crowded.MatchString) {
			t.Errorf("this reads every user's rows: %s\n%q", query, plan)
		}
	}
	equal(t, "enough statements were checked", len(queries) > 40, true)
}

func TestOneUserAmong100000OnPostgreSQL(t *testing.T) {
	ctx, source := t.Context(), postgres.Start(t).NewDatabase(t)
	watcher := must(sql.Open("pgx", source))
	defer watcher.Close()
	watcher.SetMaxOpenConns(1)
	// A connection's counts are published when it ends.
	rowsReadAfter := func(work func(*Store)) int64 {
		s := must(Open(ctx, source))
		unlock(t, s)
		work(s)
		check(s.Close())
		testenv.Eventually(t, "its connections end", func() bool {
			return must(oneValue[int](ctx, watcher, `SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'`)) == 1
		})
		return must(oneValue[int64](ctx, watcher, `SELECT CAST((SELECT SUM(seq_tup_read) FROM pg_stat_user_tables) + (SELECT SUM(idx_tup_read) FROM pg_stat_user_indexes) AS BIGINT)`))
	}
	before := rowsReadAfter(func(s *Store) {
		seedUsers(t, s)
		must(exec(ctx, s.writer, `ANALYZE`))
	})
	read := rowsReadAfter(func(s *Store) { useOne(t, s) }) - before
	if t.Log("rows read:", read); read == 0 || read > 1000 {
		t.Errorf("one user's requests read %d rows", read)
	}
}
