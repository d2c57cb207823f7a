package baseimage

import (
	"context"
	_ "embed"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

const (
	rootFile = "root.erofs"
	// statusFile lies beside it, and is dpkg's list of what it holds.
	statusFile = "dpkg-status"
)

// finishScript runs inside the new root, after its packages are installed.
//
//go:embed finish.sh
var finishScript string

var bootstrapArgs = []string{
	"--mode=root", "--variant=essential", "--architectures=amd64", "--format=directory",
	"--include=python3,python3-distutils,ca-certificates,tzdata,netbase,libstdc++6,libgomp1,locales,mawk,mount,erofs-utils",
	"--dpkgopt=force-unsafe-io",
	"--dpkgopt=path-exclude=/usr/share/doc/*",
	"--dpkgopt=path-include=/usr/share/doc/*/copyright",
	"--dpkgopt=path-exclude=/usr/share/info/*",
	"--dpkgopt=path-exclude=/usr/share/locale/*",
	"--dpkgopt=path-exclude=/usr/share/man/*",
}

// The time is fixed, and late enough for zip files to hold it. Blocks are the
// size of an x86-64 page by default; the flag is newer than Debian 12.
var erofsArgs = []string{"--quiet", "-T1700000000", "-x-1", "-U00000000-0000-4000-8000-000000000000"}

func rootPart() part {
	return part{
		name:   "root",
		recipe: slices.Concat([]string{"1", suite, finishScript, uvWheelSHA256}, bootstrapArgs, erofsArgs),
		file:   rootFile,
		build:  buildRoot,
	}
}

func buildRoot(ctx context.Context, out, scratch string, report *reporter) error {
	if os.Geteuid() != 0 {
		return errors.New("installing Debian needs root: run this once with sudo")
	}
	if err := requirePrograms("mmdebstrap", "mkfs.erofs"); err != nil {
		return err
	}
	uv, tree := filepath.Join(scratch, "uv"), filepath.Join(scratch, "tree")
	err := report.step("downloading uv "+uvVersion, func() error {
		index, err := HostPackageIndex()
		if err != nil {
			return err
		}
		return fetchUV(ctx, index, uv)
	})
	if err != nil {
		return err
	}
	err = report.step("installing Debian "+suite+" with Python", func() error {
		return bootstrap(ctx, tree, scratch)
	})
	if err != nil {
		return err
	}
	if err := os.Rename(uv, filepath.Join(tree, "usr/local/bin/uv")); err != nil {
		return err
	}
	err = report.step("compiling Python's standard library", func() error {
		cmd := command(ctx, "/bin/sh", "-euc", finishScript)
		cmd.SysProcAttr.Chroot, cmd.Dir = tree, "/"
		cmd.Env = []string{"PATH=/usr/sbin:/usr/bin", "LC_ALL=C"}
		return run(cmd)
	})
	if err != nil {
		return err
	}
	status, err := os.ReadFile(filepath.Join(tree, "var/lib/dpkg/status"))
	if err := errors.Join(err, os.WriteFile(filepath.Join(out, statusFile), status, 0o644)); err != nil {
		return err
	}
	return report.step("packing the root disk", func() error {
		return run(command(ctx, "mkfs.erofs", append(slices.Clone(erofsArgs), filepath.Join(out, rootFile), tree)...))
	})
}

func bootstrap(ctx context.Context, tree, scratch string) error {
	apt, err := hostApt(ctx)
	if err != nil {
		return err
	}
	// In files, since either may hold a password and arguments are public.
	sources, options := filepath.Join(scratch, "sources.list"), filepath.Join(scratch, "apt.conf")
	err = errors.Join(os.WriteFile(sources, []byte(apt.sources), 0o600), os.WriteFile(options, []byte(apt.options), 0o600))
	if err != nil {
		return err
	}
	cmd := command(ctx, "mmdebstrap", append(slices.Concat(bootstrapArgs, rootlessArgs()), "--aptopt="+options, suite, tree, sources)...)
	// However mmdebstrap ends, none of its mounts stays under the tree for a
	// later clean-up to descend into.
	cmd.SysProcAttr.Unshareflags = syscall.CLONE_NEWNS
	return run(cmd)
}
