package catalog

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// Brokers is what the hosts' brokers need of tenants, as their heartbeats tell it. The zero value knows of none.
type Brokers struct {
	mu    sync.Mutex
	hosts map[string]brokerNeeds
}

type brokerNeeds struct {
	scopes    []string
	exposures map[string]run.Exposure
	offering  *run.Offering
	seenAt    time.Time
}

// Observe takes in a heartbeat, and forgets the hosts that have fallen silent.
func (b *Brokers) Observe(host string, beat wire.Heartbeat) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.hosts == nil {
		b.hosts = map[string]brokerNeeds{}
	}
	maps.DeleteFunc(b.hosts, func(_ string, h brokerNeeds) bool { return time.Since(h.seenAt) > 4*wire.HeartbeatInterval })
	b.hosts[host] = brokerNeeds{slices.Sorted(slices.Values(beat.CredentialScopes)), beat.Exposures, beat.Offering, time.Now()}
}

// needing returns those of the scopes for which some host would need a credential.
func (b *Brokers) needing(scopes []string) []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	var needed []string
	for _, scope := range scopes {
		for _, h := range b.hosts {
			if _, found := slices.BinarySearch(h.scopes, scope); found {
				needed = append(needed, scope)
				break
			}
		}
	}
	return needed
}
