package e2e

import (
	"debug/buildinfo"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/internal/image/baseimage"
	souk "github.com/soukhq/souk/sdk/go"
)

// sameAsMake has Go reuse what `make build` compiled.
var sameAsMake = []string{"CGO_ENABLED=0", "GOFLAGS=-trimpath -buildvcs=false"}

// shell runs a script that must succeed, in dir, without the variables that point at this checkout's programs.
func shell(t *testing.T, dir, script string, env ...string) harness.Output {
	t.Helper()
	cmd := exec.CommandContext(harness.LongContext(t), "bash", "-euo", "pipefail", "-c", script)
	cmd.Dir, cmd.Env = dir, slices.Concat(os.Environ(), []string{"SOUK_INIT=", "SOUK_URL=", "SOUK_TOKEN=", "GOWORK="}, env)
	output := harness.Run(t, cmd)
	if output.Code != 0 {
		t.Fatalf("%s\nended with %d:\n%s%s", script, output.Code, output.Stdout, output.Stderr)
	}
	return output
}

// greets has an installed souk do its main job.
func greets(t *testing.T, dir, program, listing string, env ...string) {
	t.Helper()
	got := shell(t, dir, fmt.Sprintf(`%s run %s --input '{"name": "Ada"}' --json`, program, listing), env...)
	if run := document[souk.Run](t, got, 0); !strings.Contains(string(run.Result), "Hello, Ada!") {
		t.Errorf("%s: got %+v", program, got)
	}
}

// They share a cache. Each has the same init, so only the first builds the agent.
func TestEveryInstallRunsAnAgent(t *testing.T) {
	testenv.NotOnKVMHost(t, "compiles Souk")
	shared(t) // It checks that this host can run guests.
	cache := cacheWithoutInit(t)
	t.Run("Dist", func(t *testing.T) { testDist(t, cache) })
	t.Run("GoInstall", func(t *testing.T) { testGoInstall(t, cache, sameAsMake...) })
}

func testDist(t *testing.T, cache string) {
	testenv.Program(t, "dpkg-deb")
	dir := t.TempDir()
	shell(t, checkout(t), `make -o build dist BIN="$BIN" DIST="$DIR"`, "DIR="+dir, "BIN="+filepath.Dir(harness.Binary(t)))
	shell(t, dir, `
		sha256sum --check SHA256SUMS
		mkdir tarball; tar -xf souk-*.tar.gz --strip-components 1 -C tarball
		dpkg-deb --extract souk_*.deb package
		apt-get install --simulate --no-install-recommends ./souk_*.deb
		grep -q '^ExecStart=/usr/bin/souk gateway' package/usr/lib/systemd/system/souk-gateway.service
		grep -q __complete package/usr/share/bash-completion/completions/souk`)
	for _, root := range []string{"tarball", "package/usr"} {
		carriesLicenses(t, filepath.Join(dir, root))
		greets(t, dir, root+"/bin/souk", root+"/share/souk/examples/hello", "SOUK_CACHE="+cache)
	}
	shell(t, cache, `test ! -e base/init.lock`) // It came with the program.
}

// carriesLicenses takes the list of modules from the installed programs themselves.
func carriesLicenses(t *testing.T, root string) {
	t.Helper()
	for _, program := range []string{"bin/souk", "lib/souk/souk-init"} {
		info, err := buildinfo.ReadFile(filepath.Join(root, program))
		if err != nil {
			t.Fatal(err)
		}
		for _, module := range info.Deps {
			texts, _ := filepath.Glob(filepath.Join(root, "share/doc/souk/licenses", module.Path+"@"+module.Version, "*"))
			if len(texts) == 0 && !strings.HasPrefix(module.Path, "github.com/soukhq/souk/") {
				t.Errorf("%s links %s, and %s lacks its licence", program, module.Path, root)
			}
		}
	}
}

// cacheWithoutInit has the parts of the base image that are slow to make, and nothing else.
func cacheWithoutInit(t *testing.T) string {
	t.Helper()
	from, err := baseimage.DefaultCacheDir()
	if err != nil {
		t.Fatal(err)
	}
	cache := t.TempDir()
	shell(t, cache, `mkdir base; ln -s "$FROM"/base/*-* base/; rm -f base/init*`, "FROM="+from)
	return cache
}

func testGoInstall(t *testing.T, cache string, env ...string) {
	dir := t.TempDir()
	cloneInto(t, dir)
	shell(t, dir, `
		(cd souk && GOBIN=$PWD/../bin go install ./cmd/souk)
		cp -r souk/manifests/examples/hello .
		rm -rf souk
		test "$(ls bin)" = souk`, env...)
	greets(t, dir, "bin/souk", "hello", "SOUK_CACHE="+cache)
}

// cloneInto makes dir/souk from the checkout's last commit.
func cloneInto(t *testing.T, dir string) {
	t.Helper()
	testenv.Program(t, "git")
	if _, err := os.Stat(filepath.Join(checkout(t), ".git")); err != nil {
		testenv.Missing(t, "this test needs a git checkout")
	}
	// The tests may run as root in another user's checkout.
	shell(t, dir, `git config --global safe.directory '*'; git clone --quiet --depth 1 "file://$FROM" souk`,
		"FROM="+checkout(t), "GIT_CONFIG_GLOBAL="+filepath.Join(t.TempDir(), "config"))
}

func TestASeparateModuleNeedsOnlyTheSDKAndRunsItsExamples(t *testing.T) {
	testenv.NotOnKVMHost(t, "compiles Go's standard library")
	s := shared(t)
	for _, name := range []string{"hello", "word-count"} {
		harness.Deploy(t, s.Client, harness.Load(t, os.DirFS(example(t, "")), name))
	}
	got := shell(t, t.TempDir(), `
		go mod init example.com/customer
		go mod edit -require github.com/soukhq/souk/sdk/go@v0.0.0 -replace github.com/soukhq/souk/sdk/go="$SDK"
		cp -r "$SDK"/examples/{call,follow,map} .
		go mod tidy
		test ! -s go.sum
		go list -m -f '{{.Path}}' all
		go run ./call; go run ./follow; go run ./map`,
		slices.Concat(s.Env(), sameAsMake, []string{"SDK=" + filepath.Join(checkout(t), "sdk", "go"), "GOPROXY=off"})...)
	const want = `example.com/customer
github.com/soukhq/souk/sdk/go
"Hello, Ada!"
`
	if !strings.HasPrefix(got.Stdout, want) || !strings.Contains(got.Stdout, "\n6 words\n") || !strings.Contains(got.Stdout, "4 words in or not to be") {
		t.Errorf("got %s", got.Stdout)
	}
}
