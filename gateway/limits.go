package gateway

import (
	"cmp"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/throttle"
	"github.com/soukhq/souk/manifests"
)

// Limits bound what one account can ask for and keep. Zero means the default. Each gateway counts the rates by itself.
type Limits struct {
	RequestsPerSecond int `yaml:"requests_per_second"`
	// LooksPerSecond bounds how closely a publisher can time its tenants' runs.
	LooksPerSecond   int `yaml:"looks_per_second"`
	SignInsPerMinute int `yaml:"sign_ins_per_minute"`

	Keys     int `yaml:"keys"`
	Secrets  int `yaml:"secrets"`
	Versions int `yaml:"versions"`
	// WaitingRuns bounds a tenant's runs that wait. Those that are suspended count against no other limit on runs.
	WaitingRuns int `yaml:"waiting_runs"`
	// PublisherStorage is for bundles and images, and TenantStorage for runs' inputs, files, results and logs, and for sessions.
	PublisherStorage manifests.Size `yaml:"publisher_storage"`
	TenantStorage    manifests.Size `yaml:"tenant_storage"`
}

func (l Limits) validate(check func(ok bool, format string, args ...any)) {
	check(l.RequestsPerSecond >= 0, "limits.requests_per_second: must be positive")
	check(l.LooksPerSecond >= 0, "limits.looks_per_second: must be positive")
	check(l.SignInsPerMinute >= 0, "limits.sign_ins_per_minute: must be positive")
	check(l.Keys >= 0, "limits.keys: must be positive")
	check(l.Secrets >= 0, "limits.secrets: must be positive")
	check(l.WaitingRuns >= 0, "limits.waiting_runs: must be positive")
	check(l.Versions >= 0, "limits.versions: must be positive")
}

func (l Limits) rates() *throttle.Limiters {
	return throttle.New(cmp.Or(l.RequestsPerSecond, 1000), cmp.Or(l.LooksPerSecond, 10), cmp.Or(l.SignInsPerMinute, 300))
}

func (l Limits) holdings() records.Holdings {
	return records.Holdings{
		Keys: int64(cmp.Or(l.Keys, 1000)), Secrets: int64(cmp.Or(l.Secrets, 1000)), Versions: int64(cmp.Or(l.Versions, 5000)),
		WaitingRuns:    int64(cmp.Or(l.WaitingRuns, 10_000)),
		PublisherBytes: int64(cmp.Or(l.PublisherStorage, 500*manifests.GiB)), TenantBytes: int64(cmp.Or(l.TenantStorage, 100*manifests.GiB)),
	}
}
