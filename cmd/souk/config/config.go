// Package config reads the operator's --config file. Every role reads the same
// format and uses the sections that concern it.
package config

import (
	"fmt"
	"log/slog"
	"net/url"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/soukhq/souk/gateway"
	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/plumbing/wholefile"
	"github.com/soukhq/souk/internal/plumbing/yamldoc"
	"github.com/soukhq/souk/internal/reach/broker"
	"github.com/soukhq/souk/internal/run/ahead"
	"github.com/soukhq/souk/manifests"
)

const maxFileMiB = 4

// Config is the whole file. docs/configuration.md describes each key.
type Config struct {
	Broker broker.Config `yaml:",inline"`
	Egress Egress        `yaml:"egress"`
	// GuestCAFile holds the certificate and key of the authority that only guests trust.
	GuestCAFile string `yaml:"guest_ca_file"`

	Hypervisor Hypervisor `yaml:"hypervisor"`
	Cache      Cache      `yaml:"cache"`
	Gateway    Gateway    `yaml:"gateway"`
	Builder    Builder    `yaml:"builder"`
	Invoker    Invoker    `yaml:"invoker"`

	NATS      bus.Config `yaml:"nats"`
	Store     Store      `yaml:"store"`
	Telemetry Telemetry  `yaml:"telemetry"`
}

// Egress holds the operator's own names, which may be internal.
type Egress struct {
	Hosts map[string]string `yaml:"hosts"`
	// ProxyResolves trusts the host's HTTPS_PROXY to look up strangers' names, and to refuse internal addresses.
	ProxyResolves bool `yaml:"proxy_resolves"`
}

// Hypervisor steers the choice of one. Unset, the best that works is taken.
type Hypervisor struct {
	Name        string `yaml:"name"`
	Firecracker string `yaml:"firecracker"`
	Jailer      string `yaml:"jailer"`
	// AllowEmulation lets a fleet's invoker or builder run without a security boundary.
	AllowEmulation bool `yaml:"allow_emulation"`
}

// Cache bounds the images that one host keeps.
type Cache struct {
	Size         manifests.Size `yaml:"size"`
	StallTimeout time.Duration  `yaml:"stall_timeout"`
}

// Gateway configures the HTTP API.
type Gateway struct {
	gateway.Settings `yaml:",inline"`
	// Database is a PostgreSQL URL.
	Database string `yaml:"database"`
	// KeyRingFile holds the vault's keys, and is the same on every gateway.
	KeyRingFile string `yaml:"keyring_file"`
	TLS         TLS    `yaml:"tls"`
}

// TLS is a server's certificate chain and key, in PEM.
type TLS struct {
	CertFile string `yaml:"cert_file"`
	KeyFile  string `yaml:"key_file"`
}

// Builder bounds one builder.
type Builder struct {
	Parallel       int           `yaml:"parallel"`
	InstallTimeout time.Duration `yaml:"install_timeout"`
	ImportTimeout  time.Duration `yaml:"import_timeout"`
}

// Invoker bounds one host's runs.
type Invoker struct {
	// Host is unset for a name made from the machine's.
	Host  string `yaml:"host"`
	Slots int    `yaml:"slots"`
	// Memory is unset for a share of the machine's.
	Memory manifests.Size `yaml:"memory"`
	Queue  int            `yaml:"queue"`
	// BlankSlots is how many hypervisors are started ahead, for no listing in particular.
	BlankSlots int `yaml:"blank_slots"`
	// ReadyForks bounds the forks that are kept ahead, for all the listings that are being called.
	ReadyForks int `yaml:"ready_forks"`
	// SuspendAfter is how long a run waits before it is stored, and its slot freed.
	SuspendAfter time.Duration `yaml:"suspend_after"`
	// DrainTimeout is nil for the command's own default.
	DrainTimeout *time.Duration `yaml:"drain_timeout"`
}

// Store is the bucket, on MinIO or S3, that holds a fleet's images.
type Store struct {
	Endpoint  string `yaml:"endpoint"`
	Bucket    string `yaml:"bucket"`
	Region    string `yaml:"region"`
	AccessKey string `yaml:"access_key"`
	SecretKey string `yaml:"secret_key"`
	CAFile    string `yaml:"ca_file"`
}

// The values of Telemetry.LogFormat.
const (
	LogText = "text"
	LogJSON = "json"
)

// Telemetry says where a process tells how it is doing.
type Telemetry struct {
	// Listen is the address of /metrics, /healthz and /readyz. Unset, there is none.
	Listen       string     `yaml:"listen"`
	OTLPEndpoint string     `yaml:"otlp_endpoint"`
	LogLevel     slog.Level `yaml:"log_level"`
	// LogFormat is unset for the command's own default.
	LogFormat string `yaml:"log_format"`
}

// Default is the configuration of an empty file.
func Default() *Config {
	return &Config{
		Builder: Builder{Parallel: 3},
		Invoker: Invoker{Slots: max(64, 8*runtime.NumCPU()), Queue: 128, BlankSlots: 2, ReadyForks: ahead.Limit(runtime.NumCPU()), SuspendAfter: 5 * time.Second},
	}
}

// Load reads a file, or returns Default for an empty path. Its error lists every
// fault, each with its line and column.
func Load(path string) (*Config, error) {
	cfg := Default()
	if path == "" {
		return cfg, nil
	}
	d, err := decode(path, "configuration", cfg)
	if err != nil {
		return nil, err
	}
	d.locate("gateway.", cfg.Gateway.Validate())
	d.locate("", cfg.validate())
	if err := d.Err(); err != nil {
		return nil, err
	}
	cfg.Gateway.Database = anchorCertificates(cfg.Gateway.Database, filepath.Dir(path))
	return cfg, nil
}

// Decode fills a struct from another YAML file that people write, by the same rules.
func Decode(path, what string, into any) error {
	_, err := decode(path, what, into)
	return err
}

func decode(path, what string, into any) (*decoder, error) {
	data, err := wholefile.Read(path, maxFileMiB)
	if err != nil {
		return nil, fmt.Errorf("read the %s: %w", what, err)
	}
	d := &decoder{Decoder: yamldoc.Decoder{File: filepath.Clean(path)}, places: map[string]*yaml.Node{}}
	if root := d.Read(data, maxFileMiB<<20); root != nil {
		d.value(root, "", reflect.ValueOf(into).Elem())
	}
	return d, d.Err()
}

// anchorCertificates makes the files in a PostgreSQL URL relative to dir, like every other.
func anchorCertificates(database, dir string) string {
	u, err := url.Parse(database)
	if err != nil {
		return database
	}
	query := u.Query()
	for _, key := range []string{"sslrootcert", "sslcert", "sslkey"} {
		if file := query.Get(key); file != "" && file != "system" && !filepath.IsAbs(file) {
			query.Set(key, filepath.Join(dir, file))
			// PostgreSQL's URLs do not read a plus as a space.
			u.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20")
			database = u.String()
		}
	}
	return database
}
