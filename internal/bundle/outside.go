package bundle

import (
	"cmp"
	"encoding/json"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"
)

// A dependency that is a path on the publisher's machine is found there, and so is missed only in the build.

// checkInside refuses the first of the paths that a file gives which leads out of the bundle.
func checkInside(file string, paths ...string) error {
	for _, written := range paths {
		place := canonicalPath(written)
		if joined := path.Join(path.Dir(file), place); isAbsolute(place) || strings.HasPrefix(place, "~") || joined == ".." || strings.HasPrefix(joined, "../") {
			return invalid("%s depends on %.255q, which is outside the bundle: move it inside, or put souk.yaml in a folder that holds both", file, written)
		}
	}
	return nil
}

var npmPath = regexp.MustCompile(`^(?:(?:file|link):(?://)?(.*)|((?:\.\.|~)?[/\\].*|\.\.))$`)

// checkNodePaths looks at what the build installs.
func checkNodePaths(data []byte, development bool) error {
	var project struct {
		Dependencies, OptionalDependencies, DevDependencies map[string]string
	}
	_ = json.Unmarshal(data, &project) // npm names what is wrong with it.
	specs := slices.AppendSeq(slices.Collect(maps.Values(project.Dependencies)), maps.Values(project.OptionalDependencies))
	if development {
		specs = slices.AppendSeq(specs, maps.Values(project.DevDependencies))
	}
	return checkInside(PackageFile, notInGuest(submatches(npmPath, strings.Join(slices.Sorted(slices.Values(specs)), "\n")))...)
}

var requirementPath = regexp.MustCompile(`^\s*(?:(?:-e|--editable)[\s=]*|[\w.\[\],-]+\s*@\s*)?(?:file:(?://)?([^\s$]+)|((?:\.\.|/)\S*))(?:\s|$)`)

// checkRequirementPaths knows that an installer starts in the bundle's top, wherever the file lies.
func checkRequirementPaths(data []byte) error {
	return checkInside(RequirementsFile, notInGuest(submatches(requirementPath, string(data)))...)
}

// notInGuest leaves out the absolute paths, which may be the guest's: /app is the bundle, and a Debian package may bring others.
func notInGuest(paths []string) []string {
	return slices.DeleteFunc(paths, func(place string) bool {
		return slices.ContainsFunc([]string{"/app/", "/usr/", "/opt/"}, func(dir string) bool { return strings.HasPrefix(place+"/", dir) })
	})
}

func submatches(pattern *regexp.Regexp, text string) (found []string) {
	for line := range strings.SplitSeq(text, "\n") {
		if match := pattern.FindStringSubmatch(line); match != nil {
			found = append(found, strings.Join(match[1:], ""))
		}
	}
	return found
}

// checkGoPaths passes over the SDK, whose place the build takes.
func checkGoPaths(data []byte) error {
	module, err := modfile.Parse("go.mod", data, nil)
	if err != nil {
		return nil //nolint:nilerr // The go command names what is wrong with it.
	}
	required := map[string]bool{}
	for _, require := range module.Require {
		required[require.Mod.Path] = require.Mod.Path != "github.com/soukhq/souk/sdk/go"
	}
	var paths []string
	for _, replace := range module.Replace {
		if replace.New.Version == "" && required[replace.Old.Path] {
			paths = append(paths, replace.New.Path)
		}
	}
	return checkInside("go.mod", notInGuest(paths)...)
}

// refuse keeps the first reason why no build of the bundle could succeed.
func (i *Info) refuse(err error) { i.unbuildable = cmp.Or(i.unbuildable, err) }
