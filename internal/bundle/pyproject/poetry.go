package pyproject

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// PoetryLockFile is read as two lists in the form of requirements.txt: what the project asks for, and
// the lock as constraints on that. The installer then finds which of the locked packages are needed.
const (
	PoetryLockFile = "poetry.lock"
	WantedFile     = "poetry-wanted.txt"
	LockedFile     = "poetry-locked.txt"
)

// Poetry is a project's poetry.lock.
type Poetry struct {
	// Lists has WantedFile and LockedFile.
	Lists map[string][]byte
	// Paths are those of packages that lie in the bundle, or should.
	Paths []string
	// RequiresPython is in the form of requires-python.
	RequiresPython string
}

var (
	requirementName = regexp.MustCompile(`^\s*([A-Za-z0-9][A-Za-z0-9._-]*)\s*(\[[^\]]*\])?`)
	separators      = regexp.MustCompile(`[-_.]+`)
	release         = regexp.MustCompile(`^\d+(\.\d+)*`)
	poetryClause    = regexp.MustCompile(`(\^|~=?|[<>!=]=?)?\s*v?(\d[\w.*+!]*)`)
)

func normalName(name any) string {
	return separators.ReplaceAllString(strings.ToLower(fmt.Sprint(name)), "-")
}

// ReadPoetry takes clean text.
func ReadPoetry(pyproject, lockText []byte) (*Poetry, error) {
	config, err := parse(File, pyproject)
	if err != nil {
		return nil, err
	}
	lock, err := parse(PoetryLockFile, lockText)
	if err != nil {
		return nil, err
	}
	if version := text(at(lock, "metadata"), "lock-version"); !strings.HasPrefix(version, "2.") {
		return nil, stale("is not in a format that Poetry 1.3 to 2 writes")
	}
	p := &Poetry{RequiresPython: strings.Join(clauses(text(at(lock, "metadata"), "python-versions")), ",")}
	locked, names, err := p.constraints(list(lock["package"]))
	if err != nil {
		return nil, err
	}
	wanted := requirements(config)
	for _, line := range wanted {
		if name := requirementName.FindStringSubmatch(line); name == nil || !names[normalName(name[1])] {
			return nil, stale(fmt.Sprintf("lacks %.80q, which %s asks for", line, File))
		}
	}
	p.Lists = map[string][]byte{}
	for name, lines := range map[string][]string{WantedFile: wanted, LockedFile: locked} {
		if i := slices.IndexFunc(lines, func(line string) bool { return strings.ContainsAny(line, "\r\n") }); i >= 0 {
			return nil, stale(fmt.Sprintf("has a line break within %.80q", lines[i]))
		}
		p.Lists[name] = []byte(strings.Join(lines, "\n"))
	}
	return p, nil
}

func stale(fault string) error {
	return fmt.Errorf(`%s %s: run "poetry lock" with Poetry 2, and deploy again`, PoetryLockFile, fault)
}

func (p *Poetry) constraints(packages []any) (lines []string, names map[string]bool, err error) {
	names = map[string]bool{}
	versions := map[string]int{}
	for _, entry := range packages {
		versions[normalName(at(entry)["name"])]++
	}
	for _, entry := range packages {
		locked := at(entry)
		if groups := list(locked["groups"]); groups != nil && !slices.Contains(groups, any("main")) {
			continue
		}
		name, source := normalName(locked["name"]), at(locked, "source")
		marker := cmp.Or(text(locked, "markers"), text(at(locked, "markers"), "main"))
		if names[name] && marker == "" {
			return nil, nil, stale(fmt.Sprintf("has two versions of %.80s, and does not say when each applies", name))
		}
		names[name] = true

		line, place, hashes := name+"=="+text(locked, "version"), text(source, "url"), ""
		for _, file := range list(locked["files"]) {
			hashes += " --hash=" + text(at(file), "hash")
		}
		switch text(source, "type") {
		case "git":
			line = name + " @ git+" + place + "@" + text(source, "resolved_reference")
		case "url":
			line = name + " @ " + place
		case "directory", "file":
			line, p.Paths = name+" @ ./"+place, append(p.Paths, place)
		case "legacy":
			lines = append(lines, "--extra-index-url "+place)
		}
		if folder := text(source, "subdirectory"); folder != "" {
			line += "#subdirectory=" + folder
		}
		// One version holds wherever it is needed, so only a choice between several takes its marker.
		if versions[name] > 1 && marker != "" {
			line += " ; " + marker
		}
		lines = append(lines, line+hashes)
	}
	return lines, names, nil
}

