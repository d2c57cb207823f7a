package runs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/watch"
	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

const (
	// confirmTimeout is how long a host has to confirm a revocation, and settleTimeout to report the runs' ends.
	confirmTimeout = 5 * time.Second
	settleTimeout  = 3 * time.Second
	revokedReason  = "revoked by the operator"
)

// Revoke puts a revocation in force, and has the hosts stop its runs. Once it is stored, nothing
// depends on this call: a host that misses it hears with its next lease, or loses that.
func (s *Stopper) Revoke(ctx context.Context, by records.Actor, revocation souk.Revocation) (*souk.RevokeResult, error) {
	// A caller that hangs up must not slow the kill.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), submitTimeout)
	defer cancel()
	caught, err := s.Revocations.Revoke(ctx, by, &revocation)
	if err != nil {
		return nil, err
	}
	s.Log.Info("revoked", "revocation", revocation.ID, "target", revocation.Target(), "by", by.Account, "runs", len(caught))
	return s.stopRevoked(ctx, revocation, caught), nil
}

func (s *Stopper) stopRevoked(ctx context.Context, revocation souk.Revocation, caught []records.Caught) *souk.RevokeResult {
	accessEndsBy := time.Now().UTC().Add(s.Lease)
	result := &souk.RevokeResult{Revocation: revocation, Runs: []string{}, Confirmed: []string{}, Unconfirmed: []souk.UnconfirmedHost{}}

	// A host that has gone quiet is known only by the runs that it claimed.
	claimed := map[string][]string{}
	for _, host := range s.Fleet.Hosts() {
		claimed[host.Name] = nil
	}
	for _, c := range caught {
		claimed[c.Host], result.Runs = append(claimed[c.Host], c.Run), append(result.Runs, c.Run)
	}
	slices.Sort(result.Runs)
	queued := claimed[""]
	delete(claimed, "")

	hosts := slices.Sorted(maps.Keys(claimed))
	failures := make([]error, len(hosts))
	var asking sync.WaitGroup
	for i, host := range hosts {
		asking.Go(func() {
			if failures[i] = s.confirm(ctx, host, revocation.Target(), slices.Concat(claimed[host], queued)); failures[i] == nil {
				s.awaitEnds(ctx, claimed[host])
			}
		})
	}
	if len(caught) > 0 {
		asking.Go(func() { s.trees.mendNow(ctx, "") })
	}
	if len(queued) > 0 {
		if err := s.endRevoked(ctx); err != nil {
			s.Log.Warn("revoked runs are left for the sweeper to end", "error", err)
		}
	}
	asking.Wait()

	for i, host := range hosts {
		if failures[i] == nil {
			result.Confirmed = append(result.Confirmed, host)
			continue
		}
		s.Log.Warn("a host has not confirmed a revocation", "revocation", revocation.ID, "host", host, "error", failures[i])
		result.Unconfirmed = append(result.Unconfirmed, souk.UnconfirmedHost{
			Host: host, Runs: append([]string{}, claimed[host]...), Error: failures[i].Error(), AccessEndsBy: accessEndsBy,
		})
	}
	return result
}

// confirm sends a host one message for all its runs.
func (s *Stopper) confirm(ctx context.Context, host, target string, runs []string) error {
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	_, err := bus.Request(ctx, s.Bus, wire.Revokes, host, wire.Revoke{Runs: runs, Reason: revokedReason, Target: target})
	switch {
	case errors.Is(err, bus.ErrNobody):
		return errors.New("it is not connected")
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("it did not answer within %s", confirmTimeout)
	}
	return err
}

// awaitEnds lets whoever looks at a run after the revocation find it revoked, as a rule.
func (s *Stopper) awaitEnds(ctx context.Context, runs []string) {
	patience, cancel := context.WithTimeout(ctx, settleTimeout)
	defer cancel()
	for _, id := range runs {
		err := s.News.Hub.Until(patience, id, watch.TheEnd, func() (bool, error) {
			run, err := s.Runs.Get(ctx, id)
			return err == nil && run.Status.Done(), err
		})
		if err != nil || patience.Err() != nil {
			return
		}
	}
}

// endRevoked ends the queued runs that a revocation has caught.
func (s *Stopper) endRevoked(ctx context.Context) error {
	for {
		ended, err := s.Runs.EndRevoked(ctx)
		if err != nil || len(ended) == 0 {
			return err
		}
		for i := range ended {
			s.News.ended(ctx, &ended[i])
		}
	}
}

// Suspend revokes each listing that was denied at least so many new hosts or tools within a time, in the runs of so many tenants.
func (s *Stopper) Suspend(ctx context.Context, denied, tenants int, within time.Duration) error {
	suspects, err := s.Signals.Suspects(ctx, time.Now().Add(-within))
	if err != nil {
		return err
	}
	for _, suspect := range suspects {
		if suspect.Denied < denied || suspect.Tenants < tenants {
			continue
		}
		// The publisher and all tenants read the reason, so it has no name or count that an agent chose.
		reason := fmt.Sprintf("suspended automatically: its runs were denied at least %d new hosts or tools within %s", denied, within)
		if _, err := s.Revoke(ctx, records.Policy, souk.Revocation{Publisher: suspect.Publisher, Listing: suspect.Listing, Reason: reason}); err != nil {
			return err
		}
	}
	return nil
}
