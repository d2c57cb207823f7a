package install

import (
	_ "embed"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/soukhq/souk/guest/python"
	"github.com/soukhq/souk/internal/bundle"
	"github.com/soukhq/souk/internal/bundle/pyproject"
)

//go:embed python.sh
var pythonScript string

// Python installs from uv.lock, or else requirements.txt, poetry.lock or pyproject.toml. It
// returns nil if the bundle asks for no dependency. The project itself is not installed.
func Python(info *bundle.Info) *Recipe {
	project, listed := info.Python, len(requirementLines(info)) > 0
	declared := project != nil && project.HasDependencies
	var source string
	var files map[string][]byte
	switch {
	case declared && project.Locked:
		source, files = pyproject.LockFile, project.Files
	case listed && usesBundle(info):
		source = bundle.RequirementsFile
	case listed:
		source, files = bundle.RequirementsFile, info.Requirements
	case declared && info.Poetry != nil:
		return poetry(info.Poetry)
	case declared:
		source, files = pyproject.File, project.Files
	default:
		return nil
	}
	env := []string{"SOURCE=" + source}
	if source == pyproject.LockFile {
		env = append(env, fmt.Sprint("CHECK_LOCK=", !project.Computed))
	}
	return &Recipe{Doing: "installing " + source, Script: pythonScript, Env: env, Files: files, Tools: python.Compiler()}
}

func poetry(lock *pyproject.Poetry) *Recipe {
	recipe := &Recipe{
		Doing: "installing " + pyproject.PoetryLockFile, Script: pythonScript, Env: []string{"SOURCE=" + pyproject.PoetryLockFile}, Tools: python.Compiler(),
	}
	maps.Copy(recipe.Tools, lock.Lists)
	if len(lock.Paths) == 0 {
		recipe.Files = map[string][]byte{pyproject.PoetryLockFile: nil} // The build VM needs a folder, and no file of the bundle.
	}
	return recipe
}

var (
	comment = regexp.MustCompile(`(^|\s)#.*`)
	include = regexp.MustCompile(`^(-r|-c|--requirement|--constraint)`)
	remote  = regexp.MustCompile(`(https?|ssh|git)://\S*`)
	local   = regexp.MustCompile(`^\.|/|file:|^(-e|-f|--editable|--find-links)[\s=]*[\w.]|\.(whl|zip|tar\.gz)\b`)
)

// usesBundle reports whether a requirement names a file or folder of the
// bundle. Only then does the build VM see the code, and a change of code
// install again.
func usesBundle(info *bundle.Info) bool {
	return slices.ContainsFunc(requirementLines(info), func(line string) bool {
		return !include.MatchString(line) && local.MatchString(remote.ReplaceAllString(line, ""))
	})
}

func requirementLines(info *bundle.Info) []string {
	var lines []string
	for _, file := range info.Requirements {
		for line := range strings.Lines(string(file)) {
			if line = strings.TrimSpace(comment.ReplaceAllString(line, "")); line != "" {
				lines = append(lines, line)
			}
		}
	}
	return lines
}
