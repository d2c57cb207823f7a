package baseimage

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// modulesDir holds NN-name.ko, in the kernel's part and in the initrd alike.
const modulesDir = "modules"

// guestModules drive the guest's devices and file systems.
var guestModules = []string{
	"virtio_mmio", "virtio_blk", "virtio_net", "virtio_console",
	"vmw_vsock_virtio_transport", "erofs", "overlay", "ext4",
}

// collectModules writes guestModules and what they need to out,
// numbered so that init can load them in the order of their names.
func collectModules(tree, out string) error {
	paths, done, err := listModules(tree)
	if err != nil {
		return err
	}
	if err := os.Mkdir(out, 0o755); err != nil {
		return err
	}
	written := 0
	var collect func(name string) error
	collect = func(name string) error {
		if done[name] {
			return nil
		}
		done[name] = true
		if paths[name] == "" {
			return fmt.Errorf("the kernel has no module %s", name)
		}
		module, err := os.ReadFile(paths[name])
		if err != nil {
			return err
		}
		needs, err := moduleDependencies(module)
		if err != nil {
			return fmt.Errorf("read the module %s: %w", name, err)
		}
		for _, need := range needs {
			if err := collect(moduleName(need)); err != nil {
				return err
			}
		}
		written++
		return os.WriteFile(filepath.Join(out, fmt.Sprintf("%02d-%s.ko", written, name)), module, 0o644)
	}
	for _, name := range guestModules {
		if err := collect(name); err != nil {
			return err
		}
	}
	return nil
}

// listModules finds an unpacked kernel package's modules, and those built in.
func listModules(tree string) (paths map[string]string, builtIn map[string]bool, err error) {
	paths, builtIn = map[string]string{}, map[string]bool{}
	err = filepath.WalkDir(tree, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.Name() == "modules.builtin":
			list, err := os.ReadFile(path)
			for module := range strings.FieldsSeq(string(list)) {
				builtIn[moduleName(module)] = true
			}
			return err
		case strings.Contains(entry.Name(), ".ko"):
			paths[moduleName(path)] = path
		}
		return nil
	})
	return paths, builtIn, err
}

// moduleName is the kernel's name for a module's file.
func moduleName(path string) string {
	name, _, _ := strings.Cut(filepath.Base(path), ".")
	return strings.ReplaceAll(name, "-", "_")
}

func moduleDependencies(module []byte) ([]string, error) {
	file, err := elf.NewFile(bytes.NewReader(module))
	if err != nil {
		return nil, err
	}
	section := file.Section(".modinfo")
	if section == nil {
		return nil, errors.New("it has no .modinfo section")
	}
	info, err := section.Data()
	if err != nil {
		return nil, err
	}
	for field := range strings.SplitSeq(string(info), "\x00") {
		if list, ok := strings.CutPrefix(field, "depends="); ok && list != "" {
			return strings.Split(list, ","), nil
		}
	}
	return nil, nil
}
