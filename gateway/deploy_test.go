package gateway_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soukhq/souk/internal/image/blob"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

func TestDeployStreamsItsLogAndPublishesAnImmutableVersion(t *testing.T) {
	w := newWorld(t)
	g, ctx := w.gateway(), t.Context()
	seen := make(chan struct{})
	w.builder(qemu, func(context.Context, wire.BuildJob, *wire.BuildResult) { <-seen })

	var log []string
	archive := files("echo", "1.0.0", "description: Echoes.")
	build := must(g.Deploy(ctx, bytes.NewReader(archive), int64(len(archive)), &souk.DeployOptions{OnEvent: func(event souk.BuildEvent) {
		if event.Step != souk.BuildStepQueue { // A slow builder adds one.
			log = append(log, event.Step+": "+event.Message)
			close(seen)
		}
	}}))
	equal(t, "log", strings.Join(log, "\n"), "install: installing \x00 dev/echo")
	equal(t, "build", fmt.Sprint(build.Listing, build.Version, build.Hosts, build.Unchanged), fmt.Sprint("dev/echo", "1.0.0", []string{"index.test"}, false))
	listing := must(g.Listing(ctx, "echo"))
	equal(t, "listing", listing.Description+listing.Digest+listing.SnapshotDigest, "Echoes."+build.Digest+build.SnapshotDigest)

	again := g.publish("echo", "1.0.0", "description: Echoes.", ".env", "left out")
	equal(t, "again", fmt.Sprint(again.Unchanged, again.Digest, again.SnapshotDigest), fmt.Sprint(true, build.Digest, build.SnapshotDigest))
	_, err := g.deploy(files("echo", "1.0.0", "description: Changed."))
	wantProblem(t, err, souk.CodeVersionImmutable, "dev/echo@1.0.0")
}

func TestAFailedBuildLeavesThePreviousVersionRunning(t *testing.T) {
	w := newWorld(t)
	g, ctx := w.gateway(), t.Context()
	var failing atomic.Bool
	w.builder(qemu, func(_ context.Context, _ wire.BuildJob, result *wire.BuildResult) {
		if failing.Load() {
			result.Error = "ModuleNotFoundError: No module named 'nope'"
		}
	})
	w.host("host-a", qemu, 1, 1, echo)
	g.publish("echo", "1.0.0", "")

	failing.Store(true)
	_, err := g.deploy(files("echo", "2.0.0", ""))
	var failure *souk.BuildError
	if !errors.As(err, &failure) || !strings.Contains(err.Error(), "No module named 'nope'") || failure.Build.Digest != "" {
		t.Fatalf("deploy: %v", err)
	}
	equal(t, "newest", g.invoke("echo", nil).ListingVersion, "1.0.0")
	_, err = g.Invoke(ctx, "echo@2.0.0", nil, nil)
	wantProblem(t, err, souk.CodeNotFound, "not published")

	failing.Store(false)
	g.publish("echo", "2.0.0", "description: Mended.")
	equal(t, "newest", g.invoke("echo", nil).ListingVersion, "2.0.0")
	equal(t, "pinned", g.invoke("dev/echo@1.0.0", nil).ListingVersion, "1.0.0")
	equal(t, "versions", len(collect(g.Versions(ctx, "echo"))), 2)
	equal(t, "listings", len(collect(g.Listings(ctx))), 1)
}

func TestConcurrentDeploysOfAVersionPublishOneBundle(t *testing.T) {
	w := newWorld(t)
	gateways := []*node{w.gateway(), w.gateway()}
	var both sync.WaitGroup
	both.Add(2)
	w.builder(qemu, func(context.Context, wire.BuildJob, *wire.BuildResult) { both.Done(); both.Wait() })

	ids := map[string]bool{}
	var mu sync.Mutex
	var deploys sync.WaitGroup
	deploy := func(g *node, description string) {
		answer := g.call("POST /v1/builds", string(files("echo", "1.0.0", "description: "+description))).want(t, http.StatusAccepted, "")
		mu.Lock()
		defer mu.Unlock()
		ids[strings.TrimPrefix(answer.header.Get("Location"), "/v1/builds/")] = true
	}
	for i := range 6 {
		deploys.Go(func() { deploy(gateways[i%2], "one") })
	}
	deploys.Wait()
	equal(t, "builds of one bundle", len(ids), 1)
	deploy(gateways[0], "another")

	var succeeded []string
	for id := range ids {
		collect(gateways[0].BuildEvents(t.Context(), id))
		if build := must(gateways[1].Build(t.Context(), id)); build.Status == souk.BuildSucceeded {
			succeeded = append(succeeded, build.Digest)
		} else if !strings.Contains(build.Error, "immutable") {
			t.Errorf("the loser's error is %q", build.Error)
		}
	}
	equal(t, "published", strings.Join(succeeded, " "), must(gateways[0].Listing(t.Context(), "echo")).Digest)
}

