package manifests

import (
	"strings"
	"testing"
)

func withConnections(t *testing.T, connections string) *Manifest {
	t.Helper()
	m, err := Parse([]byte(minimal + "connections: {" + connections + "}"))
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestAConnectionsMistakesAreNamed(t *testing.T) {
	for connections, want := range map[string]string{
		`a: {hosts: [api.test]}`:                                                              "key_from is missing",
		`a: {key_from: tenant}`:                                                               "must list from 1",
		`a: {hosts: [], key_from: tenant}`:                                                    "must list from 1",
		`a: {host: [api.test], key_from: tenant}`:                                             `did you mean "hosts"`,
		`a: {hosts: [api.test], key_from: operator}`:                                          "publisher or tenant",
		`a: {hosts: ["*.api.test"], key_from: tenant}`:                                        "plain host name",
		`a: {hosts: ["https://api.test"], key_from: tenant}`:                                  "plain host name",
		`a: {hosts: [10.0.0.1], key_from: tenant}`:                                            "10.0.0.1",
		`"b/c:d": {hosts: [api.test], key_from: tenant}`:                                      "lower-case",
		`a: {hosts: [api.test], key_from: tenant, auth: {header: host}}`:                      "can carry a key",
		`a: {hosts: [api.test], key_from: tenant, auth: {query: key, scheme: Token}}`:         "cannot be combined",
		`a: {hosts: [api.test], key_from: tenant, auth: {none: true}}`:                        "egress.allow",
		`a: {hosts: [api.test], key_from: tenant}, b: {hosts: [API.test.], key_from: tenant}`: "api.test is already in connections.a",
	} {
		if _, err := Parse([]byte(minimal + "connections: {" + connections + "}")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", connections, err, want)
		}
	}
	if _, err := Parse([]byte(minimal + `scopes: ["acme/search:tavily"]`)); err == nil {
		t.Error("a scope can name another listing's key")
	}
}

func TestAnyNewWayForAKeyOrDataToLeaveWidens(t *testing.T) {
	from := withConnections(t, `a: {hosts: [one.test, two.test], key_from: tenant, env: A}`)
	for connections, widens := range map[string]bool{
		`a: {hosts: [two.test], key_from: tenant, env: B}`:             false,
		`a: {hosts: [one.test, three.test], key_from: tenant}`:         true,
		`a: {hosts: [one.test], key_from: publisher}`:                  true,
		`a: {hosts: [one.test], key_from: tenant, auth: {query: say}}`: true,
		`b: {hosts: [one.test], key_from: tenant}`:                     true,
	} {
		if diff := Diff(from, withConnections(t, connections)); diff.Widens != widens {
			t.Errorf("%s: %+v", connections, diff)
		}
	}
}
