//go:build slow

package callers

import (
	"bytes"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/dev/testenv/a2asdk"
	"github.com/soukhq/souk/internal/bundle"
)

func TestAnA2AServerAsAListing(t *testing.T) {
	for runtime, server := range map[string]struct{ file, needs, dependencies string }{
		"python": {"server.py", "requirements.txt", "a2a-sdk[http-server]==%s\nuvicorn\n"},
		"node":   {"server.mjs", "package.json", `{"dependencies": {"@a2a-js/sdk": %q, "express": "^5"}}`},
	} {
		t.Run(runtime, func(t *testing.T) {
			s := shared(t)
			files := harness.Files{
				"souk.yaml": fmt.Sprintf("name: a2a-%s\nversion: 1.0.0\nruntime: %[1]s\nentrypoint: %s\nserve: {port: 9999, path: /rpc, protocol: a2a}\n", runtime, server.file) +
					"limits: {timeout: 5m}\nselftest: {input: weather, answers: [Rome]}",
				server.needs: fmt.Sprintf(server.dependencies, a2asdk.Version),
				server.file:  a2asdk.Source(t, server.file),
			}
			var packed bytes.Buffer
			_, err := bundle.Pack(&packed, files.Folder(t))
			if err == nil { // Under emulation, installing either SDK takes minutes.
				_, err = s.Deploy(harness.LongContext(t), bytes.NewReader(packed.Bytes()), int64(packed.Len()), nil)
			}
			if err != nil {
				t.Fatal(err)
			}
			converse(t, s, "a2a-"+runtime)
		})
	}
}

func converse(t *testing.T, s *harness.Souk, listing string) {
	sent := 0
	send := func(message string, wants ...string) string {
		t.Helper()
		sent++
		body := fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":{"message":{"messageId":"%d","contextId":"chat",%s}}}`, sent, message)
		got := harness.Run(t, exec.CommandContext(harness.Context(t), testenv.Program(t, "curl"), "-sS", s.URL+"/a2a/-/"+listing,
			"-H", "Authorization: Bearer "+s.Token, "-H", "A2A-Version: 1.0", "-d", body))
		for _, want := range wants {
			if !strings.Contains(got.Stdout, want) {
				t.Fatalf("%s gave %s%s, without %s", message, got.Stdout, got.Stderr, want)
			}
		}
		_, task, _ := strings.Cut(got.Stdout, `"task":{"id":"`)
		task, _, _ = strings.Cut(task, `"`)
		return task
	}
	send(`"parts":[{"text":"hello"}]`, "hello 1")
	send(`"parts":[{"text":"hello"}]`, "hello 2")
	task := send(`"parts":[{"text":"weather"},{"raw":"/wA=","filename":"map.png"}]`, "INPUT_REQUIRED", "Which city?")
	testenv.Eventually(t, "the run is suspended", func() bool {
		r, err := s.Run(t.Context(), task)
		return err == nil && r.Waiting != nil && r.Waiting.Suspended
	})
	send(`"taskId":"`+task+`","parts":[{"text":"Oslo"}]`, "COMPLETED", "Sun in Oslo", `"rain":false`, `"raw":"/wA="`)
}
