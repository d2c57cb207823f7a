package gateway_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/dev/testenv/frozen"
	"github.com/soukhq/souk/dev/testenv/postgres"
	"github.com/soukhq/souk/gateway"
	"github.com/soukhq/souk/gateway/internal/keyring"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/bus/bustest"
	"github.com/soukhq/souk/internal/image/blob"
	"github.com/soukhq/souk/internal/reach/netguard"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

// keepsakes are what users took away from the fixture's gateway.
type keepsakes struct {
	OperatorKey, TenantKey, RevokedKey, RefreshToken, Run string

	Head    *souk.LogHead
	Receipt *souk.Receipt
	Answers json.RawMessage
	// UnderWay is nil in the fixtures from before sessions and approvals.
	UnderWay *underWay
}

const keepsakesFile = "keepsakes.json"

// storedWorld is a world in a given folder, where nothing grows old.
func storedWorld(t *testing.T, dir string) *world {
	w := &world{t: t, dir: dir, database: filepath.Join(dir, "souk.db"), connect: bustest.Start(t), blobs: must(blob.NewFolder(filepath.Join(dir, "store")))}
	w.settings.GCInterval, w.settings.Forensics.Retention = -1, 200*365*24*time.Hour
	return w
}

// answers reads all that does not depend on the date.
func (k keepsakes) answers(g *node) map[string]any {
	ctx, operator, tenant := g.t.Context(), g.with(k.OperatorKey), g.with(k.TenantKey)
	versions := collect(operator.Versions(ctx, "acme/triage"))
	// A first version's diff lists every limit, and the fixtures are older than this one.
	review := must(operator.Review(ctx, "acme/triage@1.0.0"))
	equal(g.t, "the wait of a version from before that limit", review.Limits["wait"], "24h")
	review.Diff.Changes = slices.DeleteFunc(review.Diff.Changes, func(c souk.Change) bool { return c.Name == "wait" })
	lastDay, later := "9999-01-01", map[string]any(nil)
	if k.UnderWay != nil {
		lastDay, later = k.UnderWay.Day, k.UnderWay.answers(g)
	}
	return map[string]any{
		"under way":      later,
		"accounts":       collect(operator.Accounts(ctx)),
		"keys":           collect(tenant.Keys(ctx, "initech")),
		"secrets":        collect(tenant.Secrets(ctx)),
		"webhook secret": must(tenant.WebhookSecret(ctx)),
		"versions":       versions,
		"review":         review,
		"installs":       collect(tenant.Installs(ctx)),
		"runs":           collect(tenant.Runs(ctx, nil)),
		"input":          must(tenant.Input(ctx, k.Run)),
		"logs":           collect(tenant.Logs(ctx, k.Run, nil)),
		"artifact":       must(tenant.Artifact(ctx, k.Run, "out.txt")),
		"records":        collect(tenant.Records(ctx, nil)),
		"usage":          must(operator.Statement(ctx, &souk.StatementFilter{From: "2000-01-01", To: lastDay})),
		"spending cap":   must(tenant.Spending(ctx)).Cap,
		"quota":          must(tenant.Quota(ctx, "initech")).Tokens,
		"revocations":    collect(operator.Revocations(ctx, nil)),
		"evidence":       collect(operator.AllEvidence(ctx, nil)),
		"inspections":    collect(tenant.Inspections(ctx, k.Run)),
	}
}

// SOUK_NEW_FIXTURES=records-N writes one more.
func TestStoredRecordsOpen(t *testing.T) {
	t.Parallel()
	names := must(fs.Glob(os.DirFS("testdata/formats"), "records-*"))
	if name := os.Getenv("SOUK_NEW_FIXTURES"); strings.HasPrefix(name, "records-") && !slices.Contains(names, name) {
		names = append(names, name)
	}
	for _, name := range names {
		t.Run(name+" on SQLite", func(t *testing.T) {
			openStoredRecords(t, storedWorld(t, frozen.Fixture(t, name, writeRecords)))
		})
		t.Run(name+" on PostgreSQL", func(t *testing.T) {
			w := storedWorld(t, frozen.Fixture(t, name, writeRecords))
			sqlite := w.database
			w.database = postgres.Start(t).NewDatabase(t)
			must(gateway.CopyRecords(t.Context(), sqlite, w.database))
			openStoredRecords(t, w)
		})
	}
}

