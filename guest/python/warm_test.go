package python

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/soukhq/souk/guest/guesttest"
	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/manifests"
)

// requests stands for a client that logs, warns and draws at each call, and sets something up at the first.
const requests = `import http.client, json, logging, random, warnings
calls = 0
class Session:
    def __enter__(self): return self
    def __exit__(self, *_): self.close()
    def close(self): pass
    def json(self): return self.reply
    def post(self, url, **options):
        global calls
        import colorsys
        logging.getLogger("requests").error("posting"), warnings.warn("old"), random.random()
        connection = http.client.HTTPConnection(url.removeprefix("http://"))
        connection.request("POST", "/", "{}")
        self.reply = json.load(connection.getresponse())
        connection.close()
        calls += 1
        return self
`

func planned(plan string) guesttest.Runtime {
	runtime := onHost
	runtime.Launch = func(manifest *manifests.Manifest) guestlink.Launch {
		launch := Launch(manifest)
		launch.Env["SOUK_WARMING"] = `{"network": true, "apis": [], "late": [], "mentions": [], "settings": ["MODE"], "clock_lag": 0, "serves": false` + plan + `}`
		return launch
	}
	return runtime
}

func TestAClientIsExercisedUnseenByTheAgent(t *testing.T) {
	const patch = "original = requests.Session.%\nrequests.Session.% = lambda *a, **k: (seen.append(1), original(*a, **k))[1]"
	for name, test := range map[string]struct {
		setUp     string
		exercised bool
	}{
		"untouched":     {"", true},
		"a log handler": {"logging.getLogger().addHandler(type('H', (logging.Handler,), {'emit': seen.append})())", true},
		"warnings":      {"warnings.showwarning = lambda *a: seen.append(1)", true},
		"a profiler":    {"sys.setprofile(lambda frame, *_: frame.f_code.co_name == 'post' and seen.append(1))", true},
		"a patch":       {strings.ReplaceAll(patch, "%", "post"), false},
		"two patches":   {strings.ReplaceAll(patch, "%", "post") + "\nrequests.Session.close = lambda _: seen.append(2)", false},
		"a tracer":      {"import tracer\nseen = tracer.spans", false},
		"a mock":        {"from unittest import mock\nrequests.Session.post = mock.Mock(side_effect=seen.append)", false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			got := planned("").Run(t, manifests.Manifest{Entrypoint: handler, Warm: manifests.WarmEntrypoint}, files{
				"site/requests.py": requests,
				"site/tracer.py":   "import http.client\nspans = []\nhttp.client.HTTPConnection.putrequest = lambda *a, **k: spans.append(1)",
				"agent.py": "import logging, os, random, sys, warnings, requests\nseen = []\nrandom.seed(42)\n" + test.setUp + `
def handler(input):
    sockets = [fd for fd in range(4, 99) if "socket:" in os.path.realpath(f"/proc/self/fd/{fd}")]
    kept = random.random() == random.Random(42).random() and logging.getLogger("requests").isEnabledFor(logging.ERROR)
    return [requests.calls > 0, len(seen), sockets, kept and "SOUK_WARMING" not in os.environ]`,
			})
			want := map[bool]string{true: "[true,0,[],true]", false: "[false,0,[],true]"}[test.exercised]
			if strings.ReplaceAll(got.Result, " ", "") != want || strings.Contains(got.Errors, "posting") || test.exercised == strings.Contains(got.Errors, "requests is not warmed") {
				t.Errorf("got %+v", got)
			}
		})
	}
}

func TestWarmingOutlastsARepeatThatTimesOut(t *testing.T) {
	got := planned("").Run(t, manifests.Manifest{Entrypoint: handler, Warm: manifests.WarmEntrypoint}, files{
		"site/requests.py": strings.Replace(requests, "calls += 1", "calls += 1\n        if calls == 3: raise TimeoutError", 1),
		"agent.py":         "import requests\nhandler = lambda input: requests.calls > 3",
	})
	if got.Result != "true" {
		t.Errorf("got %+v", got)
	}
}

