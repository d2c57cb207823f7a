package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.opentelemetry.io/otel/propagation"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/machine/vm"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

const (
	// A build that waits longer than noticeAfter is told its place. One in a queue that has not moved for abandonAfter fails.
	noticeAfter, abandonAfter = time.Second, 6 * time.Hour
	// maxAttempts stops a bundle that kills its builder from killing them all, for ever.
	maxAttempts = 8
	// resnapshotBackoff is how long a failure to take a new snapshot stands before another try.
	resnapshotBackoff = 5 * time.Minute
)

// traceOf lets a build continue the trace of the request that queued it.
func traceOf(ctx context.Context) map[string]string {
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier
}

// beat tells a builder what to start and what to stop.
func (c *Catalog) beat(ctx context.Context, beat wire.BuilderBeat) (wire.BuildAck, error) {
	// Silence is not a builder's fault while this gateway could not have heard it.
	c.mu.Lock()
	if time.Since(c.answeredAt) > c.MaxSilence*2/3 {
		c.attentiveSince = time.Now()
	}
	takeOver := time.Since(c.attentiveSince) > c.MaxSilence
	c.mu.Unlock()

	orders, err := c.Store.Builds.Queue().Serve(ctx, beat, c.MaxSilence, takeOver)
	if err == nil {
		c.mu.Lock()
		c.answeredAt = time.Now()
		c.mu.Unlock()
	}
	for i := 0; i < len(orders.Start) && err == nil; i++ {
		orders.Start[i].Job.ModelFields, err = c.Store.Fields.Allowed(ctx)
	}
	return orders, err
}

// Progress stores a piece of a builder's log, or answers its beat.
func (c *Catalog) Progress(ctx context.Context, id string, progress wire.BuildProgress) (wire.BuildAck, error) {
	if progress.Beat != nil {
		return c.beat(ctx, *progress.Beat)
	}
	if progress.Attempt > maxAttempts {
		_, err := c.Finish(ctx, id, wire.BuildResult{Error: fmt.Sprintf("the build was given up after %d builders stopped in the middle of it", maxAttempts)})
		return wire.BuildAck{Done: true}, err
	}
	ended, err := c.Store.Builds.AddProgress(ctx, id, progress)
	if errors.Is(err, records.ErrNotFound) {
		return wire.BuildAck{Done: true}, nil
	}
	if err == nil && !ended {
		c.Hub.Announce(ctx, id, false)
	}
	return wire.BuildAck{Done: ended}, err
}

// Finish stores a build's result, and publishes the version if it succeeded.
func (c *Catalog) Finish(ctx context.Context, id string, result wire.BuildResult) (wire.BuildAck, error) {
	if result.Error == "" && (result.Digest == "" || result.SnapshotDigest == "") {
		result.Error = "the builder reported no image"
	}
	build, err := c.Store.Builds.Finish(ctx, id, result, c.Policy)
	if errors.Is(err, records.ErrNotFound) || errors.Is(err, records.ErrChanged) {
		return wire.BuildAck{Done: true}, nil
	}
	if err != nil {
		return wire.BuildAck{}, err
	}
	c.ended(ctx, build.Job, build.Status)
	return wire.BuildAck{}, nil
}

// CancelBuild ends a build, queued or running, unless it has ended already.
func (c *Catalog) CancelBuild(ctx context.Context, by records.Actor, build *records.Build) error {
	err := c.Store.Builds.Queue().Cancel(ctx, by, build)
	if errors.Is(err, records.ErrChanged) {
		return nil
	}
	if err == nil {
		c.ended(ctx, build.Job, souk.BuildCancelled)
	}
	return err
}

func (c *Catalog) ended(ctx context.Context, job wire.BuildJob, status souk.BuildStatus) {
	c.Hub.Announce(ctx, job.Build, true)
	c.Metrics.Builds.WithLabelValues(string(status)).Inc()
	c.Log.Info("build ended", "build", job.Build, "listing", job.Listing, "version", job.Version, "status", status)
}

func (c *Catalog) describeQueued(ctx context.Context, b *records.Build) (souk.Build, error) {
	builds, err := c.Store.Builds.Queue().List(ctx)
	if i := slices.IndexFunc(builds, func(listed records.Build) bool { return listed.Job.Build == b.Job.Build }); i >= 0 {
		b = &builds[i]
	}
	return b.Public(), err
}

// Resnapshot sees to it that a version is being snapshotted for a kind of host, and
// returns that build. It may be one that has just ended, well or badly.
func (c *Catalog) Resnapshot(ctx context.Context, v *records.Version, needs vm.Identity) (*records.Build, error) {
	build, err := c.Store.Builds.Latest(ctx, v.Listing, v.Version, wire.BuildKey(&needs))
	if err == nil && (!build.Status.Done() || build.Status != souk.BuildCancelled && time.Since(build.EndedAt) < resnapshotBackoff) {
		return build, nil
	}
	if err != nil && !errors.Is(err, records.ErrNotFound) {
		return nil, err
	}
	job := wire.BuildJob{Publisher: v.Publisher, Listing: v.Listing, Version: v.Version, Bundle: v.Bundle, Needs: &needs, Layers: &v.Layers, Trace: traceOf(ctx)}
	if build, err = c.Store.Builds.Add(ctx, job, nil, nil, maxBuilds); err != nil {
		return nil, err
	}
	c.Log.Info("taking a new snapshot", "build", build.Job.Build, "listing", v.Listing, "version", v.Version, "for", needs.String())
	return build, nil
}

// Sweep tells waiting builds their places, and ends those that no builder will take.
func (c *Catalog) Sweep(ctx context.Context) error {
	queue := c.Store.Builds.Queue()
	builds, err := queue.List(ctx)
	for _, build := range builds {
		switch {
		case min(time.Since(build.HeardAt), time.Since(build.SubmittedAt)) > abandonAfter:
			_, failure := c.Finish(ctx, build.Job.Build, wire.BuildResult{Error: "no builder has taken this build for six hours"})
			err = errors.Join(err, failure)
		case build.Place > 0 && time.Since(build.CreatedAt) > noticeAfter:
			logged, failure := queue.LogPlace(ctx, &build)
			if err = errors.Join(err, failure); logged {
				c.Hub.Announce(ctx, build.Job.Build, false)
			}
		}
	}
	return err
}
