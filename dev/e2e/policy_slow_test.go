//go:build slow

package e2e

import (
	"fmt"
	"net/http/httptest"
	"testing"

	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/dev/testenv"
)

// sendTwice makes the same call on two connections before either is answered.
const sendTwice = `
import http.client
connections = [http.client.HTTPConnection(os.environ["SOUK_BROKER_URL"].removeprefix("http://")) for _ in range(2)]
for connection in connections:
    connection.request("POST", "/tool/notes.send", '{"to": "%s"}' % "live"[::-1], {"Authorization": "Bearer " + os.environ["SOUK_RUN_TOKEN"]})
result = [connection.getresponse().status for connection in connections]`

func TestAnApprovalSendsOneCallAsItWasShown(t *testing.T) {
	api := &witness{}
	upstream := httptest.NewServer(api)
	t.Cleanup(upstream.Close)
	config := func(method string) string {
		return fmt.Sprintf("invoker: {suspend_after: 2s}\ntools: {notes.send: {scope: 'notes:read', url: %q, method: %s, effect: write, targets: [to]}}", upstream.URL, method)
	}
	s := harness.Up(t, config("POST"))
	files := harness.Load(t, testdata, "testdata/probe")
	files["souk.yaml"] = "{name: probe, version: 1.0.0, runtime: python, entrypoint: 'agent.py:handler', scopes: ['notes:read'], limits: {memory: 256MiB}}"
	harness.Deploy(t, s.Client, files)
	must(s.SetSecret(t.Context(), "notes:read", "key-of-the-notes"))

	for _, c := range []struct {
		name, newMethod, want string
		sent                  int
	}{
		{name: "a repeat", want: "[200 200]", sent: 1},
		{name: "a tool that has changed meanwhile", newMethod: "DELETE", want: "[503 503]"},
	} {
		t.Run(c.name, func(t *testing.T) {
			run := must(s.Client.Start(t.Context(), "probe", python(sendTwice), nil))
			testenv.Eventually(t, "the run is suspended", func() bool {
				run = must(s.Run(t.Context(), run.ID))
				return run.Waiting != nil && run.Waiting.Suspended
			})
			if c.newMethod != "" {
				s.Reconfigure(t, config(c.newMethod))
			}
			must(s.ApproveCall(t.Context(), run.Waiting.ID, nil))
			if got, seen := fmt.Sprint(harness.Result[[]int](t, wait(t, s, run.ID))), api.take(); got != c.want || len(seen) != c.sent {
				t.Errorf("the agent got %s, and the upstream %+v", got, seen)
			}
		})
	}
}
