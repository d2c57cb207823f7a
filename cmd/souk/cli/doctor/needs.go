package doctor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/soukhq/souk/internal/machine/userns"
	"github.com/soukhq/souk/internal/machine/vm/hypervisor"
	"github.com/soukhq/souk/internal/reach/egress"
)

const rerunAsRoot = "Run Souk, and this check, as root."

// buildPrograms make the guest's kernel and disks.
var buildPrograms = []struct{ name, debianPackage string }{
	{"apt-get", "apt"},
	{"dpkg-deb", "dpkg"},
	{"mke2fs", "e2fsprogs"},
	{"mkfs.erofs", "erofs-utils"},
	{"mmdebstrap", "mmdebstrap"},
}

func (h host) checkArchitecture() Finding {
	if h.arch != "amd64" {
		return problem("guests run only on x86-64, and this is "+h.arch, "Use an x86-64 host.")
	}
	return ok("x86-64")
}

func (h host) checkRoot() Finding {
	if h.rootless {
		return warning(userns.Weaker, rerunAsRoot)
	}
	if h.uid != 0 {
		detail, remedy := fmt.Sprintf("running as uid %d", h.uid), ""
		for _, lack := range h.missing {
			detail, remedy = detail+"; the host lacks "+lack.Detail, remedy+lack.Remedy+". "
		}
		return problem(detail, remedy+"Or run Souk, and this check, as root.")
	}
	return ok("running as root")
}

func (h host) unprivileged() bool { return h.rootless || h.uid != 0 }

func (h host) checkPrograms() Finding {
	var missing, packages []string
	for _, program := range buildPrograms {
		if _, err := h.lookPath(program.name); err != nil {
			missing, packages = append(missing, program.name), append(packages, program.debianPackage)
		}
	}
	if len(missing) > 0 {
		return problem("builds need programs that are not on PATH: "+strings.Join(missing, ", "),
			"Run: apt-get install "+strings.Join(packages, " "))
	}
	return ok("all that builds need are installed")
}

func (h host) checkTun() Finding {
	return h.checkDevice("/dev/net/tun", "tun", "guests get their network from it", Problem)
}

func (h host) checkFUSE() Finding {
	if h.unprivileged() {
		return ok("not used without root")
	}
	return h.checkDevice("/dev/fuse", "fuse", "it lets a run start before its image has been fetched whole", Warning)
}

func (h host) checkLoop() Finding {
	if h.unprivileged() {
		return ok("not used without root")
	}
	if h.chosen.identity.Hypervisor == hypervisor.Firecracker {
		return ok("Firecracker needs no loop devices")
	}
	return h.checkDevice("/dev/loop-control", "loop", "QEMU reads shared images through loop devices", Problem)
}

func (h host) checkDevice(path, module, purpose string, without Status) Finding {
	device, err := os.OpenFile(filepath.Join(h.root, path), os.O_RDWR, 0)
	if err == nil {
		_ = device.Close()
		return ok(path + " opens")
	}
	remedy := fmt.Sprintf("Run: modprobe %s. In a container, pass %s through.", module, path)
	if h.uid != 0 && errors.Is(err, os.ErrPermission) {
		remedy = "As root, run: chmod 666 " + path
	}
	return Finding{Status: without, Detail: fmt.Sprintf("%v; %s", err, purpose), Remedy: remedy}
}

func (h host) checkNftables() Finding {
	if h.uid != 0 {
		return problem("a ruleset needs root or a user namespace", "Mend the root finding.")
	}
	if err := h.probeNetwork(); err != nil {
		return problem("a run's network cannot be made: "+err.Error(),
			"Use a kernel with network namespaces and the modules nf_tables, nft_tproxy, nft_reject_inet, nft_limit, "+
				"nft_log and nfnetlink_log. A container needs CAP_SYS_ADMIN and CAP_NET_ADMIN.")
	}
	return ok("a run's namespace, tap and ruleset can be made")
}

// probeNetwork makes what a run would, in a namespace that ends at once.
func probeNetwork() error {
	namespace, err := egress.NewNamespace(0)
	if err != nil {
		return err
	}
	return namespace.Close()
}

func (h host) checkCgroups() Finding {
	if h.unprivileged() {
		return ok("not used without root")
	}
	const useV2 = "Boot with systemd.unified_cgroup_hierarchy=1."
	controllers, err := h.read("/sys/fs/cgroup/cgroup.controllers")
	if err != nil {
		if _, err := h.read("/sys/fs/cgroup/memory/memory.limit_in_bytes"); err != nil {
			return problem("no memory controller is mounted under /sys/fs/cgroup", useV2)
		}
		return warning("version 1, on which Firecracker restores slowly", useV2)
	}
	for _, need := range []string{"cpu", "memory", "pids"} {
		if !slices.Contains(strings.Fields(controllers), need) {
			return problem("version 2, without the "+need+" controller",
				"Remove cgroup_disable from the kernel's command line. In a container, delegate the controller.")
		}
	}
	return ok("version 2")
}

func (h host) checkHypervisor() Finding {
	if h.chosen.err != nil {
		return problem(h.chosen.err.Error(), "Mend the kvm and firecracker findings, or run: apt-get install qemu-system-x86. "+
			"Check $SOUK_HYPERVISOR, if it is set.")
	}
	detail := fmt.Sprintf("%s, because %s", h.chosen.identity.Name(), h.reason)
	const remedy = "Mend the kvm and firecracker findings, and leave $SOUK_HYPERVISOR unset."
	switch {
	case h.chosen.identity.Emulated:
		return warning(detail+"; emulation is not a security boundary", remedy)
	case h.chosen.identity.Hypervisor != hypervisor.Firecracker:
		return warning(detail+"; QEMU runs without a jail", remedy)
	}
	return ok(detail)
}
