package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/dev/testenv"
	souk "github.com/soukhq/souk/sdk/go"
)

func listing(name, version, more, agent string) harness.Files {
	return harness.Files{
		"souk.yaml": fmt.Sprintf("name: %s\nversion: %s\nruntime: python\nentrypoint: agent.py:handler\n%s\n", name, version, more),
		"agent.py":  agent,
	}
}

func TestAVersionIsImmutable(t *testing.T) {
	s := withProbe(t)
	published, err := s.Listing(t.Context(), "probe")
	if err != nil {
		t.Fatal(err)
	}
	files := harness.Load(t, testdata, "testdata/probe")
	if again := harness.Deploy(t, s.Client, files); again.Digest != published.Digest || again.SnapshotDigest != published.SnapshotDigest {
		t.Errorf("the same files gave %+v, and before %+v", again, published)
	}
	files["agent.py"] += "# changed\n"
	if _, err := harness.TryDeploy(t, s.Client, files); souk.ErrorCode(err) != souk.CodeVersionImmutable {
		t.Errorf("other files: got %v", err)
	}
}

func TestAFailedBuildShowsTheRealErrorAndNeverRuns(t *testing.T) {
	s := withProbe(t)
	const small, fine = "limits: {memory: 256MiB}", "def handler(input, ctx):\n    return {}\n"
	uninstallable := listing("probe", "2.0.0", small, fine)
	uninstallable["requirements.txt"] = "idna==0.0.404\n"
	for want, files := range map[string]harness.Files{
		"idna==0.0.404":                        uninstallable,
		"No module named 'not_in_this_bundle'": listing("probe", "2.0.0", small, "import not_in_this_bundle\n"+fine),
		"KeyError: 'invoice'":                  listing("probe", "2.0.0", small+"\nselftest: {input: {}}", "def handler(input, ctx):\n    return input['invoice']\n"),
	} {
		_, err := harness.TryDeploy(t, s.Client, files)
		if failed, ok := errors.AsType[*souk.BuildError](err); !ok || !strings.Contains(failed.Build.Error, want) {
			t.Errorf("got %v, want a build that fails with %q", err, want)
		}
		if _, err := s.Invoke(t.Context(), "probe@2.0.0", nil, nil); souk.ErrorCode(err) != souk.CodeNotFound {
			t.Errorf("invoking the version that failed with %q: got %v", want, err)
		}
	}
	if run := harness.Invoke(t, s.Client, "probe", python("pass")); run.Status != souk.StatusSucceeded || run.ListingVersion != "1.0.0" {
		t.Errorf("the previous version: got %+v", run)
	}
}

func document[T any](t *testing.T, output harness.Output, code int) (doc T) {
	t.Helper()
	if err := json.Unmarshal([]byte(output.Stdout), &doc); err != nil || output.Code != code {
		t.Fatalf("want one JSON document and the exit code %d, got %v and %+v", code, err, output)
	}
	return doc
}

// One listing serves both tests, because a build is slow.
func TestTheCommandLineFromDeployToTimeout(t *testing.T) {
	s := shared(t)
	timeout := testenv.Patience(8 * time.Second)
	folder := listing("greeter", "1.0.0", fmt.Sprintf("limits: {memory: 256MiB, timeout: %v}\nrun_token: false", timeout), `
import os, signal

def handler(input, ctx):
    print("greeting", input["name"], flush=True)
    if input["name"] == "forever":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        while True:
            pass
    return {"hello": input["name"], "token": os.environ.get("SOUK_RUN_TOKEN", "").count(".") == 2}
`).Folder(t)

	build := document[souk.Build](t, s.CLI(t, "deploy", folder, "--json"), 0)
	if build.Listing != "dev/greeter" || build.Version != "1.0.0" || build.Digest == "" || build.SnapshotDigest == "" {
		t.Fatalf("got %+v", build)
	}
	run := document[souk.Run](t, harness.Command(t, s.Env(), `{"name": "Ada"}`, "invoke", "greeter", "--input", "-", "--json"), 0)
	if result := harness.Result[map[string]any](t, &run); result["hello"] != "Ada" || result["token"] != false {
		t.Errorf("got %v", result)
	}
	if logs := s.CLI(t, "logs", run.ID); logs.Stdout != "greeting Ada\n" {
		t.Errorf("logs: %+v", logs)
	}
	if runs := s.CLI(t, "runs"); !strings.Contains(runs.Stdout, run.ID) {
		t.Errorf("runs: %+v", runs)
	}
	if record := document[souk.Audit](t, s.CLI(t, "audit", run.ID, "--json"), 0); record.SnapshotDigest != build.SnapshotDigest || record.Verdict != souk.VerdictClean {
		t.Errorf("audit: %+v", record)
	}

	run = document[souk.Run](t, s.CLI(t, "invoke", "greeter", "--input", `{"name": "forever"}`, "--json"), 1)
	if run.Status != souk.StatusTimedOut || *run.ExitCode != 124 || run.DurationMS < timeout.Milliseconds() || run.DurationMS > 2*timeout.Milliseconds() {
		t.Errorf("with a timeout of %v: got %+v", timeout, run)
	}
}
