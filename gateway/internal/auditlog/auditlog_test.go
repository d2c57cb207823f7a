package auditlog_test

import (
	"bytes"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/mod/sumdb/note"

	"github.com/soukhq/souk/dev/testenv/postgres"
	"github.com/soukhq/souk/gateway/internal/auditlog"
	"github.com/soukhq/souk/gateway/internal/keyring"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// books is a database with its log.
type books struct {
	*testing.T
	source, private, key string
	store                *records.Store
	log                  *auditlog.Log
}

func open(t *testing.T, source string) *books {
	b := books{T: t, source: source}
	var err error
	b.private, b.key, err = note.GenerateKey(rand.Reader, "test")
	return must(b, err).anotherGateway()
}

func onSQLite(t *testing.T) *books { return open(t, filepath.Join(t.TempDir(), "souk.db")) }

func (b books) anotherGateway() *books {
	b.store = must(records.Open(b.Context(), b.source))
	ring := filepath.Join(b.TempDir(), "keyring")
	must(0, keyring.Create(ring))
	must(0, b.store.Unlock(b.Context(), must(keyring.Load(ring, slog.Default())), nil))
	b.Cleanup(func() { must(0, b.store.Close()) })
	b.log = must(auditlog.New(b.store.AuditLog, b.private, b.key, prometheus.ObserverFunc(func(float64) {})))
	return &b
}

// oddName is escaped in different ways by different JSON encoders.
const oddName = "<é\u202e\x7f😀>"

// start has a run make one call.
func (b *books) start() string {
	r := &records.Run{Identity: run.Identity{Tenant: "acme", Publisher: "pub", Listing: "pub/a"}, Price: 10}
	must(0, b.store.Runs.Add(b.Context(), r, []byte(`"input"`), "", records.Concurrency{PerTenant: 99, PerListing: 99}))
	_, _, err := b.store.Runs.Claim(b.Context(), "host", wire.Claim{Run: r.ID}, &records.Sealed{SealedName: records.RecordingKeyName(r.ID), Data: []byte("key")})
	must(0, err)
	b.send(r.ID, wire.Event{Seq: 1, Log: &wire.Log{Data: []byte("log")}},
		wire.Event{Seq: 2, Call: &wire.ToolCall{Call: run.Call{Tool: oddName, Decision: run.Allow, Status: 200}}})
	return r.ID
}

func (b *books) send(run string, events ...wire.Event) {
	_, _, err := b.store.Runs.AddEvents(b.Context(), "host", wire.EventBatch{Run: run, Events: events})
	must(0, err)
}

func (b *books) finish(id string) string {
	b.send(id, wire.Event{Seq: 3, Finish: &wire.Finish{
		Ending: run.Ending{Status: run.Succeeded, Result: []byte(`"result"`)}, Stdout: []byte("log"), Usage: run.Usage{CPUMS: 7},
	}})
	return id
}

func (b *books) act() {
	must(0, b.store.AuditLog.Act(b.Context(), records.Policy, "test.act", "subject", nil))
}

func (b *books) receipt(run string) *souk.Receipt {
	return must(b.log.Receipt(b.Context(), must(b.store.Runs.Get(b.Context(), run))))
}

func (b *books) connect() *sql.DB {
	if records.IsPostgres(b.source) {
		return must(sql.Open("pgx", b.source))
	}
	return must(sql.Open("sqlite", b.source))
}

// tamper is someone who has the database and not the key ring.
func (b *books) tamper(statements string) {
	db := b.connect()
	defer db.Close()
	must(db.ExecContext(b.Context(), statements))
}

func (b *books) count(rows string) (n int) {
	db := b.connect()
	defer db.Close()
	must(0, db.QueryRowContext(b.Context(), `SELECT COUNT(*) FROM `+rows).Scan(&n))
	return n
}

// client reaches the log as it would through a gateway.
func (b *books) client() *souk.Client {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if since, _ := strconv.ParseInt(r.FormValue("since"), 10, 64); strings.HasSuffix(r.URL.Path, "checkpoint") {
			_ = json.NewEncoder(w).Encode(must(b.log.Head(r.Context(), since)))
			return
		}
		_ = json.NewEncoder(w).Encode(must(b.log.Verify(r.Context(), r.FormValue("cursor"))))
	}))
	b.Cleanup(server.Close)
	return must(souk.NewClient(&souk.Config{URL: server.URL, Token: "key", MaxAttempts: 1}))
}

func (b *books) wantSound(entries, erased int64) {
	b.Helper()
	if got := must(b.client().VerifyLog(b.Context())); len(got.Findings) > 0 || got.Entries != entries || got.Erased != erased {
		b.Errorf("got %+v, want %d entries, %d erased and no findings", got, entries, erased)
	}
}

