package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"time"

	"github.com/soukhq/souk/cmd/souk/config"
	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/image/baseimage"
	"github.com/soukhq/souk/internal/image/blob"
	"github.com/soukhq/souk/internal/plumbing/headroom"
	"github.com/soukhq/souk/internal/reach/broker/ca"
)

// fleetDrain outlasts a run with the default timeout.
const fleetDrain = 11 * time.Minute

// Gateway starts one gateway of a fleet.
func Gateway(ctx context.Context, options Options) (*Process, error) {
	return inFleet(ctx, config.RoleGateway, options, func(p *Process) error {
		// The data folder may be all that a gateway can write to, and /tmp may be memory. Its temporary files have no names.
		if err := os.Setenv("TMPDIR", p.data.root); err != nil {
			return err
		}
		listener, err := p.listen(options.Listen)
		if err != nil {
			return err
		}
		p.undo.PushFunc(headroom.Keep())
		_, err = p.startGateway(ctx, listener, p.cfg.Gateway.Database, p.cfg.Gateway.KeyRingFile)
		return err
	})
}

// Builder starts one builder of a fleet.
func Builder(ctx context.Context, options Options) (*Process, error) {
	return inFleet(ctx, config.RoleBuilder, options, func(p *Process) error {
		m, err := p.fleetMachine(0)
		if err != nil {
			return err
		}
		base, err := baseimage.Ensure(ctx, p.stderr)
		if err != nil {
			return err
		}
		return p.startBuilder(ctx, m, base)
	})
}

// Invoker starts one invoker of a fleet.
func Invoker(ctx context.Context, options Options) (*Process, error) {
	return inFleet(ctx, config.RoleInvoker, options, func(p *Process) (err error) {
		host := p.cfg.Invoker.Host
		if host == "" {
			if host, err = machineName(); err != nil {
				return err
			}
		}
		m, err := p.fleetMachine(p.cfg.Invoker.BlankSlots)
		if err != nil {
			return err
		}
		return p.startInvoker(ctx, m, host, fleetDrain)
	})
}

func inFleet(ctx context.Context, role string, options Options, startRole func(*Process) error) (*Process, error) {
	cfg := options.Config
	if err := cfg.CheckRole(role); err != nil {
		return nil, err
	}
	cfg.Telemetry.LogFormat = cmp.Or(cfg.Telemetry.LogFormat, config.LogJSON)
	return start(ctx, role, options, func(p *Process) error {
		p.log = p.log.With("role", role)
		p.connect = func(inbox string) (*bus.Conn, error) { return bus.Connect(cfg.NATS, inbox, p.log) }
		if role != config.RoleGateway {
			if err := p.chooseForFleet(); err != nil {
				return err
			}
		}
		store, err := OpenStore(ctx, cfg.Store)
		if err != nil {
			return err
		}
		p.store = store
		p.undo.PushFunc(store.Close)
		if err := startRole(p); err != nil {
			return err
		}
		p.log.Info("started", "url", p.URL, "data", p.data.root)
		return nil
	})
}

func (p *Process) chooseForFleet() (err error) {
	if p.Hypervisor, err = choose(p.cfg.Hypervisor); err != nil {
		return err
	}
	choice := p.Hypervisor
	if choice.Emulated && !p.cfg.Hypervisor.AllowEmulation {
		return fmt.Errorf("guests would be emulated, because %s; that is not a security boundary, so a fleet refuses it unless told otherwise "+
			"by --allow-emulation or hypervisor.allow_emulation", choice.Reason)
	}
	p.log.Info("picked a hypervisor", "hypervisor", choice.String(), "because", choice.Reason)
	if choice.Emulated {
		p.log.Warn(EmulationWarning)
	}
	return nil
}

func (p *Process) fleetMachine(blanks int) (_ *machine, err error) {
	// It is never made here: every builder and invoker must have the same.
	var authority *ca.Authority
	if p.cfg.GuestCAFile != "" {
		if authority, err = ca.Load(p.cfg.GuestCAFile); err != nil {
			return nil, err
		}
	}
	return p.openMachine(authority, blanks)
}

// OpenStore connects to a fleet's bucket, and checks that it accepts the credentials.
func OpenStore(ctx context.Context, cfg config.Store) (*blob.S3, error) {
	s3 := blob.S3Config{Endpoint: cfg.Endpoint, Bucket: cfg.Bucket, Region: cfg.Region, AccessKey: cfg.AccessKey, SecretKey: cfg.SecretKey}
	if cfg.CAFile != "" {
		pem, err := os.ReadFile(cfg.CAFile)
		if err != nil {
			return nil, fmt.Errorf("store.ca_file: %w", err)
		}
		s3.TLS = &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
		if !s3.TLS.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("store.ca_file: %s holds no PEM certificate", cfg.CAFile)
		}
	}
	store, err := blob.NewS3(s3)
	if err != nil {
		return nil, err
	}
	if err := store.Check(ctx); err != nil {
		store.Close()
		return nil, err
	}
	return store, nil
}
