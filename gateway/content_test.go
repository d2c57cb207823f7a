package gateway_test

import (
	"bytes"
	"database/sql"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/dev/testenv/frozen"
	"github.com/soukhq/souk/dev/testenv/postgres"
	"github.com/soukhq/souk/gateway"
	"github.com/soukhq/souk/gateway/internal/content"
	"github.com/soukhq/souk/gateway/internal/keyring"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/image/blob"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

// grep lists the files under dir that hold the marker, as it is or in base64. It is the
// program, since closing a file of SQLite's in this process would drop its locks on it.
func grep(dir string) []string {
	args := []string{"-rlsF", "--exclude", keepsakesFile, "-e", marker}
	for shift := range 3 {
		args = append(args, "-e", base64.StdEncoding.EncodeToString([]byte(marker[shift:shift+9])))
	}
	command := exec.Command("grep", args...)
	command.Dir = dir
	found, err := command.Output()
	// It fails without a word if it finds nothing, or if a file goes meanwhile, as the marks of a live gateway do.
	if exit, ran := errors.AsType[*exec.ExitError](err); !ran || !exit.Exited() || len(exit.Stderr) > 0 {
		check(err)
	}
	return strings.Fields(string(found))
}

func (w *world) objects() (keys []string) {
	for _, object := range collect(w.blobs.List(w.t.Context(), content.Dir)) {
		keys = append(keys, object.Key)
	}
	return keys
}

// neededObjects are those that the database names. The store also has, for a moment, those of a report that a host repeats.
func (w *world) neededObjects() []string {
	store := must(records.Open(w.t.Context(), w.database))
	defer store.Close()
	return must(store.Backups.ContentObjects(w.t.Context()))
}

// wantTidy checks that the store has just the objects that the database needs, and returns what a tenant has stored.
func (w *world) wantTidy(tenant string) int64 {
	w.t.Helper()
	testenv.Eventually(w.t, "the store has just the objects that are needed", func() bool {
		return fmt.Sprint(w.objects()) == fmt.Sprint(w.neededObjects())
	})
	return queryNumber(w.database, `SELECT COALESCE(SUM(bytes), 0) FROM tallies WHERE owner = 'tenant `+tenant+`'`)
}

func TestNoContentLiesInTheClear(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	m, s := w.playScene(talkative)
	equal(t, "files with the marker", fmt.Sprint(grep(w.dir)), "[]")
	equal(t, "stored bytes count the large pieces", w.wantTidy("initech") > 5*400_000, true)
	equal(t, "large pieces are objects", len(w.neededObjects()), 6)

	ring := filepath.Join(w.dir, "keyring")
	next := keyring.NewLine() + "\n"
	check(os.WriteFile(ring, append([]byte(next), must(os.ReadFile(ring))...), 0o600))
	must(m.operator.Reseal(ctx))
	check(os.WriteFile(ring, []byte(next), 0o600))
	equal(t, "the content under a new key ring", s.read(m.tenant), s.Content)

	w.settings.Retention = gateway.Retention{Inputs: 1, Results: 1, Logs: 1}
	w.gateway()
	testenv.Eventually(t, "retention erases every part", func() bool { return len(must(m.tenant.Run(ctx, s.Runs[1])).Erased) == 3 })
	equal(t, "bytes after retention", w.wantTidy("initech"), int64(2*len(s.Webhook)))
	equal(t, "objects after retention", len(w.objects()), 0)
	equal(t, "files with the marker after retention", fmt.Sprint(grep(w.dir)), "[]")
}

func TestErasingLeavesOnlyTheRecord(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	m, s := w.playScene(func(r *hostedRun) wire.Finish {
		finish := talkative(r)
		finish.Status, finish.Suspicious = run.Succeeded, true
		return finish
	})
	inspected, id := s.Runs[0], s.Runs[1]
	equal(t, "its machine is kept", m.host.file(id, 100), true)
	key, before := must(m.tenant.LogHead(ctx)).Key, must(m.tenant.Receipt(ctx, id))

	store := must(records.Open(ctx, w.database))
	defer store.Close()
	runKey := must(store.Secrets.Get(ctx, records.SealedName{Kind: "run-key", Name: id})).Data
	keyIsOnDisk := func() bool {
		return bytes.Contains(must(exec.Command("cat", w.database, w.database+"-wal").Output()), runKey)
	}
	equal(t, "its key is on disk", keyIsOnDisk(), true)

	must(m.tenant.Share(ctx, id))
	m.publisher.call("DELETE /v1/runs/"+id+"/content", "").want(t, http.StatusForbidden, "role")
	m.operator.account("other", souk.RoleTenant).call("DELETE /v1/runs/"+id+"/content", "").want(t, http.StatusNotFound, "no run")
	for range 2 {
		equal(t, "erased", fmt.Sprint(must(m.tenant.Erase(ctx, id)).Erased), "[input result logs]")
	}
	equal(t, "objects", len(w.objects())+int(w.evidenceBytes()), 0)
	testenv.Eventually(t, "its key has left the disk", func() bool { return !keyIsOnDisk() })
	equal(t, "evidence", must(m.tenant.Evidence(ctx, id)).State, souk.EvidenceErased)
	for path, status := range map[string]int{"": 200, "/timeline": 200, "/input": 404, "/artifacts/" + marker + "out": 404} {
		body := m.operator.call("GET /v1/runs/"+id+path, "").want(t, status, "").body
		equal(t, path+" has content", status == 200 && (strings.Contains(body, marker) || strings.Contains(body, `"log"`)), false)
	}
	_, err := souk.Result[string](must(m.tenant.Run(ctx, id)))
	equal(t, "the result is an error", errors.Is(err, souk.ErrErased), true)
	m.tenant.call("POST /v1/listings/acme/desk/invoke", `{}`, "Idempotency-Key", "order-400000").want(t, http.StatusUnprocessableEntity, "erased")

	equal(t, "the old receipt", must(before.Verify(key)).Run, id)
	equal(t, "a new receipt", must(must(m.tenant.Receipt(ctx, id)).Verify(key)).Run, id)
	equal(t, "findings", len(must(m.operator.VerifyLog(ctx)).Findings), 0)
	actions := collect(m.operator.Actions(ctx, &souk.ActionFilter{Kind: "run.erase"}))
	equal(t, "actions", fmt.Sprint(len(actions), actions[0].By, actions[0].Subject, actions[0].Detail["evidence"]), fmt.Sprint(1, "initech", id, "erased"))

	m.host.inspect(m.operator, inspected)
	_, err = m.tenant.Erase(ctx, inspected)
	wantProblem(t, err, souk.CodeWrongState, "an operator has examined")
	equal(t, "a refusal erases nothing", must(m.tenant.Run(ctx, inspected)).Error, marker+"error")
	must(m.operator.Erase(ctx, inspected))
	equal(t, "stored bytes", w.wantTidy("initech"), 0)

	suspect := m.operator.account("suspect", souk.RolePublisher, souk.RoleTenant)
	suspect.publish("own", "1.0.0", "")
	_, err = suspect.Erase(ctx, suspect.invoke("own", nil).ID)
	wantProblem(t, err, souk.CodeWrongState, "your own listing")
}

func TestOnlyObjectsThatARunHoldsAreKept(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	g := w.gateway()
	w.builder(qemu, nil)
	w.host("host-a", qemu, 1, 0, until(nil))
	g.publish("echo", "1.0.0", "")
	large := &souk.InvokeOptions{IdempotencyKey: "once", Files: []souk.File{{Name: "a", Data: make([]byte, 600_000)}}}
	run := must(g.Start(ctx, "echo", nil, large))
	kept := fmt.Sprint(w.objects())
	_, err := g.Erase(ctx, run.ID)
	wantProblem(t, err, souk.CodeNotFinished, "cancel it")

	equal(t, "a retry", must(g.Start(ctx, "echo", nil, large)).ID, run.ID)
	_, err = g.Invoke(ctx, "echo", marked("input", 100_000), &souk.InvokeOptions{Files: large.Files})
	wantProblem(t, err, souk.CodeAtCapacity, "")
	_, err = g.Invoke(ctx, "echo", nil, &souk.InvokeOptions{Files: append(large.Files, large.Files...)})
	wantProblem(t, err, souk.CodeInvalidRequest, "clashes")
	equal(t, "stored bytes", w.wantTidy("dev"), 600_002)

	const orphan, young = content.Dir + "/aa/orphan", content.Dir + "/aa/young"
	check(blob.PutBytes(ctx, w.blobs, orphan, []byte("left by a crash")))
	for _, key := range w.objects() {
		check(os.Chtimes(filepath.Join(w.dir, "store", key), time.Time{}, time.Now().Add(-72*time.Hour)))
	}
	check(blob.PutBytes(ctx, w.blobs, young, []byte("its run is not stored yet")))
	equal(t, "collected", must(g.CollectGarbage(ctx)).Objects, 1)
	equal(t, "an upload under way is kept", must(w.blobs.Has(ctx, young)), true)
	check(w.blobs.Delete(ctx, young))
	equal(t, "objects", fmt.Sprint(w.objects()), kept)
}

func TestAnAlteredObjectIsNeverServed(t *testing.T) {
	w := newWorld(t)
	g, _ := w.ready(echo)
	run := g.invoke("echo", marked("input", 100_000))
	w.wantTidy("dev")
	for _, key := range w.neededObjects() {
		path := filepath.Join(w.dir, "store", key)
		data := must(os.ReadFile(path))
		data[len(data)/2] ^= 1
		check(os.WriteFile(path, data, 0o600))
	}
	g.call("GET /v1/runs/"+run.ID, "").want(t, http.StatusInternalServerError, "")
	g.call("GET /v1/runs/"+run.ID+"/input", "").want(t, http.StatusInternalServerError, "")
}

func TestStoredPlainContentIsSealedOnSQLite(t *testing.T) {
	t.Parallel()
	w := storedWorld(t, frozen.Fixture(t, "unsealed-1", writeUnsealed))
	equal(t, "files with the marker before", fmt.Sprint(grep(w.dir)), "[souk.db]")
	openUnsealed(t, w)
}

func TestStoredPlainContentIsSealedOnPostgreSQL(t *testing.T) {
	w := storedWorld(t, frozen.Fixture(t, "unsealed-1", writeUnsealed))
	t.Parallel()
	server := postgres.Start(t)
	sqlite, direct := w.database, server.NewDatabase(t)
	w.database = server.Pooler(t)(direct)
	must(gateway.CopyRecords(t.Context(), sqlite, w.database))
	check(os.Remove(sqlite))
	db := must(sql.Open("pgx", direct))
	defer db.Close()
	// The files of the tables, their indexes and their long values, but not PostgreSQL's own log.
	filesWithMarker := func() (n int) {
		must(db.ExecContext(t.Context(), `CHECKPOINT`))
		check(db.QueryRowContext(t.Context(), `SELECT COUNT(*) FROM pg_class WHERE oid >= 16384 AND pg_relation_filepath(oid) IS NOT NULL
			AND position($1::bytea IN pg_read_binary_file(pg_relation_filepath(oid))) > 0`, []byte(marker)).Scan(&n))
		return n
	}
	equal(t, "the marker is found before", filesWithMarker() > 0, true)
	openUnsealed(t, w)
	equal(t, "files with the marker", filesWithMarker(), 0)
}

func openUnsealed(t *testing.T, w *world) {
	var s scene
	check(json.Unmarshal(must(os.ReadFile(filepath.Join(w.dir, keepsakesFile))), &s))
	var starts sync.WaitGroup
	if records.IsPostgres(w.database) {
		starts.Go(func() { w.gateway() })
	}
	g := w.gateway()
	starts.Wait()
	tenant := g.with(s.TenantKey)
	equal(t, "files with the marker", fmt.Sprint(grep(w.dir)), "[]")
	equal(t, "the content", s.read(tenant), s.Content)
	equal(t, "large pieces are objects", w.wantTidy("initech") > 5*400_000 && len(w.objects()) == 6, true)
	equal(t, "a retry finds its run", s.invoke(tenant, 400_000).ID, s.Runs[1])
	equal(t, "findings", len(must(g.VerifyLog(t.Context())).Findings), 0)
	must(tenant.Erase(t.Context(), s.Runs[1]))
	equal(t, "objects after erasing", len(w.objects()), 0)
}
