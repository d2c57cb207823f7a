package manifests

import (
	"fmt"
	"net/url"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Serve says that the entrypoint is an HTTP server, and how a run calls it.
type Serve struct {
	Port int `json:"port"`
	// Path is where a run posts its input.
	Path string `json:"path"`
	// Ready, if set, is a path that answers a GET with success once the server can take a run.
	Ready string `json:"ready,omitempty"`
	// Protocol is ProtocolA2A, or empty for a server that takes the input as it is.
	Protocol string `json:"protocol,omitempty"`
}

// ProtocolA2A is the JSON-RPC of A2A 1.0.
const ProtocolA2A = "a2a"

// DefaultServe returns what "serve: {}" means.
func DefaultServe() Serve { return Serve{Port: 8080, Path: "/"} }

func (d *decoder) serve(node *yaml.Node) *Serve {
	serve := DefaultServe()
	d.section(node, "serve", d.serveFields(&serve))
	return &serve
}

func (d *decoder) serveFields(s *Serve) fields {
	return fields{
		"port":     func(n *yaml.Node) { s.Port = int(d.count(n, "serve.port", 1, 65535)) },
		"path":     func(n *yaml.Node) { s.Path = d.checked(n, "serve.path", checkRequestPath) },
		"ready":    func(n *yaml.Node) { s.Ready = d.checked(n, "serve.ready", checkRequestPath) },
		"protocol": func(n *yaml.Node) { s.Protocol = d.checked(n, "serve.protocol", checkProtocol) },
	}
}

func checkProtocol(protocol string) (string, error) {
	if protocol != ProtocolA2A {
		return "", fmt.Errorf("%.80q is unknown: write %s, or leave it out for a server that takes the input as it is", protocol, ProtocolA2A)
	}
	return protocol, nil
}

func checkRequestPath(path string) (string, error) {
	parsed, err := url.ParseRequestURI(path)
	if err != nil || !strings.HasPrefix(path, "/") || strings.ContainsAny(path, " #") || len(path) > 1024 {
		return "", fmt.Errorf("%.80q must be the path of a URL, with no host and no space, such as /invocations", path)
	}
	return parsed.RequestURI(), nil
}
