package runs

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/attribute"

	"github.com/soukhq/souk/gateway/internal/catalog"
	"github.com/soukhq/souk/gateway/internal/metrics"
	"github.com/soukhq/souk/gateway/internal/placement"
	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	souk "github.com/soukhq/souk/sdk/go"
)

// Dispatcher offers queued runs to the hosts.
type Dispatcher struct {
	Runs     records.Runs
	Versions records.Versions
	Content  records.Contents
	Sessions records.Sessions
	Fleet    *placement.Fleet
	Backlog  *Backlog
	Catalog  *catalog.Catalog
	Metrics  *metrics.Metrics
	Log      *slog.Logger
	// Trees and Limits keep a child in the queue while its tenant or its listing has no room.
	Trees  records.Trees
	Limits records.Concurrency
	// KindPatience is how long a kind of host must be missing before sessions leave it.
	KindPatience time.Duration

	known knownSnapshots
}

// offered is what came of offering a run.
type offered struct {
	placement.Result
	// awaitsSnapshot means that no host matches the version, and that a builder has been asked to mend that.
	awaitsSnapshot bool
	// hopeless means that it could not.
	hopeless bool
	// waits means that the run is a turn, and waits for an earlier one or for its session's kind of host.
	waits bool
}

func (o offered) refusal() *souk.Problem {
	if o.Outcome == placement.Full {
		return problem.New(souk.CodeAtCapacity, "%s", o.Reason)
	}
	refusal := problem.New(souk.CodeUnavailable, "%s", o.Reason)
	if o.hopeless || o.Outcome == placement.TooLarge {
		refusal.RetryAfter = 5 * time.Minute
	}
	return refusal
}

// dispatch finds a host for a run that was just accepted, or leaves it to wait, or withdraws and refuses it.
// The run is stored, so whatever goes wrong here is for the sweeper to mend.
func (d *Dispatcher) dispatch(ctx context.Context, r *records.Run, version *records.Version, async bool) (*records.Run, error) {
	mode := placement.Anywhere
	if async {
		mode = placement.InTurn
	}
	switch o, err := d.place(ctx, r, version, mode); {
	case err != nil:
		d.Log.Warn("a run is stored but not placed yet", "run", r.ID, "error", err)
	case o.Placed(), o.awaitsSnapshot, o.waits:
	case async && o.Outcome == placement.Full:
		d.Backlog.add(r)
	default:
		// If it cannot be withdrawn it may yet run, so its caller must be told of it.
		if withdrawn, _ := d.Runs.Withdraw(ctx, r.ID); withdrawn {
			return nil, o.refusal()
		}
	}
	return r, nil
}

// place offers a queued run to the hosts. If none takes it, it asks for the snapshots that would let more of them.
func (d *Dispatcher) place(ctx context.Context, run *records.Run, version *records.Version, mode placement.Mode) (offered, error) {
	ctx, span := tracer.Start(ctx, "place")
	defer span.End()
	if run.Parent() != "" {
		if room, err := d.Trees.HasRoom(ctx, run, d.Limits); err != nil || !room {
			return offered{Result: placement.Result{Outcome: placement.Full}}, err
		}
	}
	offer, err := d.Content.Offer(ctx, run, version)
	if err != nil {
		return offered{}, err
	}
	var o offered
	if run.Terms.Turn == nil {
		o.Result, err = d.placeAnywhere(ctx, offer, version, mode)
	} else {
		var snapshots []records.Snapshot
		if snapshots, err = d.Versions.Snapshots(ctx, version); err == nil {
			o, err = d.placeTurn(ctx, run, offer, snapshots, mode)
		}
	}
	if err != nil || o.waits {
		return o, err
	}
	span.SetAttributes(attribute.String("souk.run", run.ID), attribute.String("souk.placement", string(o.Outcome)))
	d.Metrics.Placements.WithLabelValues(string(o.Outcome)).Inc()

	var failed *records.Build
	for _, needs := range o.Wanted {
		build, err := d.Catalog.Resnapshot(ctx, version, needs)
		if err != nil {
			return offered{}, err
		}
		if build.Status == souk.BuildFailed {
			failed = build
		} else {
			o.awaitsSnapshot = o.Outcome == placement.Incompatible
		}
	}
	if o.Outcome == placement.Incompatible && !o.awaitsSnapshot && failed != nil {
		o.hopeless = true
		o.Reason += fmt.Sprintf("; a new snapshot failed in %s: %s", failed.Job.Build, failed.Result.Error)
	}
	return o, nil
}
