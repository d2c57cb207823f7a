package builder

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/soukhq/souk/guest/proto"
	"github.com/soukhq/souk/guest/tools"
	"github.com/soukhq/souk/internal/image"
	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/internal/machine/sandbox"
	"github.com/soukhq/souk/internal/plumbing/tail"
	"github.com/soukhq/souk/manifests"
)

// tailBytes is how much of a failed step's output goes into its error.
const tailBytes = 8000

// trustStores are patterns for the guest's authorities, and for the copies that
// packages such as certifi and stripe carry, whether installed or vendored.
func trustStores() []string {
	patterns := []string{guestlink.TrustStore, "/etc/ssl/cert.pem", "/etc/pki/tls/certs/ca-bundle.crt"}
	for _, packages := range []string{
		"/usr/local/lib/python3*/*-packages", "/opt/*/lib/python3*/site-packages", guestlink.BundleDir + "/.venv/lib/python3*/site-packages", guestlink.BundleDir,
	} {
		patterns = append(patterns, packages+"/*/cacert.pem", packages+"/*/data/ca-certificates.crt")
	}
	return patterns
}

// fallbacks tell the publisher what each run is left to do.
var fallbacks = map[string]string{
	manifests.WarmDependencies: "each run will import the bundle's own code, and find its dependencies loaded",
	guestlink.WarmLibraries:    "each run will import the bundle's own code and call before_snapshot, and find its dependencies loaded",
	guestlink.WarmNothing:      "the agent is loaded anew in each run",
	guestlink.WarmAfresh:       "each run will start the interpreter and import everything",
}

// taking is how the latest snapshot was taken, or tried.
type taking struct {
	manifest *manifests.Manifest
	plan     *warmingPlan
	// warmed means that the agent was loaded, and that the runtime went on to the plan.
	warmed bool
}

// snapshot keeps as much of the agent loaded as will be right in every run.
func (b *build) snapshot(ctx context.Context) error {
	return b.snapshotFrom(ctx, *b.info.Manifest, true)
}

func (b *build) snapshotFrom(ctx context.Context, manifest manifests.Manifest, warming bool) (err error) {
	for {
		var plan *warmingPlan
		if warming {
			if plan, err = b.planWarming(&manifest); err != nil {
				return err
			}
		}
		if err = b.snapshotAs(ctx, &manifest, plan); err != nil && b.taken.warmed && ctx.Err() == nil {
			return b.snapshotUnwarmed(ctx, err)
		}
		tooWarm, ok := errors.AsType[sandbox.TooWarmError](err)
		if !ok {
			return err
		}
		warming = true // If it was off, it was not the cause.
		if manifest.Warm = tooWarm.Warm; manifest.Serve != nil {
			b.progress.printf("one snapshot serves all runs, so %s", serverFallback(&manifest))
			continue
		}
		b.progress.printf("one snapshot serves all runs, so %s. For a faster start, move that into the handler", fallbacks[manifest.Warm])
	}
}

// snapshotAs boots a clean guest on the layers, imports the entrypoint with no
// network, and keeps the machine as it then is.
func (b *build) snapshotAs(ctx context.Context, manifest *manifests.Manifest, plan *warmingPlan) error {
	b.taken = taking{manifest: manifest, plan: plan}
	machine := b.machine().Guest
	blueprint := sandbox.Blueprint{
		Base: b.config.Base, MemoryMiB: machine.MemoryMiB, CPUs: machine.CPUs, DiskBytes: int64(b.info.Manifest.Limits.Disk),
	}
	for _, name := range b.layerNames() {
		blueprint.Layers = append(blueprint.Layers, b.draft.Path(name))
	}
	b.progress.printf("booting a clean guest")
	vm, err := b.config.Sandboxes.Boot(ctx, blueprint, b.options(b.config.ImportTimeout+sandbox.BootAllowance))
	if err != nil {
		return err
	}
	defer vm.Close()

	if err := b.trustBroker(ctx, vm); err != nil {
		return err
	}
	if err := b.warm(ctx, vm, manifest); err != nil {
		return err
	}

	b.progress.printf("taking the snapshot")
	dir, err := os.MkdirTemp(b.dir, "")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	files, err := vm.Snapshot(ctx, dir)
	if err := errors.Join(err, vm.Close()); err != nil {
		return err
	}
	for name, path := range map[string]string{image.Memory: files.Snapshot.Memory, image.State: files.Snapshot.State, image.Scratch: files.Scratch} {
		if err := b.draft.AddFile(ctx, name, path); err != nil {
			return fmt.Errorf("add the snapshot's %s: %w", name, err)
		}
	}
	return nil
}

