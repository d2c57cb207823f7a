package gateway_test

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/dev/testenv/postgres"
	"github.com/soukhq/souk/gateway"
	"github.com/soukhq/souk/gateway/backup"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	"github.com/soukhq/souk/manifests"
	souk "github.com/soukhq/souk/sdk/go"
)

// remembering plays a session whose memory and files each have a word for every turn, and answers with both.
// On "stay" it waits to be stopped, on "hold" for release whatever it is told, and on "fail" it fails having stored all.
func remembering(release <-chan struct{}) agent {
	return func(r *hostedRun) wire.Finish {
		var word string
		check(json.Unmarshal(r.offer.Input, &word))
		turn, key := r.offer.Turn, wire.RecordingKey(r.grant.MachineKey)
		var memory, files string
		get := func(name string) string {
			reply := insist(r.host.ctx, r.host.conn, wire.MachineGets, r.host.name, wire.MachineObject{Run: r.offer.ID, Name: name})
			return string(must(key.Open(reply.Data)))
		}
		if turn.Snapshot == r.offer.SnapshotDigest {
			memory = get(turn.Machine.Digest)
		}
		if len(turn.Files) > 0 {
			files = get(turn.Files[0].Object)
		}
		put := func(content string) string {
			object := wire.MachineObject{Run: r.offer.ID, Name: strings.ToLower(rand.Text()), Data: must(key.Seal([]byte(content)))}
			insist(r.host.ctx, r.host.conn, wire.MachinePuts, r.host.name, object)
			return object.Name
		}
		memory, files = strings.TrimSpace(memory+" "+word), strings.TrimSpace(files+" "+word)
		finish := wire.Finish{Ending: run.Ending{Status: run.Succeeded, Result: must(json.Marshal(memory + "|" + files))}, Turn: new(wire.TurnEnd)}
		finish.Turn.Machine.Digest, finish.Turn.Files = put(memory), []run.Chunk{{Object: put(files)}}
		finish.Turn.Objects = []string{finish.Turn.Machine.Digest}
		r.print(souk.Stdout, "stored")
		switch word {
		case "stay":
			finish.Ending = until(nil)(r).Ending
		case "hold":
			<-release
		case "fail":
			finish.Ending = run.Ending{Status: run.Failed}
		case "unstored":
			finish.Turn.Objects = []string{"never-put"}
		case "history":
			finish.Ending, finish.Turn.History = run.Ending{Status: run.Failed}, wire.Sealed("paid")
		case "recall":
			finish.Result = must(json.Marshal(string(turn.History)))
		case "old-host":
			finish.Turn = nil
		}
		return finish
	}
}

func (n *node) turn(listing, session, word string) *souk.Run {
	return must(n.Invoke(n.t.Context(), listing, word, &souk.InvokeOptions{Session: session}))
}

func (n *node) startTurn(listing, session, word string) string {
	return must(n.Start(n.t.Context(), listing, word, &souk.InvokeOptions{Session: session})).ID
}

// storedTurn starts a turn, and waits until its host has put its objects.
func (n *node) storedTurn(listing, session, word string) string {
	id := n.startTurn(listing, session, word)
	testenv.Eventually(n.t, "the turn has put its objects", func() bool { return len(collect(n.Logs(n.t.Context(), id, nil))) > 0 })
	return id
}

func wantAnswer(t *testing.T, r *souk.Run, want string) {
	t.Helper()
	if got, _ := souk.Result[string](r); got != want {
		t.Errorf("the turn ended as %s with %q, want %q: %s", r.Status, got, want, r.Error)
	}
}

