// Package install turns a bundle's dependencies into a read-only layer, inside
// a build VM that holds no secret.
package install

import (
	"context"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/soukhq/souk/guest/proto"
	"github.com/soukhq/souk/internal/bundle"
	"github.com/soukhq/souk/internal/image/baseimage"
	"github.com/soukhq/souk/internal/image/layer"
	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/internal/machine/sandbox"
	"github.com/soukhq/souk/internal/plumbing/tail"
	"github.com/soukhq/souk/internal/reach/egress"
	"github.com/soukhq/souk/internal/reach/netguard"
)

const (
	memoryMiB = 1024
	maxCPUs   = 2
	diskBytes = 8 << 30
	maxLayer  = 3 << 30

	layerDir  = "/run/layer"
	layerFile = "/run/layer.erofs"
	hostTrust = guestlink.RuntimeDir + "/host-authorities.pem"
)

// Installer runs build VMs.
type Installer struct {
	Sandboxes *sandbox.Host
	Base      *baseimage.Base
	Index     *baseimage.PackageIndex
	// Guard is the host's, for its proxy.
	Guard   *netguard.Guard
	Timeout time.Duration
	// Emulated gives the VM one CPU, and sets $EMULATED for scripts, which may then skip work that only speeds up runs.
	Emulated bool
}

// Request is one bundle to install for.
type Request struct {
	Recipe
	Publisher string
	Bundle    *bundle.Info
	Tar       io.Reader
	// Layers are the files of the layers that this one will lie on, and Beneath their digests.
	Layers, Beneath []string
	// Dir is an empty folder to work in.
	Dir string
	// Options tag the VM. Its TTL comes from the Installer.
	Options sandbox.Options
	// Output receives what the install prints.
	Output io.Writer
}

// Result is what an install made.
type Result struct {
	// Layer is a file in the request's Dir. The guest wrote it: never mount it.
	Layer string
	// Hosts were contacted. They are listed after a failure too.
	Hosts []string
}

// Failure is an install that failed inside the build VM.
type Failure struct{ Cause string }

func (f *Failure) Error() string { return f.Cause }

// Install returns a *Failure if the bundle is at fault.
func (i *Installer) Install(ctx context.Context, request Request) (Result, error) {
	route, err := i.route(ctx, request.Recipe)
	if err != nil {
		return Result{}, err
	}
	defer route.close()
	vm, err := i.boot(ctx, request)
	if err != nil {
		return Result{}, err
	}
	defer vm.Close()
	ctx, cancel := context.WithTimeoutCause(ctx, i.Timeout, fmt.Errorf("it did not finish within %s", i.Timeout))
	defer cancel()

	if i.Emulated {
		request.Env = append(slices.Clone(request.Env), "EMULATED=1")
	}
	network := vm.Network().Serve(route.policy)
	err = runScript(ctx, vm, route.guestURL, request)
	totals := network.Close()
	result := Result{Layer: filepath.Join(request.Dir, "deps"), Hosts: route.contacted(totals)}
	if err != nil {
		return result, &Failure{Cause: err.Error() + describeDenials(totals)}
	}
	return result, copyLayer(ctx, vm, result.Layer)
}

func (i *Installer) boot(ctx context.Context, request Request) (*sandbox.Sandbox, error) {
	files := layer.Files(guestlink.BundleDir, request.Files)
	if request.Files == nil {
		files = layer.Tar(guestlink.BundleDir, request.Tar)
	}
	inputs := filepath.Join(request.Dir, "inputs")
	trust := layer.Files(path.Dir(hostTrust), map[string][]byte{path.Base(hostTrust): i.Index.CABundle})
	sources := []layer.Source{files, trust, layer.Files(guestlink.RuntimeDir, request.Tools), i.debs(ctx, request)}
	if request.Inputs != nil {
		sources = append(sources, request.Inputs)
	}
	if err := layer.Write(inputs, sources...); err != nil {
		return nil, err
	}
	request.Options.TTL = i.Timeout + sandbox.BootAllowance
	return i.Sandboxes.Boot(ctx, sandbox.Blueprint{
		Base: i.Base, MemoryMiB: memoryMiB, CPUs: i.cpus(), DiskBytes: diskBytes, PlainRun: true,
		Layers: append(request.Layers, inputs),
	}, request.Options)
}

func runScript(ctx context.Context, vm *sandbox.Sandbox, index string, request Request) error {
	last := tail.New(4000)
	output := io.MultiWriter(request.Output, last)
	ending, err := vm.Exec(ctx, proto.Command{
		Args: []string{"/bin/sh", "-c", request.script()},
		Dir:  guestlink.BundleDir,
		Env: slices.Concat(request.Env, []string{
			"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LAYER=" + layerDir, "HOME=/root", "LANG=C.UTF-8", "NO_COLOR=1",
			"SSL_CERT_FILE=" + hostTrust, "UV_INDEX_URL=" + index,
			// An emulated guest is slow enough to trip uv's own timeouts.
			"UV_HTTP_TIMEOUT=300", "UV_HTTP_CONNECT_TIMEOUT=120",
		}),
	}, nil, guestlink.Output{Stdout: output, Stderr: output})
	switch {
	case err != nil:
		return fmt.Errorf("%w\n%s", err, strings.TrimSpace(last.Text()))
	case ending.Reason == proto.OutOfMemory:
		return fmt.Errorf("the build VM ran out of its %d MiB of memory", memoryMiB)
	case ending.Code != 0:
		return fmt.Errorf("exit code %d\n%s", ending.Code, strings.TrimSpace(last.Text()))
	}
	return nil
}

func describeDenials(totals egress.Totals) string {
	var refused []string
	for _, denial := range totals.Denials[:min(len(totals.Denials), 10)] {
		refused = append(refused, fmt.Sprintf("%s:%d (%s)", denial.Host, denial.Port, denial.Reason))
	}
	if refused == nil {
		return ""
	}
	return "\nA build reaches only the package index and public hosts on port 443. Refused: " + strings.Join(refused, ", ")
}

// cpus is one under emulation, where all of a guest's CPUs share one thread.
func (i *Installer) cpus() int {
	if i.Emulated {
		return 1
	}
	return min(maxCPUs, runtime.NumCPU())
}
