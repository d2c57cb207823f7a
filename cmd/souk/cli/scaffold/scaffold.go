// Package scaffold writes the files that make a folder an agent, for `souk init`.
package scaffold

import (
	"cmp"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"text/template"

	"github.com/soukhq/souk/manifests"
)

// Runtimes are the values of Options.Runtime.
var Runtimes = []string{manifests.RuntimePython, manifests.RuntimeNode, manifests.RuntimeGo}

//go:embed templates support/souk_support.*
var templateFiles embed.FS

// Options are the user's choices. Whatever is empty is told from the folder.
type Options struct {
	Name, Runtime, Image string
	// Agent is a framework's graph or agent, as FILE:NAME.
	Agent string
}

// Result says what Init found and did.
type Result struct {
	Manifest *manifests.Manifest `json:"manifest"`
	// Framework and Agent are set if an adapter was written.
	Framework string   `json:"framework,omitempty"`
	Agent     string   `json:"agent,omitempty"`
	Written   []string `json:"written"`
	// Notes are what the user should still do.
	Notes []string `json:"notes,omitempty"`
	// RunFlags are those with which `souk run` tries the agent.
	RunFlags string `json:"run_flags"`
}

// A plan is what is to be written. The templates read its exported fields.
type plan struct {
	Options
	Entrypoint                     string
	Serve                          *manifests.Serve
	Memory                         string
	Providers, Hosts, Requirements []string
	Connections                    []keyedAPI
	// Elsewhere means that one of those serves the model.
	Elsewhere bool
	// Model is the value of the variable MODEL.
	Model string
	// Input and Reply, which is YAML, are an adapter's self-test.
	Input map[string]string
	Reply string
	// Starter is set if the code is Souk's own greeting.
	Starter bool
	Adapted *adapter

	// files maps a path to its template.
	files map[string]string
	notes []string
}

// Init makes dir, if need be, and writes what it lacks. It changes no file that exists.
func Init(dir string, options Options) (*Result, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if stat, err := os.Stat(dir); err == nil && !stat.IsDir() {
		return nil, fmt.Errorf("%s is a file: give the project's folder", dir)
	}
	project := project{os.DirFS(dir)}
	if project.has(manifests.FileName) {
		return nil, fmt.Errorf("%s already has a %s: `souk validate` checks it", dir, manifests.FileName)
	}
	options.Name = cmp.Or(options.Name, nameOf(dir))
	p, err := project.plan(options)
	if err != nil {
		return nil, err
	}
	contents, err := p.render()
	if err != nil {
		return nil, err
	}
	result := &Result{Notes: p.notes, RunFlags: p.runFlags()}
	if p.Adapted != nil {
		result.Framework, result.Agent = p.Adapted.framework.name, p.Adapted.String()
	}
	if result.Manifest, err = manifests.Parse([]byte(contents[manifests.FileName])); err != nil {
		return nil, fmt.Errorf("nothing was written, because the manifest would be wrong: %w", err)
	}
	maps.DeleteFunc(contents, func(name, _ string) bool { return project.has(name) })
	result.Written, err = write(dir, contents)
	return result, err
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

func nameOf(dir string) string {
	name := notInName.ReplaceAllString(strings.ToLower(filepath.Base(dir)), "-")
	return cmp.Or(strings.Trim(name[:min(len(name), 63)], "-"), "my-agent")
}

func (p *plan) render() (map[string]string, error) {
	templates, err := template.New("").Funcs(template.FuncMap{"join": strings.Join, "yaml": yamlText, "json": jsonText}).
		ParseFS(templateFiles, "templates/*.tmpl", "templates/adapters/*.tmpl")
	if err != nil {
		return nil, err
	}
	p.files[manifests.FileName], p.files[".soukignore"] = "souk.yaml", "soukignore"
	contents := map[string]string{manifests.SchemaFileName: manifests.JSONSchema}
	for path, name := range p.files {
		if support, err := templateFiles.ReadFile("support/" + name); err == nil {
			contents[path] = string(support)
			continue
		}
		var content strings.Builder
		if err := templates.ExecuteTemplate(&content, name+".tmpl", p); err != nil {
			return nil, err
		}
		contents[path] = content.String()
	}
	return contents, nil
}

var plainYAML = regexp.MustCompile(`^([A-Za-z.][\w./@:-]*[\w.]|\.)$`)

// yamlText quotes a value unless YAML would read it as the same text.
func yamlText(value string) string {
	if plainYAML.MatchString(value) && !slices.Contains([]string{"true", "false", "null"}, strings.ToLower(value)) {
		return value
	}
	return fmt.Sprintf("%q", value)
}

func jsonText(value map[string]string) string {
	encoded, _ := json.Marshal(value) // Strings always encode.
	return strings.NewReplacer(`":"`, `": "`, `","`, `", "`).Replace(string(encoded))
}

func (p *plan) runFlags() string {
	flags := "--input '{}'"
	switch {
	case p.Starter:
		flags = `--input '{"name": "Ada"}'`
	case p.Adapted != nil:
		flags = "--input '" + jsonText(p.Input) + "'"
	}
	for _, name := range p.Providers {
		flags += fmt.Sprintf(" --secret model:%s=%s_API_KEY", name, strings.ToUpper(name))
	}
	for _, api := range p.Connections {
		flags += fmt.Sprintf(" --secret %s=%s", api.Name, api.Env)
	}
	return flags
}

// write makes all the files or none.
func write(dir string, contents map[string]string) (written []string, err error) {
	for _, name := range slices.Sorted(maps.Keys(contents)) {
		if err = create(filepath.Join(dir, name), contents[name]); err != nil {
			for _, made := range written {
				err = errors.Join(err, os.Remove(filepath.Join(dir, made)))
			}
			return nil, err
		}
		written = append(written, name)
	}
	return written, nil
}

func create(path, content string) error {
	if err := os.MkdirAll(filepath.Dir(path), fs.ModePerm); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	_, err = file.WriteString(content)
	if err := errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
