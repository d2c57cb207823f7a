package manifests

import (
	"encoding/json"

	"go.yaml.in/yaml/v3"

	"github.com/soukhq/souk/internal/plumbing/yamldoc"
)

// replies reads a mapping from names to canned replies of any shape.
func (d *decoder) replies(node *yaml.Node, name string) map[string]json.RawMessage {
	var replies map[string]json.RawMessage
	d.Entries(node, name, func(key, value *yaml.Node) {
		if replies == nil {
			replies = map[string]json.RawMessage{}
		}
		replies[key.Value] = d.appendJSON(nil, value, name)
	})
	return replies
}

// answers reads a list of values of any shape.
func (d *decoder) answers(node *yaml.Node) (answers []json.RawMessage) {
	const name = "selftest.answers"
	if node.Kind != yaml.SequenceNode {
		if !yamldoc.IsNull(node) {
			d.Fail(node, "%s must be a list, with one answer for each question", name)
		}
		return nil
	}
	for _, item := range node.Content {
		answers = append(answers, d.appendJSON(nil, yamldoc.Resolve(item), name))
	}
	return answers
}

// appendJSON writes node as JSON, keeping the order of its keys.
func (d *decoder) appendJSON(out []byte, node *yaml.Node, name string) []byte {
	separator := ""
	switch node.Kind {
	case yaml.MappingNode:
		out = append(out, '{')
		d.Entries(node, name, func(key, value *yaml.Node) {
			out = d.appendValue(append(out, separator...), key, key.Value)
			out = d.appendJSON(append(out, ':'), value, name)
			separator = ","
		})
		return append(out, '}')
	case yaml.SequenceNode:
		out = append(out, '[')
		for _, item := range node.Content {
			out = d.appendJSON(append(out, separator...), yamldoc.Resolve(item), name)
			separator = ","
		}
		return append(out, ']')
	default:
		return d.appendScalar(out, node)
	}
}

func (d *decoder) appendScalar(out []byte, node *yaml.Node) []byte {
	switch node.Tag {
	case "!!str", "!!timestamp":
		return d.appendValue(out, node, node.Value)
	case "!!null":
		return append(out, "null"...)
	case "!!bool":
		return d.appendValue(out, node, d.boolean(node, "a boolean"))
	case "!!int", "!!float":
		// A number is copied, not converted, so that it loses no digits, and
		// so that a postal code such as 01234 is not read as octal.
		if !json.Valid([]byte(node.Value)) {
			d.Fail(node, "%.80q is not a JSON number: write it in plain decimal, or in quotes if it is text", node.Value)
		}
		return append(out, node.Value...)
	default:
		d.Fail(node, "the YAML tag %.80q is not supported: remove it", node.Tag)
		return out
	}
}

func (d *decoder) appendValue(out []byte, at *yaml.Node, value any) []byte {
	encoded, err := json.Marshal(value)
	if err != nil {
		d.Fail(at, "%v", err)
	}
	return append(out, encoded...)
}
