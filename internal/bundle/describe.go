package bundle

import (
	"bytes"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/soukhq/souk/internal/bundle/inputschema"
	"github.com/soukhq/souk/internal/bundle/pyproject"
	"github.com/soukhq/souk/internal/plumbing/text"
	"github.com/soukhq/souk/manifests"
)

// RequirementsFile lists a Python listing's dependencies.
const RequirementsFile = "requirements.txt"

const (
	maxTextSize         = 1 << 20
	maxLockSize         = 8 << 20
	maxRequirementFiles = 32
	// maxOutputSchema is small because every run's offer carries it.
	maxOutputSchema = 128 << 10
	// maxSuggestedLength bounds the cost of comparing a missing name with every file's.
	maxSuggestedLength = 80
)

// includeLine matches the options with which one requirements file reads another.
var includeLine = regexp.MustCompile(`(?m)^[ \t]*(?:-[rc][ \t]*|--(?:requirement|constraint)(?:=|[ \t]+))(?:"([^"\n]+)"|'([^'\n]+)'|(\S+))`)

// files finds a bundle's files by path.
type files map[string]*entry

func indexFiles(entries []entry) files {
	all := files{}
	for i, e := range entries {
		if !e.folder {
			all[e.path] = &entries[i]
		}
	}
	return all
}

func (all files) manifest() (*manifests.Manifest, error) {
	data, err := all.clean(manifests.FileName, "the manifest")
	if err != nil {
		return nil, err
	}
	manifest, err := manifests.Parse(data)
	if err != nil {
		return nil, fault{ErrInvalid, err}
	}
	return manifest, nil
}

// describe reads, checks and cleans the files that Souk itself understands.
func describe(entries []entry, info *Info) (err error) {
	all := indexFiles(entries)
	if info.Manifest, err = all.manifest(); err != nil {
		return err
	}
	// A module is not looked for: it may come from a dependency. Nor is a file that the build or the image may give.
	if file, _, _ := info.Manifest.Target(); file != "" && all[file] == nil && info.Manifest.Build == "" && info.Manifest.Image == "" {
		return all.errMissing(file, "the entrypoint")
	}
	if info.InputSchema, err = all.schema(info.Manifest.InputSchema, "the input schema", maxTextSize); err != nil {
		return err
	}
	if info.OutputSchema, err = all.schema(info.Manifest.OutputSchema, "the output schema", maxOutputSchema); err != nil {
		return err
	}
	manifest := info.Manifest
	if name := manifest.ImageArchive(); name != "" && all[name] == nil {
		return all.errMissing(name, "the image")
	}
	switch {
	case manifest.Runtime == manifests.RuntimeGo:
		return all.checkGoProject(info)
	case manifest.Image != "":
		return nil
	case manifest.Runtime == manifests.RuntimeNode:
		return all.addNodeProject(info)
	}
	if err := all.describePython(info); err != nil {
		return err
	}
	if all[RequirementsFile] == nil {
		return nil
	}
	info.Requirements = map[string][]byte{}
	return all.addRequirements(info, RequirementsFile, "the requirements")
}

// clean returns a text file's clean form, and puts that in the bundle in its place.
func (all files) clean(name, role string) ([]byte, error) {
	e := all[name]
	if e == nil {
		return nil, all.errMissing(name, role)
	}
	data, err := readText(name, e.content)
	if err != nil {
		return nil, err
	}
	e.content = inMemory(data)
	return data, nil
}

func (all files) addRequirements(info *Info, name, role string) error {
	found := info.Requirements
	if _, ok := found[name]; ok {
		return nil
	}
	if len(found) == maxRequirementFiles {
		return tooLarge("%s includes more than %d files", RequirementsFile, maxRequirementFiles-1)
	}
	data, err := all.clean(name, role)
	if err != nil {
		return err
	}
	found[name] = data
	info.refuse(checkRequirementPaths(data))
	for _, match := range includeLine.FindAllStringSubmatch(strings.ReplaceAll(string(data), "\\\n", ""), -1) {
		included := canonicalPath(strings.Join(match[1:], ""))
		if strings.Contains(included, "://") {
			continue // the installer fetches it, inside the build VM
		}
		if !isAbsolute(included) {
			included = path.Join(path.Dir(name), included)
		}
		if err := all.addRequirements(info, included, "included by "+name); err != nil {
			return err
		}
	}
	return nil
}

func readText(name string, file content) ([]byte, error) {
	limit := int64(maxTextSize)
	if name == pyproject.LockFile || name == pyproject.PoetryLockFile || name == npmLockFile || name == npmShrinkwrapFile {
		limit = maxLockSize
	}
	if file.size > limit {
		return nil, tooLarge("%q is larger than its limit of %d MiB", name, limit>>20)
	}
	var raw bytes.Buffer
	if err := copyContent(&raw, name, file); err != nil {
		return nil, err
	}
	data, err := text.Clean(raw.Bytes())
	if err != nil {
		return nil, invalid("%s: %w", name, err)
	}
	return data, nil
}

func (all files) errMissing(name, role string) error {
	if len(name) <= maxSuggestedLength {
		if meant := text.Closest(name, slices.Sorted(maps.Keys(all))); meant != "" {
			return invalid("%q (%s) is not in the bundle: did you mean %q?", name, role, meant)
		}
	}
	return invalid("%.255q (%s) is not in the bundle: check its path, and that %s does not list it", name, role, ignoreFile)
}

func errNoManifest(names []string) error {
	for _, name := range names {
		if lower := strings.ToLower(name); strings.HasPrefix(lower, "souk.y") {
			return invalid("there is no %s: rename %q to it", manifests.FileName, name)
		}
	}
	return invalid("there is no %s at the top of the bundle: give the folder that holds it, or write one with `souk init`", manifests.FileName)
}

// schema returns nil if the manifest names none.
func (all files) schema(name, role string, limit int) ([]byte, error) {
	if name == "" {
		return nil, nil
	}
	data, err := all.clean(name, role)
	if err != nil {
		return nil, err
	}
	if len(data) > limit {
		return nil, tooLarge("%q (%s) is larger than its limit of %d KiB", name, role, limit>>10)
	}
	if err = text.CheckJSON(data); err == nil {
		err = inputschema.Usable(data)
	}
	if err != nil {
		return nil, invalid("%q is not a valid JSON Schema: %w", name, err)
	}
	return data, nil
}