func TestTurnsAreTakenInOrderAndStoredOnlyIfTheySucceed(t *testing.T) {
	for _, database := range []string{"SQLite", "PostgreSQL"} {
		t.Run(database, func(t *testing.T) {
			w, ctx, release := newWorld(t), t.Context(), make(chan struct{})
			if database == "PostgreSQL" {
				w.database = postgres.Start(t).NewDatabase(t)
			}
			gateways := []*node{w.gateway(), w.gateway()}
			g := gateways[0]
			w.builder(qemu, nil)
			w.host("host-a", qemu, 4, 4, remembering(release))
			w.host("host-b", qemu, 4, 4, remembering(release))
			g.publish("echo", "1.0.0", "")

			ids := []string{g.storedTurn("echo", "chat", "hold")}
			for i, word := range []string{"a", "fail", "b", "unstored", "old-host", "cancelled", "c"} {
				ids = append(ids, gateways[i%2].startTurn("echo", "chat", word))
			}
			wantAnswer(t, g.turn("echo", "other", "x"), "x|x")
			equal(t, "a turn behind another", must(g.Run(ctx, ids[1])).Status, souk.StatusQueued)
			must(g.Cancel(ctx, ids[6]))
			close(release)
			wantAnswer(t, g.wait(ids[7]), "hold a b c|hold a b c")
			equal(t, "a turn whose machine is not whole", g.wait(ids[4]).Status, souk.StatusFailed)
			equal(t, "a turn on a host that keeps nothing", g.wait(ids[5]).Status, souk.StatusFailed)
			equal(t, "turns listed", len(collect(g.Runs(ctx, &souk.RunFilter{Session: "chat"}))), len(ids))

			must(g.Cancel(ctx, g.storedTurn("echo", "chat", "stay")))
			fork := must(g.ForkSession(ctx, "echo", "chat", "copy"))
			equal(t, "the fork", fmt.Sprint(fork.Turns, fork.ForkedFrom, fork.LastRun == ids[7]), "4chattrue")
			wantAnswer(t, g.turn("echo", "chat", "d"), "hold a b c d|hold a b c d")
			check(g.DeleteSession(ctx, "echo", "chat"))
			wantAnswer(t, g.turn("echo", "copy", "e"), "hold a b c e|hold a b c e")

			g.turn("echo", "other", "history")
			wantAnswer(t, g.turn("echo", "other", "recall"), "paid")

			var callers sync.WaitGroup
			for i := range 12 {
				callers.Go(func() { gateways[i%2].turn("echo", "crowd", "n") })
			}
			callers.Wait()
			all := strings.TrimSpace(strings.Repeat("n ", 13))
			wantAnswer(t, g.turn("echo", "crowd", "n"), all+"|"+all)

			var stored int64
			for _, session := range collect(g.Sessions(ctx, "echo")) {
				stored += session.StoredBytes
			}
			equal(t, "stored bytes in the statement", must(g.Statement(ctx, nil)).StoredBytes, stored)
			for _, name := range []string{"copy", "crowd", "other"} {
				check(g.DeleteSession(ctx, "echo", name))
			}
			equal(t, "the day's stored bytes", must(g.Statement(ctx, nil)).Total.StoredByteDays, stored)
			testenv.Eventually(t, "the store is empty", func() bool { return len(w.objects()) == 0 })
		})
	}
}

