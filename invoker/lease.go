package invoker

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/reach/runtoken"
	"github.com/soukhq/souk/internal/wire"
)

var errNoLease = errors.New("the host has lost contact with the gateways")

// lease is the gateways' permission to act for tenants. A host that cannot hear
// them cannot hear a revocation either, so it must stop by itself.
type lease struct {
	expires atomic.Pointer[time.Time]
	tokens  runtoken.Verifier
	// due asks for a heartbeat ahead of its time.
	due chan struct{}

	// renewing keeps an old answer from replacing a newer one, and guards the rest.
	renewing sync.Mutex
	heart    bus.Heart
	failing  bool
	lapse    *time.Timer
}

func (l *lease) check() error {
	if expires := l.expires.Load(); expires == nil || time.Now().After(*expires) {
		return errNoLease
	}
	return nil
}

func (l *lease) hurry() {
	select {
	case l.due <- struct{}{}:
	default:
	}
}

func (s *Server) keepLease() {
	ticker := time.NewTicker(wire.HeartbeatInterval)
	defer ticker.Stop()
	for {
		select {
		case <-s.life.Done():
			return
		case <-ticker.C:
		case <-s.lease.due:
		}
		s.renewLease(s.life)
	}
}

// renewLease sends one heartbeat. If nobody answers, the lease keeps running out.
func (s *Server) renewLease(ctx context.Context) {
	l := &s.lease
	l.renewing.Lock()
	defer l.renewing.Unlock()

	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	sent := time.Now()
	granted, err := l.heart.Beat(ctx, s.cfg.Bus, s.cfg.Host, s.heartbeat)
	switch {
	case errors.Is(err, context.Canceled):
		return
	case err != nil && !l.failing:
		s.log.Warn("no gateway answers heartbeats", "error", err)
	case err == nil && l.failing:
		s.log.Info("a gateway answers heartbeats again")
	}
	if l.failing = err != nil; l.failing {
		return
	}
	// Runs that were stopped meanwhile must not get a moment under the new lease.
	for _, stop := range granted.Stop {
		s.cancel(stop)
	}
	l.tokens.SetKeys(granted.Keys)
	s.cfg.Broker.AllowFields(granted.ModelFields)
	expires := sent.Add(granted.Duration)
	l.expires.Store(&expires)
	if l.lapse != nil {
		l.lapse.Stop()
	}
	l.lapse = time.AfterFunc(time.Until(expires), s.cutRelays)
}

func (s *Server) heartbeat() wire.Heartbeat {
	images := s.cfg.Images.Images()
	s.mu.Lock()
	defer s.mu.Unlock()
	epochs := map[string]int64{}
	for id, a := range s.runs {
		if a.offer.Epoch != 0 {
			epochs[id] = a.offer.Epoch
		}
	}
	return wire.Heartbeat{
		Identity: s.cfg.Sandboxes.Identity(),
		Capacity: s.admission.current(),
		Images:   images,
		Runs:     slices.Collect(maps.Keys(s.runs)),
		Epochs:   epochs,
		Draining: s.draining,

		CredentialScopes: s.cfg.Broker.CredentialScopes(),
		Exposures:        s.cfg.Broker.Exposures(),
		Offering:         s.cfg.Broker.Offering(),
	}
}
