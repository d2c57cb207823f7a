package server

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/soukhq/souk/cmd/souk/config"
	"github.com/soukhq/souk/internal/bundle"
	"github.com/soukhq/souk/internal/image"
	"github.com/soukhq/souk/internal/image/baseimage"
	"github.com/soukhq/souk/internal/image/blob"
	"github.com/soukhq/souk/internal/reach/broker"
)

const (
	// builtFile maps each version in a workspace's records to what it was built from.
	builtFile = "built-v1.json"
	// workspaceGrace is how long unused dependency layers are kept.
	workspaceGrace = 7 * 24 * time.Hour
	workspaceCache = 4 << 30
)

// A Workspace is the private platform behind `souk run`. It lives in the user's
// cache, so that the same files need no build and changed code no install.
type Workspace struct {
	*Process
	built map[string]string
}

// OpenWorkspace starts a platform to which this bundle can be deployed, even if
// its version was last built from other files. Each concurrent caller gets its own.
func OpenWorkspace(ctx context.Context, cfg *config.Config, info *bundle.Info, rehearsal broker.Rehearsal, stderr io.Writer) (*Workspace, error) {
	cache, err := baseimage.DefaultCacheDir()
	if err != nil {
		return nil, err
	}
	// Nothing else reaches this process, and it serves one run.
	cfg.Gateway.TLS, cfg.Telemetry.Listen, cfg.Invoker.BlankSlots, cfg.Invoker.ReadyForks = config.TLS{}, "", 0, 0
	cfg.Gateway.Forensics.KeepNothing = true
	cfg.Gateway.GCInterval = -1 // forget collects instead.
	cfg.Invoker.DrainTimeout = new(time.Duration(0))
	if cfg.Cache.Size == 0 {
		cfg.Cache.Size = workspaceCache
	}
	if cfg.Telemetry.LogLevel == slog.LevelInfo {
		cfg.Telemetry.LogLevel = slog.LevelError
	}

	w := &Workspace{}
	for n := 0; ; n++ {
		options := Options{Config: cfg, Data: filepath.Join(cache, "run", strconv.Itoa(n)), Listen: "127.0.0.1:0", Stderr: stderr, Scratch: true}
		w.Process, err = alone(ctx, options, func(p *Process, base *baseimage.Base) error {
			p.rehearsal = &rehearsal
			return w.prepare(ctx, p, base, info)
		})
		if err == nil {
			return w, nil
		}
		if !errors.Is(err, ErrInUse) {
			return nil, err
		}
	}
}

// prepare starts from blank records unless the last ones are settled and agree with the bundle.
func (w *Workspace) prepare(ctx context.Context, p *Process, base *baseimage.Base, info *bundle.Info) error {
	inputs, err := json.Marshal([]any{info.Digest, base.Digest, p.Hypervisor.Identity, p.cfg.GuestCAFile, p.cfg.Broker.GuestEnv(info.Manifest)})
	if err != nil {
		return err
	}
	version, fingerprint := info.Manifest.Name+"@"+info.Manifest.Version, fmt.Sprintf("%x", sha256.Sum256(inputs))

	kept, err := p.data.read(builtFile)
	if err := errors.Join(err, p.data.remove(builtFile)); err != nil {
		return err
	}
	if json.Unmarshal([]byte(kept), &w.built) != nil || w.built == nil || w.built[version] != "" && w.built[version] != fingerprint {
		w.built = map[string]string{}
		if err := forget(ctx, p.data); err != nil {
			return fmt.Errorf("clear %s: %w", p.data.root, err)
		}
	}
	w.built[version] = fingerprint
	return nil
}

// forget drops the records, and keeps the layers that were used lately.
func forget(ctx context.Context, data *DataDir) error {
	for _, name := range []string{DatabaseFile, DatabaseFile + "-wal", DatabaseFile + "-shm", SpoolDir} {
		if err := os.RemoveAll(data.Path(name)); err != nil {
			return err
		}
	}
	store, err := blob.NewFolder(data.Path(StoreDir))
	if err == nil {
		_, err = image.Collect(ctx, store, image.Roots{}, workspaceGrace)
	}
	return err
}

// Settle says that no build or run is pending, so that the next caller may use
// these records. Without it, the next would carry out what this one abandoned.
func (w *Workspace) Settle() error {
	built, err := json.Marshal(w.built)
	if err != nil {
		return err
	}
	return w.data.write(builtFile, string(built))
}