func openStoredRecords(t *testing.T, w *world) {
	ctx := t.Context()
	var kept keepsakes
	check(json.Unmarshal(must(os.ReadFile(filepath.Join(w.dir, keepsakesFile))), &kept))

	// The webhooks' receiver is long gone, and another takes its place.
	delivered, pushed := make(chan string, 16), make(chan string, 16)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if token := r.Header.Get("X-A2A-Notification-Token"); token != "" {
			pushed <- token
		} else if body := string(must(io.ReadAll(r.Body))); strings.Contains(body, kept.Run) {
			delivered <- body
		}
	}))
	t.Cleanup(receiver.Close)
	w.guard = must(netguard.New(map[string]string{"hooks.test": receiver.Listener.Addr().String()}))

	w.provide(&provider{refresh: kept.RefreshToken, issued: 1, lifetime: 3600})
	g := w.gateway()
	tenant := g.with(kept.TenantKey)
	frozen.Keeps(t, kept.Answers, kept.answers(g))
	g.with(kept.RevokedKey).call("GET /v1/runs", "").want(t, http.StatusUnauthorized, "")
	tenant.refused("acme/withdrawn", souk.CodeRevoked, "")

	equal(t, "the run of the old receipt", must(kept.Receipt.Verify(kept.Head.Key)).Run, kept.Run)
	equal(t, "the run of a new one", must(must(tenant.Receipt(ctx, kept.Run)).Verify(kept.Head.Key)).Run, kept.Run)

	nextFrom(t, delivered)
	if kept.UnderWay != nil {
		kept.UnderWay.goesOn(w, g, pushed)
	} else {
		equal(t, "approval of an install from before it", must(tenant.Installed(ctx, "acme/triage")).Approval, souk.ApproveNever)
	}

	h := w.host("host-a", qemu, 4, 4, until(nil))
	run := tenant.running("acme/triage")
	equal(t, "a credential", must(h.credential(run.ID, "notes:read")).Value, "the tenant's secret")
	testenv.Eventually(t, "the connected account is refreshed", func() bool { return must(h.credential(run.ID, "invoices:read")).Value == "access-2" })
	must(tenant.Cancel(ctx, run.ID))
	tenant.wait(run.ID)
	must(tenant.Receipt(ctx, run.ID))
	check(tenant.CheckLogExtends(ctx, kept.Head.Key, kept.Head.Checkpoint))
	equal(t, "findings", fmt.Sprint(must(g.VerifyLog(ctx)).Findings), "[]")
	equal(t, "a monitor reads the old entries and the new", int64(len(g.fsck())) > kept.Head.Size, true)

	order := h.inspect(g, kept.Run)
	request := wire.PartRequest{Run: kept.Run, Inspection: order.ID}
	opened := []string{string(must(order.Key.Open(order.Seed)))}
	for _, event := range must(bus.Request(ctx, h.conn, wire.Recordings, h.name, request)) {
		if event.Call != nil {
			opened = append(opened, string(must(order.Key.Open(event.Call.Request))))
		} else if event.Outcome != nil {
			opened = append(opened, string(must(order.Key.Open(event.Outcome.Response))))
		}
	}
	opened = append(opened, string(must(order.Key.Open(must(bus.Request(ctx, h.conn, wire.MachineDownloads, h.name, request))))),
		string(must(bus.Request(ctx, h.conn, wire.InputFiles, h.name, request)).Data))
	equal(t, "the evidence", fmt.Sprint(opened), "[seed request response machine file]")
}