func TestASessionKeepsToItsVersionUntilThatIsGone(t *testing.T) {
	release := make(chan struct{})
	m, ctx := newMarket(t, remembering(release)), t.Context()
	wantMove := func(r *souk.Run, version, answer string) {
		t.Helper()
		wantAnswer(t, r, answer)
		if r.ListingVersion != version || len(r.Notes) != 1 || !strings.Contains(r.Notes[0], "/state") {
			t.Errorf("the turn ran %s, with the notes %q", r.ListingVersion, r.Notes)
		}
	}
	m.release("chat", "1.0.0", "scopes: [read]")
	m.install("chat", "1.0.0")
	first := m.tenant.storedTurn("acme/chat", "s", "hold")
	m.release("chat", "1.1.0", "scopes: [read]")
	second := m.tenant.startTurn("acme/chat", "s", "a")
	close(release)
	wantAnswer(t, m.tenant.wait(second), "hold a|hold a")
	equal(t, "notes", len(m.tenant.turn("acme/chat", "s", "b").Notes), 0)
	equal(t, "a new session's version", m.tenant.turn("acme/chat", "new", "x").ListingVersion, "1.1.0")
	_, err := m.tenant.Start(ctx, "acme/chat@1.1.0", "c", &souk.InvokeOptions{Session: "s"})
	wantProblem(t, err, souk.CodeWrongState, "keeps to acme/chat@1.0.0")

	stopped := m.tenant.storedTurn("acme/chat", "s", "stay")
	must(m.operator.Revoke(ctx, souk.RevokeRequest{Listing: "acme/chat@1.0.0"}))
	equal(t, "the turn under way", m.tenant.wait(stopped).Status, souk.StatusRevoked)
	wantMove(m.tenant.turn("acme/chat", "s", "c"), "1.1.0", "c|hold a b c")
	wantAnswer(t, m.tenant.turn("acme/chat", "s", "d"), "c d|hold a b c d")

	m.release("chat", "2.0.0", "scopes: [send]")
	m.install("chat", "2.0.0")
	wantMove(m.tenant.turn("acme/chat", "s", "e"), "2.0.0", "e|hold a b c d e")

	// The name is the tenant's own.
	rival := m.operator.account("rival", souk.RoleTenant)
	must(rival.Install(ctx, "acme/chat", souk.InstallRequest{Version: "2.0.0"}))
	wantProblem(t, rival.DeleteSession(ctx, "acme/chat", "s"), souk.CodeNotFound, "no session")
	wantAnswer(t, rival.turn("acme/chat", "s", "mine"), "mine|mine")
	equal(t, "the name, to the publisher", must(m.publisher.Run(ctx, first)).Session, "")
	m.publisher.call("GET /v1/runs?session=s", "").want(t, http.StatusForbidden, "")
	equal(t, "stored bytes, to the publisher", must(m.publisher.Statement(ctx, nil)).StoredBytes, 0)

	_, err = m.tenant.Erase(ctx, first)
	wantProblem(t, err, souk.CodeWrongState, "these sessions: s")
	must(m.operator.Erase(ctx, first))
	equal(t, "sessions after an operator's erasure", len(collect(m.tenant.Sessions(ctx, ""))), 1)
}

func TestALargeTurnKeepsToItsSessionsVersion(t *testing.T) {
	m := newMarket(t, remembering(nil))
	m.release("chat", "1.0.0", "")
	m.install("chat", "1.0.0")
	m.tenant.turn("acme/chat", "s", "a")
	m.release("chat", "1.1.0", "")
	must(m.operator.Revoke(t.Context(), souk.RevokeRequest{Listing: "acme/chat@1.1.0"}))
	equal(t, "its version", m.tenant.turn("acme/chat", "s", strings.Repeat("b", 200<<10)).ListingVersion, "1.0.0")
}

func TestASessionLeavesAKindOfHostOnlyOnceThatIsGone(t *testing.T) {
	w := newWorld(t)
	w.settings.SessionPatience = time.Second
	g, old := w.ready(remembering(nil))
	w.builder(upgraded, nil)
	wantAnswer(t, g.turn("echo", "s", "a"), "a|a")
	w.host("host-b", upgraded, 4, 4, remembering(nil))
	wantAnswer(t, g.turn("echo", "s", "b"), "a b|a b")

	old.kill()
	moved := g.wait(g.startTurn("echo", "s", "c"))
	wantAnswer(t, moved, "c|a b c")
	equal(t, "the note", strings.Contains(fmt.Sprint(moved.Notes), "kind of host is gone"), true)
	wantAnswer(t, g.turn("echo", "s", "d"), "c d|a b c d")
}

