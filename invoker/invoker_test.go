package invoker

import (
	"context"
	"crypto/ed25519"
	"errors"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/bus/bustest"
	"github.com/soukhq/souk/internal/image"
	"github.com/soukhq/souk/internal/image/blob"
	"github.com/soukhq/souk/internal/machine/sandbox"
	"github.com/soukhq/souk/internal/machine/vm/qemu"
	"github.com/soukhq/souk/internal/reach/broker"
	"github.com/soukhq/souk/internal/reach/runtoken"
	"github.com/soukhq/souk/internal/reach/verdict"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	"github.com/soukhq/souk/invoker/internal/journal"
	"github.com/soukhq/souk/manifests"
)

// These tests play the gateway, to cause what a real one rarely does. Unless one
// builds an image, the store is empty and its runs fail for want of it.

const host = "h1"

// lastSeq is where the earlier attempts of a resumed run left off.
const lastSeq = 40

var recordingKey = wire.NewRecordingKey()

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type fixture struct {
	*testing.T
	config   Config
	server   *Server
	gateway  *bus.Conn
	store    blob.Store
	cells    string
	finishes chan wire.Finish
	// reading is set once a run has asked the store for something.
	reading *atomic.Bool

	mu      sync.Mutex
	silent  bool
	lease   wire.Lease
	key     ed25519.PrivateKey
	denials verdict.Policy
	claimed []string
	events  []wire.Event
}

// stalledStore holds every read until its reader gives up or release is closed.
type stalledStore struct {
	blob.Store
	release chan struct{}
	reading *atomic.Bool
}

