// Package catalog turns uploads into published versions, by way of the builders,
// and says which of them reach whom: review and consent.
package catalog

import (
	"log/slog"
	"sync"
	"time"

	"github.com/soukhq/souk/gateway/internal/metrics"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/vault"
	"github.com/soukhq/souk/gateway/internal/watch"
	"github.com/soukhq/souk/internal/image/blob"
)

// Catalog is the listings and their builds. Set every exported field but Brokers before use.
type Catalog struct {
	Store   *records.Store
	Blobs   blob.Store
	Hub     *watch.Hub
	Metrics *metrics.Metrics
	Log     *slog.Logger
	Vault   *vault.Vault
	Policy  records.ReviewPolicy
	// ConnectURL, with a token after it, is where an end user gives the credentials that it lacks.
	ConnectURL string
	// MaxSilence is how long a builder may be silent before its builds go to another.
	MaxSilence time.Duration
	Brokers    Brokers

	// purging keeps a gateway to one collection for purges at a time.
	purging sync.Mutex

	mu sync.Mutex
	// This gateway has been answering builders from attentiveSince to answeredAt.
	attentiveSince, answeredAt time.Time
}
