package invoker

import (
	"context"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// onRevoke answers once none of the runs can reach anything or is still running. Stopping a run closes
// its gate, so all lose their access before the first VM is killed, and each is then killed by its own goroutine.
func (s *Server) onRevoke(ctx context.Context, _ string, revoke wire.Revoke) (wire.Revoked, error) {
	var found []*attempt
	s.mu.Lock()
	for _, id := range revoke.Runs {
		if a := s.runs[id]; a != nil {
			found = append(found, a)
		}
	}
	s.mu.Unlock()
	for _, a := range found {
		a.stop(&stopped{run.Ending{Status: run.Revoked, Error: revoke.Reason}})
	}
	s.ready.forget(revoke.Target)
	for _, a := range found {
		for _, done := range []<-chan struct{}{a.cut, a.halted} {
			select {
			case <-done:
			case <-ctx.Done():
				return wire.Revoked{}, ctx.Err()
			}
		}
	}
	return wire.Revoked{}, nil
}

// cutRelays resets every relayed connection if the lease has run out. The gate
// stops new bytes, but not those that are already in the kernel's buffers.
func (s *Server) cutRelays() {
	if s.lease.check() == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range s.runs {
		a.cutRelays()
	}
}
