package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/dev/testenv"
	souk "github.com/soukhq/souk/sdk/go"
)

// tries gives the probe send() and reach(), which return "ok" or why not. The targets are spelt so that the input does not vouch for them.
const tries = `
import http.client
def send(to, amount=1):
    try:
        ctx.call_tool("notes.send", {"to": to[::-1], "amount": amount})
        return "ok"
    except ctx.ToolError as error:
        return error.reason
def reach(connection=None):
    try:
        connection = connection or http.client.HTTPConnection("notes.example.test", 8080, timeout=20)
        connection.request("POST", "/", "secret")
        connection.getresponse().read()
        return "ok"
    except OSError:
        return "cut"
`

func TestApprovalsBindAnAgentThatKnowsNothingOfThem(t *testing.T) {
	s := withProbe(t)
	cli := func(args ...string) string {
		t.Helper()
		out := s.CLI(t, args...)
		if out.Code != 0 {
			t.Fatalf("souk %v: %+v", args, out)
		}
		return out.Stdout
	}
	file := filepath.Join(t.TempDir(), "policy.yaml")
	setPolicy := func(text string) {
		t.Helper()
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		cli("policy", "set", file)
	}
	// play runs code, and gives each call that is held the next of the decisions.
	play := func(t *testing.T, options souk.InvokeOptions, code, want string, decisions ...string) *souk.Run {
		t.Helper()
		started, err := s.Client.Start(t.Context(), "probe", python(tries+"result = ' '.join(["+code+"])"), &options)
		if err != nil {
			t.Fatal(err)
		}
		for _, decision := range decisions {
			var held []souk.Approval
			testenv.Eventually(t, "a call is held", func() bool {
				return json.Unmarshal([]byte(cli("approvals", "--json")), &held) == nil && len(held) == 1
			})
			if decision == "suspend" {
				testenv.Eventually(t, "the run is suspended", func() bool {
					r, err := s.Run(t.Context(), started.ID)
					return err == nil && r.Waiting != nil && r.Waiting.Suspended
				})
				continue
			}
			cli(append(strings.Fields(decision), held[0].ID)...)
		}
		ended := wait(t, s, started.ID)
		if got := harness.Result[string](t, ended); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
		return ended
	}
	var plain souk.InvokeOptions
	defer func() {
		setPolicy("")
		cli("uninstall", "probe")
	}()

	t.Run("by default, only what is unvouched is held", func(t *testing.T) {
		cli("vouch", "add", "ada", "bob")
		before := upstreamRequests.Load()
		play(t, plain, `send("ada"), send("bob"), send("live"), send("nna"), send("nna")`, "ok ok approval_denied ok ok", "deny --reason no", "approve --vouch")
		if sent := upstreamRequests.Load() - before; sent != 4 {
			t.Errorf("the upstream got %d requests, want 4", sent)
		}
		cli("vouch", "remove", "ada", "bob", "ann")
	})
	t.Run("the input vouches, after a suspension too, unless a list takes its place", func(t *testing.T) {
		play(t, plain, `send("live"), send("otto")`, "approval_denied ok", "suspend", "deny --reason no")
		play(t, souk.InvokeOptions{Vouch: []string{"evil"}}, `send("live"), send("otto")`, "ok approval_denied", "deny --reason no")
	})

	cli("configure", "probe", "--approval", "never")
	t.Run("a rule is tried on a recorded run, and then holds over a session's turns", func(t *testing.T) {
		recorded := play(t, plain, `send("live", 300), send("live", 300)`, "ok ok")
		setPolicy(`rules: [{when: 'history.sum("notes.send", "amount") > 500', then: deny}]`)
		if out := cli("policy", "test", file, "--run", recorded.ID); !strings.Contains(out, `"amount":300`) || !strings.Contains(out, "Calls: 2. Held or denied: 1.") {
			t.Errorf("the trial says %s", out)
		}
		turn := souk.InvokeOptions{Session: "refunds"}
		play(t, turn, `send("live", 300)`, "ok")
		play(t, turn, `send("live", 300), send("live", 200)`, "policy_denied ok")
	})

	const readThenReach = `reach(early := http.client.HTTPConnection("notes.example.test", 8080)), send("live"), reach(early), reach()`
	t.Run("declared hosts close once private data is read", func(t *testing.T) {
		setPolicy("")
		play(t, plain, readThenReach, "ok ok ok ok")
		setPolicy("hosts_after_private: deny")
		if record := audit(t, s, play(t, plain, readThenReach, "ok ok cut cut").ID); record.Verdict != souk.VerdictClean || len(record.EgressDenials) != 1 {
			t.Errorf("the record is %+v", record)
		}
		setPolicy("hosts_after_private: ask")
		play(t, plain, readThenReach, "ok ok cut ok", "suspend", "approve")
	})
	if out := cli("installs", "probe"); !strings.Contains(out, "It can read private data (notes:read)") {
		t.Errorf("consent does not warn: %s", out)
	}
}
