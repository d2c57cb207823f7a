// Package server wires the roles to what they stand on: all three in one process
// on one machine, or one to a process in a fleet.
package server

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/net/http/httpproxy"

	"github.com/soukhq/souk/cmd/souk/config"
	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/image"
	"github.com/soukhq/souk/internal/image/blob"
	"github.com/soukhq/souk/internal/plumbing/undo"
	"github.com/soukhq/souk/internal/reach/broker"
	"github.com/soukhq/souk/internal/reach/netguard"
	"github.com/soukhq/souk/invoker"
)

// Options are what a command line gives a process.
type Options struct {
	Config *config.Config
	// Data is the folder that the process keeps its state in.
	Data string
	// Listen is the address of the HTTP API.
	Listen string
	// Stderr takes the log, and the progress of long steps.
	Stderr io.Writer
	// Scratch is for a data folder that will be thrown away, whose parts need not belong together.
	Scratch bool
}

// Process is one or more running roles.
type Process struct {
	// URL is where this machine reaches the gateway, if the process has one.
	URL string
	// Token is the dev account's key, on one machine.
	Token string
	// Hypervisor is the one in use, if the process runs guests.
	Hypervisor Choice

	// rehearsal is set in a workspace.
	rehearsal *broker.Rehearsal
	// scratch and guestCA, a fingerprint, are set on one machine.
	scratch bool
	guestCA string

	cfg     *config.Config
	stderr  io.Writer
	log     *slog.Logger
	metrics *prometheus.Registry
	data    *DataDir
	guard   *netguard.Guard
	store   blob.Store
	images  *image.Cache
	invoker *invoker.Server
	connect func(inbox string) (*bus.Conn, error)

	// serving is set between the end of the start and the beginning of Close.
	// Until then, checks is still growing.
	serving atomic.Bool
	checks  []func(context.Context) error
	failed  <-chan error

	undo undo.Stack
}

// start prepares what every process needs and calls roles. If anything fails,
// it undoes all that was done.
func start(ctx context.Context, name string, options Options, roles func(*Process) error) (_ *Process, err error) {
	p := &Process{
		cfg:     options.Config,
		stderr:  options.Stderr,
		log:     newLogger(options.Config.Telemetry, options.Stderr),
		metrics: prometheus.NewRegistry(),
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, p.Close())
		}
	}()
	if p.guard, err = netguard.New(p.cfg.Egress.Hosts); err != nil {
		return nil, err
	}
	if err := p.guard.UseProxy(*httpproxy.FromEnvironment(), p.cfg.Egress.ProxyResolves); err != nil {
		return nil, err
	}
	if p.data, err = LockDataDir(options.Data); err != nil {
		return nil, err
	}
	p.undo.Push(p.data.Close)
	if err := errors.Join(p.serveStatus(), p.exportTraces(ctx, name)); err != nil {
		return nil, err
	}
	if err := roles(p); err != nil {
		return nil, err
	}
	p.serving.Store(true)
	return p, nil
}

// join connects one role to the bus.
func (p *Process) join(inbox string) (*bus.Conn, error) {
	conn, err := p.connect(inbox)
	if err != nil {
		return nil, err
	}
	p.undo.PushFunc(conn.Close)
	p.checks = append(p.checks, conn.Ready)
	return conn, nil
}

func (p *Process) ready(ctx context.Context) error {
	if !p.serving.Load() {
		return errors.New("the process is starting or stopping")
	}
	var faults []error
	for _, check := range p.checks {
		faults = append(faults, check(ctx))
	}
	return errors.Join(faults...)
}

// Serve blocks until ctx is done or a role fails, and then closes the process.
func (p *Process) Serve(ctx context.Context) error {
	var err error
	select {
	case <-ctx.Done():
		p.log.Info("stopping; a second signal ends the process at once")
	case err = <-p.failed:
	}
	return errors.Join(err, p.Close())
}

// Close drains the roles and releases everything, in the reverse order of the start.
func (p *Process) Close() error {
	p.serving.Store(false)
	return p.undo.Unwind()
}

// within runs a step of the shutdown, which no caller's context may cut short.
func within(limit time.Duration, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return step(ctx)
}
