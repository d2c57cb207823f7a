package manifests

import (
	"encoding/json"

	"go.yaml.in/yaml/v3"

	"github.com/soukhq/souk/internal/plumbing/yamldoc"
)

// required lists the keys that have no default, each with an example value.
var required = [][2]string{
	{"name", "my-agent"},
	{"version", "1.0.0"},
}

// Parse reads a souk.yaml and applies its defaults. It refuses whatever it does
// not understand: the error joins an *Error for each fault.
func Parse(data []byte) (*Manifest, error) {
	var d decoder
	root := d.read(FileName, data, "the file is empty: it needs name, version, runtime and entrypoint")
	if root == nil {
		return nil, d.Err()
	}
	m := &Manifest{Limits: DefaultLimits(), RunToken: true}
	given := d.section(root, FileName, d.manifestFields(m))
	for _, key := range required {
		if !given[key[0]] && root.Kind == yaml.MappingNode {
			d.Fail(root, `%s is missing: add a line like "%s: %s"`, key[0], key[0], key[1])
		}
	}
	if root.Kind == yaml.MappingNode {
		d.settleRuntime(m, root, given)
	}
	if d.Err() == nil {
		d.crossCheckSettings(root, m)
		d.crossCheckBuild(root, m)
		d.crossCheckConnections(root, m)
	}
	if err := d.Err(); err != nil {
		return nil, err
	}
	return m, nil
}

// sections lists the keys of every section, to tell where a stray one belongs.
func sections() map[string]fields {
	var d decoder
	return map[string]fields{
		FileName:   d.manifestFields(nil),
		"selftest": d.selftestFields(nil),
		"egress":   d.egressFields(nil),
		"limits":   d.limitFields(nil),
		"hooks":    d.hookFields(nil),
		"serve":    d.serveFields(nil),
	}
}

func (d *decoder) manifestFields(m *Manifest) fields {
	return fields{
		"name":          func(n *yaml.Node) { m.Name = d.checked(n, "name", checkName) },
		"version":       func(n *yaml.Node) { m.Version = d.checked(n, "version", checkVersion) },
		"description":   func(n *yaml.Node) { m.Description = d.description(n) },
		"runtime":       func(n *yaml.Node) { m.Runtime = d.checked(n, "runtime", checkRuntime) },
		"entrypoint":    func(n *yaml.Node) { d.entrypoint = n },
		"image":         func(n *yaml.Node) { m.Image = d.checked(n, "image", checkImage) },
		"serve":         func(n *yaml.Node) { m.Serve = d.serve(n) },
		"python":        func(n *yaml.Node) { m.Python = d.checked(n, "python", checkPython) },
		"packages":      func(n *yaml.Node) { m.Packages = d.set(n, "packages", checkPackage) },
		"build":         func(n *yaml.Node) { m.Build = d.checked(n, "build", checkBuild) },
		"hooks":         func(n *yaml.Node) { d.section(n, "hooks", d.hookFields(&m.Hooks)) },
		"output_schema": func(n *yaml.Node) { m.OutputSchema = d.checked(n, "output_schema", checkPath) },
		"input_schema":  func(n *yaml.Node) { m.InputSchema = d.checked(n, "input_schema", checkPath) },
		"scopes":        func(n *yaml.Node) { m.Scopes = d.set(n, "scopes", checkScopeOrListing) },
		"env":           func(n *yaml.Node) { m.Env = d.texts(n, "env", checkVariable) },
		"settings":      func(n *yaml.Node) { m.Settings = d.settings(n) },
		"warm":          func(n *yaml.Node) { m.Warm = d.checked(n, "warm", checkWarm) },
		"price":         func(n *yaml.Node) { m.Price = d.money(n, "price") },
		"run_token":     func(n *yaml.Node) { m.RunToken = d.boolean(n, "run_token") },
		"limits":        func(n *yaml.Node) { d.section(n, "limits", d.limitFields(&m.Limits)) },
		"allow_credentials": func(n *yaml.Node) {
			m.AllowCredentials = d.set(n, "allow_credentials", checkPath)
		},
		"publisher_secrets": func(n *yaml.Node) {
			m.PublisherSecrets = d.set(n, "publisher_secrets", checkScope)
		},
		"connections": func(n *yaml.Node) { m.Connections = d.connections(n) },
		"egress": func(n *yaml.Node) {
			if n.Kind == yaml.SequenceNode {
				d.Fail(n, `egress is not a list: put the hosts under "allow:"`)
				return
			}
			d.section(n, "egress", d.egressFields(&m.Egress))
		},
		"selftest": func(n *yaml.Node) {
			m.Selftest = &Selftest{Input: json.RawMessage("{}")}
			d.section(n, "selftest", d.selftestFields(m.Selftest))
		},
	}
}

func (d *decoder) egressFields(e *Egress) fields {
	return fields{
		"allow": func(n *yaml.Node) { e.Allow = d.set(n, "egress.allow", checkHost) },
	}
}

func (d *decoder) selftestFields(s *Selftest) fields {
	return fields{
		"input":       func(n *yaml.Node) { s.Input = d.appendJSON(nil, n, "selftest.input") },
		"settings":    func(n *yaml.Node) { s.Settings = d.texts(n, "selftest.settings", checkSettingName) },
		"answers":     func(n *yaml.Node) { s.Answers = d.answers(n) },
		"tools":       func(n *yaml.Node) { s.Tools = d.replies(n, "selftest.tools") },
		"listings":    func(n *yaml.Node) { s.Listings = d.replies(n, "selftest.listings") },
		"models":      func(n *yaml.Node) { s.Models = d.replies(n, "selftest.models") },
		"connections": func(n *yaml.Node) { s.Connections = d.replies(n, "selftest.connections") },
	}
}

func (d *decoder) description(node *yaml.Node) string {
	if yamldoc.IsNull(node) {
		return ""
	}
	return d.checked(node, "description", checkDescription)
}
