package builder

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/dev/testenv/testbase"
	"github.com/soukhq/souk/internal/bundle"
	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/bus/bustest"
	"github.com/soukhq/souk/internal/image"
	"github.com/soukhq/souk/internal/image/blob"
	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/internal/machine/sandbox"
	"github.com/soukhq/souk/internal/machine/vm/hypervisor"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// rig is a real builder, with the test in the gateway's place.
type rig struct {
	config  Config
	gateway *bus.Conn
	queue   chan<- wire.BuildJob
	results chan wire.BuildResult

	mu  sync.Mutex
	log string
}

// logKeeper copies the builds' log, which bustest gives to the test's.
type logKeeper struct {
	testing.TB
	rig *rig
}

func (k logKeeper) Logf(format string, args ...any) {
	k.TB.Logf(format, args...)
	k.rig.mu.Lock()
	defer k.rig.mu.Unlock()
	k.rig.log += fmt.Sprintf(format+"\n", args...)
}

// takeLog returns what builds have logged since the last time.
func (r *rig) takeLog() (log string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	log, r.log = r.log, ""
	return log
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newRig(t *testing.T, adjust func(*Config)) *rig {
	base := testbase.Get(t)
	driver, _, err := hypervisor.Choose(hypervisor.Options{})
	if err != nil {
		testenv.Missing(t, "%v", err)
	}
	dir := t.TempDir()
	store, err := blob.NewFolder(filepath.Join(dir, "store"))
	must(t, err)
	images, err := image.NewCache(image.CacheConfig{Dir: filepath.Join(dir, "cache"), Store: store})
	must(t, err)
	t.Cleanup(func() { must(t, images.Close()) })
	sandboxes, err := sandbox.Open(sandbox.Config{Dir: filepath.Join(dir, "cells"), Driver: driver})
	must(t, err)
	t.Cleanup(func() { must(t, sandboxes.Close()) })

	connect := bustest.Start(t)
	gateway := connect(wire.GatewayInbox)
	r := &rig{gateway: gateway, results: make(chan wire.BuildResult, 1), config: Config{
		Bus: connect(wire.BuilderInbox), Store: store, Images: images, Sandboxes: sandboxes, Base: base, Dir: filepath.Join(dir, "builds"),
	}}
	r.queue = bustest.Builds(logKeeper{t, r}, gateway)
	_, err = bus.Handle(gateway, wire.BuildResults, wire.Any, func(_ context.Context, _ string, result wire.BuildResult) (wire.BuildAck, error) {
		r.results <- result
		return wire.BuildAck{}, nil
	})
	must(t, err)

	if adjust != nil {
		adjust(&r.config)
	}
	builder, err := Start(t.Context(), r.config)
	must(t, err)
	t.Cleanup(func() { must(t, builder.Close()) })
	return r
}

const manifest = "name: agent\nversion: 1.0.0\nruntime: python\nentrypoint: agent.py:handler\nlimits: {memory: 256MiB}\n"

// job stores a bundle, with a default manifest unless files has one.
func (r *rig) job(t *testing.T, files map[string]string) wire.BuildJob {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "souk.yaml"), []byte(manifest), 0o600))
	for name, content := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	var tar bytes.Buffer
	info, err := bundle.Pack(&tar, dir)
	must(t, err)
	must(t, blob.PutBytes(t.Context(), r.config.Store, blob.BundleKey(info.Digest), tar.Bytes()))
	return wire.BuildJob{Publisher: "acme", Listing: "acme/agent", Version: "1.0.0", Bundle: info.Digest}
}

func (r *rig) build(t *testing.T, job wire.BuildJob) wire.BuildResult {
	t.Helper()
	job.Build = rand.Text()
	r.queue <- job
	select {
	case result := <-r.results:
		return result
	case <-time.After(testenv.Patience(15 * time.Minute)):
		t.Fatal("the build did not end")
		panic("unreachable")
	}
}

func (r *rig) run(t *testing.T, built wire.BuildResult, into any) {
	t.Helper()
	if built.Error != "" {
		t.Fatal(built.Error)
	}
	handle, err := r.config.Images.Open(t.Context(), built.SnapshotDigest)
	must(t, err)
	defer handle.Close()
	fork, err := r.config.Sandboxes.Fork(t.Context(), sandbox.ImageOf(handle), sandbox.Options{TTL: sandbox.BootAllowance})
	must(t, err)
	defer fork.Close()
	outcome := fork.Run(t.Context(), guestlink.Task{Seed: guestlink.NewSeed(), Deadline: time.Now().Add(testenv.Patience(time.Minute))})
	if outcome.Status != run.Succeeded {
		t.Fatalf("%+v", outcome)
	}
	must(t, json.Unmarshal(outcome.Result, into))
}
