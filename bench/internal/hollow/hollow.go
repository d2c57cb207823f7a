// Package hollow is a fleet with no VMs: real gateways, a real database and NATS, and hosts that
// only report on their runs. What a run then takes is what it costs the shared parts.
package hollow

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"github.com/soukhq/souk/gateway"
	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/image/blob"
	"github.com/soukhq/souk/internal/machine/vm"
	"github.com/soukhq/souk/internal/plumbing/headroom"
	"github.com/soukhq/souk/internal/plumbing/sleep"
	"github.com/soukhq/souk/internal/plumbing/undo"
	"github.com/soukhq/souk/internal/wire"
)

// noLimit keeps an operator's limits on runs and requests out of the way. They are still checked.
const noLimit = 1_000_000

// Config is what a Fleet stands on.
type Config struct {
	// Dir is a folder to work in.
	Dir string
	// Database has a version that Account published, with a snapshot for Identity.
	Database, Account string
	Identity          vm.Identity
	Log               *slog.Logger
	Gateways, Hosts   int
	// Answer, if set, gives the result with which a host plays a run as soon as it is offered. A nil result leaves the run alone.
	Answer func(run string, input json.RawMessage) []byte
}

// Gateway is one of a fleet's.
type Gateway struct {
	URL     string
	Metrics *prometheus.Registry

	bus *bus.Conn
}

// Fleet is running gateways and their hosts, each with its own connection to NATS.
type Fleet struct {
	// Token is the operator's.
	Token    string
	NATS     *bus.Embedded
	Gateways []Gateway
	Hosts    []*Host

	undo undo.Stack
}

// Start returns once every host has a lease. They send no more heartbeats until they are told to.
func Start(ctx context.Context, config Config) (_ *Fleet, err error) {
	f := &Fleet{}
	defer func() {
		if err != nil {
			err = errors.Join(err, f.Close())
		}
	}()
	f.undo.PushFunc(headroom.Keep()) // as a fleet's gateway does
	if f.Token, err = gateway.Bootstrap(ctx, config.Database, config.Account, ""); err != nil {
		return nil, err
	}
	if f.NATS, err = bus.Embed(config.Log); err != nil {
		return nil, err
	}
	f.undo.PushFunc(f.NATS.Close)
	for range config.Gateways {
		if err := f.startGateway(ctx, config); err != nil {
			return nil, err
		}
	}
	for i := range config.Hosts {
		host, err := startHost(f.NATS, i, config)
		if err != nil {
			return nil, fmt.Errorf("start a host: %w", err)
		}
		f.Hosts = append(f.Hosts, host)
		f.undo.PushFunc(host.stop)
	}
	if err := f.Beat(ctx, time.Duration(config.Hosts)*time.Millisecond); err != nil {
		return nil, err
	}
	return f, nil
}

func (f *Fleet) startGateway(ctx context.Context, config Config) (err error) {
	g := Gateway{Metrics: prometheus.NewRegistry()}
	if g.bus, err = f.NATS.Connect(wire.GatewayInbox); err != nil {
		return err
	}
	f.undo.PushFunc(g.bus.Close)
	store, err := blob.NewFolder(filepath.Join(config.Dir, "store"))
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	g.URL = "http://" + listener.Addr().String()
	server, err := gateway.Start(ctx, gateway.Config{
		Listener: listener, Database: config.Database, KeyRing: filepath.Join(config.Dir, "keyring"), Bus: g.bus, Blobs: store,
		Metrics: g.Metrics, Logger: config.Log, Scratch: true,
		Settings: gateway.Settings{GCInterval: -1, MaxRunsPerTenant: noLimit, MaxRunsPerListing: noLimit, Limits: gateway.Limits{RequestsPerSecond: noLimit}},
	})
	if err != nil {
		return err
	}
	f.Gateways = append(f.Gateways, g)
	f.undo.Push(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 15*time.Second)
		defer cancel()
		return server.Shutdown(ctx)
	})
	return nil
}

// Beat has each host send one heartbeat, evenly spread over a time, and returns when all have their leases.
func (f *Fleet) Beat(ctx context.Context, over time.Duration) error { return f.beat(ctx, over, true) }

// BeatIdly is Beat with no runs named.
func (f *Fleet) BeatIdly(ctx context.Context, over time.Duration) error {
	return f.beat(ctx, over, false)
}

func (f *Fleet) beat(ctx context.Context, over time.Duration, withRuns bool) error {
	var beats errgroup.Group
	start := time.Now()
	for i, host := range f.Hosts {
		beats.Go(func() error { return host.beat(ctx, withRuns) })
		if sleep.For(ctx, time.Until(start.Add(over*time.Duration(i+1)/time.Duration(len(f.Hosts))))) != nil {
			break
		}
	}
	return errors.Join(beats.Wait(), ctx.Err())
}

// KeepBeating has the hosts beat as invokers do, until stop is called.
func (f *Fleet) KeepBeating() (stop func()) {
	life, end := context.WithCancel(context.Background())
	var beating sync.WaitGroup
	beating.Go(func() {
		for life.Err() == nil {
			_ = f.Beat(life, wire.HeartbeatInterval) // If none gets through, runs are refused, and say so.
		}
	})
	return func() { end(); beating.Wait() }
}

// Ping sends one message from a gateway's connection to a host, and one back.
func (f *Fleet) Ping(ctx context.Context) error {
	_, err := bus.Request(ctx, f.Gateways[0].bus, wire.Cancels, f.Hosts[0].name, wire.Cancel{})
	return err
}

// Close stops everything.
func (f *Fleet) Close() error { return f.undo.Unwind() }
