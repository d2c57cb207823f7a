package gateway

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"
)

const (
	sweepInterval = 500 * time.Millisecond
	sweepTimeout  = time.Minute
	// complainEvery keeps an outage from filling the log.
	complainEvery = 30 * time.Second
)

// startChores starts the work that no request asks for. Every gateway does all of it.
func (s *Server) startChores() {
	ctx, stop := context.WithCancel(context.Background())
	var chores sync.WaitGroup
	s.undo.PushFunc(func() { stop(); chores.Wait() })

	settings := s.config.Settings
	every := func(name string, interval, timeout time.Duration, chore func(context.Context) error) {
		chores.Go(func() { s.repeat(ctx, nil, name, interval, timeout, chore) })
	}
	chores.Go(func() { s.webhooks.Run(ctx) })
	chores.Go(func() {
		s.repeat(ctx, s.sweeper.Backlog.Due(), "offer queued runs", sweepInterval, sweepTimeout, s.sweeper.OfferAgain)
	})
	every("look for lost runs", sweepInterval, settings.Lease/3, s.sweeper.LoseRuns)
	every("end waits that have expired", sweepInterval, sweepTimeout, s.waiter.Expire)
	every("mend trees of runs", sweepInterval, sweepTimeout, sparingly(s.trees.Sweep))
	every("end revoked runs", settings.Lease, sweepTimeout, sparingly(s.sweeper.EndRevoked))
	every("extend the audit log", 2*sweepInterval, sweepTimeout, s.auditLog.Advance)
	every("apply the retention policy", 4*sweepInterval, time.Hour, s.applyRetention)
	every("delete idle sessions", 4*sweepInterval, sweepTimeout, s.store.Sessions.Expire)
	every("meter sessions", settings.Lease, sweepTimeout, s.meterInTurn)
	every("sweep builds", 2*sweepInterval, sweepTimeout, s.catalog.Sweep)
	every("sweep the vault", settings.Lease, sweepTimeout, s.sweepVault)
	every("sweep the evidence", settings.Lease, time.Hour, s.forensics.Sweep)
	every("fire schedules", 2*sweepInterval, time.Hour, s.fireSchedules)
	every("erase deleted users", 4*sweepInterval, time.Hour, s.eraser.Sweep)
	every("revoke deleted users' tokens", 4*sweepInterval, time.Hour, s.vault.RevokeAbandoned)
	every("finish erasures", 4*sweepInterval, time.Hour, s.store.Content.Sweep)
	every("finish purges", settings.Lease, settings.GCGrace, func(ctx context.Context) error {
		return s.catalog.ResumePurges(ctx, 4*settings.Lease, settings.GCGrace)
	})
	if policy := settings.Signals; policy.SuspendAfter > 0 {
		every("suspend listings", 2*sweepInterval, sweepTimeout, sparingly(func(ctx context.Context) error {
			return s.stopper.Suspend(ctx, policy.SuspendAfter, policy.MinTenants, cmp.Or(policy.Within, time.Hour))
		}))
	}
	if settings.GCInterval > 0 {
		every("collect garbage", min(settings.GCInterval, time.Minute), settings.GCGrace, s.collectInTurn)
	}
}

// repeat does a chore after each interval, and sooner whenever it is due. That channel may be nil.
func (s *Server) repeat(ctx context.Context, due <-chan struct{}, name string, interval, timeout time.Duration, chore func(context.Context) error) {
	var complained time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-due:
		case <-time.After(interval):
		}
		bounded, cancel := context.WithTimeout(ctx, timeout)
		err := chore(bounded)
		cancel()
		if err != nil && ctx.Err() == nil && time.Since(complained) > complainEvery {
			s.config.Logger.Warn("cannot "+name, "error", err)
			complained = time.Now()
		}
	}
}

// sparingly is for a chore that reads more as a fleet holds more, whether or not it finds anything. It skips
// rounds so as to take about a twentieth of the time. One slow round, such as one that had work to do, costs it none.
func sparingly(chore func(context.Context) error) func(context.Context) error {
	const restPerRound, longestRest = 20, 30 * time.Second
	var (
		tookBefore time.Duration
		restUntil  time.Time
	)
	return func(ctx context.Context) error {
		start := time.Now()
		if start.Before(restUntil) {
			return nil
		}
		err := chore(ctx)
		took := time.Since(start)
		if err != nil {
			took = 0 // An outage says nothing of its cost.
		}
		restUntil, tookBefore = time.Now().Add(min(restPerRound*min(took, tookBefore), longestRest)), took
		return err
	}
}

func (s *Server) fireSchedules(ctx context.Context) error {
	if s.draining.Err() != nil {
		return nil
	}
	return s.scheduler.Fire(ctx)
}

func (s *Server) sweepVault(ctx context.Context) error {
	return errors.Join(s.store.Secrets.DropExpired(ctx), s.store.MCPCalls().DropExpired(ctx), s.signer.Retire(ctx, s.store.Runs))
}

func (s *Server) meterInTurn(ctx context.Context) error {
	turn, err := s.store.TakeTurn(ctx, "meter", time.Minute)
	if turn {
		err = s.store.Sessions.Meter(ctx)
	}
	return err
}

func (s *Server) collectInTurn(ctx context.Context) error {
	turn, err := s.store.TakeTurn(ctx, "gc", s.config.Settings.GCInterval)
	if turn {
		_, err = s.catalog.Collect(ctx, s.config.Settings.GCGrace)
	}
	return err
}
