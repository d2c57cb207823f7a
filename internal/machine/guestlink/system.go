package guestlink

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"

	"github.com/soukhq/souk/guest/proto"
	"github.com/soukhq/souk/internal/image/baseimage"
	"github.com/soukhq/souk/internal/machine/vm"
	"github.com/soukhq/souk/internal/plumbing/sparse"
	"github.com/soukhq/souk/internal/reach/egress/addr"
)

// Where things lie in a guest.
const (
	BundleDir    = "/app"
	RuntimeDir   = "/opt/souk"
	ManifestFile = "/run/manifest.json"
	ResultFile   = "/run/out/result.json"
)

var kernelArgs = []string{
	// The console is for crashes, and a kernel fault must not pass for the agent's.
	"quiet", "loglevel=2", "oops=panic",
	// The agent is root here, so this kernel has nothing to defend. The
	// hypervisor is the boundary, and the host keeps its own mitigations.
	"mitigations=off", "init_on_alloc=0", "randomize_kstack_offset=off", "hardened_usercopy=off", "audit=0", "lsm=capability",
	// A paused or starved guest is not a broken one.
	"nowatchdog", "rcupdate.rcu_cpu_stall_suppress=1",
	// Background work and large pages would dirty memory in every fork.
	"transparent_hugepage=never", "cgroup_disable=memory", "psi=0", "noautogroup", "page_alloc.shuffle=0",
	// Self-tests and tables that only lengthen the boot.
	"cryptomgr.notests", "initcall_blacklist=tracer_init_tracefs,init_kprobe_trace,ftrace_check_for_weak_functions,slab_sysfs_init,init_ima,init_evm",
	// Words that the kernel does not know become init's environment.
	"GODEBUG=asyncpreemptoff=1",
}

// Kernel is how every guest boots.
func Kernel(base *baseimage.Base) vm.Kernel {
	return vm.Kernel{Image: base.Kernel, Initrd: base.Initrd, Args: strings.Join(kernelArgs, " ")}
}

// FormatScratch makes an empty scratch disk. Every run copies it, so it has no
// journal, no spare superblocks and no initialised inode tables.
func FormatScratch(ctx context.Context, path string, size int64) error {
	if err := sparse.Create(path, size); err != nil {
		return err
	}
	mke2fs, err := exec.LookPath("mke2fs")
	if err != nil {
		mke2fs = "/sbin/mke2fs"
	}
	output, err := exec.CommandContext(ctx, mke2fs, "-q", "-F", "-t", "ext4", "-b", "4096", "-m", "0", "-i", "16384",
		"-I", "256", "-O", "none,extent,dir_index,dir_nlink,filetype,ext_attr,extra_isize,large_file,huge_file,flex_bg,uninit_bg,sparse_super,sparse_super2",
		"-E", "lazy_itable_init=1,num_backup_sb=0,nodiscard", path).CombinedOutput()
	if err != nil {
		return fmt.Errorf("format the scratch disk with mke2fs (from e2fsprogs): %w: %s", err, output)
	}
	return nil
}

// Device is the guest's name for the disk at index in its vm.Spec.
func Device(index int) string { return fmt.Sprintf("/dev/vd%c", 'a'+index) }

// SetUp has a freshly booted guest configure its network and mount its disks:
// that many layers, then the scratch disk.
func (s *Session) SetUp(ctx context.Context, layers int, plainRun bool) error {
	system := proto.System{
		Scratch: Device(layers), PlainRun: plainRun,
		Network: proto.Network{Address: fmt.Sprintf("%s/%d", addr.Guest, addr.PrefixLen), Gateway: addr.Gateway, GatewayMAC: addr.GatewayMAC},
	}
	for i := range layers {
		system.Layers = append(system.Layers, Device(i))
	}
	payload, err := json.Marshal(system)
	if err != nil {
		return err
	}
	return s.request(ctx, proto.Setup, payload)
}
