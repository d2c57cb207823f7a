package runs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/gateway/internal/catalog"
	"github.com/soukhq/souk/gateway/internal/keyring"
	"github.com/soukhq/souk/gateway/internal/metrics"
	"github.com/soukhq/souk/gateway/internal/placement"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/vault"
	"github.com/soukhq/souk/gateway/internal/watch"
	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/bus/bustest"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	"github.com/soukhq/souk/manifests"
	souk "github.com/soukhq/souk/sdk/go"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

// A rig is this package's parts on SQLite, with the listing acme/desk, and a host "a" that only answers offers.
type rig struct {
	t         *testing.T
	admission *Admission
	hosts     *Hosts
	sweeper   *Sweeper
	full      atomic.Bool
	offers    atomic.Int32
}

var room = wire.Capacity{Slots: 4, MemoryMiB: 1 << 20}

func newRig(t *testing.T) *rig {
	t.Parallel()
	ctx, dir, log, connect := t.Context(), t.TempDir(), slog.New(slog.DiscardHandler), bustest.Start(t)
	store := must(records.Open(ctx, filepath.Join(dir, "souk.db")))
	t.Cleanup(func() { must(0, store.Close()) })
	must(0, keyring.Create(filepath.Join(dir, "keyring")))
	ring := must(keyring.Load(filepath.Join(dir, "keyring"), log))
	secrets := vault.New(store.Secrets, ring, nil, log)
	must(0, store.Unlock(ctx, ring, nil))

	must(store.Accounts.Create(ctx, records.Policy, "acme", nil))
	manifest := must(manifests.Parse([]byte("{name: desk, version: 1.0.0, runtime: python, entrypoint: a.py, scopes: ['a:read']}")))
	job := wire.BuildJob{Publisher: "acme", Listing: "acme/desk", Version: "1.0.0", Bundle: "bundle"}
	build := must(store.Builds.Add(ctx, job, manifest, &records.Schemas{Input: []byte(`{"type": "object"}`)}, 1))
	must(store.Builds.Finish(ctx, build.Job.Build, wire.BuildResult{Digest: "image", SnapshotDigest: "snapshot"}, records.ReviewAll))

	conn, counts, backlog := connect(wire.GatewayInbox), must(metrics.New(nil)), NewBacklog()
	fleet, listings := placement.New(conn), &catalog.Catalog{Store: store, Vault: secrets}
	news := &News{Hub: must(watch.Open(conn, fleet.Ended)), Metrics: counts, Log: log}
	t.Cleanup(news.Hub.Close)
	dispatcher := &Dispatcher{Runs: store.Runs, Versions: store.Versions, Content: store.Content, Fleet: fleet, Backlog: backlog, Catalog: listings, Metrics: counts, Log: log}
	dispatcher.Sessions, dispatcher.Trees, news.Dispatcher = store.Sessions, store.Trees, dispatcher
	r := &rig{t: t}
	r.admission = &Admission{Runs: store.Runs, Content: store.Content, Catalog: listings, Dispatcher: dispatcher, Limits: records.Concurrency{PerTenant: 9, PerListing: 9}}
	r.hosts = &Hosts{
		Runs: store.Runs, Fleet: fleet, Brokers: &listings.Brokers, Backlog: backlog, Vault: secrets, Signer: must(secrets.Signer(ctx, time.Minute)),
		Sessions: store.Sessions, Fields: store.Fields, Policies: store.Policies, Waits: store.Waits, Trees: store.Trees,
		News: news, Metrics: counts, Log: log, Lease: time.Minute,
	}
	r.sweeper = &Sweeper{
		Resumer:    &Resumer{Dispatcher: dispatcher, News: news, QueueTimeout: time.Hour},
		Dispatcher: dispatcher, News: news, Lease: time.Minute, QueueTimeout: time.Hour, Ready: func(context.Context) error { return nil },
		Stopper: &Stopper{Runs: store.Runs, Revocations: store.Revocations, Bus: conn, Fleet: fleet, News: news, Log: log, Lease: time.Minute},
	}
	NewTrees(store.Trees, r.admission, &Waiter{Waits: store.Waits, Resumer: r.sweeper.Resumer, Stopper: r.sweeper.Stopper, Bus: conn, News: news, Log: log})
	t.Cleanup(must(bus.Handle(connect(wire.HostInbox("a")), wire.Offers, "a", func(context.Context, string, wire.Offer) (wire.OfferReply, error) {
		if r.offers.Add(1); r.full.Load() {
			return wire.OfferReply{Refusal: wire.RefusedFull, Capacity: room}, nil
		}
		return wire.OfferReply{Capacity: room}, nil
	})).Close)
	return r
}

