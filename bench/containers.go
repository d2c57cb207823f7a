package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/soukhq/souk/bench/internal/container"
	"github.com/soukhq/souk/bench/internal/report"
	"github.com/soukhq/souk/guest/python"
	"github.com/soukhq/souk/internal/image"
	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/manifests"
)

// containers sets a hot invoke beside the same files, started natively in a fresh container.
func (t *trial) containers(ctx context.Context) (err error) {
	if !t.suitsContainers() {
		return nil
	}
	var bundle *container.Bundle
	subjects, versions := append([]subject{t.hot(hotPerCold)}, t.readySubjects(hotPerCold)...), map[string]string{}
	ours := len(subjects)
	for _, name := range []string{"runc", "runsc"} {
		runtime, err := container.Find(ctx, name)
		if err != nil {
			t.notef("%s", err)
			continue
		}
		s := subject{name: name, take: func(ctx context.Context) (s sample, err error) {
			q, run, start := t.listing.ask(0), rand.Text(), time.Now()
			err = runtime.Run(ctx, bundle, run, q.input, func(result []byte) error {
				err := q.verify(run, result)
				s.took = time.Since(start)
				return err
			})
			return s, err
		}}
		if name == "runc" {
			s.repeat = hotPerCold
		}
		if bundle == nil {
			if bundle, err = t.unpack(ctx); err != nil {
				return err
			}
			defer func() { _ = bundle.Remove() }() // The next one replaces what is left.
		}
		// This is its warm-up too. A host may have the program, and a kernel that it cannot use.
		if _, err := s.take(ctx); errors.Is(err, report.ErrWrongResult) {
			return err
		} else if err != nil {
			t.notef("%s cannot run the listing on this host: %s", name, err)
			continue
		}
		s.cold = true
		subjects, versions[name] = append(subjects, s), runtime.Version
	}
	if len(subjects) == ours {
		return nil
	}
	timings, err := t.byTurns(ctx, t.SlowSamples, subjects...)
	for i := ours; i < len(timings) && err == nil; i++ {
		name := timings[i].Name
		faster := report.Figure{Name: name + "_over_hot", Label: "A fresh " + name + " container against a hot invoke"}
		inUse := report.Figure{Name: name + "_over_ready", Label: "A fresh " + name + " container against an invoke with a ready fork"}
		if name == "runc" && t.listing.is(openaiListing) {
			faster.AtLeast = 4
		} else if name == "runc" && t.listing.is(agentListing) {
			faster.AtLeast, inUse.AtLeast = 2.5, 6
		}
		if ours > 1 {
			t.ratio(inUse, 50, timings[i], timings[1])
		}
		t.ratio(faster, 50, timings[i], timings[0])
		t.notef("%s", versions[name])
	}
	return err
}

func (t *trial) suitsContainers() bool {
	m := t.listing.manifest
	if _, _, handler := m.Target(); m.Runtime != manifests.RuntimePython || m.Image+m.Build != "" || handler == "" {
		t.notef("only a Python handler on Souk's own base, with no build command, is started in containers")
		return false
	}
	if !t.listing.bundled && !slices.Contains(t.Suites, report.Containers) {
		t.notef("a container shares the host's kernel: if you trust this listing, name the suite to run it")
		return false
	}
	return t.listing.is(agentListing) || t.hasBaselines()
}

func (t *trial) unpack(ctx context.Context) (*container.Bundle, error) {
	lease, err := openWhole(ctx, t.private, t.listing)
	if err != nil {
		return nil, err
	}
	defer lease.Close()
	m := t.listing.manifest
	agent := container.Agent{
		Code: t.listing.source, Python: python.Launch(m).Args[0], Dir: guestlink.BundleDir,
		Handler: strings.ReplaceAll(strings.Replace(m.Entrypoint, ".py:", ":", 1), "/", "."),
		Env:     []string{"PATH=/usr/local/bin:/usr/bin:/bin", "HOME=/tmp", "LANG=C.UTF-8"},
	}
	if agent.HostNetwork = t.listing.is(agentListing); agent.HostNetwork {
		agent.Env = append(agent.Env, t.private.upstream.Env()...)
	}
	for _, name := range lease.Index.Guest.Disks {
		if name != image.Code && name != image.Scratch {
			agent.Layers = append(agent.Layers, lease.Path(name))
		}
	}
	for name, value := range m.Env {
		agent.Env = append(agent.Env, name+"="+value)
	}
	bundle, err := container.Unpack(ctx, filepath.Join(t.private.dir, "container"), agent)
	unix.Sync() // or writing it out would slow the samples
	return bundle, err
}
