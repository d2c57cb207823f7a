package builder

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/dev/testenv/testbase"
	"github.com/soukhq/souk/internal/reach/netguard"
	"github.com/soukhq/souk/internal/wire"
)

// spy is a package whose build step looks around the build VM, and then fails
// so that what it saw is in the error.
const spy = `
import glob, urllib.request

def attempt(action):
    try:
        return action()
    except OSError:
        return "refused"

def build_wheel(*args, **kwargs):
    texts = [attempt(lambda: open(name, errors="replace").read()) for name in glob.glob("/proc/[0-9]*/environ") + glob.glob("/proc/[0-9]*/cmdline")]
    raise SystemExit("saw: password=%s unlisted=%s port80=%s internal=%s" % (
        any("password-" + "canary" in text for text in texts),
        attempt(lambda: urllib.request.urlopen("http://10.200.0.1:8081/source.tar.gz").read()),
        attempt(lambda: urllib.request.urlopen("http://public.example.test/").read()),
        attempt(lambda: urllib.request.urlopen("https://inside.example.test/").read())))
`

func TestDependencies(t *testing.T) {
	testbase.Get(t) // before the host's index changes
	downloads := privateIndex(t)
	adjust, certificate := withAuthority(t)
	// Every name leads to this machine, and the operator has listed one of them for runs.
	inside := httptest.NewServer(http.NotFoundHandler())
	defer inside.Close()
	guard, err := netguard.New(map[string]string{"inside.example.test": inside.Listener.Addr().String()})
	must(t, err)
	guard.Lookup = func(context.Context, string) ([]netip.Addr, error) {
		return []netip.Addr{netip.MustParseAddr("127.0.0.1")}, nil
	}
	r := newRig(t, func(config *Config) { adjust(config); config.Guard = guard })
	files := map[string]string{
		"requirements.txt": "greeting==1.0\n",
		"souk.yaml":        manifest + "scopes: [github:read]\nselftest: {tools: {ping: {}}}\n",
		"agent.py": `import greeting, os
def handler(input, ctx):
    if ctx.run_id == "selftest":
        ctx.call_tool("ping")
    earlier = os.path.exists("/tmp/mark")
    open("/tmp/mark", "w").close()
    roots = open(os.path.dirname(greeting.__file__) + "/greeting_roots/cacert.pem").read()
    return [greeting.TEXT, earlier, roots.strip()]`,
	}
	job := r.job(t, files)
	first := r.build(t, job)
	var got []any
	r.run(t, first, &got)
	if want := []any{"hello", false, "vendor's roots\n\n" + certificate}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v: the dependency, nothing that the self-test left, and the broker's authority", got, want)
	}
	if !slices.Contains(first.Hosts, "127.0.0.1") {
		t.Errorf("the hosts contacted are %v", first.Hosts)
	}
	installed := downloads.Load()

	t.Run("a change of code installs nothing", func(t *testing.T) {
		files["agent.py"] += "\n# changed\n"
		second := r.build(t, r.job(t, files))
		if second.Error != "" || second.Layers.Deps != first.Layers.Deps || second.Digest == first.Digest || downloads.Load() != installed {
			t.Errorf("got %+v after %+v", second, first)
		}
	})
	t.Run("a new snapshot keeps the version's digest", func(t *testing.T) {
		job.Layers, job.Needs = &first.Layers, &first.Identity
		again := r.build(t, job)
		r.run(t, again, &got)
		if again.Digest != first.Digest || again.SnapshotDigest == first.SnapshotDigest || downloads.Load() != installed {
			t.Errorf("got %+v after %+v", again, first)
		}
	})
	t.Run("the build VM has no secret and no other route", func(t *testing.T) {
		result := r.build(t, r.job(t, map[string]string{
			"agent.py": "", "requirements.txt": "./spy\n", "spy/backend.py": spy,
			"spy/pyproject.toml": "[project]\nname = 'spy'\nversion = '1'\n[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n",
		}))
		expectFailure(t, result, "saw: password=False unlisted=refused port80=refused internal=refused")
		expectFailure(t, result, "Refused: public.example.test:80 (port_not_declared), inside.example.test:443 (internal_address)")
	})
}

func TestHangingImport(t *testing.T) {
	r := newRig(t, func(config *Config) { config.ImportTimeout = testenv.Patience(3 * time.Second) })
	result := r.build(t, r.job(t, map[string]string{"agent.py": "import time\ntime.sleep(9999)\n"}))
	expectFailure(t, result, "importing agent.py:handler failed: it did not finish within")
}

func TestHangingBuildCommand(t *testing.T) {
	r := newRig(t, func(config *Config) { config.InstallTimeout = testenv.Patience(3 * time.Second) })
	result := r.build(t, r.job(t, map[string]string{"souk.yaml": manifest + "build: sleep 9999\n", "agent.py": "handler = lambda input: 1\n"}))
	expectFailure(t, result, "it did not finish within")
}

func expectFailure(t *testing.T, result wire.BuildResult, cause string) {
	t.Helper()
	if !strings.Contains(result.Error, cause) || result.Digest != "" || result.SnapshotDigest != "" {
		t.Errorf("got %+v, want nothing runnable and an error with %q", result, cause)
	}
}

// The libraries come from the host's real index. cryptography links its own
// copy of OpenSSL, which nothing in the runtime can reach.
func TestLibrariesAreUniqueInEachRun(t *testing.T) {
	r := newRig(t, nil)
	built := r.build(t, r.job(t, map[string]string{
		"requirements.txt": "numpy==2.4.6\ncryptography==51.0.1\nuuid-utils==1.3.0\n",
		"souk.yaml":        manifest + "warm: entrypoint\n",
		"agent.py": `import calendar, numpy, sqlite3, time, uuid_utils
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

generator, legacy = numpy.random.default_rng(), numpy.random.RandomState()
numpy.random.seed()
seeded = numpy.random.default_rng(42), numpy.random.RandomState(42)
clocks = time.time(), calendar.timegm(time.gmtime()), numpy.datetime64("now").astype(int)

def handler(input):
    if input is not None:
        assert all(abs(time.time() - clock) < 3600 for clock in clocks), "the build's clock is wrong"
        assert [each.random() for each in seeded] == [numpy.random.default_rng(42).random(), numpy.random.RandomState(42).random()]
    return {
        "global": numpy.random.random(), "normal": numpy.random.normal(),
        "generator": generator.random(), "spawned": generator.spawn(1)[0].random(),
        "legacy": legacy.random(), "legacy normal": legacy.normal(),
        "SQLite": sqlite3.connect(":memory:").execute("select random()").fetchone()[0],
        "key": X25519PrivateKey.generate().private_bytes_raw().hex(), "uuid": str(uuid_utils.uuid4()),
    }

handler(None)`,
	}))
	var first, second map[string]any
	r.run(t, built, &first)
	r.run(t, built, &second)
	for source, value := range first {
		if second[source] == value {
			t.Errorf("two runs drew %v from %s", value, source)
		}
	}
}
