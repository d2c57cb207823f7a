//go:build slow

package callers

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/dev/testenv/a2asdk"
)

func TestAnA2AServerAsAListing(t *testing.T) {
	s := shared(t)
	dir, _ := a2asdk.Folder(t)
	source, err := os.ReadFile(filepath.Join(dir, "server.mjs"))
	if err != nil {
		t.Fatal(err)
	}
	harness.Deploy(t, s.Client, harness.Files{
		"souk.yaml": "name: weather\nversion: 1.0.0\nruntime: node\nentrypoint: server.mjs\nserve: {path: /rpc, protocol: a2a}\n" +
			"limits: {memory: 256MiB, timeout: 5m}\nselftest: {input: weather, answers: [Rome]}",
		"package.json": fmt.Sprintf(`{"dependencies": {"@a2a-js/sdk": %q, "express": "^5"}}`, a2asdk.Version),
		"server.mjs":   string(source),
	})
	sent := 0
	send := func(message string, wants ...string) string {
		t.Helper()
		sent++
		body := fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":{"message":{"messageId":"%d","contextId":"chat",%s}}}`, sent, message)
		got := harness.Run(t, exec.CommandContext(harness.Context(t), testenv.Program(t, "curl"), "-sS", s.URL+"/a2a/-/weather",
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
