package catalog

import (
	"sync"
	"time"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// Brokers is what the hosts' brokers need of tenants, as their heartbeats tell it. The zero value knows of none.
type Brokers struct {
	mu    sync.Mutex
	hosts map[string]brokerNeeds
	// needed counts the hosts that need a credential for each scope, since every run asks.
	needed  map[string]int
	sweptAt time.Time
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
		b.hosts, b.needed = map[string]brokerNeeds{}, map[string]int{}
	}
	now := time.Now()
	b.count(b.hosts[host], -1)
	b.hosts[host] = brokerNeeds{beat.CredentialScopes, beat.Exposures, beat.Offering, now}
	b.count(b.hosts[host], +1)
	if now.Sub(b.sweptAt) < wire.HeartbeatInterval/2 {
		return
	}
	b.sweptAt = now
	for name, h := range b.hosts {
		if now.Sub(h.seenAt) > 4*wire.HeartbeatInterval {
			b.count(h, -1)
			delete(b.hosts, name)
		}
	}
}

func (b *Brokers) count(h brokerNeeds, by int) {
	for _, scope := range h.scopes {
		if b.needed[scope] += by; b.needed[scope] == 0 {
			delete(b.needed, scope)
		}
	}
}

// needing returns those of the scopes for which some host would need a credential.
func (b *Brokers) needing(scopes []string) (needed []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, scope := range scopes {
		if b.needed[scope] > 0 {
			needed = append(needed, scope)
		}
	}
	return needed
}