func TestWhatIsImportedEarly(t *testing.T) {
	got := planned(`, "apis": ["openai", "anthropic"], "late": ["library", "own", "own.part", "missing", "library.__main__", "../x"]`).Run(t,
		manifests.Manifest{Entrypoint: handler}, files{
			"site/library/__init__.py": library, "site/library/__main__.py": "print('main')",
			"site/openai.py": "print('openai')", "site/langchain_openai.py": "print('langchain')",
			"own/__init__.py": "print('own')", "own/part.py": "print('part')", "anthropic.py": "print('own provider')",
			"agent.py": "handler = lambda input: 1",
		})
	if got.Output != "library openai parked" || got.Result != "1" {
		t.Errorf("got %+v", got)
	}
}

func TestWarmingGivesUpOnAnImportThatWantsARun(t *testing.T) {
	for code, cause := range map[string]string{
		`os.environ.get("MODE")`:             "reads the setting MODE",
		`dict(os.environ)`:                   "the whole environment",
		`os.getenv("SOUK_RUN_TOKEN")`:        "reads SOUK_RUN_TOKEN",
		`socket.getaddrinfo("localhost", 1)`: "looks up",
		`random.seed(1)`:                     "seeded sequence",
		`import own`:                         "imports own.py",
		`1 / 0`:                              "ZeroDivisionError",
	} {
		t.Run(code, func(t *testing.T) {
			t.Parallel()
			got := planned(`, "late": ["library"]`).Run(t, manifests.Manifest{Entrypoint: handler, Warm: manifests.WarmEntrypoint}, files{
				"site/library.py": "import os, random, socket\n" + code, "own.py": "", "agent.py": "handler = lambda input: 1",
			})
			if got.Output != "" || !strings.HasPrefix(got.Errors, "souk: warming libraries\n") || !strings.Contains(got.Errors, cause) {
				t.Errorf("got %+v", got)
			}
		})
	}
}

func TestASelftestListsTheLibrariesThatItImports(t *testing.T) {
	list := filepath.Join(t.TempDir(), "list")
	content := files{"own.py": "import second", "agent.py": `import os
def handler(input):
    import first, own, json
    try:
        import broken
    except ZeroDivisionError:
        pass
    os.environ["LEVEL"] = "1"
    import after`}
	maps.Copy(content, files{"site/first.py": "import inner", "site/inner.py": "", "site/second.py": "", "site/broken.py": "1 / 0", "site/after.py": ""})
	got := onHost.Run(t, manifests.Manifest{Entrypoint: handler, Settings: guesttest.Setting("SOUK_LATE_IMPORTS", list)}, content)
	if names, _ := os.ReadFile(list); string(names) != "2 first\n1 second\n" {
		t.Errorf("got %q and %+v", names, got)
	}
}

func TestASpareTLSContextIsAsANewOne(t *testing.T) {
	store, runtime := filepath.Join(t.TempDir(), "store.pem"), planned("")
	all, err := os.ReadFile(guestlink.TrustStore)
	first, _, _ := strings.Cut(string(all), "-----END CERTIFICATE-----\n")
	if err != nil || os.WriteFile(store, []byte(first+"-----END CERTIFICATE-----\n"), 0o600) != nil {
		t.Fatal("cannot make a trust store", err)
	}
	got := runtime.Run(t, manifests.Manifest{Entrypoint: handler, Warm: manifests.WarmEntrypoint}, files{"site/httpx.py": "", "agent.py": `import httpx, os, shutil, ssl
store = os.environ["SSL_CERT_FILE"] = "` + store + `"
def handler(input):
    loads, load = [], ssl.SSLContext.load_verify_locations
    ssl.SSLContext.load_verify_locations = lambda *a: loads.append(load(*a))
    a, b = ssl.create_default_context(cafile=store), ssl.create_default_context(cafile=store)
    spared = not loads and a is not b and a.check_hostname and len(b.get_ca_certs()) == 1
    shutil.copy("` + guestlink.TrustStore + `", store)
    return [spared, len(ssl.create_default_context(cafile=store).get_ca_certs()) > 1]`})
	if strings.ReplaceAll(got.Result, " ", "") != "[true,true]" {
		t.Errorf("got %+v", got)
	}
}
