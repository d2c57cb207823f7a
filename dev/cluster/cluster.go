// Package cluster runs a whole fleet on one machine, as separate processes on
// loopback, from the very files that `souk fleet generate` writes.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/sync/errgroup"

	"github.com/soukhq/souk/cmd/souk/config"
	"github.com/soukhq/souk/cmd/souk/provision"
	"github.com/soukhq/souk/cmd/souk/server"
	"github.com/soukhq/souk/dev/testenv/daemon"
	"github.com/soukhq/souk/gateway"
	"github.com/soukhq/souk/internal/plumbing/wholefile"
)

// Options describe a cluster.
type Options struct {
	// Dir holds all its state, and may hold an earlier cluster's.
	Dir string
	// Souk is the path of the souk binary.
	Souk string
	// ConfigFile, if set, is the operator's configuration, as for `souk up`.
	ConfigFile string
	// Progress is told of each step.
	Progress io.Writer
	// BeforeRoles, if set, is called when only the services are running.
	BeforeRoles func(*Cluster) error
}

// Cluster is a running fleet.
type Cluster struct {
	// FleetDir is the folder of fleet.yaml.
	FleetDir string
	// Token is the key of the account "dev". For an earlier release's Souk, BeforeRoles must set it, or making one would migrate the database.
	Token string

	MinIO, Postgres, NATS *daemon.Process
	Gateways, Invokers    []*Role
	Builder               *Role

	options Options
	spec    provision.Spec
	data    *server.DataDir
	ports   map[int]bool
}

// Start returns once every process is ready, and Dir/env is written. The
// program must have called ServeNATSIfAsked.
func Start(ctx context.Context, options Options) (_ *Cluster, err error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("a cluster needs root, to give each run its own network namespace and cgroup")
	}
	c := &Cluster{options: options, ports: map[int]bool{}}
	if c.options.Souk, err = filepath.Abs(options.Souk); err != nil {
		return nil, err
	}
	if c.data, err = server.LockDataDir(options.Dir); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, c.Close())
		}
	}()
	if err := errors.Join(os.RemoveAll(c.data.Path(server.EnvFile)), os.MkdirAll(c.data.Path("logs"), 0o700)); err != nil {
		return nil, err
	}
	if err := c.generate(ctx); err != nil {
		return nil, err
	}

	c.progress("Starting MinIO, PostgreSQL and NATS; logs are in %s", c.data.Path("logs"))
	if err := together(ctx, c.startMinIO, c.startPostgres, c.startNATS); err != nil {
		return nil, err
	}
	if options.BeforeRoles != nil {
		if err := options.BeforeRoles(c); err != nil {
			return nil, err
		}
	}
	c.progress("Starting two gateways, a builder and two invokers")
	if err := c.startRoles(ctx); err != nil {
		return nil, err
	}
	return c, c.announce(ctx)
}

func (c *Cluster) progress(format string, args ...any) {
	if c.options.Progress != nil {
		fmt.Fprintf(c.options.Progress, format+"\n", args...)
	}
}

func (c *Cluster) generate(ctx context.Context) error {
	c.FleetDir = c.data.Path("fleet")
	c.spec = provision.Spec{
		Format: provision.Format, NATS: []string{c.freeAddress()}, Postgres: c.freeAddress(), MinIO: c.freeAddress(),
		Hosts: []string{"invoker-1", "invoker-2"},
	}
	if c.options.ConfigFile != "" {
		var err error
		if c.spec.Config, err = filepath.Abs(c.options.ConfigFile); err != nil {
			return err
		}
	}
	spec, err := yaml.Marshal(c.spec)
	if err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll(c.FleetDir, 0o700), os.WriteFile(filepath.Join(c.FleetDir, provision.SpecFile), spec, 0o600)); err != nil {
		return err
	}
	return run(exec.CommandContext(ctx, c.options.Souk, "fleet", "generate", c.FleetDir))
}

// freeAddress picks a port below the kernel's ephemeral range, where no
// outgoing connection can take it while its process is down.
func (c *Cluster) freeAddress() (address string) {
	for range 1000 {
		port := 20_000 + rand.IntN(12_000) //nolint:gosec // It is no secret.
		address = fmt.Sprintf("127.0.0.1:%d", port)
		if listener, err := net.Listen("tcp", address); err == nil && listener.Close() == nil && !c.ports[port] {
			c.ports[port] = true
			break
		}
	}
	return address // if none was free, the process that binds it will say why
}

// Config reads the configuration of a member, such as fleet.GatewayDir.
func (c *Cluster) Config(member string) (*config.Config, error) {
	return config.Load(filepath.Join(c.FleetDir, member, provision.ConfigFile))
}

// announce makes sure of the dev account, and writes the env file.
func (c *Cluster) announce(ctx context.Context) error {
	cfg, err := c.Config(provision.GatewayDir)
	if err != nil {
		return err
	}
	tokenFile := c.data.Path("dev-token")
	if c.Token == "" {
		kept, _ := os.ReadFile(tokenFile) // without it, a new key is made
		if c.Token, err = gateway.Bootstrap(ctx, cfg.Gateway.Database, "dev", strings.TrimSpace(string(kept))); err != nil {
			return err
		}
	}
	env := fmt.Sprintf("SOUK_URL=%s\nSOUK_TOKEN=%s\n", c.Gateways[0].URL, c.Token)
	if err := os.WriteFile(tokenFile, []byte(c.Token+"\n"), 0o600); err != nil {
		return err
	}
	return wholefile.Replace(c.data.Path(server.EnvFile), []byte(env), 0o600)
}

// Processes lists all that have been started, services first.
func (c *Cluster) Processes() []*daemon.Process {
	return slices.Concat(c.stages()...)
}

// stages groups the processes so that each depends only on earlier groups.
func (c *Cluster) stages() [][]*daemon.Process {
	stages := [][]*daemon.Process{{c.MinIO, c.Postgres, c.NATS}, nil, nil}
	stages[0] = slices.DeleteFunc(stages[0], func(p *daemon.Process) bool { return p == nil })
	for _, role := range c.Gateways {
		stages[1] = append(stages[1], role.Process)
	}
	for _, role := range append(slices.Clone(c.Invokers), c.Builder) {
		if role != nil {
			stages[2] = append(stages[2], role.Process)
		}
	}
	return stages
}

// Close drains the roles, and then stops the services. The state stays in Dir.
func (c *Cluster) Close() error {
	errs := []error{os.RemoveAll(c.data.Path(server.EnvFile))}
	for _, stage := range slices.Backward(c.stages()) {
		var group errgroup.Group
		for _, p := range stage {
			group.Go(p.Stop)
		}
		errs = append(errs, group.Wait())
	}
	return errors.Join(append(errs, c.data.Close())...)
}

func together(ctx context.Context, steps ...func(context.Context) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, step := range steps {
		group.Go(func() error { return step(ctx) })
	}
	return group.Wait()
}
