package manifests

import (
	"errors"

	"go.yaml.in/yaml/v3"
)

// ParseReplies reads a file of canned replies, in YAML or JSON. It has the keys
// tools, models, connections and listings of a manifest's selftest.
func ParseReplies(name string, data []byte) (*Selftest, error) {
	var (
		d       decoder
		replies Selftest
	)
	if root := d.read(name, data, "the file is empty"); root != nil {
		d.section(root, "this file", fields{
			"tools":       func(n *yaml.Node) { replies.Tools = d.replies(n, "tools") },
			"listings":    func(n *yaml.Node) { replies.Listings = d.replies(n, "listings") },
			"models":      func(n *yaml.Node) { replies.Models = d.replies(n, "models") },
			"connections": func(n *yaml.Node) { replies.Connections = d.replies(n, "connections") },
		})
	}
	if err := d.Err(); err != nil {
		return nil, errors.Join(err, errors.New("canned replies go under listings, tools, models or connections, each by its name"))
	}
	return &replies, nil
}
