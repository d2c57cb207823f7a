// Package runs takes a run from a tenant's request to its final record: through Admission and the Dispatcher
// to the Hosts, while a Follower waits. A Stopper ends it early, and the Sweeper mends what a crash left.
// Set every exported field of each. The database is the truth: any gateway can serve any step of any run.
package runs

import (
	"context"
	"log/slog"

	"go.opentelemetry.io/otel"

	"github.com/soukhq/souk/gateway/internal/metrics"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/watch"
	"github.com/soukhq/souk/gateway/internal/webhooks"
)

var tracer = otel.Tracer("github.com/soukhq/souk/gateway")

// News tells everyone of a run whose end this gateway stored.
type News struct {
	Dispatcher *Dispatcher
	Hub        *watch.Hub
	Webhooks   *webhooks.Sender
	Metrics    *metrics.Metrics
	Log        *slog.Logger

	trees *Trees
}

func (n *News) ended(ctx context.Context, run *records.Run) {
	n.Hub.Announce(ctx, run.ID, true)
	if run.Terms.Webhook || run.Outcome.Pushes > 0 {
		n.Webhooks.Wake()
	}
	if run.Terms.Turn != nil {
		n.Dispatcher.offerNextTurn(ctx, run)
	}
	n.trees.follow(ctx, run)
	n.Metrics.Runs.WithLabelValues(string(run.Status)).Inc()
	for _, phase := range run.Outcome.Phases {
		n.Metrics.RunPhases.WithLabelValues(phase.Name).Observe(phase.DurationMS / 1000)
	}
	n.Log.Debug("run ended", "run", run.ID, "listing", run.Listing, "tenant", run.Tenant, "host", run.Host, "status", run.Status)
}