// beat returns what a host that holds these runs is told to end them as.
func (r *rig) beat(host string, runs ...string) string {
	var orders []run.Status
	for _, order := range must(r.hosts.Heartbeat(r.t.Context(), host, wire.Heartbeat{Capacity: room, Runs: runs})).Stop {
		orders = append(orders, order.Status)
	}
	return fmt.Sprint(orders)
}

func (r *rig) submit(request Request) (*records.Run, error) {
	r.beat("a")
	request.Tenant, request.Listing = "acme", "acme/desk"
	return r.admission.Submit(r.t.Context(), request)
}

func (r *rig) claim(host, id string) wire.ClaimReply {
	return must(r.hosts.Claim(r.t.Context(), host, wire.Claim{Run: id, Incarnation: "first", SnapshotDigest: "snapshot"}))
}

func (r *rig) running() string {
	id := must(r.submit(Request{})).ID
	equal(r.t, "the claim is granted", r.claim("a", id).Granted, true)
	return id
}

func (r *rig) status(id string) run.Status { return must(r.hosts.Runs.Get(r.t.Context(), id)).Status }

func TestARefusedRunLeavesNoRecord(t *testing.T) {
	r := newRig(t)
	r.full.Store(true)
	for input, code := range map[string]string{`{`: souk.CodeInvalidRequest, `[]`: souk.CodeInvalidInput, `{}`: souk.CodeAtCapacity} {
		_, err := r.submit(Request{Input: json.RawMessage(input)})
		equal(t, input, souk.ErrorCode(err), code)
	}
	equal(t, "runs", len(must(r.hosts.Runs.List(t.Context(), records.RunFilter{}, records.Paging{Limit: 9})).Items), 0)
}

func TestARetryFindsItsRunAndNoOther(t *testing.T) {
	r := newRig(t)
	first := must(r.submit(Request{Input: json.RawMessage(`{"n":1}`), IdempotencyKey: "k"}))
	equal(t, "the retry's run", must(r.submit(Request{Input: json.RawMessage(`{ "n": 1 }`), IdempotencyKey: "k"})).ID, first.ID)
	_, err := r.submit(Request{Input: json.RawMessage(`{"n":2}`), IdempotencyKey: "k"})
	equal(t, "another input", souk.ErrorCode(err), souk.CodeIdempotencyMismatch)
	equal(t, "offers", r.offers.Load(), 1)
}

func TestAnAsynchronousRunWaitsForRoom(t *testing.T) {
	r := newRig(t)
	r.full.Store(true)
	id := must(r.submit(Request{Async: true})).ID
	equal(t, "while the host is full", fmt.Sprint(r.status(id), r.hosts.Fleet.Holders(id)), "queued[]")
	r.full.Store(false)
	r.beat("a")
	must(0, r.sweeper.OfferAgain(t.Context()))
	equal(t, "its holders", fmt.Sprint(r.hosts.Fleet.Holders(id)), "[a]")
}

func TestASlowRoundDoesNotFailARunAsItsTurnComes(t *testing.T) {
	r := newRig(t)
	r.full.Store(true)
	id := must(r.submit(Request{Async: true})).ID
	r.full.Store(false)
	for _, want := range []run.Status{run.Queued, run.Failed} { // The second time, its host has dropped it.
		r.hosts.Fleet.Ended(id)
		r.beat("a")
		r.sweeper.offeredAt = time.Now().Add(-3 * r.sweeper.QueueTimeout)
		must(0, r.sweeper.OfferAgain(t.Context()))
		equal(t, "its status", r.status(id), want)
	}
}

