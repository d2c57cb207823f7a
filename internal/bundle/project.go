package bundle

import (
	"path"
	"strings"

	"github.com/soukhq/souk/internal/plumbing/text"
)

// PackageFile lists a Node listing's dependencies.
const PackageFile = "package.json"

const npmLockFile, npmShrinkwrapFile = "package-lock.json", "npm-shrinkwrap.json"

// addNodeProject gathers all that npm reads, unless a dependency lies in the bundle.
func (all files) addNodeProject(info *Info) error {
	info.Requirements = map[string][]byte{}
	for _, name := range []string{PackageFile, npmLockFile, npmShrinkwrapFile, ".npmrc"} {
		if all[name] == nil {
			continue
		}
		data, err := all.clean(name, "the dependencies")
		if err != nil {
			return err
		}
		if strings.HasSuffix(name, ".json") {
			if err := text.CheckJSON(data); err != nil {
				return invalid("%q is not JSON: %w", name, err)
			}
		}
		info.Requirements[name] = data
	}
	info.refuse(checkNodePaths(info.Requirements[PackageFile], info.Manifest.Build != ""))
	return nil
}

func (all files) checkGoProject(info *Info) error {
	manifest := info.Manifest
	for _, name := range []string{"go.mod", "go.sum"} {
		if all[name] != nil {
			data, err := all.clean(name, "the module")
			if err != nil {
				return err
			}
			if name == "go.mod" && all["vendor/modules.txt"] == nil {
				info.refuse(checkGoPaths(data))
			}
		}
	}
	for name := range all {
		if strings.HasSuffix(name, ".go") && (name == manifest.Entrypoint || path.Dir(name) == manifest.Entrypoint) {
			return nil
		}
	}
	return invalid("%.255q (the entrypoint) holds no .go file: give the folder of the main package, such as ./cmd/agent", manifest.Entrypoint)
}