func (s stalledStore) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	s.reading.Store(true)
	select {
	case <-s.release:
		return s.Store.Get(ctx, key)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// setUp prepares a host with one slot and one place in its queue. Runs stay in
// their slot until release is called.
func setUp(t *testing.T) (f *fixture, release func()) {
	t.Helper()
	testenv.Root(t)
	testenv.Program(t, "qemu-system-x86_64")
	connect := bustest.Start(t)
	store := stalledStore{must(blob.NewFolder(t.TempDir())), make(chan struct{}), new(atomic.Bool)}
	images := must(image.NewCache(image.CacheConfig{Dir: t.TempDir(), Store: store, NoStreaming: true, StallTimeout: time.Minute}))
	cells := t.TempDir()
	sandboxes := must(sandbox.Open(sandbox.Config{Dir: cells, Driver: must(qemu.New(qemu.Options{}))}))
	t.Cleanup(func() {
		if err := errors.Join(sandboxes.Close(), images.Close()); err != nil {
			t.Error(err)
		}
	})
	f = &fixture{T: t, cells: cells, store: store, reading: store.reading, gateway: connect(wire.GatewayInbox), finishes: make(chan wire.Finish, 9), config: Config{
		Host: host, SpoolDir: t.TempDir(), Slots: 1, MemoryMiB: 1024, Queue: 1, Broker: must(broker.New(broker.Config{}, broker.Options{})),
		Sandboxes: sandboxes, Images: images, Bus: connect(wire.HostInbox(host)), Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}}
	f.lease.Duration = time.Hour
	f.rotateKey()

	answer(f, wire.Heartbeats, func(wire.Heartbeat) wire.Lease { return f.lease })
	answer(f, wire.Claims, func(claim wire.Claim) wire.ClaimReply {
		f.claimed = append(f.claimed, claim.Run)
		token := must(runtoken.Mint(f.key, runtoken.Claims{Identity: run.Identity{ID: claim.Run}}, time.Now().Add(time.Hour)))
		reply := wire.ClaimReply{Granted: claim.Run != "taken", Token: token, RecordingKey: recordingKey, Denials: f.denials, KeepMachine: true}
		if claim.Epoch > 0 {
			reply.Resumed = &wire.Resumption{LastSeq: lastSeq}
		}
		return reply
	})
	answer(f, wire.Events, func(batch wire.EventBatch) wire.EventsAck {
		f.events = append(f.events, batch.Events...)
		if finish := batch.Events[len(batch.Events)-1].Finish; finish != nil {
			f.finishes <- *finish
		}
		return wire.EventsAck{}
	})
	answer(f, wire.Credentials, func(request wire.CredentialRequest) wire.Credential {
		return wire.Credential{Found: request.Scope == "stored", Value: "secret"}
	})
	return f, func() { close(store.release) }
}

func answer[Request, Reply any](f *fixture, call wire.Call[Request, Reply], reply func(Request) Reply) {
	f.Cleanup(must(bus.Handle(f.gateway, call, wire.Any, func(_ context.Context, _ string, request Request) (none Reply, _ error) {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.silent {
			return none, errors.New("the database is down")
		}
		return reply(request), nil
	})).Close)
}

func (f *fixture) change(edit func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	edit()
}

func (f *fixture) received() (events []wire.Event) {
	f.change(func() { events = f.events })
	return events
}

func (f *fixture) rotateKey() {
	public, private, _ := ed25519.GenerateKey(nil)
	f.change(func() { f.key, f.lease.Keys = private, append(f.lease.Keys, public) })
}

func (f *fixture) start() {
	f.server = must(Start(f.Context(), f.config))
	f.Cleanup(func() { f.server.Shutdown(f.Context()) })
}

func (f *fixture) offer(id string, edits ...func(*wire.Offer)) wire.OfferReply {
	offer := wire.Offer{
		Identity: run.Identity{ID: id}, SnapshotDigest: "sha256:" + strings.Repeat("0", 64), Needs: f.config.Sandboxes.Identity(),
		Manifest: &manifests.Manifest{Limits: manifests.DefaultLimits()},
	}
	for _, edit := range edits {
		edit(&offer)
	}
	return must(bus.Request(f.Context(), f.gateway, wire.Offers, host, offer))
}

func (f *fixture) await(what string, holds func() bool) {
	f.Helper()
	testenv.Eventually(f, what, holds)
}

func (f *fixture) awaitClaims(want ...string) {
	f.Helper()
	f.await("the claims are "+strings.Join(want, ", "), func() (equal bool) {
		f.change(func() { equal = slices.Equal(f.claimed, want) })
		return equal
	})
}

func (f *fixture) awaitEmpty() {
	f.Helper()
	f.await("the host holds nothing", func() bool {
		beat := f.server.heartbeat()
		return len(beat.Runs) == 0 && beat.Capacity.SlotsUsed == 0 && len(must(os.ReadDir(f.config.SpoolDir))) == 0
	})
}

func (f *fixture) awaitFinish(status run.Status, cause string) {
	f.Helper()
	f.await("a run ends", func() bool { return len(f.finishes) > 0 })
	if got := <-f.finishes; got.Status != status || !strings.Contains(got.Error, cause) {
		f.Errorf("got %s: %s; want %s: %s", got.Status, got.Error, status, cause)
	}
}

func TestOffersAreRefusedWithTheReason(t *testing.T) {
	f, release := setUp(t)
	f.start()
	if got := f.offer("a", func(o *wire.Offer) { o.Needs.CPU = "another CPU" }); got.Refusal != wire.RefusedIncompatible || !strings.Contains(got.Detail, "another CPU") {
		t.Errorf("got %+v", got)
	}
	if got := f.offer("a", func(o *wire.Offer) { o.Manifest.Limits.Memory = 2 * manifests.GiB }); got.Refusal != wire.RefusedTooLarge {
		t.Errorf("got %+v", got)
	}
	if _, err := bus.Request(t.Context(), f.gateway, wire.Offers, host, wire.Offer{Identity: run.Identity{ID: "../a"}, Manifest: &manifests.Manifest{}}); err == nil {
		t.Error("a run id that is a path was taken")
	}
	for i, run := range []string{"live", "live", "queued", "queued"} {
		if got := f.offer(run); got.Refusal != "" {
			t.Errorf("offer %d: got %+v", i, got)
		}
	}
	if got := f.offer("third"); got.Refusal != wire.RefusedFull {
		t.Errorf("got %+v", got)
	}

	f.awaitClaims("live")
	release()
	f.awaitFinish(run.Failed, "cannot read the image")
	f.awaitFinish(run.Failed, "cannot read the image")
	f.awaitEmpty()
	f.awaitClaims("live", "queued")
}

func TestARunThatAnotherHostClaimedLeavesNoRecord(t *testing.T) {
	f, _ := setUp(t)
	f.start()
	f.offer("taken")
	f.awaitEmpty()
	if len(f.finishes) > 0 {
		t.Errorf("it reported %+v", <-f.finishes)
	}
}

func TestAClaimOutlastsAnOutageAndAKeyRotation(t *testing.T) {
	f, _ := setUp(t)
	f.start()
	f.change(func() { f.silent = true })
	r := f.server.newAttempt(t.Context(), wire.Offer{Identity: run.Identity{ID: "a"}})
	f.rotateKey()
	time.AfterFunc(2*retryPause, func() { f.change(func() { f.silent = false }) })
	granted, err := r.claim(t.Context())
	if err := errors.Join(err, r.verify(granted.Token)); err != nil {
		t.Error(err)
	}
}

func TestCancelReachesARunThatIsStarting(t *testing.T) {
	f, _ := setUp(t)
	f.start()
	f.offer("a")
	f.awaitClaims("a")
	f.server.mu.Lock()
	starting := f.server.runs["a"]
	f.server.mu.Unlock()
	must(bus.Request(t.Context(), f.gateway, wire.Cancels, host, wire.Cancel{Run: "a", Status: run.Revoked, Reason: "a bad listing"}))
	if starting.gate() == nil {
		t.Error("the run was not found")
	}
	f.awaitFinish(run.Revoked, "a bad listing")

	// A cancel that never arrived comes with the lease.
	f.offer("b")
	f.awaitClaims("a", "b")
	f.change(func() { f.lease.Stop = []wire.Cancel{{Run: "b", Status: run.Cancelled}} })
	f.server.lease.hurry()
	f.awaitFinish(run.Cancelled, "cancelled")
	f.awaitEmpty()
}

func TestTheGateFollowsTheLeaseAndTheRun(t *testing.T) {
	f, _ := setUp(t)
	f.start()
	r := f.server.newAttempt(t.Context(), wire.Offer{Identity: run.Identity{ID: "a"}})
	if err := r.gate(); err != nil {
		t.Fatal(err)
	}

	f.change(func() { f.lease.Duration = 50 * time.Millisecond })
	f.server.renewLease(t.Context())
	f.change(func() { f.silent, f.lease.Duration = true, time.Hour })
	f.await("the gate closes", func() bool { return errors.Is(r.gate(), errNoLease) })
	if f.server.Ready(t.Context()) == nil {
		t.Error("a host with no lease is ready")
	}

	f.change(func() { f.silent = false })
	f.server.renewLease(t.Context())
	if err := r.gate(); err != nil {
		t.Errorf("with a new lease: %v", err)
	}
	r.stop(&stopped{run.Ending{Status: run.Revoked}})
	if r.gate() == nil {
		t.Error("a revoked run may still act")
	}
}

func TestCredentials(t *testing.T) {
	f, _ := setUp(t)
	f.start()
	r := f.server.newAttempt(t.Context(), wire.Offer{Identity: run.Identity{ID: "a"}})
	if got, err := r.credential(t.Context(), "stored"); got != "secret" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := r.credential(t.Context(), "other"); !errors.Is(err, broker.ErrNoCredential) {
		t.Errorf("got %v, want ErrNoCredential", err)
	}
}

func TestADrainGivesBackTheQueueAndEndsTheRestAsLost(t *testing.T) {
	f, _ := setUp(t)
	f.start()
	f.offer("live")
	f.offer("queued")
	f.awaitClaims("live")

	patience, expire := context.WithCancel(t.Context())
	var shutdown sync.WaitGroup
	shutdown.Go(func() { f.server.Shutdown(patience) })
	f.await("only the live run is left", func() bool { return slices.Equal(f.server.heartbeat().Runs, []string{"live"}) })
	if got := f.offer("late"); got.Refusal != wire.RefusedDraining || len(f.finishes) > 0 {
		t.Errorf("got %+v, with %d runs ended", got, len(f.finishes))
	}
	expire()
	shutdown.Wait()
	f.awaitFinish(run.Lost, "shut down")
	f.awaitClaims("live")
	f.awaitEmpty()
}

func TestALeftSpoolIsKeptUntilAGatewayHasIt(t *testing.T) {
	f, _ := setUp(t)
	if err := must(journal.Create(f.config.SpoolDir, "left")).Close(); err != nil {
		t.Fatal(err)
	}
	f.change(func() { f.silent = true })
	f.start()
	if runs := f.server.heartbeat().Runs; !slices.Equal(runs, []string{"left"}) {
		t.Errorf("the heartbeat lists %v", runs)
	}
	f.change(func() { f.silent = false })
	f.awaitFinish(run.Lost, "not started again")
	f.awaitEmpty()
}

func TestACallThatCannotBeRecordedIsRefused(t *testing.T) {
	j := must(journal.Create(t.TempDir(), "a"))
	r := newRecorder(j, wire.NewRecordingKey(), newMetrics(&Server{}))
	if err := errors.Join(r.Before(broker.Call{ID: 1}), j.Close()); err != nil {
		t.Fatal(err)
	}
	if r.Before(broker.Call{ID: 2}) == nil {
		t.Error("a call was let through although the spool cannot be written")
	}
}