// inspect starts a replay, and returns what the host was told.
func (h *host) inspect(g *node, run string) wire.Inspection {
	orders := make(chan wire.Inspection, 1)
	defer must(bus.Handle(h.conn, wire.InspectionStarts, h.name, func(_ context.Context, _ string, order wire.Inspection) (wire.InspectionReply, error) {
		orders <- order
		return wire.InspectionReply{}, nil
	})).Close()
	if g.call("POST /v1/runs/"+run+"/inspections", `{"kind": "replay"}`).want(g.t, http.StatusCreated, "").status != http.StatusCreated {
		g.t.FailNow()
	}
	return <-orders
}

// busy is an agent that leaves one of every event.
func busy(r *hostedRun) wire.Finish {
	seal := func(plain string) wire.Sealed { return must(r.grant.RecordingKey.Seal([]byte(plain))) }
	call := run.Call{Time: time.Now(), Kind: run.ToolCall, Tool: "invoices.list", Scope: "invoices:read", Decision: run.Allow}
	r.print(souk.Stdout, "caf\xc3\xa9 \x00\xff\n")
	r.send(wire.Event{Call: &wire.ToolCall{Call: call, Request: seal("request")}})
	call.Status, call.DurationMS = http.StatusOK, 1.5
	r.send(wire.Event{Outcome: &wire.CallOutcome{Call: r.seq, Result: call, Response: seal("response")}})
	r.send(wire.Event{Artifact: &run.File{Name: "out.txt", Data: []byte("artifact")}})
	finish := stray(r)
	finish.Stdout, finish.Stderr, finish.Artifacts, finish.Notes = []byte("out"), []byte("err"), 1, []string{"A note."}
	finish.Usage = run.Usage{DurationMS: 2, CPUMS: 3, MemoryMiBMS: 5, ToolCalls: 1, ModelTokens: 11, EgressBytes: 13, EgressDenials: 1}
	finish.Traffic = []run.Traffic{{Host: "api.example.com", Port: 443, Connections: 1, BytesSent: 6, BytesReceived: 7}}
	finish.Phases = []run.Phase{{Name: "restore", DurationMS: 0.5}}
	return finish
}

func writeRecords(t *testing.T, dir string) {
	w, ctx := storedWorld(t, dir), t.Context()
	w.settings.Billing.Commission = 1250
	hook := w.listen(func(rw http.ResponseWriter, _ *http.Request) { rw.WriteHeader(http.StatusServiceUnavailable) })
	books := &provider{lifetime: 1}
	w.provide(books)
	g := w.gateway()
	w.builder(qemu, nil)
	later := writeUnderWay(w, g, books, hook)
	books.locked(func() { books.issued = 0 })
	m := market{g, g.account("acme", souk.RolePublisher), g.account("initech", souk.RoleTenant), w.host("host-a", qemu, 4, 4, func(r *hostedRun) wire.Finish {
		if string(r.offer.Input) == "true" {
			return echo(r)
		}
		return busy(r)
	})}
	tenant := m.tenant
	store := must(records.Open(ctx, w.database))
	defer store.Close()

	m.release("triage", "1.0.0", "description: Flags invoices.\nscopes: [invoices:read, notes:read]\negress: {allow: [api.example.com]}\nprice: 0.25\ninput_schema: in.json", "in.json", "{}")
	m.publisher.publish("triage", "2.0.0", "scopes: [invoices:read, mail:send]")
	m.release("withdrawn", "1.0.0", "")
	must(tenant.Install(ctx, "acme/triage", souk.InstallRequest{Version: "1.0.0", Pin: true}))
	m.install("withdrawn", "1.0.0")
	must(g.Revoke(ctx, souk.RevokeRequest{Listing: "acme/withdrawn", Reason: "It leaks."}))
	must(tenant.SetSecret(ctx, "notes:read", "the tenant's secret"))
	tenant.connectAccount(books)
	must(tenant.SetSpendingCap(ctx, 100_000_000))
	must(g.SetQuota(ctx, "initech", 5_000_000))
	revoked := must(tenant.CreateKey(ctx, "initech", &souk.KeyRequest{Name: "lost", Roles: []souk.Role{souk.RoleInvoke}}))
	check(tenant.RevokeKey(ctx, "initech", revoked.ID))

	must(tenant.Receipt(ctx, tenant.invoke("acme/triage", true).ID))
	must(store.Transcripts.ErasePart(ctx, run.PartLogs, time.Now()))
	must(store.TakeTurn(ctx, "gc", 24*time.Hour))

	run := must(tenant.Invoke(ctx, "acme/triage", map[string]string{"task": "ping"},
		&souk.InvokeOptions{WebhookURL: hook, Files: []souk.File{{Name: "in.txt", Data: []byte("file")}}})).ID
	machine := must(m.host.inspect(g, run).Key.Seal([]byte("machine")))
	must(bus.Request(ctx, m.host.conn, wire.MachineUploads, m.host.name, wire.MachinePart{Run: run, Size: int64(len(machine)), Data: machine}))
	testenv.Eventually(t, "the webhook has failed once", func() bool {
		return queryNumber(w.database+"?_pragma=busy_timeout(30000)", `SELECT COUNT(*) FROM webhooks WHERE attempts > 0 AND run = '`+run+`'`) == 1
	})
	// Evidence that still awaited its machine would be given up in time, and change the answers.
	equal(t, "runs with evidence", len(collect(g.AllEvidence(ctx, nil))), 1)

	kept := keepsakes{OperatorKey: g.token, TenantKey: tenant.token, RevokedKey: revoked.Token, Run: run, UnderWay: later}
	kept.Receipt, kept.Head = must(tenant.Receipt(ctx, run)), must(tenant.LogHead(ctx))
	books.locked(func() { kept.RefreshToken = books.refresh })
	kept.Answers = must(json.Marshal(kept.answers(g)))
	check(os.WriteFile(filepath.Join(dir, keepsakesFile), must(json.MarshalIndent(kept, "", " ")), 0o600))
	g.stop()
	check(store.Unlock(ctx, must(keyring.Load(filepath.Join(dir, "keyring"), slog.Default())), w.blobs))
	check(store.Users.Delete(ctx, records.Actor{Account: "globex", Key: "key_gone"}, must(store.Users.Find(ctx, "globex", "bob"))))
	wantAllUsed(t, w.database)
}