// requirements lists the project's own, without extras or groups.
func requirements(config table) (lines []string) {
	listed, isList := at(config, "project")["dependencies"].([]any)
	for _, entry := range listed {
		line := fmt.Sprint(entry)
		// The lock has the place, with its commit.
		if name := requirementName.FindString(line); strings.HasPrefix(strings.TrimSpace(line[len(name):]), "@") {
			_, marker, _ := strings.Cut(line, ";")
			line = strings.TrimSuffix(name+";"+marker, ";")
		}
		lines = append(lines, line)
	}
	if isList {
		return lines
	}
	dependencies := at(config, "tool", "poetry", "dependencies")
	for _, name := range slices.Sorted(maps.Keys(dependencies)) {
		choices := list(dependencies[name])
		if choices == nil && name != "python" {
			choices = []any{dependencies[name]}
		}
		for _, choice := range choices {
			if version, plain := choice.(string); plain {
				choice = table{"version": version}
			}
			if at(choice)["optional"] != true {
				lines = append(lines, requirement(name, at(choice)))
			}
		}
	}
	return lines
}

// requirement rewrites an entry of tool.poetry.dependencies.
func requirement(name string, entry table) string {
	var extras, markers []string
	for _, extra := range list(entry["extras"]) {
		extras = append(extras, fmt.Sprint(extra))
	}
	if extras != nil {
		name += "[" + strings.Join(extras, ",") + "]"
	}
	for _, clause := range clauses(text(entry, "python")) {
		version := strings.TrimLeft(clause, "<>=!~")
		variable := "python_version"
		if strings.Count(version, ".") > 1 {
			variable = "python_full_version"
		}
		markers = append(markers, fmt.Sprintf("%s %s '%s'", variable, strings.TrimSuffix(clause, version), version))
	}
	if platform := text(entry, "platform"); platform != "" {
		markers = append(markers, "sys_platform == '"+platform+"'")
	}
	if marker := text(entry, "markers"); marker != "" {
		markers = append(markers, "("+marker+")")
	}
	return strings.TrimSuffix(name+strings.Join(clauses(text(entry, "version")), ",")+" ; "+strings.Join(markers, " and "), " ; ")
}

// clauses rewrites a range of Poetry's in the standard form. That has no "or", so such a range allows anything.
func clauses(constraint string) (all []string) {
	if strings.Contains(constraint, "|") {
		return nil
	}
	for _, match := range poetryClause.FindAllStringSubmatch(constraint, -1) {
		operator, version := match[1], match[2]
		parts := numbers(strings.Split(release.FindString(version), ".")...)
		fixed := min(1, len(parts)-1) // the last part that may not change
		switch operator {
		case "^":
			if fixed = slices.IndexFunc(parts, func(part int) bool { return part != 0 }); fixed < 0 {
				fixed = len(parts) - 1
			}
			fallthrough
		case "~":
			parts[fixed]++
			all = append(all, ">="+version, "<"+strings.ReplaceAll(strings.Trim(fmt.Sprint(parts[:fixed+1]), "[]"), " ", "."))
		case "", "=":
			all = append(all, "=="+version)
		default:
			all = append(all, operator+version)
		}
	}
	return all
}

func text(t table, key string) string {
	value, _ := t[key].(string)
	return value
}
