package catalog

import (
	"archive/tar"
	"bytes"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/soukhq/souk/gateway/internal/keyring"
	"github.com/soukhq/souk/gateway/internal/metrics"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/vault"
	"github.com/soukhq/souk/gateway/internal/watch"
	"github.com/soukhq/souk/internal/bus/bustest"
	"github.com/soukhq/souk/internal/image/blob"
	"github.com/soukhq/souk/internal/machine/vm"
	"github.com/soukhq/souk/internal/wire"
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

// The publisher acme has one listing, and globex is its tenant.
const desk = "acme/desk"

var (
	acme, globex = records.Actor{Account: "acme"}, records.Actor{Account: "globex"}
	digest       = "sha256:" + strings.Repeat("0", 64)
	built        = wire.BuildResult{Digest: digest, SnapshotDigest: digest}
)

type market struct {
	*Catalog
	t *testing.T
}

func open(t *testing.T) market {
	t.Parallel()
	dir, ctx, log := t.TempDir(), t.Context(), slog.New(slog.DiscardHandler)
	store := must(records.Open(ctx, filepath.Join(dir, "souk.db")))
	t.Cleanup(func() { must(0, store.Close()) })
	must(0, keyring.Create(filepath.Join(dir, "keyring")))
	ring := must(keyring.Load(filepath.Join(dir, "keyring"), log))
	c := &Catalog{
		Store: store, Blobs: must(blob.NewFolder(filepath.Join(dir, "store"))), Metrics: must(metrics.New(nil)), Log: log,
		Hub:   must(watch.Open(bustest.Start(t)(wire.GatewayInbox), func(string) {})),
		Vault: vault.New(store.Secrets, ring, nil, log), Policy: records.ReviewAll,
	}
	t.Cleanup(c.Hub.Close)
	must(0, store.Unlock(ctx, ring, c.Blobs))
	for _, account := range []records.Actor{acme, globex} {
		must(store.Accounts.Create(ctx, records.Policy, account.Account, nil))
	}
	return market{c, t}
}

func (m market) deploy(version, more string) (souk.Build, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	must(0, w.AddFS(fstest.MapFS{
		"souk.yaml": {Data: []byte("name: desk\nruntime: python\nentrypoint: agent.py\nversion: " + version + "\n" + more)}, "agent.py": {},
	}))
	must(0, w.Close())
	return m.Deploy(m.t.Context(), "acme", &archive)
}

func (m market) publish(version, more string) {
	must(m.Finish(m.t.Context(), must(m.deploy(version, more)).ID, built))
}

func (m market) release(version, more string) {
	m.publish(version, more)
	must(m.Store.Versions.Decide(m.t.Context(), records.Policy, desk, version, souk.ReviewApproved, ""))
}

func (m market) install(version string) {
	must(m.Install(m.t.Context(), globex, desk, souk.InstallRequest{Version: version}))
}

// runs returns the version that an invoke would run, or the code of its refusal.
func (m market) runs(by records.Actor, version string) string {
	v, install, err := m.Resolve(m.t.Context(), by.Account, desk, version)
	if err == nil {
		_, err = m.Provide(m.t.Context(), vault.Owner{Account: by.Account}, v, install)
	}
	if err != nil {
		return souk.ErrorCode(err)
	}
	return v.Version
}

func TestAVersionNeverChanges(t *testing.T) {
	m := open(t)
	first := must(m.deploy("1.0.0", ""))
	equal(t, "the same files, while they are built", must(m.deploy("1.0.0", "")).ID, first.ID)
	must(m.Finish(t.Context(), first.ID, wire.BuildResult{}))
	equal(t, "after a build with no image", m.runs(acme, ""), souk.CodeNotFound)

	m.publish("1.0.0", "")
	equal(t, "the same files are unchanged", must(m.deploy("1.0.0", "")).Unchanged, true)
	_, err := m.deploy("1.0.0", "description: other")
	equal(t, "other files", souk.ErrorCode(err), souk.CodeVersionImmutable)
}

func TestOthersSeeOnlyWhatIsApproved(t *testing.T) {
	m := open(t)
	m.publish("2.0.0", "")
	equal(t, "for its publisher", m.runs(acme, ""), "2.0.0")
	equal(t, "for a tenant", m.runs(globex, "2.0.0"), souk.CodeNotFound)
	m.release("1.0.0", "description: A Helpdesk")
	equal(t, "not installed", m.runs(globex, ""), souk.CodeConsentRequired)
	page := records.Paging{Limit: 10}
	equal(t, "a tenant's versions", len(must(m.Versions(t.Context(), "globex", desk, page)).Items), 1)
	equal(t, "found", len(must(m.Browse(t.Context(), "HELPDESK", page)).Items), 1)
	equal(t, "found by another word", len(must(m.Browse(t.Context(), "payroll", page)).Items), 0)
}

func TestAnInstallFollowsVersionsWithinItsConsent(t *testing.T) {
	m, ctx := open(t), t.Context()
	m.release("1.0.0", "")
	m.install("1.0.0")
	m.release("1.1.0", "")
	m.release("2.0.0", "scopes: [mail:send]")
	equal(t, "followed", m.runs(globex, ""), "1.1.0")
	equal(t, "the wider one, by name", m.runs(globex, "2.0.0"), souk.CodeConsentRequired)

	pinned := must(m.Change(ctx, globex, desk, souk.InstallChange{Pin: new("1.0.0")}))
	equal(t, "held back", pinned.Update.To, "2.0.0")
	equal(t, "pinned", m.runs(globex, ""), "1.0.0")
	equal(t, "around the pin", m.runs(globex, "1.1.0"), souk.CodeConsentRequired)
	must(m.Change(ctx, globex, desk, souk.InstallChange{Pin: new("")}))

	m.install("2.0.0")
	equal(t, "accepted", m.runs(globex, ""), "2.0.0")
	must(m.RollBack(ctx, acme, desk, ""))
	equal(t, "rolled back", m.runs(globex, ""), "1.1.0")
}

func TestARunIsRefusedUntilItHasAllThatItNeeds(t *testing.T) {
	m, ctx := open(t), t.Context()
	m.Brokers.Observe("host", wire.Heartbeat{CredentialScopes: []string{"a:read", "b:read"}})
	m.release("1.0.0", "scopes: [a:read, b:read, keyless:read]\npublisher_secrets: [b:read]\nsettings: {tone: {choices: [plain, warm]}}")
	m.install("1.0.0")
	equal(t, "with nothing", m.runs(globex, ""), souk.CodeMissingSetting)
	_, err := m.Change(ctx, globex, desk, souk.InstallChange{Settings: map[string]string{"tone": "rude"}})
	equal(t, "a value that is no choice", souk.ErrorCode(err), souk.CodeInvalidRequest)
	equal(t, "with the setting", must(m.Change(ctx, globex, desk, souk.InstallChange{Settings: map[string]string{"tone": "warm"}})).State, souk.InstallNeedsCredential)

	must(m.Vault.SetSecret(ctx, vault.TenantShelf, "globex", "a:read", "x"))
	must(m.Vault.SetSecret(ctx, vault.TenantShelf, "acme", "b:read", "x"))
	equal(t, "with what the publisher stored for its own runs", m.runs(globex, ""), souk.CodeMissingCredential)
	must(m.Vault.SetSecret(ctx, vault.PublisherShelf, "acme", "b:read", "x"))
	equal(t, "with all", m.runs(globex, ""), "1.0.0")
}

func TestASnapshotIsAskedForOnceUnlessItWasCancelled(t *testing.T) {
	m, ctx := open(t), t.Context()
	m.publish("1.0.0", "")
	ask := func() *records.Build {
		return must(m.Resnapshot(ctx, must(m.Find(ctx, "acme", desk, "")), vm.Identity{Hypervisor: "other"}))
	}
	first := ask()
	equal(t, "while it is queued", ask().Job.Build, first.Job.Build)
	must(0, m.CancelBuild(ctx, acme, first))
	second := ask()
	equal(t, "a new one follows a cancelled one", second.Job.Build != first.Job.Build, true)
	must(m.Finish(ctx, second.Job.Build, wire.BuildResult{Error: "no"}))
	failed := ask()
	equal(t, "a failure stands", fmt.Sprint(failed.Job.Build, failed.Status), fmt.Sprint(second.Job.Build, souk.BuildFailed))
}
