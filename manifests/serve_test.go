package manifests

import (
	"fmt"
	"strings"
	"testing"
)

func TestServe(t *testing.T) {
	for source, want := range map[string]Serve{
		"{port: 3000, path: /invocations, ready: /ping}": {3000, "/invocations", "/ping", ""},
		"{protocol: a2a}":           {8080, "/", "", ProtocolA2A},
		"{}":                        DefaultServe(),
		"{path: '/größe?stream=1'}": {8080, "/gr%C3%B6%C3%9Fe?stream=1", "", ""},
	} {
		if m, err := Parse([]byte(minimal + "serve: " + source)); err != nil || *m.Serve != want {
			t.Errorf("%s: got %+v, %v", source, m, err)
		}
	}
	for source, want := range map[string]string{
		"serve: {protocol: mcp}":               "write a2a",
		"serve: {port: 0}":                     "from 1 to 65535",
		"serve: {path: invocations}":           "such as /invocations",
		"serve: {ready: 'http://localhost/a'}": "with no host",
		"serve: {path: \"/a\\r\\nHost: b\"}":   "path of a URL",
		"serve: {prot: 80}":                    `did you mean "port"?`,
		"port: 80":                             `indent it under "serve:"`,
	} {
		if _, err := Parse([]byte(minimal + source)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v", source, err)
		}
	}
}
