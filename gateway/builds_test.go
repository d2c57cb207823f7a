package gateway_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

// queueBuild deploys without waiting.
func (n *node) queueBuild(name string) (build souk.Build) {
	n.t.Helper()
	check(json.Unmarshal([]byte(n.call("POST /v1/builds", string(files(name, "1.0.0", ""))).want(n.t, http.StatusAccepted, "").body), &build))
	return build
}

// slowBuilder never finishes a listing whose name has "slow" in it. It reports which of those it is working on.
func (w *world) slowBuilder() (working func(want ...souk.Build)) {
	var inHand sync.Map
	w.builder(qemu, func(ctx context.Context, job wire.BuildJob, _ *wire.BuildResult) {
		if strings.Contains(job.Listing, "slow") {
			inHand.Store(job.Build, true)
			defer inHand.Delete(job.Build)
			<-ctx.Done()
		}
	})
	return func(want ...souk.Build) {
		w.t.Helper()
		testenv.Eventually(w.t, fmt.Sprint("the builder has just ", want), func() bool {
			count := 0
			for range inHand.Range {
				count++
			}
			for _, build := range want {
				if _, has := inHand.Load(build.ID); !has {
					return false
				}
			}
			return count == len(want)
		})
	}
}

func TestSlowBuildsHoldUpNoOtherPublisherAndCanBeEnded(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	g, working := w.gateway(), w.slowBuilder()
	hog, other := g.account("hog", souk.RolePublisher), g.account("other", souk.RolePublisher)
	var slow []souk.Build
	for i := range 6 {
		slow = append(slow, hog.queueBuild(fmt.Sprint("slow", i)))
	}
	working(slow[0], slow[1])
	other.publish("echo", "1.0.0", "")

	equal(t, "the last one's place", must(hog.Build(ctx, slow[5].ID)).QueuePosition, 4)
	equal(t, "builds listed", fmt.Sprint(len(collect(hog.Builds(ctx))), len(collect(g.Builds(ctx))), len(collect(other.Builds(ctx)))), "6 6 0")
	soon, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for event, err := range hog.BuildEvents(soon, slow[2].ID) { // It may have been told of a place further back.
		equal(t, "the step", must(event, err).Step, souk.BuildStepQueue)
		if event.Message == "waiting for a builder: number 1 in the queue" {
			break
		}
	}

	_, err := other.CancelBuild(ctx, slow[0].ID)
	wantProblem(t, err, souk.CodeNotFound, "no build")
	for _, build := range []souk.Build{slow[2], slow[0], slow[0]} {
		cancelled := must(hog.CancelBuild(ctx, build.ID))
		equal(t, "a cancelled build", string(cancelled.Status)+": "+cancelled.Error, "cancelled: cancelled by hog")
	}
	working(slow[1], slow[3])
	equal(t, "cancellations in the log", len(collect(g.Actions(ctx, &souk.ActionFilter{Kind: "build.cancel"}))), 2)

	must(g.Revoke(ctx, souk.RevokeRequest{Publisher: "hog", Reason: "it hogs"}))
	working()
	equal(t, "builds left", len(collect(g.Builds(ctx))), 0)
	equal(t, "why", must(hog.Build(ctx, slow[5].ID)).Error, "the publisher hog was revoked by the operator: it hogs")
	_, err = hog.deploy(files("echo", "1.0.0", ""))
	wantProblem(t, err, souk.CodeRevoked, "it hogs")
}

func TestRevokingAListingEndsItsBuildsAlone(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	g := w.gateway()
	stop := w.builder(qemu, nil)
	published := g.publish("slow", "0.9.0", "")
	stop()
	working := w.slowBuilder()
	revoked, spared := g.queueBuild("slow"), g.queueBuild("slow-too")
	working(revoked, spared)
	must(g.Revoke(ctx, souk.RevokeRequest{Listing: "slow"}))
	working(spared)
	equal(t, "cancelling a build that has ended", must(g.CancelBuild(ctx, published.ID)).Status, souk.BuildSucceeded)
	working(spared, g.queueBuild("slow")) // a mended version
}

func TestTheBuildOfASilentBuilderGoesToAnother(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	w.settings.Lease = shortLease
	g := w.gateway()
	build, conn := g.queueBuild("slow"), w.connect(wire.BuilderInbox)
	beat := wire.BuilderBeat{Name: "silent", Parallel: 1}
	ask := func() wire.BuildAck {
		return must(bus.Request(ctx, conn, wire.BuildProgresses, wire.BuilderBeatKey, wire.BuildProgress{Beat: &beat}))
	}
	beat.Jobs = []wire.BuildJob{ask().Start[0].Job}
	w.slowBuilder()(build)
	equal(t, "it is told to stop, once it is back", fmt.Sprint(ask().Stop), fmt.Sprint([]string{build.ID}))
}
