package bus

import (
	"context"
	"time"

	"github.com/soukhq/souk/internal/wire"
)

// ownGatewayPatience leaves time to ask the others within the shortest lease.
const ownGatewayPatience = wire.HeartbeatInterval / 4

// A Heart sends one host's heartbeats, one at a time. The zero value asks every gateway for the first lease.
type Heart struct {
	// gateway last gave a lease in good time.
	gateway string
}

// Beat asks the host's own gateway for a lease. If that fails or is slow, it asks them all, and keeps to the first that answers.
func (h *Heart) Beat(ctx context.Context, c *Conn, host string, heartbeat func() wire.Heartbeat) (wire.Lease, error) {
	if h.gateway != "" {
		beat := heartbeat()
		beat.Gateway = h.gateway
		if lease, err := RequestWithin(ctx, ownGatewayPatience, c, wire.Heartbeats, host, beat); err == nil {
			return lease, nil
		}
	}
	sent := time.Now()
	lease, err := Request(ctx, c, wire.Heartbeats, host, heartbeat())
	if h.gateway = ""; err == nil && time.Since(sent) < ownGatewayPatience {
		h.gateway = lease.Gateway
	}
	return lease, err
}