func (b *build) trustBroker(ctx context.Context, vm *sandbox.Sandbox) error {
	// Without either there is nothing to end TLS for.
	if b.config.Authority == nil || len(b.info.Manifest.Scopes)+len(b.info.Manifest.Connections) == 0 {
		return nil
	}
	stderr := tail.New(tailBytes)
	command := proto.Command{Args: append([]string{tools.Program, tools.Append}, trustStores()...)}
	ending, err := vm.Exec(ctx, command, b.config.Authority.CertificatePEM(), guestlink.Output{Stderr: stderr})
	if err == nil && ending.Code != 0 {
		err = errors.New(stderr.Text())
	}
	if err != nil {
		return fmt.Errorf("add the broker's authority to the guest: %w", err)
	}
	return nil
}

func (b *build) warm(ctx context.Context, vm *sandbox.Sandbox, manifest *manifests.Manifest) error {
	doing := "importing " + manifest.Entrypoint
	if manifest.Serve != nil {
		doing = "starting the server"
	} else if manifest.Runtime == "" || manifest.Runtime == manifests.RuntimeGo {
		doing = "starting the agent"
	}
	b.progress.printf("%s", doing)
	hung := fmt.Errorf("it did not finish within %s. Imports have no network, and must not wait for one", b.config.ImportTimeout)
	importing, cancel := context.WithTimeoutCause(ctx, b.config.ImportTimeout, hung)
	defer cancel()

	output, stderr := b.watch()
	begun, env := &spotter{text: []byte(warmingBegins)}, b.config.Broker.GuestEnv(manifest)
	// A server's command may join its errors to its output.
	output.Stdout, output.Stderr = io.MultiWriter(output.Stdout, begun), io.MultiWriter(output.Stderr, begun)
	b.taken.plan.addTo(env)
	start := time.Now()
	err := vm.Warm(importing, manifest, env, output)
	b.taken.warmed = begun.seen && b.taken.plan != nil
	if err != nil {
		if errors.As(err, new(sandbox.TooWarmError)) {
			return err
		}
		cause := withOutput(err.Error(), stderr)
		if len(manifest.Settings) > 0 && manifest.Warm == manifests.WarmEntrypoint {
			cause += "\nWith warm: entrypoint, settings are not set during imports. If this code reads one, remove that line from souk.yaml"
		}
		if manifest.Serve != nil && manifest.Warm != manifests.WarmDependencies {
			cause += "\nThe build starts it with no network. If it needs one to start, add \"warm: dependencies\" to souk.yaml"
		}
		return reject("%s failed: %s", doing, cause)
	}
	b.progress.printf("ready in %s", time.Since(start).Round(10*time.Millisecond))
	return nil
}

// watch sends a guest's output to the build's log, and keeps the end of its errors.
func (b *build) watch() (guestlink.Output, *tail.Buffer) {
	stderr := tail.New(tailBytes)
	return guestlink.Output{Stdout: b.progress.stream(), Stderr: io.MultiWriter(b.progress.stream(), stderr)}, stderr
}

func withOutput(cause string, stderr *tail.Buffer) string {
	if text := strings.TrimSpace(stderr.Text()); text != "" && text != cause {
		return cause + "\n" + text
	}
	return cause
}
