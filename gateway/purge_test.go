package gateway_test

import (
	"bytes"
	"context"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/dev/testenv/postgres"
	"github.com/soukhq/souk/internal/image"
	"github.com/soukhq/souk/internal/image/blob"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

// imageBuilder stores real images: a layer that all versions share, and a memory that is each one's own. then, if any, comes after that.
func (w *world) imageBuilder(then func(context.Context, wire.BuildJob, *wire.BuildResult)) {
	cache := must(image.NewCache(image.CacheConfig{Dir: w.t.TempDir(), Store: w.blobs, NoStreaming: true}))
	w.t.Cleanup(func() { check(cache.Close()) })
	file := func(content string) string {
		path := filepath.Join(w.t.TempDir(), "file")
		check(os.WriteFile(path, []byte(content), 0o600))
		return path
	}
	w.builder(qemu, func(ctx context.Context, job wire.BuildJob, result *wire.BuildResult) {
		draft, pinning := cache.NewDraft(), blob.ForBundle(context.WithoutCancel(ctx), job.Bundle)
		defer draft.Close()
		result.Layers.Base = must(draft.AddLayer(pinning, image.Base, "base", file("shared")))
		check(draft.AddFile(pinning, image.Memory, file(job.Bundle)))
		if result.SnapshotDigest = must(draft.Publish(pinning, image.Machine{})); then != nil {
			then(ctx, job, result)
		}
	})
}

func (w *world) stores(digest string) bool {
	_, err := image.ReadIndex(w.t.Context(), w.blobs, digest)
	return err == nil || must(w.blobs.Has(w.t.Context(), blob.BundleKey(digest)))
}

func (w *world) imageMarket(play agent, then func(context.Context, wire.BuildJob, *wire.BuildResult)) market {
	g := w.gateway()
	w.imageBuilder(then)
	return market{g, g.account("acme", souk.RolePublisher), g.account("initech", souk.RoleTenant), w.host("host-a", qemu, 4, 4, play)}
}

func TestAPublisherRevokesAndPurgesItsVersion(t *testing.T) {
	const secret = "the-uploaded-password"
	w, ctx := newWorld(t), t.Context()
	stored, finish := make(chan string), make(chan struct{})
	m := w.imageMarket(echo, func(ctx context.Context, job wire.BuildJob, result *wire.BuildResult) {
		switch result.Warnings = []string{job.Version}; job.Version {
		case "0.9.0":
			result.Error = "it failed"
		case "1.0.0":
			result.Warnings = []string{secret}
		case "1.0.1":
			stored <- result.SnapshotDigest
			<-finish
		}
	})
	m.release("triage", "0.8.0", "")
	_, err := m.publisher.deploy(files("triage", "0.9.0", "", "password.txt", secret))
	equal(t, "the first try fails", err != nil, true)
	leaky := m.publisher.publish("triage", "1.0.0", "env: {PASSWORD: "+secret+"}", "password.txt", secret)
	m.install("triage", "1.0.0")
	run := m.tenant.invoke("acme/triage", nil)

	_, err = m.publisher.Purge(ctx, "triage@1.0.0")
	wantProblem(t, err, souk.CodeWrongState, "souk revoke acme/triage@1.0.0")
	rival := m.operator.account("rival", souk.RolePublisher)
	rival.call("POST /v1/revocations", `{"listing": "acme/triage@1.0.0"}`).want(t, http.StatusForbidden, "its own versions")
	m.publisher.call("POST /v1/revocations", `{"publisher": "acme"}`).want(t, http.StatusForbidden, "its own versions")
	revocation := must(m.publisher.Revoke(ctx, souk.RevokeRequest{Listing: "triage@1.0.0", Reason: "a mistake"}))
	m.tenant.refused("acme/triage@1.0.0", souk.CodeRevoked, "revoked by its publisher: a mistake")
	m.publisher.call("POST /v1/revocations/"+revocation.ID+"/lift", "").want(t, http.StatusForbidden, "")
	rival.call("POST /v1/listings/acme/triage@1.0.0/purge", "").want(t, http.StatusForbidden, "")

	// The next version has stored its image, and is not recorded yet.
	fixed := make(chan *souk.Build)
	go func() { fixed <- m.publisher.publish("triage", "1.0.1", "") }()
	underWay := <-stored
	if purge := must(m.publisher.Purge(ctx, "triage@1.0.0")); purge.Pending != "" || purge.Bytes == 0 {
		t.Errorf("the purge gave %+v", purge)
	}
	close(finish)
	equal(t, "the next version's review", (<-fixed).Review, souk.ReviewApproved)
	check(filepath.WalkDir(w.dir, func(path string, entry fs.DirEntry, err error) error {
		clean := func() bool { data, _ := os.ReadFile(path); return !bytes.Contains(data, []byte(secret)) }
		if strings.HasPrefix(path, w.database) { // If a reader was in the way, a sweep empties the write-ahead log.
			testenv.Eventually(t, "the secret has left "+path, clean)
		} else if !clean() {
			t.Errorf("%s still holds the secret", path)
		}
		return err
	}))
	equal(t, "the snapshot is stored", w.stores(leaky.SnapshotDigest), false)
	m.publisher.call("GET /v1/builds/"+leaky.ID+"/events", "").want(t, http.StatusOK, `"items":[]`)
	elsewhere := must(image.NewCache(image.CacheConfig{Dir: t.TempDir(), Store: w.blobs, NoStreaming: true}))
	defer elsewhere.Close()
	check(must(elsewhere.Open(ctx, underWay)).Close())

	m.wantRuns("acme/triage", "1.0.1")
	equal(t, "the receipt's run", must(must(m.tenant.Receipt(ctx, run.ID)).Verify(must(m.tenant.LogHead(ctx)).Key)).Run, run.ID)
	equal(t, "purged again", *must(m.publisher.Purge(ctx, "triage@1.0.0")), souk.Purge{Listing: "acme/triage", Version: "1.0.0"})
	_, err = m.publisher.deploy(files("triage", "1.0.0", "env: {PASSWORD: "+secret+"}", "password.txt", secret))
	wantProblem(t, err, souk.CodeVersionImmutable, "was purged")
	_, err = m.operator.Lift(ctx, revocation.ID, "")
	wantProblem(t, err, souk.CodeWrongState, "can never run again")

	// The operator's own revocation of it can be lifted, and it still does not run.
	equal(t, "taken over by", must(m.operator.Revoke(ctx, souk.RevokeRequest{Listing: "acme/triage@1.0.0"})).By, "dev")
	equal(t, "and not taken back", must(m.publisher.Revoke(ctx, souk.RevokeRequest{Listing: "triage@1.0.0"})).By, "dev")
	must(m.operator.Lift(ctx, revocation.ID, ""))
	m.tenant.refused("acme/triage@1.0.0", souk.CodeRevoked, "its files were purged")
}

func TestAPurgeDestroysNoEvidenceAndOutlastsAWiderRevocation(t *testing.T) {
	for _, database := range []string{"SQLite", "PostgreSQL"} {
		t.Run(database, func(t *testing.T) {
			w, ctx := newWorld(t), t.Context()
			if w.settings.Lease = 2 * wire.HeartbeatInterval; database == "PostgreSQL" {
				w.database = postgres.Start(t).NewDatabase(t)
			}
			m := w.imageMarket(indiscreet, nil)
			build := m.publisher.publish("triage", "1.0.0", "")
			must(m.operator.Approve(ctx, "acme/triage@1.0.0", ""))
			m.install("triage", "1.0.0")
			run := m.tenant.invoke("acme/triage", nil)
			wider := must(m.operator.Revoke(ctx, souk.RevokeRequest{Publisher: "acme"}))

			equal(t, "it waits for", must(m.publisher.Purge(ctx, "triage@1.0.0")).Pending, souk.PurgeAwaitsEvidence)
			equal(t, "the bundle is stored", w.stores(build.BundleDigest), false)
			equal(t, "the snapshot is stored", w.stores(build.SnapshotDigest), true)
			must(m.operator.Lift(ctx, wider.ID, ""))
			m.tenant.refused("acme/triage@1.0.0", souk.CodeRevoked, "its files were purged")

			must(m.operator.DeleteEvidence(ctx, run.ID))
			testenv.Eventually(t, "the purge is finished", func() bool { return must(m.publisher.Purge(ctx, "triage@1.0.0")).Pending == "" })
			equal(t, "the snapshot is stored at last", w.stores(build.SnapshotDigest), false)
		})
	}
}
