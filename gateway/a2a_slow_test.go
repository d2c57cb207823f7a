//go:build slow

package gateway_test

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/dev/testenv/a2asdk"
	"github.com/soukhq/souk/internal/run"
)

func TestTheOfficialA2AClients(t *testing.T) {
	dir, env := a2asdk.Folder(t)
	for program, file := range map[string]string{"python3": "client.py", "node": "client.mjs"} {
		t.Run(file, func(t *testing.T) {
			w, notices := newWorld(t), make(chan map[string]any, 1)
			// The receiver hands its notice to the client that gets the same address.
			hooks := w.listen(func(rw http.ResponseWriter, r *http.Request) {
				if r.Method == http.MethodGet {
					check(json.NewEncoder(rw).Encode(nextFrom(t, notices)))
					return
				}
				const token = "X-A2a-Notification-Token"
				notices <- map[string]any{"headers": map[string]string{token: r.Header.Get(token)}, "body": string(must(io.ReadAll(r.Body)))}
			})
			g := w.gateway()
			w.builder(qemu, nil)
			host := w.puppet("host-a", qemu)
			g.publish("actor", "1.0.0", "")
			client := exec.CommandContext(t.Context(), testenv.Program(t, program), file)
			client.Dir, client.Stdout, client.Stderr = dir, t.Output(), t.Output()
			client.Env = append(append(os.Environ(), env...), "NO_PROXY=127.0.0.1", "SOUK_URL="+g.url, "SOUK_TOKEN="+g.token,
				"HOOKS_NAME="+hooks, "HOOKS_URL="+strings.Replace(hooks, "hooks.test", "127.0.0.1", 1))
			check(client.Start())

			s := host.next()
			equal(t, "the input's files", s.FileParts, 1)
			s.emitA2A(`"a"`, `"b"`)
			s.waitA2A("a", questionOf("Which flat?"))
			answer := nextFrom(t, host.ends).Outcome.Value
			s.emitA2A(`"answered"`)
			s.endTurnWith(`{"answer":`+string(answer)+`}`, run.File{Name: "a.bin", Data: []byte{0xff, 0}})

			second := host.next()
			equal(t, "the second turn's session", second.Turn.Session, s.Turn.Session)
			second.endTurnWith(`{"turns":2}`)

			// The third is cancelled in the queue.
			if err := client.Wait(); err != nil {
				t.Error(err)
			}
		})
	}
}
