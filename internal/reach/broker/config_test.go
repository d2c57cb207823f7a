package broker

import (
	"strings"
	"testing"

	"github.com/soukhq/souk/manifests"
	"go.yaml.in/yaml/v3"
)

func TestValidateNamesTheMistake(t *testing.T) {
	for text, want := range map[string]string{
		`tools: {a/b: {}}`:                                                                                  `tools: the name "a/b"`,
		`tools: {a: {url: "https://h"}}`:                                                                    "tools.a.scope:",
		`tools: {a: {scope: s, url: "h/path"}}`:                                                             "tools.a.url:",
		`tools: {a: {scope: s, url: "https://{host}/x"}}`:                                                   "tools.a.url:",
		`tools: {a: {scope: s, url: "https://u:p@h"}}`:                                                      "no user or password",
		`tools: {a: {scope: s, url: "https://h/x?a={b}"}}`:                                                  "braces",
		`tools: {a: {scope: s, url: "https://h/x?accountId=1"}}`:                                            "the broker's to set",
		`tools: {a: {scope: s, url: "https://h", method: TRACE}}`:                                           "tools.a.method:",
		`tools: {a: {scope: s, url: "https://h", auth: {header: "a b"}}}`:                                   "tools.a.auth.header:",
		`tools: {a: {scope: s, url: "https://h", schema: {type: array}}}`:                                   "tools.a.schema:",
		`tools: {a: {scope: s, url: "https://h", schema: {$ref: "file:///x"}}}`:                             "tools.a.schema:",
		`tools: {a: {scope: s, url: "https://h", schema: {required: [account_id]}}}`:                        "must not require account_id",
		`tools: {a: {scope: s, url: "https://h", schema: {x-souk-data: please}}}`:                           "true or false",
		`tools: {a: {scope: s, url: "https://h", schema: {properties: {account_id: {x-souk-data: true}}}}}`: "another tenant_field",
		`connections: {github: {mask: [a..b]}}`:                                                             "connections.github.mask:",
		`connections: {gitlab: {}}`:                                                                         "except for github, slack, stripe",
		`connections: {github: {scopes: {s: ["FETCH /x"]}}}`:                                                "connections.github.scopes.s:",
		`connections: {github: , z: {hosts: [API.github.com], scopes: {s: [GET /]}}}`:                       "already belongs to the connection github",
		`models: {groq: {url: "https://h"}}`:                                                                "models.groq.api:",
		`models: {openai: {}}`:                                                                              "models.openai.url:",
		`models: {openai: {url: "https://h", key_env: sk-oops}}`:                                            "not the key",
	} {
		var config Config
		if err := yaml.Unmarshal([]byte(text), &config); err != nil {
			t.Fatal(text, err)
		}
		if err := config.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\n\tgot %v, want %s", text, err, want)
		}
	}
}

func TestNewNeedsTheOperatorsKeyAndCA(t *testing.T) {
	for want, config := range map[string]Config{
		"models.openai.key_env":  {Models: map[string]Model{"openai": {URL: "https://h", KeyEnv: "SOUK_TEST_UNSET"}}},
		"models.openai.key_file": {Models: map[string]Model{"openai": {URL: "https://h", KeyFile: t.TempDir() + "/absent"}}},
		"CA":                     vendors,
	} {
		if _, err := New(config, Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestGuestEnvFollowsScopesAndOutlivesTheConfiguration(t *testing.T) {
	custom := Config{Connections: map[string]Connection{"crm": {Env: map[string]string{"CRM_KEY": "crm_0"}, Scopes: map[string][]Route{"crm:read": nil}}}}
	env := custom.GuestEnv(&manifests.Manifest{Scopes: []string{"github:read", "crm:read"}})
	equal(t, "CRM_KEY", env["CRM_KEY"], "crm_0")
	equal(t, "length of GITHUB_TOKEN, with github not yet configured", len(env["GITHUB_TOKEN"]), 40)
	equal(t, "SLACK_BOT_TOKEN, with no scope for it", env["SLACK_BOT_TOKEN"], "")
	equal(t, "OPENAI_BASE_URL", env["OPENAI_BASE_URL"], "http://10.200.0.1:8081/openai/v1")
	equal(t, "OPENAI_AGENTS_DISABLE_TRACING", env["OPENAI_AGENTS_DISABLE_TRACING"], "1")
}