// columnsOf lists a SQLite file's as table.column, but for those that only a migration fills.
func columnsOf(file string) (columns []string) {
	db := must(sql.Open("sqlite", file))
	defer db.Close()
	var list []byte
	check(db.QueryRow(`SELECT json_group_array(t.name || '.' || c.name) FROM sqlite_schema t, pragma_table_info(t.name) c
		WHERE t.type = 'table' AND t.name NOT LIKE '%unsealed%' AND c.name NOT LIKE 'unsealed%'`).Scan(&list))
	check(json.Unmarshal(list, &columns))
	return columns
}

// mayBeUnused matches the columns that a fixture cannot or need not fill.
var mayBeUnused = regexp.MustCompile(strings.Join([]string{
	`^(builds\.output_schema|mcp_calls\.request|tallies\.active)$`, // Only while a process is at work.
	`^schedules\.restored_at$`,                                     // A restore would have ended the waiting runs.
	`\.lane$`,                                                      // SQLite has one.
	`_usage_days\.(models|operator_tokens|stored_byte_days)$`,      // As in usage_days.
}, "|"))

// wantAllUsed requires a row in each table, and a value in each column that records-2 lacks.
func wantAllUsed(t *testing.T, file string) {
	earlier := columnsOf(filepath.Join(frozen.Fixture(t, "records-2", nil), "souk.db"))
	for _, name := range columnsOf(file) {
		table, column, _ := strings.Cut(name, ".")
		if table == "log_queue" || table == "log_signals" || name == "log_tiles.id" {
			continue // A gateway empties those within a second, and a second tile takes 256 entries.
		}
		condition := `CAST("` + column + `" AS TEXT) NOT IN ('', '0')`
		if slices.Contains(earlier, name) || mayBeUnused.MatchString(name) {
			condition = "TRUE"
		}
		equal(t, name+" is used", queryNumber(file, `SELECT COUNT(*) FROM `+table+` WHERE `+condition) > 0, true)
	}
}
