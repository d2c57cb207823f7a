// Package firecracker runs guests on Firecracker, always under its jailer and
// with its seccomp filters on.
//
// The SDK supplies the API client and its models. Its Machine is not used: it
// turns seccomp off, cannot restore a snapshot in a jail, and polls slowly.
package firecracker

import (
	"context"
	"fmt"
	"os/exec"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/soukhq/souk/internal/machine/vm"
	"github.com/soukhq/souk/internal/plumbing/wholefile"
)

// Options name the two programs, by path or by a name to find on PATH.
type Options struct {
	Firecracker string
	Jailer      string
}

// Driver is a vm.Driver.
type Driver struct {
	firecracker *program
	jailer      *program
	identity    vm.Identity
	rates       rates
}

// New checks that the programs are a matching pair of a supported release. It
// does not open /dev/kvm.
func New(options Options) (*Driver, error) {
	firecracker, err := findProgram(options.Firecracker, "Firecracker")
	if err != nil {
		return nil, err
	}
	jailer, err := findProgram(options.Jailer, "Jailer")
	if err != nil {
		return nil, err
	}
	if jailer.version != firecracker.version {
		return nil, fmt.Errorf("%s is %s but %s is %s: take both from one release",
			firecracker.path, firecracker.version, jailer.path, jailer.version)
	}
	if err := checkBuiltInFilters(firecracker.path); err != nil {
		return nil, err
	}
	digest, err := wholefile.Sum(firecracker.path)
	if err != nil {
		return nil, err
	}
	kernel, err := hostKernelSeries()
	if err != nil {
		return nil, err
	}
	cpu, err := vm.HostCPU()
	if err != nil {
		return nil, err
	}
	// Snapshot formats have changed within a release series, and a snapshot holds
	// KVM's own state, so neither the version nor the binary alone is enough.
	build := fmt.Sprintf("%s (%.12s, Linux %s)", firecracker.version, digest, kernel)
	return &Driver{firecracker, jailer, vm.Identity{Hypervisor: "firecracker", Build: build, CPU: cpu}, usualRates}, nil
}

// Identity implements vm.Driver.
func (d *Driver) Identity() vm.Identity { return d.identity }

// Start implements vm.Driver. It does all that needs no image, so that a
// restore is left with a few links and one request.
func (d *Driver) Start(ctx context.Context, cell vm.Cell) (vm.Machine, error) {
	if err := d.firecracker.checkUnchanged(); err != nil {
		return nil, err
	}
	jail, err := newJail(cell, d.firecracker.path)
	if err != nil {
		return nil, err
	}
	// The cell supplies the cgroup and namespaces. Without --daemonize and
	// --new-pid-ns the jailer becomes Firecracker, which can then be waited for.
	uid := strconv.Itoa(cell.UID)
	cmd := exec.Command(d.jailer.path, //nolint:noctx // The process outlives ctx; Close ends it.
		"--id", cell.ID, "--uid", uid, "--gid", uid,
		"--exec-file", d.firecracker.path, "--chroot-base-dir", cell.Dir,
		"--", "--api-sock", "/"+apiSocket, "--level", "Warning")
	cmd.Env = []string{}
	process, err := cell.Spawn(cmd)
	if err != nil {
		jail.close()
		return nil, err
	}
	m := &machine{jail: jail, process: process, rates: d.rates}
	if err := m.connect(ctx); err != nil {
		err = process.Explain(fmt.Errorf("start firecracker: %w", err))
		_ = m.Close()
		return nil, err
	}
	return m, nil
}

// hostKernelSeries is the running kernel's major and minor version.
func hostKernelSeries() (string, error) {
	var name unix.Utsname
	if err := unix.Uname(&name); err != nil {
		return "", fmt.Errorf("read the kernel's version: %w", err)
	}
	parts := strings.SplitN(unix.ByteSliceToString(name.Release[:]), ".", 3)
	return strings.Join(parts[:min(2, len(parts))], "."), nil
}
