package gateway

import (
	"cmp"
	"context"
	"crypto/hkdf"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/soukhq/souk/gateway/internal/auditlog"
	"github.com/soukhq/souk/internal/run"
	souk "github.com/soukhq/souk/sdk/go"
)

// Billing is how runs are charged.
type Billing struct {
	// Currency (USD) labels every price. Nothing is ever converted.
	Currency string `yaml:"currency"`
	// Commission (0%) is the operator's share of each price, rounded down.
	Commission BasisPoints `yaml:"commission"`
	// ModelQuota (10000000) is the tokens that an account may use under the operator's model keys in a month, unless it has a quota of its own.
	ModelQuota *int64 `yaml:"model_quota"`
}

func (b Billing) modelQuota() int64 { return *cmp.Or(b.ModelQuota, new(int64(10_000_000))) }

// BasisPoints are hundredths of a percent, written as a percentage: "12.5%".
type BasisPoints int64

// UnmarshalText implements encoding.TextUnmarshaler.
func (b *BasisPoints) UnmarshalText(text []byte) error {
	const perPoint = 10_000
	number, percent := strings.CutSuffix(string(text), "%")
	millionths, err := souk.ParseMicros(strings.TrimSpace(number))
	if err != nil || !percent || millionths%perPoint != 0 || millionths > 100_000_000 {
		return fmt.Errorf("%q is not a percentage from 0%% to 100%%, with at most two decimals", text)
	}
	*b = BasisPoints(millionths / perPoint)
	return nil
}

// Retention is how long after a run's end each part of it is kept. Zero keeps it for as long as the record, and that for ever.
type Retention struct {
	Inputs  time.Duration `yaml:"inputs"`
	Results time.Duration `yaml:"results"`
	Logs    time.Duration `yaml:"logs"`
	Records time.Duration `yaml:"records"`
}

// Signals is the policy by which a listing is suspended.
type Signals struct {
	// SuspendAfter is how many new hosts or tools a listing's runs must be denied. Zero suspends nothing.
	SuspendAfter int `yaml:"suspend_after"`
	// Within (1h) is how close together that must happen.
	Within time.Duration `yaml:"within"`
	// MinTenants (1) is in how many tenants' runs. More keeps one tenant from provoking a suspension.
	MinTenants int `yaml:"min_tenants"`
}

// reachMemory is how long a host or tool stays known after a listing last tried it.
const reachMemory = 90 * 24 * time.Hour

var currencyCode = regexp.MustCompile(`^[A-Z]{3}$`)

func (s Settings) validateLedger(check func(ok bool, format string, args ...any)) {
	r := s.Retention
	check(s.Billing.Currency == "" || currencyCode.MatchString(s.Billing.Currency), "billing.currency: must be three capital letters, such as USD")
	check(s.Billing.modelQuota() >= 0, "billing.model_quota: must be 0 or more")
	check(min(r.Inputs, r.Results, r.Logs, r.Records) >= 0, "retention: no time may be negative")
	check(r.Records == 0 || r.Records >= max(r.Inputs, r.Results, r.Logs), "retention.records: must not be shorter than the others, which are erased with the record")
	check(s.Signals.Within >= 0, "signals.within: must be positive")
}

func (s *Server) openAuditLog(ctx context.Context) error {
	private, public, err := s.vault.LogKey(ctx)
	if err == nil {
		s.auditLog, err = auditlog.New(s.store.AuditLog, private, public, s.metrics.LogAppends)
	}
	if err == nil { // This is the one secret that every gateway has and that is never rotated.
		s.hosts.CacheSecret, err = hkdf.Key(sha256.New, []byte(private), nil, "souk prompt caches", sha256.Size)
	}
	return err
}

func (s *Server) applyRetention(ctx context.Context) error {
	keep, now := s.config.Settings.Retention, time.Now()
	var failures []error
	exhaust := func(erase func() (more bool, err error)) {
		more, err := erase()
		for more && err == nil {
			more, err = erase()
		}
		failures = append(failures, err)
	}
	for part, age := range map[run.Part]time.Duration{run.PartInput: keep.Inputs, run.PartResult: keep.Results, run.PartLogs: keep.Logs} {
		if age > 0 {
			exhaust(func() (bool, error) { return s.store.Transcripts.ErasePart(ctx, part, now.Add(-age)) })
		}
	}
	// The names that an agent tried can carry a tenant's data, so they do not outlast the records.
	memory := min(reachMemory, cmp.Or(keep.Records, reachMemory))
	exhaust(func() (bool, error) { return s.store.Signals.Forget(ctx, now.Add(-memory)) })
	exhaust(func() (bool, error) { return s.store.Fields.Forget(ctx, now.Add(-memory)) })
	if keep.Records > 0 {
		failures = append(failures, s.auditLog.Erase(ctx, now.Add(-keep.Records)))
	}
	return errors.Join(failures...)
}