func TestConformance(t *testing.T) {
	suite := map[string]func(*books){
		"gateways": testManyGateways, "late events": testLateEvents, "retention": testRetention, "an edit": testAnEdit,
		"a crash": testACrash, "late events during a batch": testLateEventsDuringABatch, "a long log": testALongLog,
	}
	t.Run("sqlite", func(t *testing.T) {
		for name, test := range suite {
			t.Run(name, func(t *testing.T) { test(onSQLite(t)) })
		}
	})
	t.Run("postgres", func(t *testing.T) {
		server := postgres.Start(t)
		for name, test := range suite {
			t.Run(name, func(t *testing.T) { test(open(t, server.NewDatabase(t))) })
		}
	})
}

func testManyGateways(b *books) {
	b.wantSound(0, 0)
	var gateways sync.WaitGroup
	for range 4 {
		g := b.anotherGateway()
		gateways.Go(func() {
			for range 5 {
				g.act()
				if _, err := g.receipt(g.finish(g.start())).Verify(b.key); err != nil {
					b.Error(err)
				}
			}
		})
	}
	gateways.Wait()
	b.wantSound(40, 0)
	if runs := b.runsThatCalled(); runs != 20 {
		b.Errorf("the signals count %d runs", runs)
	}
}

func testLateEvents(b *books) {
	id := b.start()
	must(b.store.Runs.Lose(b.Context(), -time.Hour))
	early := b.receipt(id)
	late := b.receipt(b.finish(id))
	first, second := must(early.Verify(b.key)), must(late.Verify(b.key))
	if !first.Incomplete || second.Incomplete || second.Status != souk.StatusLost || second.Usage.CPUMS != 7 || second.Charge.Amount != 0 {
		b.Errorf("got %+v and then %+v", first, second)
	}
	b.wantSound(2, 0)
	if runs := b.runsThatCalled(); runs != 1 {
		b.Errorf("the signals count %d runs", runs)
	}
}

func testRetention(b *books) {
	ctx := b.Context()
	old, live := b.finish(b.start()), b.start()
	must(0, b.store.Secrets.Put(ctx, &records.Sealed{SealedName: records.RecordingKeyName(old), Data: []byte("as if it were evidence")}))
	receipt, cutoff := b.receipt(old), time.Now()
	young := b.finish(b.start())
	must(0, b.log.Sequence(ctx))
	parts := func(id string) string {
		input, _ := b.store.Transcripts.Input(ctx, id)
		logs, _, err := b.store.Transcripts.Logs(ctx, id, 0)
		run := must(b.store.Transcripts.WithOutput(ctx, must(b.store.Runs.Get(ctx, must(id, err)))))
		return fmt.Sprintf("%s|%s|%s|%d logs|%d notes", input, run.Result, run.Stdout, len(logs), len(run.Outcome.Notes))
	}
	for i, want := range []string{`|"result"|log|1 logs|1 notes`, `||log|1 logs|2 notes`, `|||0 logs|3 notes`} {
		must(b.store.Transcripts.ErasePart(ctx, []run.Part{run.PartInput, run.PartResult, run.PartLogs}[i], cutoff))
		if got := parts(old); got != want {
			b.Errorf("got %s, want %s", got, want)
		}
	}
	b.wantSound(2, 0)

	must(0, b.log.Erase(ctx, cutoff))
	if _, err := b.store.Runs.Get(ctx, old); !errors.Is(err, records.ErrNotFound) {
		b.Errorf("the old run: %v", err)
	}
	if _, err := b.store.Secrets.Get(ctx, records.RecordingKeyName(old)); !errors.Is(err, records.ErrNotFound) {
		b.Errorf("its recording's key: %v", err)
	}
	if got := parts(young) + " " + parts(live); got != `"input"|"result"|log|1 logs|0 notes "input"|||1 logs|0 notes` {
		b.Errorf("the others: %s", got)
	}
	b.wantSound(3, 1)
	must(0, b.client().CheckLogExtends(ctx, b.key, receipt.Checkpoint))
	if total := must(b.store.Billing.Statement(ctx, souk.StatementFilter{By: []string{souk.ByTenant}}, 9)).Total; total.Amount != 20 {
		b.Errorf("the statement after an erasure: %+v", total)
	}

	b.tamper(`UPDATE log_entries SET salt = NULL, body = NULL, erased_by = ` + entryAt(2) + ` WHERE id = ` + entryAt(1))
	b.wantFinding(souk.FindingRemoved, "not by the retention policy")
}