func TestDeletingASessionEndsItsTurns(t *testing.T) {
	w, ctx, release := newWorld(t), t.Context(), make(chan struct{})
	w.settings.Limits = gateway.Limits{TenantStorage: manifests.MiB}
	g, h := w.ready(remembering(release))
	for _, name := range []string{`""`, `"a/b"`, `".."`, `"` + strings.Repeat("n", 129) + `"`} {
		g.call("POST /v1/listings/dev/echo/invoke", `{"session": `+name+`}`).want(t, http.StatusBadRequest, "not a session's name")
	}
	h.diskFull.Store(true)
	_, refusal := g.Invoke(ctx, "echo", "a", &souk.InvokeOptions{Session: "refused"})
	wantProblem(t, refusal, souk.CodeUnavailable, "")
	equal(t, "sessions after a refusal", len(collect(g.Sessions(ctx, ""))), 0)
	h.diskFull.Store(false)
	first := g.turn("echo", "s", "a")
	_, err := g.ForkSession(ctx, "echo", "s", "s")
	wantProblem(t, err, souk.CodeAlreadyExists, "")

	// This turn succeeds on its host, too late.
	underWay, behind := g.storedTurn("echo", "s", "hold"), g.startTurn("echo", "s", "b")
	object := wire.MachineObject{Run: g.storedTurn("echo", "other", "hold"), Name: h.run(underWay).offer.Turn.Machine.Digest}
	equal(t, "another session's object", must(bus.Request(ctx, h.conn, wire.MachineGets, h.name, object)).Data == nil, true)
	check(g.DeleteSession(ctx, "echo", "s"))
	wantAnswer(t, g.turn("echo", "s", "anew"), "anew|anew")
	close(release)
	for _, id := range []string{underWay, behind} {
		equal(t, "a deleted session's turn", g.wait(id).Status, souk.StatusCancelled)
	}
	wantAnswer(t, g.turn("echo", "s", "b"), "anew b|anew b")
	must(g.Erase(ctx, first.ID))

	g.turn("echo", "large", strings.Repeat("x", 150_000))
	_, err = g.ForkSession(ctx, "echo", "large", "larger")
	wantProblem(t, err, souk.CodeLimitReached, "souk session delete")

	equal(t, "the default expiry", must(g.SessionExpiry(ctx)).IdleSeconds, 30*24*3600)
	_, err = g.SetSessionExpiry(ctx, 0)
	wantProblem(t, err, souk.CodeInvalidRequest, "a minute")
	must(g.SetSessionExpiry(ctx, time.Hour))
	session := must(g.Session(ctx, "echo", "s"))
	equal(t, "its time", session.ExpiresAt.Sub(session.UsedAt), time.Hour)
	busy := g.storedTurn("echo", "s", "stay")
	store := must(records.Open(ctx, w.database))
	defer store.Close()
	check(store.Sessions.SetExpiry(ctx, records.Actor{Account: "dev"}, time.Microsecond))
	testenv.Eventually(t, "only the session with a turn under way is left", func() bool { return len(collect(g.Sessions(ctx, ""))) == 1 })
	must(g.Cancel(ctx, busy))
	testenv.Eventually(t, "it expires too", func() bool { return len(collect(g.Sessions(ctx, ""))) == 0 })
	w.wantTidy("dev")
}

func TestABackupKeepsASessionThatGoesOnMeanwhile(t *testing.T) {
	in, ctx := install(newWorld(t)), t.Context()
	in.host.kill()
	in.world.host("host-a", qemu, 4, 4, remembering(nil))
	for _, name := range []string{"busy", "deleted"} {
		in.tenant.turn("dev/echo", name, "a")
	}
	site := in.site()
	site.Blobs = &meddled{Store: in.blobs, meddle: func(moment int) {
		switch moment {
		case 2: // The records are about to be copied.
			in.tenant.turn("dev/echo", "busy", "b")
		case 3: // They have been, and the new objects not yet.
			in.tenant.turn("dev/echo", "busy", "c")
			testenv.Eventually(t, "all that is due has been swept", func() bool {
				return queryNumber(in.database, `SELECT COUNT(*) FROM discarded_objects WHERE replaced_at = 0`) == 0
			})
		}
	}}
	from := filepath.Join(t.TempDir(), "backup")
	equal(t, "damage", fmt.Sprint(must(backup.Take(ctx, site, from, "")).Damage), "[]")
	check(in.tenant.DeleteSession(ctx, "dev/echo", "deleted"))
	in.operator.stop()

	wantLines(t, "what was kept", must(in.folder().Restore(ctx, backup.Options{From: from})).Kept, "stays deleted")
	in.restart()
	in.operator.call("POST /v1/admin/reseal", "").want(t, http.StatusOK, "")
	testenv.Eventually(t, "the host is back", func() bool { return len(collect(in.operator.Hosts(ctx))) > 0 })
	wantAnswer(t, in.tenant.turn("dev/echo", "busy", "d"), "a b d|a b d")
	wantAnswer(t, in.tenant.turn("dev/echo", "deleted", "b"), "b|b")
}
