// Package pyproject reads what a Python project says of its dependencies and
// its interpreter, without running any of it.
package pyproject

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// The files of a project, at the top of its bundle.
const (
	File        = "pyproject.toml"
	LockFile    = "uv.lock"
	VersionFile = ".python-version"
)

// Project is a pyproject.toml, with its uv.lock if it has one.
type Project struct {
	RequiresPython  string
	HasDependencies bool
	// Computed means that only the project's build back end can list them.
	Computed bool
	Locked   bool
	// Paths are where the project says that its own dependencies lie.
	Paths []string
	// Files are the two files cut down to what decides an install, so that a new
	// version number or linter setting installs nothing. Files is nil if the
	// install needs other files of the bundle too.
	Files map[string][]byte
}

// Read takes clean text. lock is nil if there is none.
func Read(pyproject, lock []byte) (*Project, error) {
	config, err := parse(File, pyproject)
	if err != nil {
		return nil, err
	}
	project, uv := at(config, "project"), at(config, "tool", "uv")
	p := &Project{Locked: lock != nil}
	p.RequiresPython, _ = project["requires-python"].(string)

	listed, isList := project["dependencies"].([]any)
	if !isList && project["dependencies"] != nil {
		return nil, fmt.Errorf(`%s: project.dependencies must be a list, such as ["httpx>=0.28"]`, File)
	}
	p.Computed = !isList && (slices.Contains(list(project["dynamic"]), any("dependencies")) || at(config, "tool", "poetry", "dependencies") != nil)
	p.HasDependencies = len(listed) > 0 || p.Computed
	needsBundle := p.Computed || slices.ContainsFunc(listed, namesFile) || hasLocalSource(uv)

	p.Paths = paths(config)

	delete(uv, "required-version") // of the publisher's uv, which is not the build VM's
	kept := only(project, "name", "dependencies", "optional-dependencies")
	kept["version"] = "0"
	reduced := only(config, "dependency-groups")
	reduced["project"], reduced["tool"] = kept, only(at(config, "tool"), "uv")
	documents := map[string]table{File: reduced}
	if p.Locked {
		if documents[LockFile], err = parse(LockFile, lock); err != nil {
			return nil, err
		}
		needsBundle = reduceLock(documents[LockFile]) || needsBundle
	}
	if needsBundle {
		return p, nil
	}
	p.Files = map[string][]byte{}
	for name, document := range documents {
		if p.Files[name], err = toml.Marshal(document); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return p, nil
}

// reduceLock drops the project's own version, and reports whether another package lies in the bundle.
func reduceLock(lock table) (local bool) {
	for _, entry := range list(lock["package"]) {
		locked := at(entry)
		switch source := at(locked, "source"); {
		case source["editable"] == "." || source["virtual"] == ".":
			locked["version"] = "0"
		case len(only(source, "editable", "virtual", "directory", "path")) > 0:
			local = true
		case source["registry"] != nil:
			local = local || !strings.Contains(fmt.Sprint(source["registry"]), "://") // a folder of wheels
		}
	}
	return local
}

func paths(config table) (found []string) {
	for _, line := range requirements(config) {
		name := requirementName.FindStringSubmatch(line)
		for _, sources := range []table{at(config, "tool", "uv", "sources"), at(config, "tool", "poetry", "dependencies")} {
			for key, source := range sources {
				if place := text(at(source), "path"); place != "" && name != nil && normalName(key) == normalName(name[1]) {
					found = append(found, place)
				}
			}
		}
	}
	return found
}

func hasLocalSource(uv table) bool {
	for _, sources := range at(uv, "sources") {
		for _, source := range append(list(sources), sources) {
			if len(only(at(source), "path", "workspace")) > 0 {
				return true
			}
		}
	}
	return uv["find-links"] != nil
}

func namesFile(requirement any) bool {
	_, place, direct := strings.Cut(fmt.Sprint(requirement), "@")
	return direct && (strings.Contains(place, "file:") || !strings.Contains(place, "://"))
}
