package runs

import (
	"context"
	"log/slog"
	"time"

	"github.com/soukhq/souk/gateway/internal/placement"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

const (
	cancelReason  = "cancelled on request"
	cancelTimeout = 3 * time.Second
)

// Stopper ends runs before their time: one, an account's, or all that a revocation catches.
type Stopper struct {
	Runs        records.Runs
	Revocations records.Revocations
	Signals     records.Signals
	Bus         *bus.Conn
	Fleet       *placement.Fleet
	News        *News
	Log         *slog.Logger
	// Lease is how long a host that hears nothing may go on.
	Lease time.Duration

	trees *Trees
}

// Cancel ends a queued run, or has a running one stopped. If its host does not
// answer now, the host hears of it with its next lease.
func (s *Stopper) Cancel(ctx context.Context, id string) error {
	return s.cancel(ctx, id, cancelReason)
}

// Overrule is Cancel for an operator whose run it is not. Its tenant pays no price.
func (s *Stopper) Overrule(ctx context.Context, id string) error {
	return s.cancel(ctx, id, records.OperatorsCancel)
}

func (s *Stopper) cancel(ctx context.Context, id, reason string) error {
	holders := s.Fleet.Holders(id)
	r, ended, err := s.Runs.Cancel(ctx, id, reason)
	switch {
	case err != nil:
		return err
	case ended:
		s.News.ended(ctx, r)
	case r.Status.Done():
		return nil
	default:
		holders = []string{r.Host}
		defer s.trees.follow(ctx, r)
	}
	s.tellHosts(ctx, holders, wire.Cancel{Run: id, Epoch: r.Epoch, Status: run.Cancelled, Reason: reason})
	return nil
}

// tellHosts returns those that have not confirmed the cancellation.
func (s *Stopper) tellHosts(ctx context.Context, hosts []string, order wire.Cancel) (unconfirmed []string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cancelTimeout)
	defer cancel()
	for _, host := range hosts {
		if _, err := bus.Request(ctx, s.Bus, wire.Cancels, host, order); err != nil {
			s.Log.Warn("a host has not confirmed a cancellation", "run", order.Run, "host", host, "error", err)
			unconfirmed = append(unconfirmed, host)
		}
	}
	return unconfirmed
}
