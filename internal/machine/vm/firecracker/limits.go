package firecracker

import "github.com/firecracker-microvm/firecracker-go-sdk/client/models"

// What one device may do in a second: more than an honest agent notices, and
// less than it takes to starve the neighbours. Snapshots keep the disk and
// network limits that their guest booted with.
const (
	diskBytesPerSecond      = 256 << 20
	diskRequestsPerSecond   = 20_000
	networkBytesPerSecond   = 128 << 20
	networkPacketsPerSecond = 50_000
	serialBytesPerSecond    = 64 << 10
)

// A rate is per second.
type rate struct{ bytes, operations int64 }

type rates struct{ disk, network rate }

var usualRates = rates{disk: rate{diskBytesPerSecond, diskRequestsPerSecond}, network: rate{networkBytesPerSecond, networkPacketsPerSecond}}

func (r rate) limiter() *models.RateLimiter {
	return &models.RateLimiter{Bandwidth: perSecond(r.bytes), Ops: perSecond(r.operations)}
}

func perSecond(tokens int64) *models.TokenBucket {
	return &models.TokenBucket{Size: &tokens, RefillTime: new(int64(1000))}
}
