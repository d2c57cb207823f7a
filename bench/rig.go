package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/soukhq/souk/bench/internal/report"
	"github.com/soukhq/souk/bench/internal/upstream"
	"github.com/soukhq/souk/cmd/souk/config"
	"github.com/soukhq/souk/cmd/souk/server"
	"github.com/soukhq/souk/internal/image/baseimage"
	"github.com/soukhq/souk/internal/plumbing/text"
	"github.com/soukhq/souk/internal/plumbing/wholefile"
	"github.com/soukhq/souk/internal/run/fair"
	"github.com/soukhq/souk/manifests"
	souk "github.com/soukhq/souk/sdk/go"
)

// rig is the Souk that the suites measure.
type rig struct {
	Options
	client *souk.Client
	// private is nil when a gateway is measured.
	private *privateSouk
	base    *baseimage.Base
	// fingerprint changes with whatever could change a snapshot, so that none is reused past its time.
	fingerprint string
	temporary   bool

	report *report.Report
	load   float64
	// learned is set once a gateway has shown its hypervisor, and otherHost if Out's report has another.
	learned   bool
	otherHost error
}

func openRig(ctx context.Context, options Options) (_ *rig, err error) {
	r := &rig{Options: options, report: &report.Report{Format: report.Format}, load: loadAverage()}
	host := &r.report.Host
	if *host, err = describeHost(); err != nil {
		return nil, err
	}
	if r.Gateway != nil {
		return r, r.reachGateway(ctx)
	}

	if r.temporary = r.Dir == ""; r.temporary {
		cache, err := baseimage.DefaultCacheDir()
		if err != nil {
			return nil, err
		}
		// The name is fixed, so that the next benchmark sweeps up after one that was killed.
		r.Dir = filepath.Join(cache, "souk-bench")
	}
	if r.Dir, err = filepath.Abs(r.Dir); err != nil {
		return nil, err
	}
	if r.private, err = r.startSouk(ctx, filepath.Join(r.Dir, "souk")); err != nil {
		return nil, err
	}
	r.client = r.private.client
	identity := r.private.Hypervisor.Identity
	host.Hypervisor, host.HypervisorBuild, host.Emulated = identity.Name(), identity.Build, identity.Emulated
	if err := r.takeFingerprint(ctx); err != nil {
		return nil, errors.Join(err, r.close())
	}
	return r, nil
}

func (r *rig) reachGateway(ctx context.Context) (err error) {
	if r.client, err = newClient(*r.Gateway); err != nil {
		return err
	}
	address, err := url.Parse(strings.TrimSpace(cmp.Or(r.Gateway.URL, os.Getenv("SOUK_URL"))))
	if err != nil {
		return err
	}
	r.report.Host.Gateway = address.Redacted()
	// A wrong address or key is said once, and not by every suite.
	_, err = r.client.Account(ctx, "")
	return err
}

func (r *rig) takeFingerprint(ctx context.Context) (err error) {
	if r.base, err = baseimage.Ensure(ctx, r.Progress); err != nil {
		return err
	}
	sum, err := wholefile.Sum("/proc/self/exe")
	r.fingerprint = fmt.Sprintf("%s %s %s", sum, r.base.Digest, r.private.Hypervisor.Identity)
	return err
}

// learnHypervisor asks a run's record, since only an operator may list a gateway's hosts.
func (r *rig) learnHypervisor(ctx context.Context, l *listing) error {
	s, err := invoke(ctx, r.client, l, 0)
	if err != nil {
		return err
	}
	now := r.report.Host
	now.Hypervisor, now.Emulated = s.run.Hypervisor, strings.HasSuffix(s.run.Hypervisor, "-tcg")
	if err := now.CheckSame(r.report.Host); err != nil {
		r.otherHost = fmt.Errorf("cannot add to the report in %s: %w", r.Out, err)
	}
	r.report.Host, r.learned = now, true
	return nil
}

// recall starts from the report in Out, if there is one.
func (r *rig) recall() error {
	if r.Out == "" {
		return nil
	}
	path := filepath.Join(r.Out, report.JSONFile)
	earlier, err := report.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return os.MkdirAll(r.Out, 0o755)
	} else if err != nil {
		return err
	}
	if err := r.report.Merge(earlier); err != nil {
		return fmt.Errorf("cannot add to %s: %w", path, err)
	}
	return nil
}

func (r *rig) close() error {
	if r.private == nil {
		return nil
	}
	if err := r.private.Close(); err != nil || !r.temporary {
		return err
	}
	return os.RemoveAll(r.Dir)
}

func (r *rig) progressf(format string, args ...any) {
	fmt.Fprintln(r.Progress, text.Line(fmt.Sprintf(format, args...)))
}

// privateSouk is all three roles in this process, as `souk up` runs them.
type privateSouk struct {
	*server.Process
	dir        string
	client     *souk.Client
	upstream   *upstream.Server
	readyForks int
}

func (p *privateSouk) Close() error { return errors.Join(p.Process.Close(), p.upstream.Close()) }

func (r *rig) startSouk(ctx context.Context, dir string) (*privateSouk, error) {
	cfg, err := config.Load(r.Config)
	if err != nil {
		return nil, err
	}
	cfg.Telemetry = config.Telemetry{LogLevel: slog.LevelError}
	cfg.Gateway.TLS, cfg.Gateway.GCInterval = config.TLS{}, -1
	cfg.Gateway.MaxRunsPerTenant, cfg.Gateway.MaxRunsPerListing = maxInFlight, fair.Room(maxInFlight)
	cfg.Invoker.DrainTimeout, cfg.Invoker.SuspendAfter = new(time.Duration(0)), time.Millisecond
	cfg.Invoker.Slots = max(cfg.Invoker.Slots, fair.Room(r.Forks))
	if cfg.Invoker.Memory == 0 {
		// Admission counts each guest's whole memory. How little they really take is what is measured.
		cfg.Invoker.Memory = max(manifests.Size(cfg.Invoker.Slots)*manifests.DefaultLimits().Memory, manifests.Size(r.report.Host.MemoryBytes))
	}
	p := &privateSouk{dir: dir, readyForks: cfg.Invoker.ReadyForks}
	if p.upstream, err = upstream.Start(); err != nil {
		return nil, err
	}
	p.upstream.Offer(&cfg.Broker)
	if p.Process, err = server.Up(ctx, server.Options{Config: cfg, Data: dir, Listen: "127.0.0.1:0", Stderr: r.Progress, Scratch: true}); err != nil {
		return nil, errors.Join(err, p.upstream.Close())
	}
	p.Invoker().WithholdReadyForks(true) // Only withReadyForks lets a run have one.
	if p.client, err = newClient(souk.Config{URL: p.URL, Token: p.Token}); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

// newClient never retries, which would hide a failure inside a sample.
func newClient(gateway souk.Config) (*souk.Client, error) {
	gateway.MaxAttempts = 1
	return souk.NewClient(&gateway)
}
