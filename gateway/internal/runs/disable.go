package runs

import (
	"context"
	"slices"
	"sync"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

// StopDisabled has the hosts stop the runs of an account that was just disabled, and those of its listings.
// As with a revocation, nothing depends on this call: a host that misses it hears with its next lease, or loses that.
func (s *Stopper) StopDisabled(ctx context.Context, d *records.Disabled) souk.DisableResult {
	result := souk.DisableResult{Account: *d.Account, Runs: []string{}, Unconfirmed: []string{}}
	var (
		asking sync.WaitGroup
		mu     sync.Mutex
	)
	report := func(runs []string, unconfirmed ...string) {
		mu.Lock()
		defer mu.Unlock()
		result.Runs, result.Unconfirmed = append(result.Runs, runs...), append(result.Unconfirmed, unconfirmed...)
	}
	if d.Revocation != nil {
		asking.Go(func() {
			revoked := s.stopRevoked(ctx, *d.Revocation, d.Caught)
			report(revoked.Runs)
			for _, host := range revoked.Unconfirmed {
				if len(host.Runs) > 0 {
					report(nil, host.Host)
				}
			}
		})
	}
	for _, r := range d.Runs {
		report([]string{r.ID})
		cancel := wire.Cancel{Run: r.ID, Epoch: r.Epoch, Status: run.Cancelled, Reason: records.DisabledRun}
		switch {
		case r.Status.Done():
			holders := s.Fleet.Holders(r.ID)
			s.News.ended(ctx, &r)
			asking.Go(func() { s.tellHosts(ctx, holders, cancel) })
		case r.Revocation == "":
			asking.Go(func() {
				unconfirmed := s.tellHosts(ctx, []string{r.Host}, cancel)
				if report(nil, unconfirmed...); len(unconfirmed) == 0 {
					s.awaitEnds(ctx, []string{r.ID})
				}
			})
		}
	}
	asking.Wait()
	slices.Sort(result.Runs)
	slices.Sort(result.Unconfirmed)
	result.Runs, result.Unconfirmed = slices.Compact(result.Runs), slices.Compact(result.Unconfirmed)
	return result
}