func TestOnlyTheHostOfALiveRunIsGivenItsCredentials(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	for _, scope := range []string{"a:read", "undeclared:read"} {
		must(r.hosts.Vault.SetSecret(ctx, vault.TenantShelf, "acme", scope, "canary"))
	}
	id := must(r.submit(Request{})).ID
	given := func(host, scope string) bool {
		credential, _ := r.hosts.Credential(ctx, host, wire.CredentialRequest{Run: id, Scope: scope})
		return credential.Value == "canary"
	}
	equal(t, "before the claim", given("a", "a:read"), false)
	equal(t, "the first claim has a token", r.claim("a", id).Token != "", true)
	equal(t, "a second host's claim", r.claim("b", id).Granted, false)
	equal(t, "the second host's orders", r.beat("b", id), "[cancelled]")
	equal(t, "to its host", given("a", "a:read"), true)
	equal(t, "to another", given("b", "a:read"), false)
	equal(t, "outside its scopes", given("a", "undeclared:read"), false)
	must(0, r.sweeper.Stopper.Cancel(ctx, id))
	equal(t, "once it is cancelled", given("a", "a:read"), false)
}

// The rig's host hears no cancellation and no revocation.
func TestAHostThatMissedAStopHearsWithItsLease(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	stopper := r.sweeper.Stopper
	cancelled, revoked, queued := r.running(), r.running(), must(r.submit(Request{})).ID
	equal(t, "at first", r.beat("a", cancelled, revoked), "[]")
	must(0, stopper.Cancel(ctx, cancelled))
	equal(t, "after a cancellation", r.beat("a", cancelled, revoked), "[cancelled]")

	result := must(stopper.Revoke(ctx, records.Policy, souk.Revocation{Publisher: "acme"}))
	equal(t, "hosts that have not confirmed", len(result.Unconfirmed), 1)
	equal(t, "after a revocation", r.beat("a", revoked), "[revoked]")
	equal(t, "the queued run", r.status(queued), run.Revoked)
}

func TestASilenceCountsOnlyWhileTheGatewayCouldHear(t *testing.T) {
	r := newRig(t)
	id, s := r.running(), r.sweeper
	s.Lease = time.Microsecond
	// look sweeps as a gateway that has been up for an hour, and last looked so long ago.
	look := func(ago time.Duration) run.Status {
		s.attentiveSince, s.lookedAt = time.Now().Add(-time.Hour), time.Now().Add(-ago)
		_ = s.LoseRuns(t.Context()) // It fails when Ready does.
		return r.status(id)
	}
	ready := s.Ready
	s.Ready = func(context.Context) error { return errors.New("the bus is away") }
	equal(t, "with no bus", look(-time.Hour), run.Running)
	equal(t, "attention starts again", time.Since(s.attentiveSince) < time.Hour, true)
	s.Ready, s.Lease = ready, time.Minute
	equal(t, "within the lease", look(0), run.Running)
	look(time.Minute)
	equal(t, "attention starts again after a sleep", time.Since(s.attentiveSince) < time.Hour, true)

	s.Lease = time.Microsecond
	testenv.Eventually(t, "the run is lost", func() bool { return look(-time.Hour) == run.Lost })
	equal(t, "its host's orders", r.beat("a", id), "[lost]")
}

func TestARunThatNoHostCanTakeFailsInTheEnd(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	r.full.Store(true)
	id := must(r.submit(Request{Async: true})).ID
	after := func(elapsed time.Duration, beat wire.Heartbeat) run.Status {
		must(r.hosts.Heartbeat(ctx, "a", beat))
		r.sweeper.offeredAt = time.Now().Add(-elapsed)
		must(0, r.sweeper.OfferAgain(ctx))
		return r.status(id)
	}
	equal(t, "after a day of waiting its turn", after(24*time.Hour, wire.Heartbeat{Capacity: room}), run.Queued)
	draining := wire.Heartbeat{Capacity: room, Draining: true}
	equal(t, "with no host, within the timeout", after(40*time.Minute, draining), run.Queued)
	equal(t, "past it", after(40*time.Minute, draining), run.Failed)
	equal(t, "it says why", strings.Contains(must(r.hosts.Runs.Get(ctx, id)).Outcome.Error, "no host is taking runs"), true)
}
