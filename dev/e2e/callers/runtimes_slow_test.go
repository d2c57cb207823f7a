//go:build slow

package callers

import (
	"strings"
	"testing"

	"github.com/soukhq/souk/dev/e2e/harness"
)

const header = "version: 1.0.0\nlimits: {memory: 256MiB}\n"

// Each emits 1, then a value of several frames, and yields 2.
var streamers = map[string]harness.Files{
	"node": {
		"souk.yaml": header + "name: node\nruntime: node\nentrypoint: agent.mjs:handler",
		"agent.mjs": `export async function* handler(input, ctx) { ctx.emit(1); yield "x".repeat(200000); yield 2; }`,
	},
	"go": {
		"souk.yaml": header + "name: go\nruntime: go\nentrypoint: .",
		"go.mod":    "module streamer\n\ngo 1.24\n\nrequire github.com/soukhq/souk/sdk/go v0.0.0\n",
		"main.go": `package main

import (
	"context"
	"iter"
	"strings"

	"github.com/soukhq/souk/sdk/go/agent"
)

func main() {
	agent.Stream(func(_ context.Context, run *agent.Run, _ any) iter.Seq2[any, error] {
		return func(yield func(any, error) bool) {
			err := run.Emit(1)
			_ = yield(strings.Repeat("x", 200000), err) && yield(2, nil)
		}
	})
}`,
	},
	"server": {
		"souk.yaml": header + "name: server\nruntime: python\nentrypoint: server.py\nserve: {port: 8080}",
		"server.py": `
from http.server import *
class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(b"data: 1\n\ndata: " + b"x" * 200000 + b"\n\ndata: 2\n\n")
HTTPServer(("127.0.0.1", 8080), Handler).serve_forever()`,
	},
}

func TestEveryKindOfAgentStreams(t *testing.T) {
	for name, files := range streamers {
		t.Run(name, func(t *testing.T) {
			s, got := shared(t), ""
			harness.Deploy(t, s.Client, files)
			for event, err := range s.Stream(harness.Context(t), name, nil, nil) {
				if err != nil {
					t.Fatal(err)
				}
				if event.Run != nil {
					event.Data = append(event.Run.Result, event.Run.Error...)
				}
				got += strings.Replace(string(event.Data), strings.Repeat("x", 200000), "x", 1) + " "
			}
			if got != `1 "x" 2 2 ` {
				t.Errorf("got %.200s", got)
			}
		})
	}
}

func TestSoukRunStreamsAndChecksASelfTestsResult(t *testing.T) {
	shared(t)
	files := harness.Files{
		"souk.yaml": header + "name: trial\nruntime: python\nentrypoint: agent.py:handler\noutput_schema: out.json\nselftest: {input: {}}",
		"agent.py":  "def handler(input):\n    yield from 'ab'",
		"out.json":  `{"type": "string"}`,
	}
	if got := harness.Command(t, nil, "", "run", files.Folder(t), "--stream"); !strings.HasPrefix(got.Stdout, "ab\nRun run_") || got.Code != 0 {
		t.Errorf("got %+v", got)
	}
	files["out.json"] = `{"type": "object"}`
	if got := harness.Command(t, nil, "", "run", files.Folder(t)); !strings.Contains(got.Stderr, "its result does not pass output_schema") || got.Code == 0 {
		t.Errorf("got %+v", got)
	}
}
