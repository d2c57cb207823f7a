package manifests

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"
)

const minimal = "name: a\nversion: 1.0.0\nruntime: python\nentrypoint: agent.py:handler\n"

const complete = `name: invoice-triage
version: 1.4.0-rc.1 # a comment
description: Flags overdue invoices.
runtime: python
entrypoint: ./src\agent.py:handler
input_schema: input.json
selftest:
  input: {task: ping, id: 12345678901234567890123, due: 2026-01-31, country: no, 7: ~}
  tools: {invoices.list: &reply {invoices: []}, invoices.get: *reply}
  models: {openai: [one, two]}
  connections: {github: {GET /user: {login: ada}}}
scopes: [invoices:read, invoices:comment, invoices:read]
egress:
  allow: [API.Example.com., api.example.com:443, db.example.com:5432, "*.bücher.example"]
limits:
  timeout: 1h30m
  wait: 48h
  memory: 1.5GiB
  cpus: 2
  disk: 64 MiB
  tool_calls: 0
  model_tokens: 50_000
  egress_connections: 5
  egress_bytes: 10MiB
run_token: false
`

func mustParse(t *testing.T, source string) *Manifest {
	t.Helper()
	m, err := Parse([]byte(source))
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestParseReadsEveryKey(t *testing.T) {
	want := &Manifest{
		Name: "invoice-triage", Version: "1.4.0-rc.1", Description: "Flags overdue invoices.",
		Runtime: "python", Entrypoint: "src/agent.py:handler", InputSchema: "input.json",
		Selftest: &Selftest{
			Input:       []byte(`{"task":"ping","id":12345678901234567890123,"due":"2026-01-31","country":"no","7":null}`),
			Tools:       map[string]json.RawMessage{"invoices.list": []byte(`{"invoices":[]}`), "invoices.get": []byte(`{"invoices":[]}`)},
			Models:      map[string]json.RawMessage{"openai": []byte(`["one","two"]`)},
			Connections: map[string]json.RawMessage{"github": []byte(`{"GET /user":{"login":"ada"}}`)},
		},
		Scopes: []string{"invoices:read", "invoices:comment"},
		Egress: Egress{Allow: []string{"api.example.com", "db.example.com:5432", "*.xn--bcher-kva.example"}},
		Limits: Limits{
			Timeout: Duration(90 * time.Minute), Wait: Duration(48 * time.Hour), Memory: 1536 * MiB, CPUs: 2, Disk: 64 * MiB,
			ModelTokens: 50_000, EgressConnections: 5, EgressBytes: 10 * MiB,
		},
	}
	for name, source := range map[string]string{
		"clean":            complete,
		"from Notepad":     "\ufeff" + strings.ReplaceAll(complete, "\n", "\r\n"),
		"document markers": "---\n" + complete + "---\n",
	} {
		if got := mustParse(t, source); !reflect.DeepEqual(got, want) {
			t.Errorf("%s:\n got %+v\nwant %+v", name, got, want)
		}
	}
}

func TestDefaults(t *testing.T) {
	got, err := json.Marshal(mustParse(t, minimal+"description:\nscopes:\negress:\nlimits:\n"))
	const want = `{"name":"a","version":"1.0.0","runtime":"python","entrypoint":"agent.py:handler","egress":{},` +
		`"limits":{"timeout":"10m","wait":"24h","memory":"512MiB","cpus":1,"disk":"1GiB","tool_calls":40,` +
		`"model_tokens":1000000,"egress_connections":1000,"egress_bytes":"1GiB"},"run_token":true}`
	if err != nil || string(got) != want {
		t.Errorf("got %s, %v\nwant %s", got, err, want)
	}
}

func TestJSONFormIsAManifestToo(t *testing.T) {
	want := mustParse(t, complete)
	encoded, err := json.Marshal(want)
	if err != nil {
		t.Fatal(err)
	}
	decoded := &Manifest{}
	if err := json.Unmarshal(encoded, decoded); err != nil || !reflect.DeepEqual(decoded, want) {
		t.Errorf("decoded %+v, %v", decoded, err)
	}
	if parsed := mustParse(t, string(encoded)); !reflect.DeepEqual(parsed, want) {
		t.Errorf("parsed %+v", parsed)
	}
}

func TestTarget(t *testing.T) {
	for entrypoint, want := range map[string][3]string{
		"agent.py":                 {"agent.py", "", ""},
		"my dir/my-agent.py:run":   {"my dir/my-agent.py", "", "run"},
		"package.module:graph.run": {"", "package.module", "graph.run"},
	} {
		file, module, object := mustParse(t, strings.Replace(minimal, "agent.py:handler", entrypoint, 1)).Target()
		if got := [3]string{file, module, object}; got != want {
			t.Errorf("%s: got %q, want %q", entrypoint, got, want)
		}
	}
}

func TestAnImagesEntrypointSelectsItsRuntime(t *testing.T) {
	for entrypoint, want := range map[string]string{
		"": "", "run.sh": "", "/srv/agent.py": "", "python3 -m agent": "",
		"agent.py": RuntimePython, "agent.main:run": RuntimePython, "agent.mjs:default": RuntimeNode,
	} {
		source := "name: a\nversion: 1.0.0\nimage: debian\n"
		if entrypoint != "" {
			source += "entrypoint: " + entrypoint
		}
		if got := mustParse(t, source).Runtime; got != want {
			t.Errorf("%q: got the runtime %q, want %q", entrypoint, got, want)
		}
	}
}

func TestEachFaultHasItsPlaceAndFix(t *testing.T) {
	with := func(old, replacement string) string { return strings.Replace(minimal, old, replacement, 1) }
	for _, c := range []struct{ source, place, fix string }{
		{with("entrypoint", "entrypiont"), "4:1", `did you mean "entrypoint"?`},
		{with("entrypoint", "handler"), "4:1", `did you mean "entrypoint"?`},
		{with("name", "Name"), "1:1", `did you mean "name"?`},
		{with("name: a\n", ""), "1:1", `add a line like "name: my-agent"`},
		{with("name: a", "name: acme/My_Agent"), "1:7", "write my-agent"},
		{with("name: a", "name:"), "1:6", "name has no value"},
		{with("1.0.0", "1.10"), "2:10", "write 1.10.0"},
		{with("1.0.0", "v2.0.1"), "2:10", "write 2.0.1"},
		{with("python", "python3.12"), "3:10", "write python"},
		{with("python", "nodejs20"), "3:10", "write node"},
		{with("python", "ruby"), "3:10", "name an OCI image"},
		{with("python", "node"), "4:13", "must be agent.js:handler"},
		{with("python", "go"), "4:13", "the folder of a main package"},
		{with("agent.py", "agent.js"), "4:13", `write "runtime: node"`},
		{with("runtime: python\n", ""), "1:1", "runtime is missing"},
		{with("entrypoint: agent.py:handler\n", ""), "1:1", `"entrypoint: agent.py:handler"`},
		{with("runtime: python", "image: Debian"), "3:8", "neither a reference"},
		{with("runtime: python", "image: me:secret@registry.example/a"), "3:8", "souk secret set --publisher registry:HOST"},
		{with("runtime: python", "image: ../image.tar"), "3:8", "inside the bundle"},
		{"name: a\nversion: 1.0.0\nimage: debian\nentrypoint: sh -c 'a; b'", "4:13", "put it in a script"},
		{with("agent.py:handler", "agent"), "4:13", "agent.py for a script"},
		{with("agent.py:handler", "python agent.py"), "4:13", "give only the file"},
		{with("agent.py:handler", "agent.py:handler()"), "4:13", "not a Python name"},
		{with("agent.py:handler", "../agent.py"), "4:13", "inside the bundle"},
		{minimal + "input_schema: /etc/schema.json", "5:15", "inside the bundle"},
		{minimal + "name: b", "5:1", "merge it with the one on line 1"},
		{minimal + "zzzzzz: 1", "5:1", "the keys are allow_credentials, build,"},
		{minimal + "timeout: 5m", "5:1", `indent it under "limits:"`},
		{minimal + "limits:\n  scopes: []", "6:3", "unindent it"},
		{minimal + "limits:\n  memroy: 1GiB", "6:3", `did you mean "memory"?`},
		{minimal + "limits: {cpus: 1, cpus: 2}", "5:19", "repeated"},
		{minimal + "limits: {cpus:2}", "5:10", `write "cpus: 2"`},
		{minimal + "limits: {memory: 512}", "5:18", "no unit: write 512MiB"},
		{minimal + "limits: {memory: 512MB}", "5:18", "write 512MiB"},
		{minimal + "limits: {memory: 2Gi}", "5:18", "write 2GiB"},
		{minimal + "limits: {memory: 127MiB}", "5:18", "from 128MiB to 32GiB"},
		{minimal + "limits: {memory: 0.3GiB}", "5:18", "write 308MiB"},
		{minimal + "limits: {disk: 99999999999TiB}", "5:16", "too large"},
		{minimal + "limits: {timeout: 30}", "5:19", "no unit: write 30s"},
		{minimal + "limits: {timeout: 5 minutes}", "5:19", "write 5m"},
		{minimal + "limits: {timeout: -1s}", "5:19", "from 100ms to 24h"},
		{minimal + "limits: {cpus: 0.5}", "5:16", "whole number from 1 to 16"},
		{minimal + "limits: {tool_calls: -1}", "5:22", "from 0 to 10000"},
		{minimal + "scopes: a:read", "5:9", "write [a:read]"},
		{minimal + "scopes:\n- a: read", "6:3", "remove the space"},
		{minimal + "scopes: [a b]", "5:10", "as in invoices:read"},
		{minimal + "egress: [a.example]", "5:9", `under "allow:"`},
		{minimal + "egress: {alow: []}", "5:10", `did you mean "allow"?`},
		{minimal + `egress: {allow: ["*.com"]}`, "5:18", "public suffix"},
		{minimal + "egress: {allow: [192.0.2.1]}", "5:18", "by name only"},
		{minimal + "egress:\n  allow:\n  - *.example.com", "7:5", "needs quotes"},
		{minimal + "description: Triage: the agent", "5:20", "needs quotes"},
		{minimal + `description: "\e[2J"`, "5:14", "control character"},
		{minimal + "description: !include a.md", "5:14", "tag"},
		{minimal + "limits:\n\tcpus: 1", "6:1", "use spaces"},
		{minimal + "run_token: maybe", "5:12", "true or false"},
		{minimal + "selftest: {input: {a: [{b: 1, b: 2}]}}", "5:31", "repeated"},
		{minimal + "selftest: {input: {zip: 01234}}", "5:25", "in quotes if it is text"},
		{minimal + "selftest: {input: .nan}", "5:19", "not a JSON number"},
		{minimal + "selftest: {input: {<<: {a: 1}}}", "5:20", "write the keys out"},
		{minimal + "---\nname: b", "5:1", "second document"},
		{"```yaml\n" + minimal, "1:1", "Markdown fence"},
		{minimal + "selftest: {input: {ask: Is it late?}}", "5:35", "question mark needs quotes"},
		{with("name: ", "name:\u00a0"), "1:6", "no-break space"},
		{minimal + "limits: {disk: 2}", "5:16", "no unit: write 2GiB"},
		{"# nothing\n", "1:1", "empty"},
		{"- name: a", "1:1", `"key: value" pairs`},
	} {
		_, err := Parse([]byte(c.source))
		var fault *Error
		if !errors.As(err, &fault) || !strings.HasPrefix(err.Error(), "souk.yaml:"+c.place+": ") ||
			!strings.Contains(err.Error(), c.fix) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%q\n got %v\nwant one fault at %s with %q", c.source, err, c.place, c.fix)
		}
	}
}

