//go:build slow

package serving

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/dev/testenv/a2asdk"
)

func TestServersOfTheA2ASDKs(t *testing.T) {
	broker := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); string(body) != `{"question":"Which city?"}` {
			t.Errorf("the broker was sent %s", body)
		}
		_, _ = io.WriteString(w, `{"answer": {"parts": [{"text": "Oslo"}]}}`)
	}))
	t.Cleanup(broker.Close)
	t.Setenv("SOUK_BROKER_URL", broker.URL)
	dir, env := a2asdk.Folder(t)
	for _, command := range []string{"node server.mjs", "python3 server.py"} {
		for _, mode := range []string{"STREAMING", "NO_STREAMING"} {
			t.Run(command+" "+mode, func(t *testing.T) {
				address := testenv.FreeAddress(t)
				program, file, _ := strings.Cut(command, " ")
				_, port, _ := strings.Cut(address, ":")
				cmd := exec.Command(testenv.Program(t, program), file)
				cmd.Dir, cmd.Env = dir, append(append(os.Environ(), env...), "PORT="+port, mode+"=1")
				testenv.Serve(t, cmd, func(context.Context) error {
					connection, err := net.Dial("tcp", address)
					if err == nil {
						err = connection.Close()
					}
					return err
				})
				holdConversations(t, &server{spec: Spec{Path: "/rpc"}, address: netip.MustParseAddrPort(address)}, mode == "STREAMING")
			})
		}
	}
}

func holdConversations(t *testing.T, s *server, streams bool) {
	in, out, file := t.TempDir(), t.TempDir(), bytes.Repeat([]byte{0xff}, 30<<10)
	if err := os.WriteFile(filepath.Join(in, "map.png"), file, 0o600); err != nil {
		t.Fatal(err)
	}
	var emitted bytes.Buffer
	for _, c := range [][2]string{
		{`"hello"`, `"hello 1"`},
		{`{"message": "hello"}`, `"hello 2"`},
		{`"fail"`, `the server left its task as FAILED: "no forecast"`},
		{`{"parts": [{"text": "weather"}, {"filename": "map.png", "mediaType": "image/png"}]}`, `["Sun in Oslo",{"rain":false}]`},
	} {
		task := Task{Run: c[1], Session: "chat", Input: []byte(c[0])}
		got, err := (&conversation{server: s, run: task, head: "Content-Type: application/json\r\n", link: &emitted}).hold(in, out)
		if err != nil {
			got = []byte(err.Error())
		}
		if string(got) != c[1] {
			t.Errorf("%s gave %s, want %s", c[0], got, c[1])
		}
	}
	if back, err := os.ReadFile(filepath.Join(out, "map.png")); !bytes.Equal(back, file) {
		t.Errorf("%d bytes of the file came back: %v", len(back), err)
	}
	if strings.Contains(emitted.String(), `"Sun in "`) != streams {
		t.Errorf("it emitted %q", &emitted)
	}
}
