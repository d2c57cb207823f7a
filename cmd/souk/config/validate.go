package config

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/soukhq/souk/internal/machine/vm/hypervisor"
	"github.com/soukhq/souk/internal/reach/netguard"
	"github.com/soukhq/souk/internal/wire"
	"github.com/soukhq/souk/manifests"
)

// validate joins errors that each begin with the key at fault.
func (c *Config) validate() error {
	_, hosts := netguard.New(c.Egress.Hosts)
	faults := []error{c.Broker.Validate(), hosts}
	require := func(ok bool, message string) {
		if !ok {
			faults = append(faults, errors.New(message))
		}
	}
	if c.Invoker.Host != "" {
		if err := wire.CheckHost(c.Invoker.Host); err != nil {
			faults = append(faults, fmt.Errorf("invoker.host: %w", err))
		}
	}
	hypervisors := []string{hypervisor.Auto, hypervisor.Firecracker, hypervisor.QEMU, hypervisor.Emulated}
	require(c.Hypervisor.Name == "" || slices.Contains(hypervisors, c.Hypervisor.Name),
		"hypervisor.name must be one of "+strings.Join(hypervisors, ", "))
	require(c.Invoker.Slots > 0, "invoker.slots must be at least 1")
	require(c.Invoker.Memory == 0 || c.Invoker.Memory >= 128*manifests.MiB, "invoker.memory must be at least 128MiB")
	require(c.Invoker.SuspendAfter >= 0, "invoker.suspend_after must not be negative")
	require(c.Invoker.DrainTimeout == nil || *c.Invoker.DrainTimeout >= 0, "invoker.drain_timeout must not be negative")
	require(c.Cache.StallTimeout >= 0, "cache.stall_timeout must not be negative")
	require(c.Builder.InstallTimeout >= 0, "builder.install_timeout must not be negative")
	require(c.Builder.ImportTimeout >= 0, "builder.import_timeout must not be negative")
	require(c.Builder.Parallel > 0, "builder.parallel must be at least 1")
	require(isURL(c.Gateway.Database, "postgres", "postgresql"), "gateway.database must be a postgres:// URL")
	require((c.Gateway.TLS.CertFile == "") == (c.Gateway.TLS.KeyFile == ""), "gateway.tls needs both cert_file and key_file")
	require((c.NATS.CertFile == "") == (c.NATS.KeyFile == ""), "nats needs both cert_file and key_file, or neither")
	require(isURL(c.Store.Endpoint, "http", "https"), "store.endpoint must be an http:// or https:// URL")
	require(isURL(c.Telemetry.OTLPEndpoint, "http", "https"), "telemetry.otlp_endpoint must be an http:// or https:// URL")
	require(slices.Contains([]string{"", LogText, LogJSON}, c.Telemetry.LogFormat), "telemetry.log_format must be text or json")
	_, _, err := net.SplitHostPort(c.Telemetry.Listen)
	require(c.Telemetry.Listen == "" || err == nil, "telemetry.listen must be an address and a port, such as 127.0.0.1:9090")
	return errors.Join(faults...)
}

// isURL accepts an unset value too.
func isURL(value string, schemes ...string) bool {
	parsed, err := url.Parse(value)
	return value == "" || err == nil && slices.Contains(schemes, parsed.Scheme)
}

// The roles of a fleet.
const (
	RoleGateway = "gateway"
	RoleBuilder = "builder"
	RoleInvoker = "invoker"
)

// CheckRole names the keys that a role of a fleet needs and the file lacks.
func (c *Config) CheckRole(role string) error {
	missing := where(map[string]bool{
		"nats.urls":            len(c.NATS.URLs) == 0,
		"store.endpoint":       c.Store.Endpoint == "",
		"store.bucket":         c.Store.Bucket == "",
		"gateway.database":     role == RoleGateway && c.Gateway.Database == "",
		"gateway.keyring_file": role == RoleGateway && c.Gateway.KeyRingFile == "",
		"guest_ca_file":        (role == RoleBuilder || role == RoleInvoker && len(c.Broker.Connections) > 0) && c.GuestCAFile == "",
	})
	if missing != "" {
		return fmt.Errorf("souk %s needs these keys in its --config: %s; on one machine, `souk up` needs none", role, missing)
	}
	return nil
}

// CheckAlone refuses a fleet's services to one machine. With its own database
// and a fleet's store, it would collect the fleet's images as garbage.
func (c *Config) CheckAlone() error {
	set := where(map[string]bool{"nats": len(c.NATS.URLs) > 0, "store": c.Store != Store{}, "gateway.database": c.Gateway.Database != ""})
	if set != "" {
		return fmt.Errorf("the configuration sets %s, which only `souk gateway`, `builder` and `invoker` use: one machine keeps everything in its data folder", set)
	}
	return nil
}

// where lists the keys whose condition holds.
func where(conditions map[string]bool) string {
	maps.DeleteFunc(conditions, func(_ string, holds bool) bool { return !holds })
	return strings.Join(slices.Sorted(maps.Keys(conditions)), ", ")
}
