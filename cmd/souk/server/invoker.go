package server

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/soukhq/souk/internal/reach/broker"
	"github.com/soukhq/souk/internal/wire"
	"github.com/soukhq/souk/invoker"
	"github.com/soukhq/souk/manifests"
)

func (p *Process) startInvoker(ctx context.Context, m *machine, host string, drain time.Duration) error {
	cfg := p.cfg.Invoker
	if cfg.DrainTimeout != nil {
		drain = *cfg.DrainTimeout
	}
	if cfg.Memory == 0 {
		var info unix.Sysinfo_t
		if err := unix.Sysinfo(&info); err != nil {
			return fmt.Errorf("measure the host's memory: %w", err)
		}
		// The rest is for the hypervisors themselves, the page cache and this process.
		cfg.Memory = manifests.Size(info.Totalram*uint64(info.Unit)) / 5 * 4 //nolint:gosec // No host has 8 EiB.
	}
	conn, err := p.join(wire.HostInbox(host))
	if err != nil {
		return err
	}
	calls, err := p.newBroker(broker.Options{CA: m.authority, Dial: p.guard.DialTrusted, DialPublic: p.guard.DialContext, Proxy: p.guard.Proxy, Logger: p.log})
	if err != nil {
		return err
	}
	p.undo.PushFunc(calls.Close)

	server, err := invoker.Start(ctx, invoker.Config{
		Host:         host,
		SpoolDir:     p.data.Path(SpoolDir),
		Slots:        cfg.Slots,
		MemoryMiB:    int(cfg.Memory / manifests.MiB),
		Queue:        cfg.Queue,
		ReadyForks:   cfg.ReadyForks,
		SuspendAfter: cfg.SuspendAfter,
		Sandboxes:    m.sandboxes,
		Images:       m.images,
		Bus:          conn,
		Broker:       calls,
		Guard:        p.guard,
		Metrics:      p.metrics,
		Logger:       p.log,
	})
	if err != nil {
		return err
	}
	p.invoker, p.checks = server, append(p.checks, server.Ready)
	p.undo.Push(func() error {
		return within(drain, func(ctx context.Context) error { server.Shutdown(ctx); return nil })
	})
	return nil
}

func (p *Process) newBroker(options broker.Options) (*broker.Broker, error) {
	if p.rehearsal != nil {
		return broker.NewRehearsal(p.cfg.Broker, options, *p.rehearsal)
	}
	return broker.New(p.cfg.Broker, options)
}

// machineName makes an invoker's name of the machine's. It keeps every label,
// because the first alone may not be unique.
func machineName() (string, error) {
	name, err := os.Hostname()
	if err == nil {
		name = strings.ReplaceAll(strings.ToLower(name), ".", "-")
		err = wire.CheckHost(name)
	}
	if err != nil {
		return "", fmt.Errorf("%w: set invoker.host", err)
	}
	return name, nil
}