func TestAllFaultsAreReportedAtOnce(t *testing.T) {
	_, err := Parse([]byte(minimal + "scops: []\nlimits: {memory: 1, timeout: 1}"))
	if got := len(strings.Split(fmt.Sprint(err), "\n")); got != 3 {
		t.Errorf("got %d faults, want 3: %v", got, err)
	}
}

func TestBombsAreRefused(t *testing.T) {
	laughs := "selftest:\n  input:\n    a0: &a0 [lol]\n"
	for i := 1; i < 30; i++ {
		laughs += fmt.Sprintf("    a%d: &a%[1]d [*a%d, *a%[2]d, *a%[2]d]\n", i, i-1)
	}
	for source, want := range map[string]string{
		laughs:                       "aliases expand",
		"selftest: {input: &a [*a]}": "nested more than",
		"selftest: {input: " + strings.Repeat("[", 500) + strings.Repeat("]", 500) + "}": "nested more than",
		strings.Repeat("# padding\n", 30_000):                                            "limit of 256KiB",
		"scopes: [" + strings.Repeat("a, ", 101) + "]":                                   "the limit is 100",
	} {
		if _, err := Parse([]byte(minimal + source)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%.40q: got %v, want %q", source, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(complete))
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := Parse(data)
		if err != nil {
			return
		}
		if _, err := json.Marshal(m); err != nil {
			t.Errorf("an accepted manifest cannot be stored: %v", err)
		}
	})
}
