package builder

import (
	"context"
	"fmt"
	"time"

	"github.com/soukhq/souk/guest/runtimes"
	"github.com/soukhq/souk/guest/serving"
	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/internal/machine/sandbox"
	"github.com/soukhq/souk/internal/reach/egress"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/manifests"
)

// maxLookout bounds the wait for a script that neither reads its input nor comes to rest.
const maxLookout = time.Minute

// mayHideAServer is false for a version that is published already: it is not for a new kind of host to refuse it.
func (b *build) mayHideAServer() bool {
	return b.info.Manifest.Serve == nil && b.job.Layers == nil
}

// refuseServer starts a script that has no self-test, on a fork that reaches nothing, only to see whether it is a server.
func (b *build) refuseServer(ctx context.Context) error {
	manifest := b.info.Manifest
	if _, _, handler := manifest.Target(); handler != "" || !b.mayHideAServer() {
		return nil
	}
	trial, err := b.draft.Trial(b.machine())
	if err != nil {
		return err
	}
	defer trial.Close()
	fork, err := b.config.Sandboxes.Fork(ctx, sandbox.ImageOf(trial), b.options(maxLookout+sandbox.BootAllowance))
	if err != nil {
		return fmt.Errorf("fork the snapshot: %w", err)
	}
	defer fork.Close()
	defer fork.Network().Serve(egress.Policy{}).Close()

	fork.LookOut(true)
	outcome := fork.Run(ctx, guestlink.Task{
		Identity: run.Identity{ID: "selftest", Tenant: "selftest"}, Seed: guestlink.NewSeed(), Env: manifest.SettingsEnv(manifest.SelftestSettings()),
		Deadline: time.Now().Add(min(time.Duration(manifest.Limits.Timeout), maxLookout)),
	})
	if outcome.ListensOn != 0 {
		return reject("%s", outcome.Error)
	}
	return trial.Err()
}

// serverFallback tells the publisher what each run is left to do.
func serverFallback(manifest *manifests.Manifest) string {
	left := "each run will start the server"
	if runtimes.ServerStart(manifest) == serving.Preloaded {
		left += ", and find its dependencies loaded"
	}
	return left + `. If all runs may share what it reads and draws, "warm: entrypoint" in souk.yaml keeps it listening in the snapshot`
}
