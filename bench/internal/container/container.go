// Package container starts a Python handler in runc or gVisor, as a baseline.
// It is no back end: no run that Souk serves goes through it.
package container

import (
	"bufio"
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/soukhq/souk/internal/plumbing/tail"
	"github.com/soukhq/souk/internal/wire"
)

const (
	nobody  = 65534
	timeout = 5 * time.Minute
)

//go:embed start.py
var starter string

// Runtime is an installed OCI runtime.
type Runtime struct {
	// Version is its own first line, with gVisor's platform.
	Version string
	command []string
	gVisor  bool
}

// Find returns "runc" or "runsc", or says why it cannot be used.
func Find(ctx context.Context, name string) (*Runtime, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return nil, fmt.Errorf("%s is not installed", name)
	}
	version, err := exec.CommandContext(ctx, path, "--version").Output()
	if err != nil {
		return nil, fmt.Errorf("%s --version: %w", name, err)
	}
	line, _, _ := strings.Cut(string(version), "\n")
	r := &Runtime{Version: line, command: []string{path}, gVisor: name == "runsc"}
	if !r.gVisor {
		return r, nil
	}
	offered, _ := exec.CommandContext(ctx, path, "help", "platforms").Output() // A failure offers none.
	// Never its kvm platform, which would not be native, on a /dev/kvm that nobody has checked.
	for _, platform := range []string{"systrap", "ptrace"} {
		if slices.Contains(strings.Fields(string(offered)), platform) {
			r.Version += " on " + platform
			r.command = append(r.command, "--platform="+platform)
			return r, nil
		}
	}
	return nil, errors.New("runsc offers neither its systrap nor its ptrace platform")
}

// Agent is a handler, and the files that it needs.
type Agent struct {
	// Layers are erofs images, lowest first.
	Layers []string
	// Code is a tar, to unpack in Dir. Python is the interpreter, in the layers.
	Code        []byte
	Python, Dir string
	// Handler is "module:function".
	Handler string
	Env     []string
	// HostNetwork lets it reach servers on the host's loopback. Otherwise it has no network.
	HostNetwork bool
}

// Bundle is an agent unpacked, as an image that a container host has already pulled.
type Bundle struct {
	dir         string
	hostNetwork bool
}

// Unpack replaces dir with the agent's bundle.
func Unpack(ctx context.Context, dir string, agent Agent) (_ *Bundle, err error) {
	b, root := &Bundle{dir, agent.HostNetwork}, filepath.Join(dir, "rootfs")
	defer func() {
		if err != nil {
			err = errors.Join(err, b.Remove())
		}
	}()
	config, err := json.Marshal(spec(agent))
	err = errors.Join(err, b.Remove(), os.Mkdir(dir, 0o700), os.Mkdir(root, 0o755), os.Chown(root, nobody, nobody),
		os.WriteFile(filepath.Join(dir, "config.json"), config, 0o600))
	for i := 0; i < len(agent.Layers) && err == nil; i++ {
		err = extract(ctx, agent.Layers[i], root)
	}
	if err == nil {
		code := filepath.Join(".", agent.Dir)
		err = asNobody(ctx, root, bytes.NewReader(agent.Code), "tar", "--extract", "--one-top-level="+code)
	}
	return b, err
}

func extract(ctx context.Context, layer, root string) error {
	file, err := os.Open(layer)
	if err != nil {
		return err
	}
	defer file.Close()
	return asNobody(ctx, root, file, "fsck.erofs", "--extract=.", "--overwrite", "--preserve-perms", "/dev/stdin")
}

// asNobody runs a program that unpacks its input in dir. A guest may have written
// that input, so root does not parse it, and the kernel does not mount it.
func asNobody(ctx context.Context, dir string, input io.Reader, program string, args ...string) error {
	// By descriptor, because nobody may search the folders above it.
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin, cmd.Dir = input, fmt.Sprintf("/proc/self/fd/%d", folder.Fd())
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("unpack the agent with %s: %w: %.500s", program, err, bytes.TrimSpace(output))
	}
	return nil
}

func spec(agent Agent) specs.Spec {
	namespaces := []specs.LinuxNamespace{{Type: specs.PIDNamespace}, {Type: specs.IPCNamespace}, {Type: specs.UTSNamespace}, {Type: specs.MountNamespace}}
	if !agent.HostNetwork {
		namespaces = append(namespaces, specs.LinuxNamespace{Type: specs.NetworkNamespace}) // It has only a loopback.
	}
	return specs.Spec{
		Version: "1.0.2",
		// Writable, so that the warm-up leaves the bytecode that the layers lack, and no sample compiles.
		Root: &specs.Root{Path: "rootfs"},
		Process: &specs.Process{
			Args: []string{agent.Python, "-c", starter, agent.Handler}, Cwd: agent.Dir, Env: agent.Env,
			User: specs.User{UID: nobody, GID: nobody}, NoNewPrivileges: true, Capabilities: &specs.LinuxCapabilities{},
		},
		Mounts: []specs.Mount{
			{Destination: "/proc", Type: "proc", Source: "proc"},
			{Destination: "/dev", Type: "tmpfs", Source: "tmpfs", Options: []string{"nosuid", "mode=755"}},
			{Destination: "/tmp", Type: "tmpfs", Source: "tmpfs", Options: []string{"nosuid", "nodev", "mode=1777"}},
		},
		Linux: &specs.Linux{Namespaces: namespaces},
	}
}

// Remove deletes the bundle.
func (b *Bundle) Remove() error { return os.RemoveAll(b.dir) }

// Run starts a fresh container, and calls answered as soon as it has its result.
// It returns once the container is gone.
func (r *Runtime) Run(ctx context.Context, b *Bundle, run string, input json.RawMessage, answered func(result []byte) error) error {
	task, err := json.Marshal(map[string]any{"run": run, "input": input})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	name := "souk-bench-" + run
	flags := slices.Concat(r.command[1:], []string{"--root", filepath.Join(b.dir, "state")})
	if r.gVisor && b.hostNetwork {
		flags = append(flags, "--network=host")
	} else if r.gVisor {
		flags = append(flags, "--network=none")
	}
	cmd := exec.CommandContext(ctx, r.command[0], slices.Concat(flags, []string{"run", "--bundle", b.dir, name})...)
	// Killing the runtime would leave its container.
	cmd.Cancel = exec.Command(r.command[0], slices.Concat(flags, []string{"delete", "--force", name})...).Run
	cmd.WaitDelay = 10 * time.Second
	stderr := tail.New(1000)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(task), stderr
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	verdict := errors.New("the container gave no result")
	lines := bufio.NewScanner(stdout)
	lines.Buffer(nil, 2*wire.MaxResultBytes)
	for lines.Scan() {
		if result, marked := bytes.CutPrefix(lines.Bytes(), []byte(run+" ")); marked {
			verdict = answered(result)
			break
		}
	}
	_, _ = io.Copy(io.Discard, stdout) // It may not end until it has been heard.
	if err := cmd.Wait(); err != nil {
		return fmt.Errorf("%w: %s", err, strings.TrimSpace(stderr.Text()))
	}
	return verdict
}
