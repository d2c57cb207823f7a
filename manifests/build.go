package manifests

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
)

const maxBuildLength = 8000

var packageSyntax = regexp.MustCompile(`^[a-z0-9][a-z0-9+.-]{0,98}[a-z0-9+]$`)

// PythonVersions are those that a listing can choose, oldest first. The first is the base's.
func PythonVersions() []string { return []string{"3.11", "3.12", "3.13", "3.14", "3.15"} }

// What is loaded before the snapshot.
const (
	// WarmEntrypoint imports everything once, whatever it reads.
	WarmEntrypoint = "entrypoint"
	// WarmDependencies leaves the bundle's own code until after the fork, when the tenant's settings are there.
	WarmDependencies = "dependencies"
)

// Hooks name functions of a Python agent, in the form of a handler's entrypoint.
type Hooks struct {
	// BeforeSnapshot runs once, after the imports.
	BeforeSnapshot string `json:"before_snapshot,omitempty"`
	// AfterRestore runs in each run, once the fork is unique and before the entrypoint.
	AfterRestore string `json:"after_restore,omitempty"`
}

func (d *decoder) hookFields(h *Hooks) fields {
	return fields{
		"before_snapshot": func(n *yaml.Node) { h.BeforeSnapshot = d.checked(n, "hooks.before_snapshot", checkHook) },
		"after_restore":   func(n *yaml.Node) { h.AfterRestore = d.checked(n, "hooks.after_restore", checkHook) },
	}
}

// crossCheckBuild refuses the keys that the runtime or the image has no use for.
func (d *decoder) crossCheckBuild(root *yaml.Node, m *Manifest) {
	script, _, handler := m.Target()
	for pair := range slices.Chunk(root.Content, 2) {
		switch key := pair[0]; {
		case m.Image != "" && slices.Contains([]string{"python", "packages", "build"}, key.Value):
			d.Fail(key, `%s cannot go with "image:": put what it gives in the image`, key.Value)
		case m.Runtime == RuntimeGo && key.Value == "build":
			d.Fail(key, "Souk compiles a Go agent itself: remove build, and put any generated code in the bundle")
		case m.Runtime != RuntimePython && (key.Value == "python" || key.Value == "hooks"):
			d.Fail(key, `%s is only for "runtime: python"`, key.Value)
		case key.Value == "hooks" && m.Serve != nil:
			d.Fail(key, "hooks cannot go with serve: a server has its own start-up, and its requests come after the restore")
		case key.Value == "hooks" && handler == "" && (strings.HasPrefix(m.Hooks.BeforeSnapshot, script+":") || strings.HasPrefix(m.Hooks.AfterRestore, script+":")):
			d.Fail(key, "a hook cannot be in %.80s, since importing a script would run it: move the hook to another file", script)
		}
	}
}

func checkHook(hook string) (string, error) {
	if !strings.Contains(hook, ":") {
		return "", fmt.Errorf("%.80q must name a file or module and its function, as in agent.py:warm_up", hook)
	}
	return checkPythonEntrypoint(hook)
}

func checkPython(version string) (string, error) {
	for _, offered := range PythonVersions() {
		if version == offered {
			return version, nil
		}
		if strings.HasPrefix(version, offered+".") {
			return "", fmt.Errorf("the patch release is chosen for you: write %q", offered)
		}
	}
	return "", fmt.Errorf(`%.80q is not one of %s: for another, name an OCI image with "image:"`, version, strings.Join(PythonVersions(), ", "))
}

func checkPackage(name string) (string, error) {
	if !packageSyntax.MatchString(name) {
		return "", fmt.Errorf("%.80q must be the name of one Debian package, with no version, such as poppler-utils", name)
	}
	return name, nil
}

func checkBuild(command string) (string, error) {
	switch command = strings.TrimSpace(command); {
	case command == "":
		return "", errors.New("it is empty: give a shell command, or leave it out")
	case len(command) > maxBuildLength:
		return "", fmt.Errorf("it is longer than %d bytes: put it in a script, and name that", maxBuildLength)
	case strings.ContainsFunc(command, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }):
		return "", errors.New("it holds a control character: remove it")
	}
	return command, nil
}

func checkWarm(warm string) (string, error) {
	if warm != WarmEntrypoint && warm != WarmDependencies {
		return "", fmt.Errorf("%.80q must be %s or %s", warm, WarmEntrypoint, WarmDependencies)
	}
	return warm, nil
}