func testAnEdit(b *books) {
	b.receipt(b.finish(b.start()))
	b.tamper(`UPDATE runs SET tenant = 'rival'`)
	b.wantFinding(souk.FindingEdited, "tenant")
}

func (b *books) wantFinding(kind, detail string) {
	b.Helper()
	b.wantFindings(souk.Finding{Kind: kind, Detail: detail})
}

func (b *books) wantFindings(wanted ...souk.Finding) {
	b.Helper()
	found := must(b.client().VerifyLog(b.Context())).Findings
	for _, want := range wanted {
		if !slices.ContainsFunc(found, func(f souk.Finding) bool { return f.Kind == want.Kind && strings.Contains(f.Detail, want.Detail) }) {
			b.Errorf("got %+v, want %s with %q", found, want.Kind, want.Detail)
		}
	}
}

func TestTamperingIsFound(t *testing.T) {
	const entry = ` WHERE subject = RUN`
	const forged = `, kind, 'run_x', logged_at, digest, salt, body, 0 FROM log_entries` + entry
	for name, c := range map[string]struct{ statements, kind, detail string }{
		"a price":                     {`UPDATE runs SET price = 1 WHERE id = RUN`, souk.FindingEdited, "charge"},
		"a verdict":                   {`UPDATE runs SET suspicious = 1 WHERE id = RUN`, souk.FindingEdited, "verdict"},
		"a call":                      {`DELETE FROM run_events WHERE run = RUN`, souk.FindingEdited, "tool_calls"},
		"garbage":                     {`UPDATE runs SET outcome = x'00' WHERE id = RUN`, souk.FindingEdited, "cannot be read"},
		"an edit, logged again":       {`UPDATE runs SET status = 'failed' WHERE id = RUN; INSERT INTO log_queue VALUES (RUN, 1, 0)`, souk.FindingEdited, "logged again"},
		"the log's copy":              {`UPDATE log_entries SET body = CAST('{}' AS BLOB)` + entry, souk.FindingEdited, "log's copy"},
		"a run":                       {`DELETE FROM runs WHERE id = RUN`, souk.FindingRemoved, "run is gone"},
		"a run and its entry":         {`DELETE FROM runs WHERE id = RUN; DELETE FROM log_entries` + entry, souk.FindingRemoved, "are gone"},
		"the last entry":              {`DELETE FROM log_entries WHERE id = ` + entryAt(3), souk.FindingRemoved, "3 to 3"},
		"a pretended erasure":         {`DELETE FROM runs WHERE id = RUN; UPDATE log_entries SET body = NULL, erased_by = ` + entryAt(3) + entry, souk.FindingRemoved, "emptied"},
		"an entry's age":              {`UPDATE log_entries SET logged_at = 1` + entry, souk.FindingBrokenLog, "its hashes"},
		"the root":                    {`UPDATE log_tiles SET hashes = zeroblob(128)`, souk.FindingBrokenLog, "add up"},
		"no tile":                     {`DELETE FROM log_tiles`, souk.FindingBrokenLog, "add up"},
		"no batch":                    {`DELETE FROM log_batches`, souk.FindingRemoved, "0 to 3"},
		"an entry before all":         {`INSERT INTO log_entries SELECT -1` + forged, souk.FindingBrokenLog, "no place"},
		"an entry after all":          {`INSERT INTO log_entries SELECT id + 9` + forged, souk.FindingBrokenLog, "no place"},
		"an entry in another's place": {`INSERT INTO log_batches VALUES (-1, 0, 0); INSERT INTO log_entries SELECT 3` + forged, souk.FindingBrokenLog, "no place"},
		"the checkpoint":              {`UPDATE log_head SET checkpoint = replace(checkpoint, x'0a340a', x'0a330a')`, souk.FindingBrokenLog, "not signed"},
		"no checkpoint":               {`DELETE FROM log_head`, souk.FindingBrokenLog, "past the signed"},
		"an action":                   {`UPDATE actions SET account = 'other'`, souk.FindingEdited, "by"},
		"an action, logged again":     {`UPDATE actions SET account = 'other', unlogged = 1`, souk.FindingEdited, "by"},
		"no action":                   {`DELETE FROM actions`, souk.FindingRemoved, "action is gone"},
		"a run under another name":    {`UPDATE runs SET id = 'run_x' WHERE id = RUN`, souk.FindingUnlogged, "no entry"},
	} {
		t.Run(name, func(t *testing.T) {
			b := onSQLite(t)
			b.act()
			runs := []string{b.finish(b.start()), b.finish(b.start()), b.finish(b.start())}
			b.wantSound(4, 0)
			b.tamper(strings.ReplaceAll(c.statements, "RUN", "'"+runs[1]+"'"))
			b.wantFinding(c.kind, c.detail)
		})
	}
}