func TestABadUploadIsRefusedWithItsCause(t *testing.T) {
	g := newWorld(t).gateway()
	g.call("POST /v1/builds", "").want(t, http.StatusUnprocessableEntity, "empty")
	g.call("POST /v1/builds", "not an archive").want(t, http.StatusUnprocessableEntity, souk.CodeInvalidBundle)
	g.call("POST /v1/builds", string(files("echo", "1.0.0", "scopse: []"))).want(t, http.StatusUnprocessableEntity, "scopse")

	local := filepath.Join(t.TempDir(), "local.json")
	check(os.WriteFile(local, []byte(`{}`), 0o600))
	g.call("POST /v1/builds", string(files("echo", "1.0.0", "input_schema: in.json", "in.json", `{"$ref": "file://`+local+`"}`))).
		want(t, http.StatusUnprocessableEntity, "in.json")

	// No body follows these headers, so only a refusal that reads none can arrive.
	conn := must(net.Dial("tcp", strings.TrimPrefix(g.url, "http://")))
	defer conn.Close()
	fmt.Fprintf(conn, "POST /v1/builds HTTP/1.1\r\nHost: souk\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n", g.token, 1<<30)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	check(err)
	defer response.Body.Close()
	equal(t, "a huge upload", response.StatusCode, http.StatusRequestEntityTooLarge)
}

func TestABuildSurvivesItsGatewayAndItsBuilder(t *testing.T) {
	w := newWorld(t)
	first := w.gateway()
	began := make(chan struct{})
	stop := w.builder(qemu, func(ctx context.Context, _ wire.BuildJob, _ *wire.BuildResult) { close(began); <-ctx.Done() })
	id := strings.TrimPrefix(first.call("POST /v1/builds", string(files("echo", "1.0.0", ""))).header.Get("Location"), "/v1/builds/")
	<-began
	first.stop()
	stop()

	second := w.gateway()
	w.builder(qemu, nil)
	lines := slices.DeleteFunc(collect(second.BuildEvents(t.Context(), id)), func(e souk.BuildEvent) bool { return e.Step == souk.BuildStepQueue })
	equal(t, "lines from both attempts", len(lines), 2)
	equal(t, "status", must(second.Build(t.Context(), id)).Status, souk.BuildSucceeded)
}

func TestGarbageCollectionKeepsWhatVersionsNeed(t *testing.T) {
	w := newWorld(t)
	g, _ := w.ready(echo)
	kept, garbage := blob.BundleKey(g.publish("echo", "2.0.0", "").BundleDigest), blob.BundleKey(digestOf("garbage"))
	check(blob.PutBytes(t.Context(), w.blobs, garbage, []byte("garbage")))
	g.call("POST /v1/admin/gc", "").want(t, http.StatusOK, `"objects":0`)

	old := time.Now().Add(-72 * time.Hour)
	check(filepath.WalkDir(filepath.Join(w.dir, "store"), func(path string, _ os.DirEntry, err error) error {
		if err = errors.Join(err, os.Chtimes(path, old, old)); errors.Is(err, os.ErrNotExist) {
			return nil // The gateway's marks come and go.
		}
		return err
	}))
	// The scripted builder stores no image, so the collector is shown to have been given them as roots.
	g.call("POST /v1/admin/gc", "").want(t, http.StatusOK, must(g.Listing(t.Context(), "echo")).SnapshotDigest).want(t, http.StatusOK, digestOf("base"))
	equal(t, "a version's bundle is there", must(w.blobs.Has(t.Context(), kept)), true)
	equal(t, "the garbage is there", must(w.blobs.Has(t.Context(), garbage)), false)
}

func TestTheManifestsSchemaIsPublished(t *testing.T) {
	g, _ := newWorld(t).ready(mischief)
	g.with("-").call("GET /souk.schema.json", "").want(t, http.StatusOK, `"title":"souk.yaml"`)
}
