//go:build slow

package builder

import (
	"os"
	"strings"
	"testing"
	"time"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/dev/testenv/registry"
	"github.com/soukhq/souk/internal/run"
)

func TestRealServers(t *testing.T) {
	r, files := newRig(t, nil), filesIn(t, "testdata/servers")
	files["requirements.txt"], files["package.json"] = "bedrock-agentcore\nfastapi\n", `{"dependencies": {"express": "5"}}`
	for name, yaml := range map[string]string{
		"AgentCore": "runtime: python\nentrypoint: agentcore.py\nserve: {port: 8080, path: /invocations, ready: /ping}\n",
		"FastAPI":   "runtime: python\nentrypoint: api.py:app\n" + served,
		"Express":   "runtime: node\nentrypoint: express.js\n" + served,
	} {
		t.Run(name, func(t *testing.T) {
			files["souk.yaml"] = aServer + yaml
			server := r.deployServer(t, files)
			if name == "FastAPI" {
				if got := server.call(t, map[string]bool{"later": true}); !strings.Contains(got.stdout, "saved later") {
					t.Errorf("the background task was cut short: %+v", got)
				}
			}
		})
	}
}

func TestAServerWithNoServeKeyFailsItsBuild(t *testing.T) {
	r, files := newRig(t, nil), filesIn(t, "testdata/servers")
	for name, yaml := range map[string]string{
		"with no self-test": "plain.py\n", "in its self-test": "plain.py\nselftest: {}\n", "as it is imported": "plain.py:Agent\nwarm: entrypoint\n",
	} {
		t.Run(name, func(t *testing.T) {
			files["souk.yaml"] = aServer + "runtime: python\nentrypoint: " + yaml
			expectFailure(t, r.build(t, r.job(t, files)), "serve:\n  port: 8080\n")
		})
	}
}

func TestAGoServerAndItsCompiledDependencies(t *testing.T) {
	r, files := newRig(t, nil), filesIn(t, "testdata/goserver")
	files["go.mod"], files["souk.yaml"] = files["go.mod.txt"], aServer+"runtime: go\nentrypoint: .\nserve: {path: /invocations, ready: /ping}\n"
	first := r.deployServer(t, files).built

	files["main.go"] = strings.Replace(files["main.go"], "version one", "version two", 1)
	second := r.deploy(t, files).built
	log := r.takeLog()
	if first.Layers.Cache == "" || second.Layers.Cache != first.Layers.Cache || strings.Contains(log, "github.com/google/uuid") || !strings.Contains(log, "version two") {
		t.Errorf("got %+v, then %+v:\n%s", first.Layers, second.Layers, log)
	}
	t.Logf("the install took %s, and %s after a change of code", installTime(first.Phases), installTime(second.Phases))
}

func installTime(phases []run.Phase) time.Duration {
	return time.Duration(phases[1].DurationMS) * time.Millisecond
}

func TestAnImageThatListens(t *testing.T) {
	r := newRig(t, nil)
	t.Run("in Python", func(t *testing.T) {
		server := registry.Tar(t, registry.Entry{Name: "srv/plain.py", Content: filesIn(t, "testdata/servers")["plain.py"]})
		config := ocispec.ImageConfig{Cmd: []string{"python3", "-m", "plain"}, WorkingDir: "/srv"}
		image := registry.NewImage(t, "amd64", config, asTar(t, r.config.Base.Root), server)
		r.deployServer(t, map[string]string{"souk.yaml": aServer + "image: image.tar\n" + served, "image.tar": string(image.Archive(t))})
	})
	t.Run("in a language that Souk cannot renew", func(t *testing.T) {
		program, err := os.ReadFile(testenv.Program(t, "busybox"))
		must(t, err)
		type e = registry.Entry
		system := registry.Tar(t, e{Name: "bin/busybox", Content: string(program)}, e{Name: "bin/sh", Symlink: "busybox"}, e{
			Name: "srv/cgi-bin/agent", Content: "#!/bin/sh\nprintf 'Content-Type: text/plain\\r\\n\\r\\n%s' \"$SOUK_TENANT\"",
		})
		config := ocispec.ImageConfig{Cmd: []string{"busybox", "httpd", "-f", "-p", "8080"}, WorkingDir: "/srv"}
		files := map[string]string{"image.tar": string(registry.NewImage(t, "amd64", config, system).Archive(t))}
		files["souk.yaml"] = "name: agent\nversion: 1.0.0\nimage: image.tar\n"
		expectFailure(t, r.build(t, r.job(t, files)), "serve:\n  port: 8080\n")

		// Only a server that starts in the run can have the run's environment.
		for _, c := range [][2]string{{"serve: {path: /cgi-bin/agent}\n", `"acme"`}, {"warm: entrypoint\n", `""`}} {
			files["souk.yaml"] += c[0]
			if got := r.deploy(t, files).call(t, nil); string(got.Result) != c[1] {
				t.Errorf("with %s got %+v", c[0], got)
			}
		}
		if log := r.takeLog(); strings.Count(log, "generators of busybox cannot be renewed") != 1 {
			t.Error(log)
		}
	})
}

func TestANodeServer(t *testing.T) {
	files := filesIn(t, "testdata/servers")
	files["souk.yaml"] = aServer + "runtime: node\nentrypoint: plain.js:default\n" + served
	newRig(t, nil).deployServer(t, files)
}