func TestAnErasureOfARunThatWasMadeToLookOldIsFound(t *testing.T) {
	b, cutoff := onSQLite(t), time.Now().Add(-time.Hour)
	loggedAt := b.receipt(b.finish(b.start())).LoggedAt
	b.tamper(`UPDATE log_entries SET logged_at = 1`)
	must(0, b.log.Erase(t.Context(), cutoff))
	b.tamper(fmt.Sprint(`UPDATE log_entries SET logged_at = `, loggedAt.UnixMicro(), ` WHERE kind = 'run'`))
	b.wantFinding(souk.FindingRemoved, "before its retention")
}

func TestARunThatWasLoggedAgainIsErasedByItsFirstEntry(t *testing.T) {
	b := onSQLite(t)
	run := b.start()
	must(b.store.Runs.Lose(t.Context(), -time.Hour))
	cutoff := b.receipt(run).LoggedAt.Add(time.Microsecond)
	b.receipt(b.finish(run))
	must(0, b.log.Erase(t.Context(), cutoff))
	b.wantSound(3, 2)
}

func TestADamagedLogIsNotSignedAgain(t *testing.T) {
	b := onSQLite(t)
	b.receipt(b.finish(b.start()))
	b.tamper(`UPDATE log_tiles SET hashes = zeroblob(32)`)
	b.act()
	if err := b.log.Sequence(t.Context()); !errors.Is(err, auditlog.ErrBroken) {
		t.Errorf("got %v", err)
	}
}

// The SDK's own Merkle code must agree with tlog for every shape of tree.
func TestTheSDKChecksEveryProof(t *testing.T) {
	b, ctx := onSQLite(t), t.Context()
	client := b.client()
	var runs, checkpoints []string
	for range 17 {
		checkpoints = append(checkpoints, must(client.LogHead(ctx)).Checkpoint)
		runs = append(runs, b.finish(b.start()))
		for i, run := range runs {
			if _, err := b.receipt(run).Verify(b.key); err != nil {
				t.Errorf("entry %d of %d: %v", i, len(runs), err)
			}
			if err := client.CheckLogExtends(ctx, b.key, checkpoints[i]); err != nil {
				t.Errorf("from %d to %d: %v", i, len(runs), err)
			}
		}
	}

	// Whoever has the key can sign another history, but not one that extends this.
	b.tamper(`DELETE FROM log_entries; DELETE FROM log_batches; DELETE FROM log_tiles; DELETE FROM log_head; INSERT INTO log_queue SELECT id, 1, 0 FROM runs`)
	b.wantSound(17, 0)
	for size, checkpoint := range checkpoints[1:] {
		if err := client.CheckLogExtends(ctx, b.key, checkpoint); !errors.Is(err, souk.ErrUnproven) {
			t.Errorf("a rewritten log passes for one of %d entries: %v", size+1, err)
		}
	}
}

func TestAReceiptProvesOnlyItsRecord(t *testing.T) {
	b := onSQLite(t)
	b.act()
	run := b.finish(b.start())
	for name, forge := range map[string]func(*souk.Receipt){
		"record":     func(r *souk.Receipt) { r.Record = bytes.Replace(r.Record, []byte("succeeded"), []byte("failed"), 1) },
		"salt":       func(r *souk.Receipt) { r.Salt[0] ^= 1 },
		"time":       func(r *souk.Receipt) { r.LoggedAt = r.LoggedAt.Add(time.Second) },
		"index":      func(r *souk.Receipt) { r.Index-- },
		"far index":  func(r *souk.Receipt) { r.Index += 2 },
		"proof":      func(r *souk.Receipt) { r.Proof[0][0] ^= 1 },
		"no proof":   func(r *souk.Receipt) { r.Proof = nil },
		"more proof": func(r *souk.Receipt) { r.Proof = append(r.Proof, r.Salt) },
		"size":       func(r *souk.Receipt) { r.Checkpoint = strings.Replace(r.Checkpoint, "\n2\n", "\n3\n", 1) },
	} {
		receipt := b.receipt(run)
		forge(receipt)
		if _, err := receipt.Verify(b.key); !errors.Is(err, souk.ErrUnproven) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	receipt := b.receipt(run)
	if _, err := receipt.Verify(onSQLite(t).key); !errors.Is(err, souk.ErrUnproven) {
		t.Errorf("another key: got %v", err)
	}

	// This has other white space, escapes and order of keys.
	receipt.Record = must(json.MarshalIndent(must(receipt.Verify(b.key)), "", "\t"))
	if got := must(receipt.Verify(b.key)).ToolCalls[0].Tool; got != oddName {
		t.Errorf("got %q", got)
	}
}
